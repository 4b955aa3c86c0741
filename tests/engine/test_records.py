import dataclasses
from typing import ClassVar

import pytest

from preflight import field, record


@pytest.mark.parametrize("completed", [False, True])
def test_a_record_is_the_same_dataclass_before_and_after_it_is_completed(completed):
    @record
    class Card:
        name: str
        ports: list = field(default_factory=list)

    @record
    class Gpu(Card):
        memory: int = 0

    assert not completed or [item.name for item in dataclasses.fields(Gpu)] == ["name", "ports", "memory"]
    first, second = Gpu("a"), Gpu(memory=0, name="a")
    assert (first == second, first.ports is second.ports, first == Gpu("a", [1])) == (True, False, False)
    assert repr(first).endswith("Gpu(name='a', ports=[], memory=0)")
    for wrong in (lambda: Gpu(), lambda: Gpu("a", colour=1), lambda: Gpu("a", [], 0, 0)):
        with pytest.raises(TypeError):
            wrong()
    assert dataclasses.asdict(first) == {"name": "a", "ports": [], "memory": 0}


def test_the_rest_of_what_dataclasses_offer_works_too():
    @record
    class Card:
        KEY: ClassVar[str] = "name"
        name: str = field(default="a")

        def __post_init__(self):
            self.name = self.name.upper()

    assert vars(Card()) == {"name": "A"}

"""`@record` declares a dataclass that is completed only when something asks for its fields, as pydantic does.

Importing dataclasses and generating sixty classes would take a sixth of a run, and a run needs only `__init__`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any


class _Factory:
    def __init__(self, *, default_factory: Callable[[], object]) -> None:
        self.make = default_factory


class _CompleteOnRequest:
    def __get__(self, _instance: object, cls: Any) -> object:
        import dataclasses

        cls = next(base for base in cls.__mro__ if vars(base).get("__dataclass_fields__") is self)
        del cls.__dataclass_fields__, cls.__init__, cls.__eq__, cls.__repr__
        for name, default in list(vars(cls).items()):
            if isinstance(default, _Factory):
                setattr(cls, name, dataclasses.field(default_factory=default.make))
        return vars(dataclasses.dataclass(cls))["__dataclass_fields__"]


def _record(cls: Any) -> Any:
    names = list(dict.fromkeys(name for base in cls.__mro__[::-1] for name in getattr(base, "__annotations__", ())))
    defaults = {name: getattr(cls, name) for name in names if hasattr(cls, name)}

    def fill(self: object, *values: object, **named: object) -> None:
        given = {**defaults, **dict(zip(names, values)), **named}
        if len(values) > len(names) or given.keys() != set(names):
            raise TypeError(f"{cls.__name__} takes {', '.join(names)}")
        for name in names:
            setattr(self, name, value.make() if isinstance(value := given[name], _Factory) else value)

    cls.__init__, cls.__dataclass_fields__, cls.__hash__ = fill, _CompleteOnRequest(), None
    cls.__eq__ = lambda self, other: type(other) is type(self) and vars(other) == vars(self)
    cls.__repr__ = lambda self: f"{cls.__name__}({', '.join(f'{name}={vars(self)[name]!r}' for name in names)})"
    return cls


if TYPE_CHECKING:
    from dataclasses import dataclass as record
    from dataclasses import field
else:
    record, field = _record, _Factory

__all__ = ["field", "record"]

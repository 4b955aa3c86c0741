"""Plug-ins that are installed, and found through their entry points."""

from textwrap import dedent

import pytest

HOLDERS = """
    from preflight import FLAG, Reading, measure
    def make():
        return measure("mine", FLAG)(lambda facts, _: Reading(True))
    AS_LIST = [make()]
    class AsClass:
        mine = make()
    AS_OBJECT = AsClass()
"""


def install(machine, targets, **modules):
    """Lays out a distribution as pip would."""
    site = machine.folder / "site"
    (site / "mine-1.0.dist-info").mkdir(parents=True)
    lines = "".join(f"plugin{number} = {target}\n" for number, target in enumerate(targets))
    (site / "mine-1.0.dist-info/entry_points.txt").write_text(f"[preflight.plugins]\n{lines}")
    for name, source in modules.items():
        (site / f"{name}.py").write_text(dedent(source))
    machine.env["PYTHONPATH"] = str(site)


@pytest.mark.parametrize(
    "target", ["mine:AS_LIST", "mine:AsClass", "mine:AS_OBJECT", "mine:AsClass.mine", "mine : AS_LIST [extra]"]
)
def test_the_attribute_of_an_entry_point_is_loaded(machine, target):
    install(machine, [target], mine=HOLDERS)
    assert machine.require("mine").quiet


@pytest.mark.parametrize(
    ("target", "message"),
    [("mine:ABSENT", "names ABSENT, which does not exist"), ("mine:make", "make must be a declaration")],
)
@pytest.mark.parametrize(("more", "code"), [("", 3), ("    ALSO = make()", 0)], ids=["nothing else", "globals too"])
def test_an_attribute_that_holds_nothing_is_reported(machine, target, message, more, code):
    install(machine, [target], mine=HOLDERS + more)
    result = machine.run("--only", "cpu")
    assert (result.code, message in result.finding("plugin.broken")["summary"]) == (code, True)


def test_a_probe_may_need_one_of_a_plugin_that_loads_later(machine):
    first = """
        from preflight import *
        from second import Base
        @record
        class Doubled:
            value: int
        @probe("doubled", Doubled, needs=(Base,))
        def read(host, facts): return Doubled(facts[Base].value * 2)
    """
    second = """
        from preflight import *
        @record
        class Base:
            value: int
        @probe("base", Base)
        def read(host, facts): return Base(21)
    """
    install(machine, ["first", "second"], first=first, second=second)
    result = machine.run("--only", "doubled")
    assert (result.quiet, result.facts("doubled")) == (True, {"value": 42})

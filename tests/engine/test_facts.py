"""What probes, measures and checks are given."""

import pytest

PROBE = """
    @record
    class Mine:
        value: int
    @probe("mine", Mine)
    def read(host, facts):
        if host.env.get("STATE") != "fails at once":
            yield Mine(7)
        if host.env.get("STATE", "").startswith("fails"):
            raise OSError("it broke")
"""
WAYS = """
    def value(found): return Reading(found.value if found else 0)
    item = measure("item", COUNT)(lambda facts, _: value(facts[Mine]))
    optional = measure("optional", COUNT)(lambda facts, _: value(facts.optional(Mine)))
    partial = measure("partial", COUNT)(lambda facts, _: value(facts.partial(Mine)))
    finished = measure("finished", COUNT)(lambda facts, _: value(facts.ensure_finished(Mine)))
"""
UNKNOWN = None


@pytest.mark.parametrize(
    ("state", "item", "optional", "partial", "finished"),
    [
        ("works", 7, 7, 7, 0),
        ("is skipped", UNKNOWN, 0, 0, 0),
        ("fails at once", UNKNOWN, UNKNOWN, 0, UNKNOWN),
        ("fails later", UNKNOWN, UNKNOWN, 7, UNKNOWN),
    ],
)
def test_the_ways_to_get_a_probes_facts(machine, plugin, state, item, optional, partial, finished):
    plugin(PROBE, WAYS)
    required = ("-r", "item>=0,optional>=0,partial>=0,finished>=0")
    result = machine.run(*required, "--only", "cpu" if state == "is skipped" else "mine", STATE=state)
    outcomes = result.report["requirements"]
    assert [outcome["found"] for outcome in outcomes] == [item, optional, partial, finished]
    assert {(outcome["status"], outcome["probe"]) for outcome in outcomes} <= {("met", ""), ("unknown", "mine")}
    assert machine.judge(machine.folder / "report.json", *required).report["requirements"] == outcomes


def test_each_check_that_did_without_a_probe_is_listed_even_through_once(machine, plugin):
    checks = """
        FIRST, SECOND, THIRD = (Fault(f"mine.{number}", "node", "fail", "Bad.", "mend it") for number in (1, 2, 3))
        def derive(facts): return facts.optional(Mine) or []
        first = detects(FIRST)(lambda facts: facts.once(derive))
        second = detects(SECOND)(lambda facts: facts.once(derive))
        third = detects(THIRD)(lambda facts: [])
    """
    plugin(PROBE, checks)
    result = machine.run("--skip", "mine")
    listed = [(item["reason"], item["findings"]) for item in result.report["not_checked"] if item["probe"] == "mine"]
    assert (result.quiet, listed) == (True, [("excluded", ["mine.1", "mine.2"])])


SLOW = """
    @record
    class Told:
        seen: dict
    @probe("told", Told, slow=lambda facts: facts.requires("told"))
    def read(host, facts):
        request, context = facts.request, facts.context
        open(context.scratch + "/file", "w").close()
        seen = {"node": request.node, "required": request.required, "failures": context.failures}
        return Told({**seen, "scratch": context.scratch, "time_left": context.deadline > time.monotonic()})
    @measure("told", FLAG, slow=True)
    def told(facts, _): return Reading(bool(facts[Told]))
"""


def test_a_slow_probe_is_told_the_request_and_its_context(machine, plugin):
    plugin(SLOW)
    machine.env["TMPDIR"] = str(temporary := machine.folder / "tmp")
    temporary.mkdir()
    seen = machine.run("--node", "--config=preflight.toml", "--keep-going", "-r", "told,env:ABSENT").facts("told")[
        "seen"
    ]
    assert (seen["node"], seen["required"], seen["time_left"]) == (True, [["told", ""], ["env", "ABSENT"]], True)
    assert [text.partition(": ")[0] for text in seen["failures"]] == ["env:ABSENT"]
    assert (seen["scratch"].startswith(str(temporary)), list(temporary.iterdir())) == (True, [])


@pytest.mark.parametrize(("required", "reason"), [("cpus>=1", "not-required"), ("told,env:ABSENT", "earlier-failure")])
def test_a_slow_probe_runs_only_when_it_is_of_use(machine, plugin, required, reason):
    plugin(SLOW)
    probe = machine.require(required).report["probes"]["told"]
    assert (probe["status"], probe["reason"]) == ("skipped", reason)


FANS = """
    class Cooler(Extension):
        name = ""
    @record
    class Air:
        rpm: int
    @probe("air", Air)
    def read_air(host, facts):
        time.sleep(0.2)  # so that a probe which did not wait for it would find nothing
        return Air(int(host.read("/air")))
    class AirCooler(Cooler):
        name, facts = "air", Air
    class Passive(Cooler):
        name = "passive"
    AIR, PASSIVE = AirCooler(), Passive()
    SAME_AGAIN = AIR

    @record
    class Cooling:
        rpm: dict[str, int]
    @probe("cooling", Cooling, needs=(Cooler,))
    def read_cooling(host, facts):
        return Cooling({one.name: facts[one.facts].rpm if one.facts else 0 for one in facts.extensions.of(Cooler)})
    def names(extensions): return [one.name for one in extensions.of(Cooler)]
    @measure("rpm", COUNT, argument=Argument("COOLER", choices=names))
    def rpm(facts, name): return Reading(facts[Cooling].rpm[name])
"""


def test_a_probe_that_needs_an_interface_waits_for_each_implementation(machine, plugin):
    plugin(FANS)
    machine.write("/air", 900)
    result = machine.run("--only", "cooling", "-r", "rpm:air>=900")
    assert (result.quiet, result.facts("cooling")) == (True, {"rpm": {"air": 900, "passive": 0}})
    machine.remove("/air")
    result = machine.run("--only", "cooling", "-r", "rpm:passive>=0")
    assert (result.code, result.report["probes"]["cooling"]["reason"]) == (3, "dependency-failed")


def test_the_implementations_of_an_interface_as_the_choices_of_an_argument(machine, plugin):
    plugin(FANS)
    result = machine.require("rpm:water>=1")
    assert (result.code, result.stderr.rstrip().endswith(" air, passive")) == (2, True)

"""The fields of the report that spare a script from reading its sentences."""

import pytest

CARDS = """
    FIRST = DeviceId("Card 0", "0000:1a:00.0", "CARD-aaaa", 0)
    SECOND = DeviceId("Card 1", "0000:1b:00.0", "CARD-bbbb", 1)
    SLICE = DeviceId("Slice 1/0", "0000:1b:00.0", "SLICE-cccc", partition=True)
    HOT = Fault("card.hot", "node", "fail", "Hot.", "cool it", action="reset-gpu")
    WARM = Fault("card.warm", "node", "warn", "Warm.", "watch it")
    FLAW = Fault("card.flaw", "job", "warn", "A flaw.", "mend the job")
    NOTE = Fault("card.note", "node", "info", "A note.", "turn it on", explains=("env:ABSENT",))
    LOST = Fault("card.lost", "node", "fail", "Lost.", "reseat it", supersedes=("card.hot",))
"""


def seeing(*observations):
    return f"look = detects(HOT, WARM, FLAW, NOTE, LOST)(lambda facts: [{', '.join(observations)}])"


def judged(machine, *arguments):
    return machine.run("--only", "environment", *arguments)


def waiver(**fields):
    more = "".join(f'{name} = "{value}"\n' for name, value in fields.items())
    return f'[[waivers]]\nid = "card.hot"\nreason = "known"\nexpires = 2999-01-01\n{more}'


@pytest.mark.parametrize(
    ("device", "key", "aliases", "subject"),
    [
        ("SECOND", "0000:1b:00.0", ["Card 1", "CARD-bbbb", "1"], "Card 1 (0000:1b:00.0, CARD-bbbb)"),
        ("SLICE", "SLICE-cccc", ["Slice 1/0", "0000:1b:00.0"], "Slice 1/0 (0000:1b:00.0, SLICE-cccc)"),
        ("DeviceId('Card 1', uuid='CARD-bbbb')", "CARD-bbbb", ["Card 1"], "Card 1 (CARD-bbbb)"),
        ("DeviceId('eth0')", "eth0", [], "eth0"),
        ("None", "", [], "card"),
    ],
)
def test_a_finding_names_its_device(machine, plugin, device, key, aliases, subject):
    plugin(CARDS, seeing(f"HOT.seen('it is hot', device={device})"))
    finding = judged(machine).finding("card.hot")
    assert (finding["device"], finding["device_aliases"], finding["subject"]) == (key, aliases, subject)


def test_about_puts_the_device_in_front_of_the_summary(machine, plugin):
    plugin(CARDS, seeing("HOT.seen('is hot').about(FIRST)"))
    finding = judged(machine).finding("card.hot")
    assert (finding["summary"], finding["device"]) == ("Card 0 (0000:1a:00.0, CARD-aaaa) is hot", "0000:1a:00.0")


@pytest.mark.parametrize(
    "option", ["device='Card 0'", "device=DeviceId(0)", "device=DeviceId('a', 26)", "action='pray'", "severity='bad'"]
)
def test_a_finding_that_no_report_could_hold_rules_nothing_out(machine, plugin, option):
    plugin(CARDS, seeing(f"HOT.seen('it is hot', {option})"))
    result = judged(machine)
    assert (result.code, result.alarms) == (3, {"plugin.broken": "warn"})


@pytest.mark.parametrize(
    ("seen", "required", "severity", "action"),
    [
        ("HOT.seen('x')", None, "fail", "reset-gpu"),
        ("HOT.seen('x')", "env:PATH", "warn", "reset-gpu"),
        ("HOT.seen('x', action='reboot')", None, "fail", "reboot"),
        ("HOT.seen('x', severity='info')", None, "info", "none"),
        ("WARM.seen('x')", None, "warn", "inspect"),
        ("FLAW.seen('x')", None, "warn", "fix-job"),
        ("NOTE.seen('x')", None, "info", "none"),
        ("NOTE.seen('x')", "env:ABSENT", "fail", "inspect"),
    ],
)
def test_the_action_follows_the_fault_and_how_much_it_matters(machine, plugin, seen, required, severity, action):
    plugin(CARDS, seeing(seen))
    (finding,) = judged(machine, *(["-r", required] if required else [])).report["findings"]
    assert (finding["severity"], finding["action"]) == (severity, action)


@pytest.mark.parametrize("name", ["1", "card 1", "0000:1b:00.0", "00000000:1B:00.0", "1b:00.0", "card-BBBB"])
def test_a_waiver_covers_one_device_by_any_of_its_names(machine, plugin, name):
    both = seeing("HOT.seen('hot', device=FIRST)", "HOT.seen('hot', device=SECOND, subject='the other one')")
    plugin(CARDS, both, settings=waiver(device=name))
    findings = judged(machine).findings("card.hot")
    assert [(item["device"], item["severity"], item["action"], bool(item["waiver"])) for item in findings] == [
        ("0000:1a:00.0", "fail", "reset-gpu", False),
        ("0000:1b:00.0", "info", "none", True),
    ]


@pytest.mark.parametrize("options", ["device=FIRST, subject='Card 1'", "device=DeviceId('Card 11', number=11)", ""])
def test_a_waiver_for_a_device_covers_nothing_else(machine, plugin, options):
    plugin(CARDS, seeing(f"HOT.seen('Card 1 is hot', {options})"), settings=waiver(device="1"))
    assert judged(machine).alarms == {"card.hot": "fail"}


def test_a_cause_takes_in_the_symptoms_of_its_own_device(machine, plugin):
    seen = ("HOT.seen('0 is hot', device=FIRST)", "HOT.seen('1 is hot', device=SECOND)")
    plugin(CARDS, seeing(*seen, "LOST.seen('gone', device=DeviceId('a card', '0000:1b:00.0'))"))
    result = judged(machine)
    assert (result.finding("card.lost")["evidence"], result.finding("card.hot")["summary"]) == (
        ["1 is hot"],
        "0 is hot",
    )


@pytest.mark.parametrize("seen", ["A.seen('a')", "A.seen('a'), B.seen('b')"])
def test_faults_that_supersede_each_other_do_not_both_vanish(machine, plugin, seen):
    source = "A, B = (Fault(name, 'node', 'fail', 'Bad.', 'mend it', supersedes=('a', 'b')) for name in 'ab')"
    plugin(source, f"look = detects(A, B)(lambda facts: [{seen}])")
    result = judged(machine)
    assert (result.code, len(result.alarms)) == (1, 1)


PROBES = """
    @record
    class Base: pass
    @record
    class Derived: pass
    @probe("base", Base, job_only=True)
    def read_base(host, facts):
        exec(host.env.get("DO", ""))
        return Base()
    read_derived = probe("derived", Derived, needs=(Base,))(lambda host, facts: Derived())
    BAD = Fault("derived.bad", "node", "fail", "Bad.", "mend it")
    look = detects(BAD)(lambda facts: [] if facts[Derived] else [])
"""


@pytest.mark.parametrize(
    ("arguments", "does", "base", "derived", "code"),
    [
        (["--only", "cpu"], "", "not-selected", "not-selected", 0),
        (["--skip", "base"], "", "excluded", "dependency-skipped", 0),
        (["--node", "--config", "preflight.toml"], "", "job-only", "dependency-skipped", 0),
        ([], "1 / 0", "exception", "dependency-failed", 3),
        ([], "os.abort()", "crashed", "dependency-failed", 3),
        pytest.param(["--timeout", "6"], "time.sleep(999)", "deadline", "dependency-failed", 3, marks=pytest.mark.slow),
    ],
)
def test_a_probe_without_facts_has_a_reason_and_is_not_checked(machine, plugin, arguments, does, base, derived, code):
    plugin(PROBES)
    result = machine.run(*arguments, DO=does)
    probes = result.report["probes"]
    assert (result.code, probes["base"]["reason"], probes["derived"]["reason"]) == (code, base, derived)
    listed = {item["probe"]: item for item in result.report["not_checked"] if item["probe"]}
    assert {name: item["reason"] for name, item in listed.items()} == {
        name: probe["reason"] for name, probe in probes.items() if probe["status"] not in ("ok", "absent")
    }
    assert (listed["base"]["findings"], listed["derived"]["findings"]) == ([], ["derived.bad"])


@pytest.mark.parametrize(
    ("raised", "reason", "code"),
    [("NotVisible", "not-visible", 0), ("Unknown", "unknown", 3), ("OSError", "plugin-broken", 3)],
)
def test_a_check_that_could_not_finish_is_not_checked_and_keeps_what_it_saw(machine, plugin, raised, reason, code):
    plugin(
        CARDS, f"@detects(HOT, WARM)\ndef look(facts):\n    yield WARM.seen('warm')\n    raise {raised}('no sensor')"
    )
    result = judged(machine)
    (entry,) = (item for item in result.report["not_checked"] if "no sensor" in item["detail"])
    assert (entry["probe"], entry["reason"], entry["findings"]) == ("", reason, ["card.hot", "card.warm"])
    assert (result.code, result.alarms["card.warm"]) == (code, "warn")


@pytest.mark.parametrize(
    ("arguments", "code"), [(["-r", "env:PATH"], 0), (["-r", "env:PATH", "--strict"], 3), ([], 3)], ids=str
)
def test_a_check_that_cannot_stop_this_job_leaves_its_verdict_alone(machine, plugin, arguments, code):
    source = """
        BAD = Fault("mine.bad", "node", "fail", "Bad.", "mend it", touches=("env",))
        @detects(BAD, can_stop_job=lambda facts: False)
        def look(facts): raise Unknown("no idea")
    """
    plugin(source)
    assert judged(machine, *arguments).code == code


@pytest.mark.parametrize(
    ("seen", "verdict"), [("", "pass"), ("WARM.seen('x')", "warn"), ("HOT.seen('x')", "fail"), ("1 / 0", "unknown")]
)
def test_the_verdict_before_warn_only_is_kept(machine, plugin, seen, verdict):
    plugin(CARDS, seeing(seen))
    plain, lenient = judged(machine), judged(machine, "--warn-only")
    assert (plain.report["verdict"], plain.report["verdict_before_warn_only"]) == (verdict, verdict)
    assert (lenient.code, lenient.report["verdict_before_warn_only"]) == (0, verdict)
    assert lenient.report["verdict"] == ("pass" if verdict == "pass" else "warn")

"""A plug-in written for a release sees the same machine and gives the same verdict in every later one."""

from pathlib import Path

SETTINGS = f"""
    plugins = ["{Path(__file__).parent / "plugin-0.1.0.txt"}"]
    thresholds.old.max = 7
    [[waivers]]
    id = "old.hot"
    device = "3B:00.0"
    reason = "known"
    expires = 2999-01-01
"""


def test_a_plugin_for_the_first_release(machine):
    machine.write("/old/value", 42)
    machine.write("/old/fields", "a: 1")
    machine.path("/old/link").symlink_to("../target")
    machine.add_command("tool", 'echo "$WORD"; echo oops >&2; exit 4')
    machine.configure(SETTINGS)
    log = str(machine.path("/dev/kmsg"))
    options = ("--keep-going", "--python", "/bin/true", "--kernel-log", log, "--only", "old,environment")
    result = machine.run("-r", "old:A>5,env:ABSENT", *options)
    assert (result.code, result.alarms, result.report["summary"]["old"]) == (1, {"old.note": "warn"}, "a")
    assert (result.outcome()["status"], result.outcome()["detail"]) == ("met", "6 things")
    assert result.finding("old.hot")["waiver"] == "known (until 2999-01-01)"
    assert result.facts("old")["seen"] == {
        "read": ["42", "4", None, None],
        "parsed": [0x42, {"a": "1"}],
        "files": [["fields", "link", "value"], True, "target", None],
        "devices": [True, None, "ENOENT"],
        "local": ["42", False],
        "run": [4, "given\n", "exited with status 4", "oops", 127],
        "node": False,
        "python": "/bin/true",
        "kernel_log": log,
        "keep_going": True,
        "required": [["old", "a"], ["env", "ABSENT"]],
        "lower_bounds": {"old": 6, "env": 0},
        "requires": [True, False],
        "arguments": ["a"],
        "at_least": 6,
        "threshold": 7,
        "time_left": True,
    }
    slow = result.facts("old.slow")["seen"]
    assert [text.partition(": ")[0] for text in slow.pop("failures")] == ["env:ABSENT"]
    assert slow == {"scratch": True, "warnings": ["it is warm"], "status": "ok", "typed": True, "once": True}

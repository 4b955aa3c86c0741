"""Findings about the run itself."""

from __future__ import annotations

from .facts import KNOCK_ON, STILL_STUCK, Facts
from .plugin import Fault, Observation
from .registry import Registry
from .waivers import Waiver

TIMED_OUT = Fault(
    "probe.timeout",
    "node",
    "warn",
    "A probe did not answer before the deadline, so its subject is unknown. A process in state D is hung in a "
    "driver or a file system; any other may only be slow.",
    "if it is only slow, raise --timeout; --skip leaves the probe out",
)
STUCK = Fault(
    "probe.still-stuck",
    "node",
    "fail",
    "A worker of an earlier run was killed, and is still stuck in the kernel. No other is sent after it. Stuck in a "
    "driver or on a required path, it fails the node; elsewhere it warns.",
    "cat /proc/PID/stack shows where; for a driver, drain the node and reboot it; for a mount, check its server",
)
FAILED = Fault(
    "probe.failed",
    "node",
    "warn",
    "A probe crashed or met an error, so its subject is unknown.",
    "mend what the message names, or leave the probe out with --skip",
)
NOT_CHECKED = Fault(
    "check.not-run",
    "node",
    "info",
    "A check lacked the facts that it needs. Where its faults would fail the run, the verdict is unknown.",
    "give preflight access to what the message names, or leave the probe out with --skip",
)
BROKEN_PLUGIN = Fault(
    "plugin.broken",
    "node",
    "warn",
    "A plug-in could not be loaded, or one of its checks raised. All else ran as usual.",
    "mend the plug-in, or remove it",
)
UNMET = Fault(
    "node.requirement-unmet",
    "node",
    "fail",
    "Under --node, the machine lacks something that every such node is required to have.",
    "repair the node, or correct the requirement",
)
LAPSED_WAIVER = Fault(
    "waiver.expired",
    "node",
    "warn",
    "A waiver has passed its last day, and the finding that it covered counts again.",
    "remove the waiver from the config, or renew it",
)
ALL = (TIMED_OUT, STUCK, FAILED, NOT_CHECKED, BROKEN_PLUGIN, UNMET, LAPSED_WAIVER)

NOTHING_DEEP = NOT_CHECKED.seen(
    "--deep found no exercise that fits: there is no accelerator, and no torch or MPI to try",
    fix="name the job's Python with --python",
    severity="warn",
)


def lapsed(waiver: Waiver) -> Observation:
    summary = f"the waiver for {waiver.id} expired on {waiver.expires}"
    return LAPSED_WAIVER.seen(summary, f"its reason was: {waiver.reason}", subject=waiver.id)


def still_stuck(registry: Registry, facts: Facts) -> list[Observation]:
    return [
        STUCK.seen(f"the probe {name} {result.error}", subject=name, severity=None if probe.if_stuck else "warn")
        for name, probe in registry.probes.items()
        if (result := facts.results.get(name)) and result.error.startswith(STILL_STUCK)
    ]


def trouble(registry: Registry, facts: Facts) -> list[Observation]:
    seen = [BROKEN_PLUGIN.seen(f"the plug-in {name} {why}", subject=name) for name, why in registry.broken.items()]
    for name, result in facts.results.items():
        summary = f"the probe {name} {result.error}"
        if result.status == "timeout" and not result.error.startswith(STILL_STUCK):
            fix = registry.probes[name].if_stuck if name in registry.probes else ""
            seen.append(TIMED_OUT.seen(summary, subject=name, fix=fix))
        elif result.status in ("error", "crashed") and not result.error.startswith(KNOCK_ON):
            seen.append(FAILED.seen(summary, subject=name))
    return seen

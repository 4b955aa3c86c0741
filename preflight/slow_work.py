"""Runs slow probes in stages, cheapest first, and stops once the run has failed."""

from __future__ import annotations

import time
from collections.abc import Callable

from .collect import Collection
from .errors import ProbeFailed, Unknown
from .facts import UNFINISHED, Facts
from .judge import Judgement
from .plugin import Probe

_NOT_YET = "its turn had not come"
_GIVEN_UP = "a cheaper check failed first (--keep-going runs it anyway)"
_MOST_TOLD = 5


def wanted(probes: list[Probe], collection: Collection, facts: Facts, until: float) -> list[Probe]:
    """If that depends on a passive probe that is still running, it is waited for, up to `until`."""
    if any(_holds(probe.slow, facts) is None for probe in probes):
        collection.run(until, probes)
    answers = [(probe, _holds(probe.slow, facts)) for probe in probes]
    for probe, answer in answers:
        if answer is None:
            collection.skip(probe.name, "the facts that it depends on were not read, or not in time")
    return [probe for probe, answer in answers if answer]


def _holds(condition: Callable[[Facts], bool] | None, facts: Facts) -> bool | None:
    try:
        return condition is not None and condition(facts)
    except ProbeFailed:
        return None
    except Unknown:
        return False
    except Exception:  # a plug-in's slip: its worker will meet it too, and report it
        return True


def run(probes: list[Probe], collection: Collection, facts: Facts, judge: Callable[[], Judgement]) -> None:
    """Returns with the last stage started."""
    alone = sorted((probe for probe in probes if probe.alone), key=lambda probe: probe.with_peers is not None)
    stages = [[probe for probe in probes if not probe.alone], *([probe] for probe in alone)]
    for probe in probes:
        collection.skip(probe.name, _NOT_YET)
    started: list[Probe] = []
    for stage in filter(None, stages):
        # Other machines wait only so long, so a stage with peers starts even if the one before is not over.
        awaited = any(_holds(probe.with_peers, facts) for probe in stage)
        collection.run(time.monotonic() + (facts.deadline - time.monotonic()) / (3 if awaited else 1), started)
        so_far = judge()
        facts.failures, facts.warnings = _failures(so_far)[:_MOST_TOLD], _warnings(so_far)[:_MOST_TOLD]
        go_on = facts.keep_going or so_far.verdict != "fail"
        started = [probe for probe in stage if go_on or _holds(probe.with_peers, facts)]
        for probe in stage:
            collection.skip(probe.name, _GIVEN_UP)
        collection.add(started)


def _failures(so_far: Judgement) -> list[str]:
    failures = [
        f"{outcome.requirement}: {outcome.reason}" + (f" (fix: {outcome.fix})" if outcome.fix else "")
        for status in ("unmet", "unknown")
        for outcome in so_far.outcomes
        if outcome.status == status and not outcome.reason.endswith((_NOT_YET, _GIVEN_UP, UNFINISHED))
    ]
    if so_far.verdict == "fail" or so_far.unchecked:
        alarms = [finding.summary for finding in so_far.findings if finding.severity != "info"]
        return failures or [summary for summary in alarms if not summary.endswith(UNFINISHED)]
    return failures


def _warnings(so_far: Judgement) -> list[str]:
    return [finding.summary for finding in so_far.findings if finding.severity == "warn"]

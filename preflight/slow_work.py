"""Runs slow probes in stages, cheapest first, and stops once the run has failed."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .collect import Collection
from .errors import Unknown
from .facts import Facts
from .judge import Judgement
from .plugin import Probe

_NOT_YET = "its turn had not come"
_GIVEN_UP = "a cheaper check failed first (--keep-going runs it anyway)"
_MOST_TOLD = 5


def wanted(probes: list[Probe], facts: Facts) -> list[Probe]:
    return [probe for probe in probes if _holds(probe.slow, facts)]


def _holds(condition: Callable[[Facts], bool] | None, facts: Facts) -> bool:
    try:
        return condition is not None and condition(facts)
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
        # A stage that hangs must leave time for the next, for which other machines may be waiting.
        collection.run((time.monotonic() + facts.deadline) / 2, started)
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
        if outcome.status == status and not outcome.reason.endswith((_NOT_YET, _GIVEN_UP))
    ]
    if so_far.verdict == "fail" or so_far.unchecked:
        return failures or [finding.summary for finding in so_far.findings if finding.severity != "info"]
    return failures


def _warnings(so_far: Judgement) -> list[str]:
    return [finding.summary for finding in so_far.findings if finding.severity == "warn"]


@contextmanager
def scratch_folder() -> Iterator[str]:
    """Empty where no folder can be written: imports need none."""
    import shutil
    import tempfile

    try:
        folder = tempfile.mkdtemp(prefix="preflight-")
    except OSError:
        yield ""
        return
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)

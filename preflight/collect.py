"""Runs the chosen probes, each as soon as what it needs has been read."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from .errors import UsageError, did_you_mean, explain_error
from .facts import KNOCK_ON, NOT_CHOSEN, STILL_STUCK, UNFINISHED, Facts
from .host import Host
from .plugin import Probe
from .registry import Registry
from .report import ProbeResult, ProbeStatus
from .runner import Supervisor, Task

if TYPE_CHECKING:
    from .run_lock import RunLock

_TURN_SECONDS = 0.1


def left_out(registry: Registry, only: Sequence[str], skip: Sequence[str], without_job: bool) -> dict[str, str]:
    """The probes not to run, each with the reason."""
    names = registry.probe_names
    chosen = _matching(registry, "--only", only) if only else set(registry.probes)
    if only:  # a slow probe runs only when required, so it need not be named
        chosen |= {name for name, probe in registry.probes.items() if probe.slow and _needs(probe, names) <= chosen}
    while more := {need for name in chosen for need in _needs(registry.probes[name], names)} - chosen:
        chosen |= more
    reasons = {name: NOT_CHOSEN for name in registry.probes if name not in chosen}
    if without_job:
        reasons.update({name: "--node ignores the job" for name, probe in registry.probes.items() if probe.job_only})
    return reasons | dict.fromkeys(_matching(registry, "--skip", skip), "named by --skip")


def _needs(probe: Probe, names: dict[type, str]) -> set[str]:
    return {names[need] for need in probe.needs}


def _matching(registry: Registry, option: str, patterns: Sequence[str]) -> set[str]:
    matched = set()
    for pattern in patterns:
        found = {name for name in registry.probes if f"{name}.".startswith(f"{pattern.lower()}.")}
        if not found:
            raise UsageError(f"{option}: there is no probe named {pattern}{did_you_mean(pattern, registry.probes)}")
        matched |= found
    return matched


class _Shift:
    """The probes that one worker runs in turn. The first is the one that it is at."""

    def __init__(self, probes: list[Probe], task: Task) -> None:
        self.probes, self.task = probes, task
        self.since = time.monotonic()
        self.latest: _Frame | None = None


class _Frame(NamedTuple):
    typed: object
    plain: dict[str, Any] | None
    status: ProbeStatus
    error: str = ""
    #: Set once the probe is over.
    seconds: float | None = None


class Collection:
    """Fills `facts` from workers.

    Starting a worker costs more than most probes do, so light probes take turns in one. If one of them dawdles or
    kills it, those behind it get workers of their own.
    """

    def __init__(
        self, registry: Registry, host: Host, facts: Facts, supervisor: Supervisor, lock: RunLock | None
    ) -> None:
        self._lock = lock
        self._names = registry.probe_names
        self._host = host
        self._facts = facts
        self._supervisor = supervisor
        self._waiting: list[Probe] = []
        self._shifts: list[_Shift] = []

    def skip(self, name: str, reason: str) -> None:
        self._facts.record(name, ProbeResult("skipped", 0, None, reason))

    def add(self, probes: Iterable[Probe]) -> None:
        stuck = self._lock.stuck if self._lock else {}
        stuck_subjects = {name.partition(".")[0]: name for name in sorted(stuck, reverse=True)}
        for probe in probes:
            if probe.name in stuck:
                result = ProbeResult("timeout", 0, None, f"{STILL_STUCK}{stuck[probe.name]}")
            elif probe.if_stuck and (sibling := stuck_subjects.get(probe.name.partition(".")[0])):
                result = ProbeResult("error", 0, None, KNOCK_ON + sibling)  # it would meet the same driver
            else:
                result = ProbeResult("timeout", 0, None, UNFINISHED if probe.slow else "had not answered in time")
                # The lock must know which probe a stuck worker belongs to.
                self._waiting.append(probe._replace(light=False) if self._lock else probe)
            self._facts.record(probe.name, result)

    def run(self, until: float, awaited: Sequence[Probe]) -> None:
        """Collect until these probes are over or `until` comes. Unfinished probes go on running."""
        names = {probe.name for probe in awaited}
        while time.monotonic() < until and names & self._unfinished():
            self._start_ready()
            self._supervisor.wait(min(until, time.monotonic() + _TURN_SECONDS))
            self._take_results()

    def stop(self) -> None:
        self._supervisor.stop()
        self._take_results()
        while (probe := next(filter(self._give_up_if_orphaned, self._waiting), None)) is not None:
            self._waiting.remove(probe)

    def _unfinished(self) -> set[str]:
        return {probe.name for probes in (self._waiting, *(shift.probes for shift in self._shifts)) for probe in probes}

    def _start_ready(self) -> None:
        unfinished = self._unfinished()
        ready = [probe for probe in self._waiting if not _needs(probe, self._names) & unfinished]
        self._waiting = [probe for probe in self._waiting if probe not in ready]
        ready = [probe for probe in ready if not self._give_up_if_orphaned(probe)]
        groups = [[probe] for probe in ready if not probe.light] + [[probe for probe in ready if probe.light]]
        for probes in filter(None, groups):
            try:
                task = self._supervisor.start(probes[0].name, partial(self._read_in_turn, probes))
                self._shifts.append(_Shift(probes, task))
                if self._lock:
                    self._lock.note(task.pid, task.name)
            except OSError as error:
                if self._shifts:  # at a pids or nofile limit: take turns
                    self._waiting += probes
                    continue
                for probe in probes:
                    self._facts.record(probe.name, ProbeResult("error", 0, None, f"could not start: {error.strerror}"))

    def _give_up_if_orphaned(self, probe: Probe) -> bool:
        for need in sorted(_needs(probe, self._names)):
            result = self._facts.results[need]
            if result.status == "skipped":
                self.skip(probe.name, f"it needs the probe {need}")
                return True
            if result.status not in ("ok", "absent"):
                self._facts.record(probe.name, ProbeResult("error", 0, None, KNOCK_ON + need))
                return True
        return False

    def _read_in_turn(self, probes: list[Probe]) -> Iterator[_Frame]:
        """Runs in the worker, so that nonsense from a probe fails there."""
        for probe in probes:
            started, frame = time.monotonic(), _Frame(None, None, "error", "failed: it gave no facts")
            try:
                produced = probe.read(self._host, self._facts)
                if isinstance(produced, Iterator):
                    for typed in produced:
                        yield (frame := _framed(probe, typed))
                else:
                    frame = _framed(probe, produced)
            except Exception as error:
                frame = frame._replace(status="error", error=f"failed: {explain_error(error)}")
            yield frame._replace(seconds=time.monotonic() - started)

    def _take_results(self) -> None:
        for shift in list(self._shifts):
            task = shift.task
            while task.values and shift.probes:
                shift.latest = frame = task.values.popleft()
                if frame.seconds is not None:
                    self._close_turn(shift, frame, frame.seconds)
            if shift.probes and task.status != "running":
                latest = shift.latest or _Frame(None, None, "error")
                ended = latest._replace(status=task.status, error=task.error)
                self._close_turn(shift, ended, time.monotonic() - shift.since)
            stalled = time.monotonic() - shift.since > _TURN_SECONDS
            kept = 0 if task.status != "running" else 1 if stalled else len(shift.probes)
            self._waiting += [probe._replace(light=False) for probe in shift.probes[kept:]]
            del shift.probes[kept:]
            if shift.probes:
                task.name = shift.probes[0].name
            else:
                self._shifts.remove(shift)
                if task.status == "running":
                    task.finish("ok")

    def _close_turn(self, shift: _Shift, frame: _Frame, seconds: float) -> None:
        result = ProbeResult(frame.status, round(seconds * 1000), frame.plain, frame.error)
        self._facts.record(shift.probes.pop(0).name, result, frame.typed)
        shift.since, shift.latest = time.monotonic(), None


def _framed(probe: Probe, typed: object) -> _Frame:
    if not isinstance(typed, probe.facts):
        raise TypeError(f"it returned {type(typed).__name__}, not {probe.facts.__name__}")
    plain = json.loads(json.dumps(vars(typed), default=vars, allow_nan=False))
    return _Frame(typed, plain, "absent" if probe.absent and probe.absent(typed) else "ok")

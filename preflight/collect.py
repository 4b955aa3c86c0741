"""Runs the chosen probes, each as soon as what it needs has been read."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from .errors import UsageError, did_you_mean
from .facts import KNOCK_ON, Facts
from .host import Host
from .plugin import Probe
from .registry import Registry
from .report import ProbeResult
from .runner import Supervisor, Task


def left_out(registry: Registry, only: Sequence[str], skip: Sequence[str], without_job: bool) -> dict[str, str]:
    """The probes not to run, each with the reason."""
    names = registry.probe_names
    chosen = _matching(registry, "--only", only) if only else set(registry.probes)
    if only:  # a slow probe runs only when required, so it need not be named
        chosen |= {name for name, probe in registry.probes.items() if probe.slow and _needs(probe, names) <= chosen}
    while more := {need for name in chosen for need in _needs(registry.probes[name], names)} - chosen:
        chosen |= more
    reasons = {name: "not among --only" for name in registry.probes if name not in chosen}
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


class Collection:
    """Fills `facts` from workers."""

    def __init__(self, registry: Registry, host: Host, facts: Facts, supervisor: Supervisor) -> None:
        self._names = registry.probe_names
        self._host = host
        self._facts = facts
        self._supervisor = supervisor
        self._waiting: list[Probe] = []
        self._tasks: dict[str, Task] = {}

    def skip(self, name: str, reason: str) -> None:
        self._facts.record(name, ProbeResult("skipped", 0, None, reason))

    def add(self, probes: Iterable[Probe]) -> None:
        probes = list(probes)
        needed = {need for probe in probes for need in probe.needs}
        self._waiting += sorted(probes, key=lambda probe: probe.facts not in needed)
        for probe in probes:
            self._facts.record(probe.name, ProbeResult("timeout", 0, None, "had no time left to run"))

    def run(self, until: float, awaited: Sequence[Probe]) -> None:
        """Collect until these probes are over or `until` comes. Unfinished probes go on running."""
        while time.monotonic() < until and any(item in self._waiting or item.name in self._tasks for item in awaited):
            self._start_ready()
            self._supervisor.wait(until)
            self._record_finished()

    def stop(self) -> None:
        self._supervisor.stop()
        self._record_finished()
        while (probe := next(filter(self._give_up_if_orphaned, self._waiting), None)) is not None:
            self._waiting.remove(probe)

    def _start_ready(self) -> None:
        for probe in list(self._waiting):
            unfinished = {*self._tasks, *(other.name for other in self._waiting)}
            if _needs(probe, self._names) & unfinished:
                continue
            if not self._give_up_if_orphaned(probe):
                try:
                    self._tasks[probe.name] = self._supervisor.start(probe.name, partial(self._read, probe))
                except OSError as error:
                    if self._tasks:  # at a pids or nofile limit: take turns
                        return
                    failure = ProbeResult("error", 0, None, f"could not start: {error.strerror}")
                    self._facts.record(probe.name, failure)
            self._waiting.remove(probe)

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

    def _read(self, probe: Probe) -> Iterator[tuple[object, object, bool]]:
        """Runs in the worker, so that nonsense from a probe fails there."""
        produced = probe.read(self._host, self._facts)
        for typed in produced if isinstance(produced, Iterator) else [produced]:
            if not isinstance(typed, probe.facts):
                raise TypeError(f"it returned {type(typed).__name__}, not {probe.facts.__name__}")
            plain = json.loads(json.dumps(vars(typed), default=vars, allow_nan=False))
            yield typed, plain, bool(probe.absent and probe.absent(typed))

    def _record_finished(self) -> None:
        for name, task in list(self._tasks.items()):
            if task.status == "running":
                continue
            del self._tasks[name]
            typed, plain, absent = task.value or (None, None, False)
            result = ProbeResult(task.status, round(task.seconds * 1000), plain, task.error)
            if task.status == "ok" and typed is None:
                result.status, result.error = "error", "failed: it gave no facts"
            elif task.status == "ok" and absent:
                result.status = "absent"
            self._facts.record(name, result, typed)

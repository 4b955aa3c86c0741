"""One run, from settings to report: parse, collect, judge."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from . import __version__, engine_faults, slow_work
from .collect import Collection, left_out
from .config import Settings
from .errors import UsageError, did_you_mean
from .facts import Facts
from .host import Host
from .judge import Judgement, Policy, judge, summarise
from .registry import Registry
from .report import SCHEMA_VERSION, HostInfo, Report
from .requirements import Requirement, parse
from .runner import Supervisor, Task

if TYPE_CHECKING:
    from .run_lock import RunLock

PASSIVE_SECONDS = 45.0
SLOW_SECONDS = 300.0
_MOST_JUDGING_SECONDS = 0.5

Progress = Callable[[], AbstractContextManager[Callable[[list[Task]], None]]]


class Gate:
    """Constructing it checks the settings, and raises UsageError before anything is probed."""

    def __init__(self, settings: Settings, registry: Registry, started: float) -> None:
        self._settings = settings
        self._registry = registry
        self._started = started
        self._requirements: list[Requirement] = []
        self._nothing_deep = False
        self.facts = Facts(
            registry.probe_names,
            node=settings.node,
            python=settings.python,
            kernel_log=settings.kernel_log,
            thresholds=_thresholds(settings, registry),
        )
        for text, place in settings.require:
            self._require(text, place)
        _check_waivers(settings, registry)
        self.facts.keep_going = settings.keep_going or settings.warn_only
        measures = [registry.measures[item.name] for item in self._requirements if item.name in registry.measures]
        needs_job = settings.deep or any(measure.job_only for measure in measures)
        self._left_out = left_out(registry, settings.only, settings.skip, settings.node and not needs_job)
        slow = settings.deep or any(measure.slow for measure in measures)
        self._seconds = settings.timeout or (SLOW_SECONDS if slow else PASSIVE_SECONDS)
        self.deadline = started + self._seconds
        self._host = HostInfo(settings.host_name or os.uname().nodename)

    def run(self, progress: Progress | None = None) -> Report:
        settings = self._settings
        created = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now := time.time())) + f".{int(now % 1 * 1000):03}Z"
        labels = settings.labels
        signal.signal(signal.SIGALRM, _expire)
        if settings.saved_report is not None:
            from . import saved

            earlier = saved.load(settings.saved_report)
            saved.restore(earlier, self._registry, self.facts)
            self._host, created, labels = earlier.host, earlier.created, earlier.labels | labels
            self._add_deep()
        else:
            with progress() if progress else nullcontext() as on_tick:
                self._collect(on_tick)
        verdict, outcomes, findings, _ = self._judge(settings.warn_only)
        return Report(
            schema_version=SCHEMA_VERSION,
            id=os.urandom(16).hex(),
            created=created,
            duration_ms=round((time.monotonic() - self._started) * 1000),
            host=self._host,
            labels=labels,
            verdict=verdict,
            requirements=outcomes,
            findings=findings,
            probes=dict(sorted(self.facts.results.items())),
            mode="node" if settings.node else "job",
            version=__version__,
            summary=summarise(self._registry, self.facts, _time_limited),
            spokesman=self._spokesman(),
        )

    def _require(self, text: str, place: str) -> None:
        registry = self._registry
        for requirement in parse(text, registry.measures, place, keep_unknown=bool(registry.broken)):
            if requirement not in self._requirements:
                self._requirements.append(requirement)
                self.facts.required.append((requirement.name, requirement.argument))
                least = max(requirement.lower_bound, self.facts.at_least(requirement.name))
                self.facts.lower_bounds[requirement.name] = least

    def _add_deep(self) -> None:
        if self._settings.deep:
            offers = [measure.deep for measure in self._registry.measures.values() if measure.deep]
            fitting = [text for offer in offers for text in offer(self.facts)]
            self._nothing_deep = not fitting
            for text in fitting:
                self._require(text, "--deep")

    def _judge(self, warn_only: bool = False) -> Judgement:
        today = time.strftime("%Y-%m-%d", time.gmtime())
        waivers = [waiver for waiver in self._settings.waivers if waiver.applies_to(self._host.name)]
        valid = [waiver for waiver in waivers if waiver.expires >= today]
        lapsed = [waiver for waiver in waivers if waiver not in valid]
        policy = Policy(self._settings.strict, warn_only, valid, lapsed, not self._settings.require, self._nothing_deep)
        return judge(self._registry, self.facts, self._requirements, policy, _time_limited)

    def _collect(self, on_tick: Callable[[list[Task]], None] | None) -> None:
        facts, settings = self.facts, self._settings
        # A post needs time of its own, most of all after a probe has hung.
        facts.deadline = self.deadline - (min(self._seconds / 4, 10) if settings.post else 0)
        probes = [probe for probe in self._registry.probes.values() if probe.name not in self._left_out]
        lock = self._lock()
        with ExitStack() as cleanup, Supervisor(facts.deadline, on_tick) as supervisor:
            collection = Collection(self._registry, Host(settings.root), facts, supervisor, lock)
            for probe in self._registry.probes.values():
                collection.skip(probe.name, self._left_out.get(probe.name, "nothing requires it"))
            collection.add(probe for probe in probes if not probe.slow)
            # A passive probe that hangs must leave time for slow work that does not depend on it.
            collection.run(min(self._started + min(self._seconds / 2, PASSIVE_SECONDS), facts.deadline), probes)
            self._add_deep()
            if slow := slow_work.wanted(probes, collection, facts, self._started + self._seconds * 0.4):
                from .scratch import scratch_folder

                facts.scratch = cleanup.enter_context(scratch_folder(facts.deadline))
                slow_work.run(slow, collection, facts, self._judge)
            patient = slow or settings.timeout
            collection.run(facts.deadline if patient else min(facts.deadline, self._started + PASSIVE_SECONDS), probes)
            collection.stop()
        if lock:  # a post may wait long for a collector, and must not hold up a Prolog
            lock.release()

    def _lock(self) -> RunLock | None:
        if not (self._settings.node or self._settings.lock):
            return None
        from .run_lock import acquire

        return acquire(self._settings.lock, self._settings.root, self._started + self._seconds / 2)

    def _spokesman(self) -> str:
        for probe in self._registry.probes.values() if self._settings.saved_report is None else ():
            if probe.spokesman and (typed := self.facts.partial(probe.facts)) is not None:
                return probe.spokesman(typed)
        return ""


@contextmanager
def _time_limited() -> Iterator[None]:
    """Measures and checks run in this process. One that hangs must not hang the run."""

    signal.setitimer(signal.ITIMER_REAL, _MOST_JUDGING_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _expire(_number: int, _frame: object) -> None:
    raise TimeoutError("it took too long")


def _thresholds(settings: Settings, registry: Registry) -> dict[str, Any]:
    values = {}
    for name, text in settings.thresholds.items():
        place = f"{settings.config_path}: thresholds.{name}"
        if name in registry.thresholds:
            try:
                values[name] = registry.thresholds[name].kind.parse(text)
            except ValueError as error:
                raise UsageError(f"{place}: {error}") from None
        elif not registry.broken:
            raise UsageError(f"{place}: there is no such threshold{did_you_mean(name, registry.thresholds)}")
    return values


def _check_waivers(settings: Settings, registry: Registry) -> None:
    for waiver in settings.waivers:
        place = f"{settings.config_path}: waivers"
        if any(fault.id == waiver.id for fault in engine_faults.ALL):
            raise UsageError(f"{place}: {waiver.id} is about the run itself, and cannot be waived")
        if waiver.id not in registry.faults and not registry.broken:
            raise UsageError(f"{place}: there is no finding {waiver.id}{did_you_mean(waiver.id, registry.faults)}")

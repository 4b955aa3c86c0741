"""One run, from settings to report: parse, collect, judge."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from . import __version__, engine_faults
from .collect import Collection, left_out
from .config import Settings
from .errors import Unknown, UsageError, did_you_mean
from .facts import Facts
from .host import Host
from .judge import Judgement, Policy, judge, summarise
from .plugin import Probe
from .registry import Registry
from .report import SCHEMA_VERSION, HostInfo, Report
from .requirements import Requirement, parse
from .runner import Supervisor, Task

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
        self._facts = Facts(
            registry.probe_names,
            node=settings.node,
            python=settings.python,
            kernel_log=settings.kernel_log,
            thresholds=_thresholds(settings, registry),
        )
        for text, place in settings.require:
            self._require(text, place)
        _check_waivers(settings, registry)
        measures = [registry.measures[item.name] for item in self._requirements if item.name in registry.measures]
        needs_job = settings.deep or any(measure.job_only for measure in measures)
        self._left_out = left_out(registry, settings.only, settings.skip, settings.node and not needs_job)
        slow = settings.deep or any(measure.slow for measure in measures)
        self._seconds = settings.timeout or (SLOW_SECONDS if slow else PASSIVE_SECONDS)
        self.deadline = started + self._seconds
        self._host = HostInfo(os.uname().nodename)

    def run(self, progress: Progress | None = None) -> Report:
        settings = self._settings
        created = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now := time.time())) + f".{int(now % 1 * 1000):03}Z"
        labels = settings.labels
        if settings.saved_report is not None:
            from . import saved

            earlier = saved.load(settings.saved_report)
            saved.restore(earlier, self._registry, self._facts)
            self._host, created, labels = earlier.host, earlier.created, earlier.labels | labels
            self._add_deep()
        else:
            with progress() if progress else nullcontext() as on_tick:
                self._collect(on_tick)
        verdict, outcomes, findings = self._judge(settings.warn_only)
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
            probes=dict(sorted(self._facts.results.items())),
            mode="node" if settings.node else "job",
            version=__version__,
            summary=summarise(self._registry, self._facts, _time_limited),
        )

    def _require(self, text: str, place: str) -> None:
        registry = self._registry
        for requirement in parse(text, registry.measures, place, keep_unknown=bool(registry.broken)):
            if requirement not in self._requirements:
                self._requirements.append(requirement)
                self._facts.required.append((requirement.name, requirement.argument))
                least = max(requirement.lower_bound, self._facts.at_least(requirement.name))
                self._facts.lower_bounds[requirement.name] = least

    def _add_deep(self) -> None:
        if self._settings.deep:
            for measure in self._registry.measures.values():
                for text in measure.deep(self._facts) if measure.deep else ():
                    self._require(text, "--deep")

    def _judge(self, warn_only: bool = False) -> Judgement:
        today = time.strftime("%Y-%m-%d", time.gmtime())
        waivers = [waiver for waiver in self._settings.waivers if waiver.applies_to(self._host.name)]
        valid = [waiver for waiver in waivers if waiver.expires >= today]
        policy = Policy(self._settings.strict, warn_only, valid, [item for item in waivers if item not in valid])
        return judge(self._registry, self._facts, self._requirements, policy, _time_limited)

    def _collect(self, on_tick: Callable[[list[Task]], None] | None) -> None:
        facts, settings = self._facts, self._settings
        # A post needs time of its own, most of all after a probe has hung.
        facts.deadline = self.deadline - (min(self._seconds / 4, 10) if settings.post else 0)
        probes = [probe for probe in self._registry.probes.values() if probe.name not in self._left_out]
        with ExitStack() as cleanup, Supervisor(facts.deadline, on_tick) as supervisor:
            collection = Collection(self._registry, Host(settings.root), facts, supervisor)
            for probe in self._registry.probes.values():
                collection.skip(probe.name, self._left_out.get(probe.name, "nothing requires it"))
            collection.add(probe for probe in probes if not probe.slow)
            # A passive probe that hangs must leave time for slow work that does not depend on it.
            collection.run(min(self._started + min(self._seconds / 2, PASSIVE_SECONDS), facts.deadline))
            self._add_deep()
            if slow := self._slow_probes(probes, collection):
                facts.scratch = cleanup.enter_context(_scratch_folder())
                collection.add(slow)
            patient = slow or settings.timeout
            collection.run(facts.deadline if patient else min(facts.deadline, self._started + PASSIVE_SECONDS))
            collection.stop()

    def _slow_probes(self, probes: list[Probe], collection: Collection) -> list[Probe]:
        wanted = [probe for probe in probes if _is_wanted(probe, self._facts)]
        if not wanted or self._settings.keep_going or self._settings.warn_only:
            return wanted
        so_far = self._judge()
        if so_far.verdict != "fail":
            return wanted
        unmet = [outcome for outcome in so_far.outcomes if outcome.status == "unmet"]
        failures = [f"{outcome.requirement}: {outcome.reason}" for outcome in unmet]
        faults = [finding.summary for finding in so_far.findings if finding.severity != "info"]
        self._facts.failures = failures or faults[:1]
        for probe in wanted:
            collection.skip(probe.name, "a cheaper check failed first (--keep-going runs it anyway)")
        return [probe for probe in wanted if probe.with_peers]


def _is_wanted(probe: Probe, facts: Facts) -> bool:
    try:
        return probe.slow is not None and probe.slow(facts)
    except Unknown:
        return False
    except Exception:  # a plug-in's slip: its worker will meet it too, and report it
        return True


@contextmanager
def _scratch_folder() -> Iterator[str]:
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


@contextmanager
def _time_limited() -> Iterator[None]:
    """Measures and checks run in this process. One that hangs must not hang the run."""

    def expire(_number: int, _frame: object) -> None:
        raise TimeoutError("it took too long")

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, _MOST_JUDGING_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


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

"""What the probes read, by type, beside what the run was asked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .errors import ProbeFailed, ProbeMissing, ProbeSkipped
from .report import ProbeResult
from .values import Kind

T = TypeVar("T")

#: Starts the error of a probe that failed only because another did.
KNOCK_ON = "could not run without the probe "
#: The error of a probe that --only left out.
NOT_CHOSEN = "not among --only"
#: The error of a slow probe while it runs.
UNFINISHED = "had not finished"
#: Starts the error of a probe that was not run because its last worker never ended.
STILL_STUCK = "was not started, as an earlier run's is still stuck in the kernel: process "


class Threshold(NamedTuple):
    """A figure behind a check that users may set under `[thresholds]`."""

    name: str
    kind: Kind
    default: str
    help: str


class Facts:
    """`facts[Shm]` is what the probe of that type read. It raises Unknown if the probe did not finish."""

    def __init__(
        self,
        probe_names: dict[type, str],
        *,
        node: bool = False,
        python: str | None = None,
        kernel_log: str | None = None,
        thresholds: dict[str, Any] | None = None,
        deadline: float = 0.0,
    ) -> None:
        #: Whether the node is judged, rather than a job.
        self.node = node
        self.python = python
        self.kernel_log = kernel_log
        #: When probes are stopped, on the clock of time.monotonic.
        self.deadline = deadline
        #: The requirements, as (name, argument).
        self.required: list[tuple[str, str]] = []
        self.lower_bounds: dict[str, float] = {}
        #: What has gone wrong so far, and whether slow work goes on regardless, for slow probes to know.
        self.failures: list[str] = []
        self.warnings: list[str] = []
        self.keep_going = False
        #: A folder for slow probes' files, removed however the run ends.
        self.scratch = ""
        self.results: dict[str, ProbeResult] = {}
        self._probe_names = probe_names
        self._thresholds = thresholds or {}
        self._typed: dict[str, Any] = {}
        self._derived: dict[object, Any] = {}

    def record(self, name: str, result: ProbeResult, typed: object = None) -> None:
        self.results[name] = result
        self._typed[name] = typed
        self._derived.clear()

    def once(self, derive: Callable[[Facts], T]) -> T:
        """What a pure function makes of these facts, worked out only the first time."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        derived: T = self._derived[derive]
        return derived

    def __getitem__(self, kind: type[T]) -> T:
        name = self._probe_names[kind]
        result = self.results.get(name)
        if result is None:
            raise ProbeMissing(f"there is nothing from the probe {name}")
        if result.status == "skipped":
            raise ProbeSkipped(f"the probe {name} was skipped: {result.error}")
        if result.status not in ("ok", "absent"):
            raise ProbeFailed(f"the probe {name} {result.error}")
        typed = self.partial(kind)
        if typed is None:
            raise ProbeMissing(f"the facts of the probe {name} are incomplete")
        return typed

    def optional(self, kind: type[T]) -> T | None:
        """None if the user left the probe out. It still raises Unknown if the probe failed."""
        try:
            return self[kind]
        except ProbeSkipped:
            return None

    def partial(self, kind: type[T]) -> T | None:
        """Whatever the probe had read, finished or not. For context, never as proof that nothing is wrong."""
        typed: T | None = self._typed.get(self._probe_names[kind])
        return typed

    def requires(self, *names: str) -> bool:
        return any(name in names for name, _ in self.required)

    def arguments(self, *names: str) -> list[str]:
        """What follows the colon in each requirement of these names."""
        return list(dict.fromkeys(argument for name, argument in self.required if name in names))

    def at_least(self, name: str) -> float:
        """The least that the requirements ask of a number; 0 if they ask nothing."""
        return self.lower_bounds.get(name, 0)

    def threshold(self, threshold: Threshold) -> Any:
        if threshold.name in self._thresholds:
            return self._thresholds[threshold.name]
        return threshold.kind.parse(threshold.default)

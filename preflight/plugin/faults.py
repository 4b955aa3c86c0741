"""Faults, which are the kinds of finding, and the checks that look for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ..model.devices import DeviceId
from ..model.report import Action, Scope, Severity
from .facts import Facts


class Fault(NamedTuple):
    """A kind of finding, and its entry in `preflight explain`."""

    id: str
    scope: Scope
    severity: Severity
    meaning: str
    fix: str
    #: What a job prints when it runs into this.
    errors: tuple[str, ...] = ()
    #: Requirement names that this can leave unmet. It is then shown as their cause.
    explains: tuple[str, ...] = ()
    #: Further requirement names for which a node fault fails the run, even when they are met.
    touches: tuple[str, ...] = ()
    #: Ids of findings that are only symptoms of this one, on the same device.
    supersedes: tuple[str, ...] = ()
    #: Numbered cases for `preflight explain`, such as "Xid 79": (meaning, fix).
    cases: Callable[[], Mapping[str, tuple[str, str]]] | None = None
    #: The fix as one word for scripts. By default it is none for a note, fix-job for a job, and else inspect.
    action: Action | None = None

    @property
    def affects(self) -> tuple[str, ...]:
        """The requirement names in `explains` and `touches`."""
        return (*self.explains, *self.touches)

    @property
    def default_action(self) -> Action:
        return self.action_at(self.severity)

    def action_at(self, severity: Severity) -> Action:
        """Returns the action for a finding of this severity. One that was lowered to a note calls for none."""
        if severity == "info":
            return (self.action if self.severity == "info" else None) or "none"
        return self.action or ("fix-job" if self.scope == "job" else "inspect")

    def seen(
        self,
        summary: str,
        *evidence: str,
        subject: str = "",
        fix: str = "",
        severity: Severity | None = None,
        out_of_reach: bool = False,
        device: DeviceId | None = None,
        action: Action | None = None,
    ) -> Observation:
        """Reports one occurrence of this fault. `fix`, `severity` and `action` override the fault's own.

        subject: what it is about, in words; by default the title of `device`.
        out_of_reach: the job cannot see the device, so the fault fails the run only if the whole node is judged.
        """
        lines = [line for line in evidence if line]
        return Observation(
            self, summary, lines, subject, fix or self.fix, severity or self.severity, out_of_reach, device, action
        )


class Observation(NamedTuple):
    """One occurrence of a fault, before the judge decides what it means for this run. `Fault.seen` makes it."""

    fault: Fault
    summary: str
    evidence: list[str]
    subject: str
    fix: str
    severity: Severity
    out_of_reach: bool
    device: DeviceId | None = None
    action: Action | None = None

    def about(self, device: DeviceId, *, out_of_reach: bool = False) -> Observation:
        """Attaches a device, and starts the summary with its title."""
        return self._replace(summary=f"{device.title} {self.summary}", device=device, out_of_reach=out_of_reach)


class Check(NamedTuple):
    """A check as `detects` declares it."""

    faults: tuple[Fault, ...]
    look: Callable[[Facts], Iterable[Observation]]
    can_stop_job: Callable[[Facts], bool] | None = None


def detects(
    *faults: Fault, can_stop_job: Callable[[Facts], bool] | None = None
) -> Callable[[Callable[[Facts], Iterable[Observation]]], Check]:
    """Declares a check: a pure function that looks for these faults. If it cannot finish, they are not ruled out.

    can_stop_job: whether these faults could fail a job on this machine whose requirements are met. If it returns
    false, an unfinished check makes the verdict unknown only when the whole node is judged, or under --strict.
    """
    if not all(isinstance(fault, Fault) for fault in faults):
        raise TypeError("@detects takes the faults that the check looks for: @detects(FAULT)")
    return lambda look: Check(faults, look, can_stop_job)

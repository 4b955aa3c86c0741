"""The pieces that a subject is made of. A module offers them by holding them as globals."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from .facts import Facts
from .host import Host
from .report import Scope, Severity
from .values import Kind, Value

T = TypeVar("T")


class Probe(NamedTuple):
    name: str
    facts: type
    read: Callable[[Host, Facts], Any]
    needs: tuple[type, ...]
    absent: Callable[[Any], bool] | None
    light: bool
    slow: Callable[[Facts], bool] | None
    alone: bool
    job_only: bool
    with_peers: Callable[[Facts], bool] | None
    spokesman: Callable[[Any], str] | None
    if_stuck: str


def probe(
    name: str,
    facts: type[T],
    *,
    needs: tuple[type, ...] = (),
    absent: Callable[[T], bool] | None = None,
    light: bool = False,
    slow: Callable[[Facts], bool] | None = None,
    alone: bool = False,
    job_only: bool = False,
    with_peers: Callable[[Facts], bool] | None = None,
    spokesman: Callable[[T], str] | None = None,
    if_stuck: str = "",
) -> Callable[[Callable[[Host, Facts], T | Iterator[T]]], Probe]:
    """Declare a reader. It runs in a worker process and returns a dataclass, or yields it as it fills.

    needs: facts to read first. absent: whether the facts say that the subject is not on this machine.
    light: it is quick, loads no driver and changes nothing in its process, so it may share a worker.
    slow: run after the passive probes, and only if this is true. alone: slow work that no other may disturb.
    job_only: `--node` leaves it out. if_stuck: the fix for a timeout.
    with_peers: whether other machines wait for it; it then runs last, and even after a failure.
    spokesman: the machine, if any, that prints the verdict in this one's place.
    """
    return lambda read: Probe(
        name, facts, read, needs, absent, light, slow, alone, job_only, with_peers, spokesman, if_stuck
    )


class Reading(NamedTuple):
    """The value behind a requirement name."""

    #: None where the thing is not there, which meets no comparison. A mapping must hold for each of its devices.
    value: Value | Mapping[str, Value] | None
    #: What was found, in words; `{}` at the start stands for the value.
    detail: str = ""
    #: The cause and the fix to give if the requirement is unmet and no finding explains it.
    cause: str = ""
    fix: str = ""
    #: Further names whose findings explain a miss: with no GPU, whatever explains `gpus`.
    blame: tuple[str, ...] = ()


class Argument(NamedTuple):
    """What follows a name's colon. `clean` normalises it, or raises ValueError worded for the user."""

    label: str
    clean: Callable[[str], str] = str
    optional: bool = False


class Measure(NamedTuple):
    name: str
    kind: Kind
    read: Callable[[Facts, str], Reading]
    argument: Argument | None
    clean: Callable[[str], str]
    bare: bool
    uses: tuple[str, ...] | Callable[[Facts, str], tuple[str, ...]]
    slow: bool
    job_only: bool
    deep: Callable[[Facts], Sequence[str]] | None
    baseline: bool

    @property
    def usage(self) -> str:
        if self.argument is None:
            return self.name
        return self.name + (f"[:{self.argument.label}]" if self.argument.optional else f":{self.argument.label}")


def measure(
    name: str,
    kind: Kind,
    *,
    argument: Argument | None = None,
    clean: Callable[[str], str] = str,
    bare: bool = False,
    uses: tuple[str, ...] | Callable[[Facts, str], tuple[str, ...]] = (),
    slow: bool = False,
    job_only: bool = False,
    deep: Callable[[Facts], Sequence[str]] | None = None,
    baseline: bool = False,
) -> Callable[[Callable[[Facts, str], Reading]], Measure]:
    """Declare a requirement name: a pure function of the facts and the argument.

    clean: normalises the typed value. bare: a quantity that may stand alone, meaning above zero.
    uses: names whose node faults also stop this one. slow: it needs a slow probe.
    job_only: it needs the job's probes, even under `--node`. deep: the requirements that `--deep` adds.
    baseline: `preflight init` asks for what this machine has of it.
    """
    bare = bare or not kind.needs_comparison
    return lambda read: Measure(name, kind, read, argument, clean, bare, uses, slow, job_only, deep, baseline)


class Fault(NamedTuple):
    """A kind of finding, and its entry in `preflight explain`."""

    id: str
    scope: Scope
    severity: Severity
    meaning: str
    fix: str
    #: What a job prints when it runs into this.
    errors: tuple[str, ...] = ()
    #: Requirement names that this can leave unmet, and is then the cause of.
    explains: tuple[str, ...] = ()
    #: Further requirement names that a node fault stops even when they are met.
    touches: tuple[str, ...] = ()
    #: Ids of findings that are only symptoms of this one, on the same device.
    supersedes: tuple[str, ...] = ()
    #: Numbered cases for `preflight explain`, such as "Xid 79": (meaning, fix).
    cases: Callable[[], Mapping[str, tuple[str, str]]] | None = None

    def seen(
        self,
        summary: str,
        *evidence: str,
        subject: str = "",
        fix: str = "",
        severity: Severity | None = None,
        out_of_reach: bool = False,
    ) -> Observation:
        """`out_of_reach` says that the job cannot see the device: the fault is a neighbour's."""
        kept = [line for line in evidence if line]
        return Observation(self, summary, kept, subject, fix or self.fix, severity or self.severity, out_of_reach)


class Observation(NamedTuple):
    fault: Fault
    summary: str
    evidence: list[str]
    subject: str
    fix: str
    severity: Severity
    out_of_reach: bool


class Check(NamedTuple):
    faults: tuple[Fault, ...]
    look: Callable[[Facts], Iterable[Observation]]


def detects(*faults: Fault) -> Callable[[Callable[[Facts], Iterable[Observation]]], Check]:
    """Declare a check: a pure function that looks for these faults. If it cannot finish, they are not ruled out."""
    return lambda look: Check(faults, look)


class Summary(NamedTuple):
    label: str
    order: int
    describe: Callable[[Facts], str]


def summary(label: str, order: int = 90) -> Callable[[Callable[[Facts], str]], Summary]:
    """Declare a part of the overview. Parts with one label share a line; an empty one is left out."""
    return lambda describe: Summary(label, order, describe)


class Portrait(NamedTuple):
    """What the collector shows of a machine, and compares among machines."""

    #: Machines of one kind are peers. It should survive a broken driver; `model` is the name for people.
    kind: str = ""
    model: str = ""
    #: What peers should have in common.
    traits: Mapping[str, str | None] = {}
    #: A row of named cells for each device.
    devices: Sequence[Mapping[str, str]] = ()
    #: Figures to chart over time.
    gauges: Mapping[str, float | None] = {}


class Portrayer(NamedTuple):
    portray: Callable[[Facts], Portrait | None]


def portrait(portray: Callable[[Facts], Portrait | None]) -> Portrayer:
    """Declare a pure function that gives a subject's part of the portrait, or None."""
    return Portrayer(portray)


def first_line(function: object) -> str:
    """How a probe or a measure describes itself."""
    return (function.__doc__ or "").strip().partition("\n")[0]

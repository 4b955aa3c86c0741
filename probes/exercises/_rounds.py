"""One node's part in the all-reduce exercise: meet the others, reduce together, then in pairs if that went badly."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from dataclasses import asdict, fields, replace
from typing import Any, TypeVar

from preflight import Facts, PreflightError, plural

from ..job.launchers import Launch
from ._pairs import Search
from ._records import ENDINGS, Allreduce, Member, Trial
from ._session import Result, Task, TorchSession
from .targets import CPU, HANG_SECONDS, family_of_backend

_MIB = 2**20
#: Messages grow through these sizes, until one takes a noticeable time.
_CPU_SIZES, _ACCELERATOR_SIZES = [_MIB, 8 * _MIB], [_MIB, 16 * _MIB, 256 * _MIB]
# ALLOC names the shm files, which must not outlive a killed rank.
_NCCL_LOG = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,ENV,P2P,SHM,NET,ALLOC", "NCCL_DEBUG_FILE": "/dev/stdout"}
# NCCL and its plug-ins warn of transports that are simply not there, and go on.
_HARMLESS = r"Failed to open (libibverbs|mlx5dv)|No device found|NET/OFI .*([iI]nitializ|[pP]rovider)|NET/Plugin"
_START_UP_STAGE = "device start-up"
_LATE_SECONDS = 10.0
_MIN_ROUND_SECONDS = 2.0

T = TypeVar("T", Member, Trial)


class Isolated(PreflightError):
    """This node cannot reach the others."""


class _Superseded(Isolated):
    """Node 0 has opened a newer meeting."""


class Rounds:
    """Runs the rounds and fills `record`. A node without peers takes the same path, with nobody to wait for."""

    def __init__(self, session: TorchSession, facts: Facts, launch: Launch | None, record: Allreduce) -> None:
        self._session, self._facts, self._launch, self._record = session, facts, launch, record
        self._present = list(range(len(record.names)))
        self._meeting = 0
        self._gatherings = 0
        #: The least time that any node had left, when all last spoke.
        self._seconds_left = 0.0

    def meet(self, own: Member) -> None:
        """Introduces this node at the rendezvous, and records who else arrived."""
        timeout = self._session.seconds_left / 2
        launch, until = self._launch, time.monotonic() + timeout
        if launch and launch.node == 0 and not launch.hosted:
            self._on_store("host_store", {}, timeout, "could not open the rendezvous")
        while not self._record.members:
            if launch:
                silent = f"{launch.names[0]} never opened the rendezvous, or went on without us,"
                self._meeting = self._on_store("find_meeting", {"node": launch.node}, until - time.monotonic(), silent)
                self._gatherings = 0
            # We may have joined a meeting that was abandoned, which shows when node 0 opens the next.
            with suppress(_Superseded):
                arrived = self._gather(asdict(own), max(until - time.monotonic(), _MIN_ROUND_SECONDS))
                self._record.members = [_from_peer(Member, value) for value in arrived.values()]
        for member in self._record.members if launch else ():
            self._record.names[member.node] = f"node {member.node} ({member.name})"

    def reduce(self, backend: str, numbers: list[int | None], wanted_busbw: float) -> None:
        """Reduces among all nodes, then in pairs if that fails or is slow. `numbers` select this node's devices."""
        trials = self._record.trials[backend] = self._round(backend, numbers, [self._present])
        if self._record.lost or (trials[0].ending == "ok" and trials[0].busbw_bytes_per_second >= wanted_busbw):
            return
        rounds = 0
        while (groups := Search(trials).next_round(rounds)) and self._timeout() >= _MIN_ROUND_SECONDS:
            trials += self._round(backend, numbers, groups)
            rounds += 1
            if self._record.lost:
                return

    def _timeout(self) -> float:
        """Returns a round's time limit. Among nodes, half of the time is kept for finding the one at fault."""
        return float(min(self._facts.threshold(HANG_SECONDS), self._seconds_left / (2 if self._launch else 1)))

    def _round(self, backend: str, numbers: list[int | None], groups: list[list[int]]) -> list[Trial]:
        timeout, before = self._timeout(), self._session.seconds_left
        group = next((group for group in groups if self._record.node in group), None)
        own = _to_peers(self._own_part(backend, numbers, group, timeout)) if group else None
        late = min(_LATE_SECONDS, self._seconds_left / 4)
        expected = self._present
        parts = self._gather(own, timeout + late - (before - self._session.seconds_left))
        self._record.lost += [node for node in expected if node not in parts]
        reported = ([_from_peer(Trial, parts[node]) for node in group if node in parts] for group in groups)
        return [_joined(trials) for trials in reported if trials]

    def _own_part(self, backend: str, numbers: list[int | None], group: list[int], timeout: float) -> Trial:
        shares = self._record.shares(backend)
        counts = {node: len(shares[node]) for node in group}
        first, world = sum(count for node, count in counts.items() if node < self._record.node), sum(counts.values())
        meeting: dict[str, object] = {"file": f"{self._facts.context.scratch}/{backend}.store"}
        if self._launch:
            meeting = {**self._store(), "key": f"preflight/{self._meeting}/{self._gatherings}/group/{group[0]}"}
        family = family_of_backend(self._facts, backend)
        sizes = _CPU_SIZES if family == CPU else _ACCELERATOR_SIZES
        shared = {"backend": backend, "kind": family.kind, "world": world, "meeting": meeting, "sizes": sizes}
        tasks = [
            Task("allreduce", {**shared, "number": number, "rank": first + at}, _NCCL_LOG if backend == "nccl" else {})
            for at, number in enumerate(numbers[place] for place in shares[self._record.node])
        ]
        blank = Trial(group, world, "ok", 0, witness=self._record.node)
        results = self._session.run(tasks, timeout, together=True)
        hang_seconds = self._facts.threshold(HANG_SECONDS)
        return _joined([_of_rank(blank, first + at, result, hang_seconds) for at, result in enumerate(results)])

    def _gather(self, value: object, seconds: float) -> dict[int, Any]:
        """Shares a value with the other nodes, and returns the values of those that answered in time."""
        node, left = self._record.node, self._session.seconds_left
        self._gatherings += 1
        answers, self._seconds_left = {str(node): value}, left
        if self._launch:
            # Waiting must end early enough to publish who came.
            seconds = max(min(seconds, left - _MIN_ROUND_SECONDS), 0)
            arguments = {
                "meeting": self._meeting,
                "number": self._gatherings,
                "node": node,
                "nodes": self._present,
                "value": value,
                "seconds": seconds,
                "left": left,
            }
            silent = f"{self._record.names[node]} lost touch with the rendezvous on {self._record.names[0]}"
            if not (published := self._on_store("gather", arguments, seconds + _LATE_SECONDS / 2, silent)):
                raise _Superseded(f"{self._record.names[0]} has started anew")
            answers, self._seconds_left = published
        if str(node) not in answers:
            raise Isolated(f"{self._record.names[node]} came too late, and the others went on without it")
        self._present = sorted(map(int, answers))
        return {other: answers[str(other)] for other in self._present}

    def _store(self) -> dict[str, object]:
        assert self._launch
        return {"address": self._launch.address, "port": self._launch.port}

    def _on_store(self, task: str, arguments: dict[str, Any], timeout: float, if_failed: str) -> Any:
        """Runs a task against the rendezvous store. Raises Isolated, starting with `if_failed`."""
        tasks = [Task(task, {**self._store(), **arguments})]
        (result,) = self._session.run(tasks, timeout, lasting=task == "host_store")
        if result.ending != "done":
            why = f"no answer within {result.seconds:.0f} s" if result.ending == "hung" else result.trouble
            raise Isolated("{} at {address}:{port} ({})".format(if_failed, why[:200], **self._store()))
        return result.value


def _to_peers(trial: Trial) -> dict[str, object]:
    """Returns a trial as JSON values. Unset fields are left out, since 0.1.0 refuses those that it does not know."""
    return {name: value for name, value in asdict(trial).items() if value is not None}


def _from_peer(kind: type[T], values: dict[str, Any]) -> T:
    """Builds a record from a peer's values, without the fields that only a newer release knows."""
    known = {known.name for known in fields(kind)}
    return kind(**{name: value for name, value in values.items() if name in known})


def _of_rank(blank: Trial, rank: int, result: Result, hang_seconds: float) -> Trial:
    """Turns one rank's result into its part of the trial."""
    warnings = re.findall(r"(?:\S+:[0-9]+ )?NCCL WARN .*", result.log)
    trial = replace(
        blank,
        seconds=round(result.seconds, 3),
        nccl_warnings=[line.strip()[:300] for line in warnings if not re.search(_HARMLESS, line)][:3],
        nccl_transports=sorted(set(re.findall(r" via (P2P|SHM|NET/\w+)", result.log))),
    )
    if result.ending != "done":
        waiting = result.ending == "stopped" or (result.ending == "hung" and result.seconds < hang_seconds)
        return replace(
            trial,
            ending="unfinished" if waiting else result.ending,
            trouble=f"rank {rank} {result.trouble}",
            connecting=result.stage not in ("", _START_UP_STAGE),
            exit_code=result.code if result.ending == "died" else None,
        )
    found, ranks = result.value, blank.ranks
    if found["counted"] != ranks:
        return replace(trial, ending="wrong", trouble=f"rank {rank} counted {found['counted']:g} ranks, not {ranks}")
    if wrong := found["wrong_elements"]:
        return replace(trial, ending="wrong", trouble=f"rank {rank} got {plural(wrong, 'wrong sum')}")
    # As nccl-tests defines it, so that the figure compares with the speed of one link whatever the number of ranks.
    busbw = found["size_bytes"] / found["step_seconds"] * 2 * (ranks - 1) / ranks
    return replace(trial, size_bytes=found["size_bytes"], busbw_bytes_per_second=round(busbw))


def _joined(parts: list[Trial]) -> Trial:
    """Merges the parts of a trial. The most informative ending wins, and then the earliest, since errors spread."""
    return replace(
        min(parts, key=lambda part: (ENDINGS.index(part.ending), part.seconds)),
        busbw_bytes_per_second=min(part.busbw_bytes_per_second for part in parts),
        nccl_warnings=list(dict.fromkeys(line for part in parts for line in part.nccl_warnings))[:6],
        nccl_transports=sorted({name for part in parts for name in part.nccl_transports}),
    )

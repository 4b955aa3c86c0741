"""One node's part in the all-reduce exercise: meet the others, reduce together, then in pairs if that went badly."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from preflight import Facts, PreflightError, plural

from ._launch import Launch
from ._pairs import Search
from ._records import ENDINGS, Allreduce, Member, Trial
from ._targets import FAMILIES, HANG_SECONDS
from ._workshop import Result, Task, Workshop

_MIB = 2**20
#: Messages grow through these sizes, until one takes a noticeable time.
_SIZES = {"gloo": [_MIB, 8 * _MIB], "nccl": [_MIB, 16 * _MIB, 256 * _MIB], "hccl": [_MIB, 16 * _MIB, 256 * _MIB]}
# ALLOC names the shm files, which must not outlive a killed rank.
_NCCL_LOG = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,ENV,P2P,SHM,NET,ALLOC", "NCCL_DEBUG_FILE": "/dev/stdout"}
# NCCL and its plug-ins warn of transports that are simply not there, and go on.
_HARMLESS = r"Failed to open (libibverbs|mlx5dv)|No device found|NET/OFI .*([iI]nitializ|[pP]rovider)|NET/Plugin"
_LATE_SECONDS = 10.0
_LEAST_ROUND_SECONDS = 2.0


class Isolated(PreflightError):
    """This node cannot hear the others."""


class _Superseded(Isolated):
    """Node 0 has opened a newer meeting."""


class Rounds:
    """Fills `record`. Without a launch, the one node takes the same path, and has nobody to wait for."""

    def __init__(self, workshop: Workshop, facts: Facts, launch: Launch | None, record: Allreduce) -> None:
        self._workshop, self._facts, self._launch, self._record = workshop, facts, launch, record
        self._present = list(range(len(record.names)))
        self._meeting = 0
        self._gatherings = 0
        #: The least time that any node had left, when all last spoke.
        self._seconds_left = 0.0

    def meet(self, own: Member) -> None:
        patience = self._workshop.seconds_left / 2
        launch, until = self._launch, time.monotonic() + patience
        if launch and launch.node == 0 and not launch.hosted:
            self._on_store("host_store", {}, patience, "could not open the rendezvous")
        while not self._record.members:
            if launch:
                silent = f"{launch.names[0]} never opened the rendezvous, or went on without us,"
                self._meeting = self._on_store("find_meeting", {"node": launch.node}, until - time.monotonic(), silent)
                self._gatherings = 0
            # We may have walked into one that was abandoned, which shows when node 0 opens the next.
            with suppress(_Superseded):
                arrived = self._gather(asdict(own), max(until - time.monotonic(), _LEAST_ROUND_SECONDS))
                self._record.members = [Member(**value) for value in arrived.values()]
        for member in self._record.members if launch else ():
            self._record.names[member.node] = f"node {member.node} ({member.name})"

    def reduce(self, backend: str, numbers: list[int | None], wanted_busbw: float) -> None:
        """`numbers` pick the devices that this node listed when it arrived."""
        trials = self._record.trials[backend] = self._round(backend, numbers, [self._present])
        if self._record.lost or (trials[0].ending == "ok" and trials[0].busbw_bytes_per_second >= wanted_busbw):
            return
        rounds = 0
        while (groups := Search(trials).next_round(rounds)) and self._patience() >= _LEAST_ROUND_SECONDS:
            trials += self._round(backend, numbers, groups)
            rounds += 1
            if self._record.lost:
                return

    def _patience(self) -> float:
        """Among nodes, half of the time is always kept for finding out who is at fault."""
        return float(min(self._facts.threshold(HANG_SECONDS), self._seconds_left / (2 if self._launch else 1)))

    def _round(self, backend: str, numbers: list[int | None], groups: list[list[int]]) -> list[Trial]:
        patience, before = self._patience(), self._workshop.seconds_left
        group = next((group for group in groups if self._record.node in group), None)
        own = asdict(self._own_part(backend, numbers, group, patience)) if group else None
        late = min(_LATE_SECONDS, self._seconds_left / 4)
        expected = self._present
        parts = self._gather(own, patience + late - (before - self._workshop.seconds_left))
        self._record.lost += [node for node in expected if node not in parts]
        heard = ([Trial(**parts[node]) for node in group if node in parts] for group in groups)
        return [_joined(trials) for trials in heard if trials]

    def _own_part(self, backend: str, numbers: list[int | None], group: list[int], patience: float) -> Trial:
        shares = self._record.shares(backend)
        counts = {node: len(shares[node]) for node in group}
        first, world = sum(count for node, count in counts.items() if node < self._record.node), sum(counts.values())
        meeting: dict[str, object] = {"file": f"{self._facts.scratch}/{backend}.store"}
        if self._launch:
            meeting = {**self._store(), "key": f"preflight/{self._meeting}/{self._gatherings}/group/{group[0]}"}
        kind = next(family.kind for family in FAMILIES if family.backend == backend)
        shared = {"backend": backend, "kind": kind, "world": world, "meeting": meeting, "sizes": _SIZES[backend]}
        tasks = [
            Task("allreduce", {**shared, "number": number, "rank": first + at}, _NCCL_LOG if backend == "nccl" else {})
            for at, number in enumerate(numbers[place] for place in shares[self._record.node])
        ]
        blank = Trial(group, world, "ok", 0, witness=self._record.node)
        results = self._workshop.run(tasks, patience, together=True)
        hang_seconds = self._facts.threshold(HANG_SECONDS)
        return _joined([_of_rank(blank, first + at, result, hang_seconds) for at, result in enumerate(results)])

    def _gather(self, value: object, seconds: float) -> dict[int, Any]:
        node, left = self._record.node, self._workshop.seconds_left
        self._gatherings += 1
        answers, self._seconds_left = {str(node): value}, left
        if self._launch:
            # Waiting must end early enough to publish who came.
            seconds = max(min(seconds, left - _LEAST_ROUND_SECONDS), 0)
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

    def _on_store(self, task: str, arguments: dict[str, Any], patience: float, complaint: str) -> Any:
        tasks = [Task(task, {**self._store(), **arguments})]
        (result,) = self._workshop.run(tasks, patience, lasting=task == "host_store")
        if result.ending != "done":
            why = f"no answer within {result.seconds:.0f} s" if result.ending == "hung" else result.trouble
            raise Isolated("{} at {address}:{port} ({})".format(complaint, why[:200], **self._store()))
        return result.value


def _of_rank(blank: Trial, rank: int, result: Result, hang_seconds: float) -> Trial:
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
            trial, ending="unfinished" if waiting else result.ending, trouble=f"rank {rank} {result.trouble}"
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
    """The most telling part speaks for all; of two alike the earlier, since errors spread."""
    return replace(
        min(parts, key=lambda part: (ENDINGS.index(part.ending), part.seconds)),
        busbw_bytes_per_second=min(part.busbw_bytes_per_second for part in parts),
        nccl_warnings=list(dict.fromkeys(line for part in parts for line in part.nccl_warnings))[:6],
        nccl_transports=sorted({name for part in parts for name in part.nccl_transports}),
    )

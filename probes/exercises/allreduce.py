"""`allreduce`: a checked all-reduce through the job's torch.distributed, on one node or across a launcher's."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from preflight import Facts, Host, PreflightError, Reading, Unknown, probe

from .. import gpu
from ..gaudi.reader import Gaudi
from ..nccl import Nccl
from ..python.proofs import SLOW_FIX
from ..python.torch_build import Torch
from ._launch import launch
from ._records import Allreduce, Member
from ._targets import CPU, FAMILIES, GPU, HPU, Family, families_here, inventory, obstacle, why_skipped

BACKENDS = {family.backend: family for family in FAMILIES}
_CPU_RANKS = 2
#: A launcher kills every node once one exits non-zero, so node 0 gets a head start to print the verdict.
_HEAD_START_SECONDS = 1.0


def backend_for(facts: Facts, named: str) -> str:
    """Unnamed, it is the accelerators' own; never gloo."""
    torch = facts.partial(Torch)
    on_gaudi = HPU in families_here(facts) and not (torch and (torch.cuda or torch.hip) and GPU in families_here(facts))
    return named or (HPU if on_gaudi else GPU).backend


def timed_backend(facts: Facts) -> str:
    """`allreduce.busbw` is about the backend that `allreduce` names; of several, the accelerators'."""
    named = [backend_for(facts, name) for name in facts.arguments("allreduce")]
    return min(named, key=lambda backend: backend == CPU.backend, default=backend_for(facts, ""))


def _asked_for(facts: Facts) -> list[str]:
    named = {backend_for(facts, name) for name in facts.arguments("allreduce")}
    return sorted(named | {timed_backend(facts)} if facts.requires("allreduce.busbw") else named)


def hindrance(facts: Facts, family: Family) -> Reading | None:
    """As `obstacle`, but every device must take part."""
    if unmet := obstacle(facts, family):
        return unmet
    for device in inventory(facts, family).devices:
        if reason := why_skipped(device, facts, family):
            raise Unknown(f"{device.label} was not tried: {reason}")
    return None


def _places(facts: Facts, backend: str, node: int) -> dict[str, int | None]:
    """Where this process could put a rank: each device's title and number. None at all if something is in the way."""
    family = BACKENDS[backend]
    if hindrance(facts, family):
        return {}
    if family == CPU:
        return {f"CPU rank {node}.{rank}": None for rank in range(_CPU_RANKS)}
    return {device.title: device.number for device in inventory(facts, family).devices}


def _has_peers(facts: Facts) -> bool:
    return launch(os.environ) is not None


def _is_wanted(facts: Facts) -> bool:
    backends = _asked_for(facts)
    if backends and _has_peers(facts):
        return bool(facts[Torch].version)
    return any(_places(facts, backend, 0) for backend in backends)


def _versions(facts: Facts) -> dict[str, str]:
    torch, nccl, gaudi = facts.partial(Torch), facts.partial(Nccl), facts.partial(Gaudi)
    versions = {
        "torch": torch and torch.version,
        "NCCL": nccl and nccl.version,
        "driver": gaudi and gaudi.driver_version,
    }
    with suppress(Unknown):
        versions["driver"] = str(gpu.driver.read(facts, "").value or versions["driver"] or "")
    return {name: version for name, version in versions.items() if isinstance(version, str) and version}


@probe(
    "allreduce",
    Allreduce,
    slow=_is_wanted,
    alone=True,
    job_only=True,
    with_peers=_has_peers,
    spokesman=lambda record: record.spokesman,
    if_stuck=SLOW_FIX,
)
def run_allreduce(host: Host, facts: Facts) -> Iterator[Allreduce]:
    """Runs a checked and timed all-reduce, with the launcher's other nodes if there are any."""
    from ._rounds import Isolated, Rounds
    from ._workshop import NoTorch, open_workshop

    launched, name = launch(host.env), os.uname().nodename
    if launched and not launched.address:
        raise PreflightError("the launcher does not tell where rank 0 runs; give every node its name in MASTER_ADDR")
    if not (launched or facts.scratch):
        raise PreflightError("the ranks need a folder to meet in; point TMPDIR at one that can be written")
    record = Allreduce(launched.node, launched.names) if launched else Allreduce(0, [name])
    places: dict[str, dict[str, int | None]] = {backend: {} for backend in _asked_for(facts)}
    for backend in places:
        with suppress(Unknown):  # the peers hear of it among our failures
            places[backend] = _places(facts, backend, record.node)
    titles = {backend: list(devices) for backend, devices in places.items()}
    problems = (facts.failures, facts.warnings) if launched else ([], [])
    own = Member(record.node, name, titles, _versions(facts), *problems, facts.keep_going)
    try:
        with open_workshop(host, facts) as workshop:
            rounds = Rounds(workshop, facts, launched, record)
            rounds.meet(own)
            for backend, devices in places.items():
                if _all_are_ready(record, backend):
                    wanted = facts.at_least("allreduce.busbw") if backend == timed_backend(facts) else 0
                    rounds.reduce(backend, list(devices.values()), wanted)
            if record.spokesman:
                time.sleep(min(_HEAD_START_SECONDS, workshop.seconds_left))
    except Isolated as error:
        record.isolation = str(error)
    except NoTorch as error:
        record.error = str(error)
    yield record


def _all_are_ready(record: Allreduce, backend: str) -> bool:
    return (
        not (record.missing or record.lost)
        and all(record.shares(backend).values())
        and all(
            member.devices.keys() == record.members[0].devices.keys() and (member.keep_going or not member.failures)
            for member in record.members
        )
    )

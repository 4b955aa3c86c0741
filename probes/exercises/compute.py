"""`gpu.compute` and its kin: a memory test and checked matrix products on every visible device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from preflight import NUMBER, Facts, Host, Threshold, field, probe, record

from .._devices import Device
from ..python.proofs import SLOW_FIX
from ..wheel_fit import has_only_ptx
from ._targets import CPU, FAMILIES, GPU, HANG_SECONDS, Family, inventory, obstacle, why_skipped

if TYPE_CHECKING:
    from ._workshop import Workshop

SLOW_PERCENT = Threshold("compute.min_percent", NUMBER, "70", "A device below this share of its siblings is slow.")

_MIB = 2**20


@record
class Measured:
    tested_bytes: int
    wrong_words: int
    memory_bytes_per_second: int
    host_bytes_per_second: int
    #: Both by precision.
    flops: dict[str, int]
    wrong_elements: dict[str, int]

    @property
    def correct(self) -> bool:
        return not self.wrong_words and not any(self.wrong_elements.values())


@record
class Workout:
    """How one device fared."""

    KEY = "title"
    VOLATILE = ("measured", "remeasured")

    family: str
    label: str
    title: str
    #: Devices with the same model are siblings.
    model: str
    #: done, skipped, failed, hung, or unfinished where the deadline came before it could count as hung.
    ending: str = "unfinished"
    reason: str = "the deadline came first"
    #: torch has only PTX for it, which may take minutes to compile.
    compiles_first: bool = False
    measured: Measured | None = None
    #: Measured again, alone, after it had looked slow beside the others.
    remeasured: Measured | None = None


@record
class Compute:
    workouts: list[Workout] = field(default_factory=list)


SPEEDS: dict[str, Callable[[Measured], int]] = {
    "matrix products": lambda measured: max(measured.flops.values()),
    "memory": lambda measured: measured.memory_bytes_per_second,
    "copies from the host": lambda measured: measured.host_bytes_per_second,
}


def speed(workout: Workout, name: str) -> int:
    return max(SPEEDS[name](measured) for measured in (workout.measured, workout.remeasured) if measured)


def lagging(workout: Workout, workouts: list[Workout], facts: Facts) -> dict[str, tuple[int, int]]:
    """Each speed in which a device is well below its siblings: its own, and their median."""
    siblings = [other for other in workouts if other is not workout and other.model == workout.model and other.measured]
    if not (siblings and workout.measured):
        return {}
    usual = {name: sorted(speed(other, name) for other in siblings)[len(siblings) // 2] for name in SPEEDS}
    share = facts.threshold(SLOW_PERCENT) / 100
    return {name: (speed(workout, name), usual[name]) for name in SPEEDS if speed(workout, name) < usual[name] * share}


def _asked_for(facts: Facts) -> list[Family]:
    tflops = facts.requires("gpu.tflops")
    asked = [family for family in FAMILIES if facts.requires(f"{family.name}.compute") or (tflops and family == GPU)]
    return [family for family in asked if obstacle(facts, family) is None]


@probe("compute", Compute, slow=lambda facts: bool(_asked_for(facts)), alone=True, job_only=True, if_stuck=SLOW_FIX)
def run_compute(host: Host, facts: Facts) -> Iterator[Compute]:
    """Tests memory and matrix products on every visible device, and times them."""
    from ._workshop import NoTorch, open_workshop

    compute, ready = Compute(), []
    for family in _asked_for(facts):
        for device in inventory(facts, family).devices:
            workout = Workout(family.name, device.label, device.title, f"{device.name} {device.memory_bytes}")
            workout.compiles_first = family == GPU and has_only_ptx(facts, device)
            compute.workouts.append(workout)
            if reason := why_skipped(device, facts, family):
                workout.ending, workout.reason = "skipped", reason
            else:
                ready.append((workout, _arguments(family, device)))
    yield compute
    if not ready:
        return
    try:
        with open_workshop(host, facts) as workshop:
            _run(workshop, facts, ready)
            yield compute
            # A neighbour on the same PCIe switch, or a cold clock, can make a sound device look slow once.
            for workout, arguments in [pair for pair in ready if lagging(pair[0], compute.workouts, facts)]:
                _run(workshop, facts, [(workout, arguments)])
    except NoTorch as error:
        for workout, _ in ready:
            workout.ending, workout.reason = "failed", f"could not be tried, as torch does not load: {error}"
    yield compute


def _arguments(family: Family, device: Device) -> dict[str, object]:
    """Blocks outgrow any cache, and with their temporaries still fit a small card or a MIG slice."""
    free = device.free_bytes or device.memory_bytes or 0
    block, side = (8, 512) if family == CPU else (256, 4096) if free >= 4096 * _MIB else (32, 2048)
    return {"kind": family.kind, "number": device.number, "block_bytes": block * _MIB, "side": side}


def _run(workshop: Workshop, facts: Facts, ready: list[tuple[Workout, dict[str, object]]]) -> None:
    from ._workshop import Task

    patience = facts.threshold(HANG_SECONDS)
    results = workshop.run([Task("compute", arguments) for _, arguments in ready], patience)
    for (workout, _), result in zip(ready, results):
        if result.ending == "done":
            setattr(workout, "remeasured" if workout.measured else "measured", Measured(**result.value))
            workout.ending, workout.reason = "done", ""
        elif result.ending != "hung":
            workout.ending, workout.reason = "failed", result.trouble
        elif workout.compiles_first:
            workout.reason = f"it {result.trouble}; torch has only PTX for it, so raise exercise.hang_seconds"
        elif result.seconds >= patience:
            workout.ending, workout.reason = "hung", result.trouble
        elif not workout.measured:
            workout.reason = f"it {result.trouble}, and then the deadline came"

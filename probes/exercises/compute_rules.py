"""What the compute exercise means."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from preflight import FLAG, NUMBER, RATE, SIZE, Facts, Fault, Observation, Reading, Unknown, detects, measure, plural

from ._targets import CPU, GPU, HPU, Family, fitting, inventory, obstacle
from .compute import Compute, Measured, Workout, lagging, speed

_COMPUTE = ("gpu.compute", "hpu.compute", "cpu.compute", "gpu.tflops")
_REPLACE = "drain the node, run the vendor's diagnostics, and have the device replaced if this returns"

BAD_MEMORY = Fault(
    "compute.bad-memory",
    "node",
    "fail",
    "A pattern that was written to the device's memory read back differently.",
    _REPLACE,
    explains=_COMPUTE,
    supersedes=("compute.wrong-result",),
)
WRONG_RESULT = Fault(
    "compute.wrong-result",
    "node",
    "fail",
    "A matrix product whose result is exact in every precision came out wrong. Jobs on this device diverge or give "
    "NaN, with no error.",
    _REPLACE,
    errors=("silent data corruption", "loss is NaN on one node"),
    explains=_COMPUTE,
)
HUNG = Fault(
    "compute.hung",
    "node",
    "fail",
    "Work that takes seconds did not finish on the device.",
    "read dmesg for Xid or reset lines; drain the node, and reset the device or reboot",
    explains=_COMPUTE,
)
SLOW = Fault(
    "compute.slow-device",
    "node",
    "warn",
    "A device is well below others of its model in this machine, and was so again when measured alone. A job "
    "across them runs at its pace.",
    "compare its clocks, power limit, temperature and PCIe link with its siblings'",
    explains=("gpu.tflops",),
)


def _measurements(workout: Workout) -> list[Measured]:
    return [measured for measured in (workout.measured, workout.remeasured) if measured]


def _is_sound(workout: Workout) -> bool:
    return workout.ending == "done" and all(measured.correct for measured in _measurements(workout))


def _reading(facts: Facts, family: Family, when_sound: Callable[[list[Workout]], Reading]) -> Reading:
    if unmet := obstacle(facts, family):
        return unmet
    workouts = [workout for workout in facts[Compute].workouts if workout.family == family.name]
    untried = [workout for workout in workouts if workout.ending in ("skipped", "unfinished")]
    if bad := [workout for workout in workouts if workout not in untried and not _is_sound(workout)]:
        cause = f"{bad[0].title} {bad[0].reason or 'gave wrong results'}"
        fix = "if torch suits this device (--require torch.cuda), read dmesg, and reset the device"
        detail = f"a failure on {', '.join(workout.label for workout in bad)}"
        return Reading(None, detail, cause, fix, blame=("torch.cuda",) if family == GPU else ())
    if untried:
        raise Unknown("; ".join(f"{workout.label} was not tried: {workout.reason}" for workout in untried))
    if len(workouts) < len(inventory(facts, family).devices):
        raise Unknown("the exercise was not run when these facts were read")
    return when_sound(workouts)


def _works(workouts: list[Workout]) -> Reading:
    """The figures are those of the slowest device in each."""
    flops, memory, host = (
        min(speed(workout, name) for workout in workouts)
        for name in ("matrix products", "memory", "copies from the host")
    )
    where = workouts[0].label if len(workouts) == 1 else f"{len(workouts)} devices, at least"
    figures = f"{_tflops(flops)}, memory {RATE.show(memory)}, from the host {RATE.show(host)}"
    return Reading(True, f"correct results on {where}: {figures}")


def _tflops(flops: float) -> str:
    return f"{flops / 1e12:.{0 if flops >= 1e14 else 2}f} TFLOP/s"


def _if_fitting(family: Family) -> Callable[[Facts], list[str]]:
    return lambda facts: [f"{family.name}.compute"] if family in fitting(facts) else []


@measure("gpu.compute", FLAG, uses=("gpus",), slow=True, job_only=True, deep=_if_fitting(GPU))
def gpu_compute(facts: Facts, _: str) -> Reading:
    """Every visible GPU passes a memory test and checked matrix products."""
    return _reading(facts, GPU, _works)


@measure("hpu.compute", FLAG, uses=("hpus",), slow=True, job_only=True, deep=_if_fitting(HPU))
def hpu_compute(facts: Facts, _: str) -> Reading:
    """Every visible Gaudi card passes a memory test and checked matrix products."""
    return _reading(facts, HPU, _works)


@measure("cpu.compute", FLAG, slow=True, job_only=True, deep=_if_fitting(CPU))
def cpu_compute(facts: Facts, _: str) -> Reading:
    """One core of the CPU passes a memory test and checked matrix products."""
    return _reading(facts, CPU, _works)


@measure("gpu.tflops", NUMBER, uses=("gpus",), slow=True, job_only=True)
def gpu_tflops(facts: Facts, _: str) -> Reading:
    """Measured TFLOP/s of every visible GPU, dense, in its fastest precision of 16 bits or more."""

    def rates(workouts: list[Workout]) -> Reading:
        values = {workout.label: speed(workout, "matrix products") / 1e12 for workout in workouts}
        return Reading(values, fix="check clocks, power limit and cooling; data sheets often double it for sparsity")

    return _reading(facts, GPU, rates)


@detects(BAD_MEMORY, WRONG_RESULT, HUNG, SLOW)
def check_workouts(facts: Facts) -> Iterator[Observation]:
    workouts = facts[Compute].workouts
    for workout in workouts:
        for seen in _faults(workout, workouts, facts):
            yield seen._replace(summary=f"{workout.title} {seen.summary}", subject=workout.title)


def _faults(workout: Workout, workouts: list[Workout], facts: Facts) -> Iterator[Observation]:
    if workout.ending == "hung":
        yield HUNG.seen(workout.reason)
    elif measured := next((measured for measured in _measurements(workout) if not measured.correct), None):
        if measured.wrong_words:
            tested = SIZE.show(measured.tested_bytes)
            yield BAD_MEMORY.seen(f"read back {plural(measured.wrong_words, 'wrong word')} from {tested}")
        if wrong := [f"{count} in {name}" for name, count in measured.wrong_elements.items() if count]:
            yield WRONG_RESULT.seen(f"gave wrong elements in a matrix product: {', '.join(wrong)}")
    elif workout.remeasured and (behind := lagging(workout, workouts, facts)):
        show = {name: _tflops if name == "matrix products" else RATE.show for name in behind}
        parts = [f"{name} at {show[name](own)} against {show[name](usual)}" for name, (own, usual) in behind.items()]
        yield SLOW.seen(f"is slower than its siblings, measured twice: {'; '.join(parts)}")

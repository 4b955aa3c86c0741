"""The devices that an exercise would run on, and what keeps it from running."""

from __future__ import annotations

from typing import NamedTuple

from preflight import NUMBER, Facts, Reading, Threshold, Unknown

from .. import gpu
from .._devices import Device, Inventory, is_crowded, is_idle, use_in_words
from ..gaudi import rules as gaudi
from ..python.interpreter import Interpreter, not_installed
from ..python.proofs import must_prove
from ..python.torch_build import Torch

HANG_SECONDS = Threshold("exercise.hang_seconds", NUMBER, "60", "An exercise that takes longer than this has hung.")


class Family(NamedTuple):
    name: str
    #: torch's word for the device.
    kind: str
    backend: str
    counted_by: str


GPU = Family("gpu", "cuda", "nccl", "gpus")
HPU = Family("hpu", "hpu", "hccl", "hpus")
CPU = Family("cpu", "cpu", "gloo", "cpus")
FAMILIES = (GPU, HPU, CPU)
_PROCESSOR = Inventory([Device("the CPU", "the CPU", None, None)], 0, "", "")


def inventory(facts: Facts, family: Family) -> Inventory:
    return {GPU: gpu.inventory, HPU: gaudi.inventory}[family](facts) if family != CPU else _PROCESSOR


def families_here(facts: Facts) -> list[Family]:
    """Accelerators count even if they are broken or hidden: the CPU must never stand in for them unasked."""
    here = {GPU: gpu.is_present(facts), HPU: gaudi.is_present(facts)}
    return [family for family, present in here.items() if present]


def fitting(facts: Facts) -> list[Family]:
    """What --deep exercises."""
    torch = facts.partial(Torch)
    return families_here(facts) or ([CPU] if torch and torch.version else [])


def obstacle(facts: Facts, family: Family) -> Reading | None:
    """Why the exercise is unmet without being run. Raises Unknown where it cannot be run for other reasons."""
    found = inventory(facts, family)
    if not found.devices:
        return Reading(None, "no usable device", found.cause, found.fix, blame=(family.counted_by,))
    if not facts[Torch].version:
        if facts.node:
            raise Unknown("exercises need a torch; name a Python that has one with --python")
        return not_installed(facts[Interpreter], "torch")._replace(detail="no torch to try it with")
    must_prove(facts)
    return None


def why_skipped(device: Device, facts: Facts, family: Family) -> str:
    """We never take a device from somebody else's job, or time one that it is using."""
    if is_idle(device, facts) is False and (family == HPU or is_crowded(device)):
        return f"it is busy ({use_in_words(device)})"
    if device.closed:
        return "its compute mode admits no further process"
    if device.exclusive and facts.node:
        return "it is in exclusive mode, where we could lock a starting job out"
    if family == GPU and device.number is None:
        return "CUDA does not offer it to this process as a whole GPU"
    return ""

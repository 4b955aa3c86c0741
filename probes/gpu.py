"""The `gpus` and `gpu.*` requirements, over whichever vendor the job would use."""

from __future__ import annotations

from collections.abc import Iterator

from preflight import (
    COUNT,
    FLAG,
    SIZE,
    TEXT,
    VERSION,
    Facts,
    Fault,
    Observation,
    Reading,
    Unknown,
    detects,
    measure,
    plural,
    summary,
)

from . import amd
from ._devices import Device, Inventory, is_crowded, is_idle, overview, use_in_words
from .environment import number, variables
from .nvidia import inventory as nvidia
from .nvidia.cuda import COMPAT_UNSUPPORTED, DRIVER_MISMATCH, STUB_LIBRARY, Cuda
from .nvidia.facts import Nvidia
from .nvidia.kernel import NvidiaKernel
from .nvidia.masks import offered
from .pci import on_bus
from .python.torch_build import Torch

_GPUS = ("gpus",)
_OTHER_MACHINE = "send the job to a machine with such GPUs"

BUSY = Fault(
    "gpu.busy",
    "job",
    "warn",
    "A GPU that the job will use is already in use, often by what an earlier job left behind. A container may see "
    "the memory but not the process.",
    "end the leftover processes (nvidia-smi on the host lists them), or choose another GPU",
    errors=("CUDA out of memory", "HIP out of memory"),
    explains=("gpu.idle", "gpu.memory.free"),
)
TOO_FEW_FOR_RANKS = Fault(
    "gpu.fewer-than-ranks",
    "job",
    "warn",
    "The launcher starts more ranks on this machine than this process sees GPUs. A program that picks its GPU by "
    "local rank will fail; one that takes device 0 will not.",
    "start fewer ranks; under Slurm, let each task see all the job's GPUs: --tres-bind=gres/gpu:none",
    errors=("invalid device ordinal", "Duplicate GPU detected"),
)
NOT_SEEN = Fault(
    "gpu.not-checked",
    "node",
    "warn",
    "--node runs in a container or a job that was given only some of the GPUs, so the others were not checked.",
    "run it on the host, or give its container every GPU",
)


def vendor(facts: Facts) -> str:
    return "AMD" if facts.once(amd.is_counted) else "NVIDIA"


def is_present(facts: Facts) -> bool:
    """A Radeon may be only the display, unless the job's torch is built for it."""
    torch = facts.partial(Torch)
    return nvidia.is_present(facts) or bool(amd.instincts(facts) or (torch and torch.hip and amd.is_present(facts)))


def inventory(facts: Facts) -> Inventory:
    return facts.once(_inventory)


def _inventory(facts: Facts) -> Inventory:
    chosen = vendor(facts)
    own, other = (nvidia, amd) if chosen == "NVIDIA" else (amd, nvidia)
    found: Inventory = own.inventory(facts)
    if not found.devices and other.is_present(facts) and not own.is_present(facts):
        cause = f"the job's torch is built for {chosen} GPUs, and this machine's are not {chosen}'s"
        return found._replace(cause=cause, fix=f"install torch's {'ROCm' if chosen == 'NVIDIA' else 'CUDA'} build")
    return found


@measure("gpus", COUNT, baseline=True)
def gpus(facts: Facts, _: str) -> Reading:
    """GPUs that this process could use, after masks."""
    return inventory(facts).usable()


@measure("gpu.memory", SIZE, uses=_GPUS, baseline=True)
def gpu_memory(facts: Facts, _: str) -> Reading:
    """The memory of every visible GPU."""
    found = inventory(facts)
    reading = found.each("gpus", "the memory", lambda device: device.memory_bytes, _OTHER_MACHINE)
    unified = any(device.unified_memory for device in found.devices)
    return reading._replace(detail="{} (unified: the system's memory)") if unified else reading


@measure("gpu.memory.free", SIZE, uses=_GPUS)
def gpu_memory_free(facts: Facts, _: str) -> Reading:
    """The free memory of every visible GPU."""
    return inventory(facts).each("gpus", "the free memory", lambda device: device.free_bytes, _OTHER_MACHINE)


def _dotted(typed: str) -> str:
    if typed.isdecimal() and int(typed) >= 30:
        raise ValueError(f"write a compute capability with its dot: {typed[:-1]}.{typed[-1]}")
    return typed


@measure("gpu.cc", VERSION, clean=_dotted, uses=_GPUS, baseline=True)
def gpu_capability(facts: Facts, _: str) -> Reading:
    """The CUDA compute capability of every visible GPU."""
    if vendor(facts) == "AMD":
        return Reading(None, cause="AMD GPUs have no CUDA compute capability", fix="require gpu.name instead")
    return inventory(facts).each("gpus", "the compute capability", lambda device: device.architecture, _OTHER_MACHINE)


@measure("gpu.name", TEXT, uses=_GPUS)
def gpu_name(facts: Facts, _: str) -> Reading:
    """The name of every visible GPU; ~ asks whether it holds the text."""
    return inventory(facts).each("gpus", "the name", lambda device: device.name, _OTHER_MACHINE)


@measure("gpu.idle", FLAG, uses=_GPUS)
def gpu_idle(facts: Facts, _: str) -> Reading:
    """No visible GPU has a compute process, or 5% of its memory in use."""
    return inventory(facts).idle("gpus", facts, BUSY.fix)


@measure("gpu.unthrottled", FLAG, uses=_GPUS)
def gpu_unthrottled(facts: Facts, _: str) -> Reading:
    """No visible GPU is slowed by heat or by the power brake."""

    def free(device: Device) -> bool | None:
        return None if device.throttled is None else not device.throttled

    return inventory(facts).each("gpus", "the clock state", free, "have the cooling and the power supplies checked")


@measure("nvlink", FLAG, uses=_GPUS, baseline=True)
def nvlink(facts: Facts, _: str) -> Reading:
    """Every visible GPU has active NVLinks, as many as its siblings."""
    found = inventory(facts)

    def linked(device: Device) -> bool | None:
        return None if device.nvlinks is None else device.nvlinks >= max(device.sibling_nvlinks, 1)

    reading = found.each("gpus", "the NVLink state", linked, "use a machine with NVLink, or fit the bridges")
    if not found.devices:
        return reading
    links = {device.label: device.nvlinks or 0 for device in found.devices}
    weakest = min(links, key=links.__getitem__)
    where = "each GPU" if len(set(links.values())) == 1 else weakest
    return reading._replace(detail=f"{plural(links[weakest], 'active link')} on {where}")


def _no_driver(facts: Facts) -> Reading:
    found = inventory(facts)
    return Reading(None, "no driver that answers", found.cause, found.fix)


@measure("driver", VERSION, baseline=True)
def driver(facts: Facts, _: str) -> Reading:
    """The version of the GPU driver, if it answers."""
    if vendor(facts) == "AMD":
        return amd.driver_version(facts)
    version = facts[Nvidia].driver_version
    if not version and facts[Cuda].devices and not (version := facts[NvidiaKernel].version):
        raise Unknown("neither NVML nor /proc/driver/nvidia tells the driver's version")
    return Reading(version, fix="upgrade the NVIDIA driver on the host") if version else _no_driver(facts)


def cuda_version(facts: Facts) -> str | None:
    cuda = facts.optional(Cuda)
    if cuda and cuda.init_result == 0:  # forward compatibility can make this newer than what NVML says
        return cuda.version
    if cuda and not facts.node and cuda.init_result in (None, STUB_LIBRARY, DRIVER_MISMATCH, COMPAT_UNSUPPORTED):
        return None
    return facts[Nvidia].cuda_version


@measure("cuda", VERSION, baseline=True)
def cuda(facts: Facts, _: str) -> Reading:
    """The newest CUDA that the driver supports."""
    version = cuda_version(facts)
    return Reading(version, fix="upgrade the NVIDIA driver on the host") if version else _no_driver(facts)


@detects(BUSY)
def check_busy(facts: Facts) -> Iterator[Observation]:
    for device in usable_or_none(facts):
        if is_idle(device, facts) is False:
            # Without a requirement, being busy is what GPUs are for.
            wanted = any(name.startswith("gpu") or name == "torch.cuda" for name, _ in facts.required)
            yield BUSY.seen(
                f"{device.title} is busy: {use_in_words(device)}",
                *(device.holders or []),
                subject=device.title,
                severity=None if is_crowded(device) and wanted else "info",
            )


@detects(TOO_FEW_FOR_RANKS)
def check_ranks(facts: Facts) -> Iterator[Observation]:
    env = variables(facts)
    size = number(env, "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS") or 0
    rank = number(env, "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID") or 0
    ranks, count = max(size, rank + 1), len(usable_or_none(facts))
    if 0 < count < ranks:
        yield TOO_FEW_FOR_RANKS.seen(f"this process sees {plural(count, 'GPU')}, but the machine runs {ranks} ranks")


@detects(NOT_SEEN)
def check_all_were_seen(facts: Facts) -> Iterator[Observation]:
    if facts.node and nvidia.is_confined(facts):
        cards = amd.instincts(facts) if vendor(facts) == "AMD" else on_bus(facts, "nvidia-gpu")
        total = sum(card.driver in ("nvidia", "amdgpu") for card in cards)
        listed = facts[amd.Amd].gpus if vendor(facts) == "AMD" else offered(facts[Nvidia])
        if 0 < len(listed) < total:
            yield NOT_SEEN.seen(f"{total - len(listed)} of the {total} GPUs are hidden from here, and were not checked")


def usable_or_none(facts: Facts) -> list[Device]:
    """For checks that only warn: why the GPUs are not known is told elsewhere."""
    try:
        return inventory(facts).devices
    except Unknown:
        return []


@summary("gpus", 10)
def describe_gpus(facts: Facts) -> str:
    found = inventory(facts)
    elsewhere = f"{found.on_bus} on the PCI bus" if found.on_bus > len(found.devices) else ""
    return ", ".join(filter(None, [overview(found.devices) or ("none usable" if elsewhere else "none"), elsewhere]))


@summary("driver", 30)
def describe_driver(facts: Facts) -> str:
    version = driver.read(facts, "").value
    if not version or vendor(facts) == "AMD":
        return f"amdgpu {version}" if version else ""
    newest = cuda_version(facts)
    return f"NVIDIA {version}" + (f", CUDA {newest}" if newest else "")

"""Joins the views of CUDA and NVML into the devices that the job, or the node, has."""

from __future__ import annotations

from preflight import Facts, Unknown, plural

from .._devices import Device, Inventory, title
from ..environment import variables
from ..limits import Limits
from ..pci import on_bus
from ..system import container, fix_for
from . import facts as codes
from .cuda import MASK, Cuda, CudaDevice
from .facts import Gpu, MigDevice, Nvidia
from .kernel import NvidiaKernel
from .masks import offered, select


def is_present(facts: Facts) -> bool:
    nvidia, cuda = facts.partial(Nvidia), facts.partial(Cuda)
    cards = [card for card in on_bus(facts, "nvidia-gpu", "wsl-gpu") if not card.passed_through]
    return bool(cards or (nvidia and nvidia.gpus) or (cuda and cuda.devices))


def module_is_loaded(facts: Facts) -> bool:
    kernel = facts.partial(NvidiaKernel)
    return bool(kernel and kernel.version) or any(card.driver == "nvidia" for card in on_bus(facts, "nvidia-gpu"))


def is_confined(facts: Facts) -> bool:
    """Whether something may be keeping GPUs from this process on purpose."""
    env, kernel = variables(facts), facts.partial(NvidiaKernel)
    in_slurm_job = "SLURM_JOB_ID" in env and "SLURM_SCRIPT_CONTEXT" not in env
    given_all = facts.node and env.get("NVIDIA_VISIBLE_DEVICES") == "all"
    return in_slurm_job or bool(container(facts) and not given_all) or bool(kernel and kernel.denied_nodes)


def passing_gpus_in(facts: Facts) -> str:
    docker = "start the container with --gpus all, or with the GPUs that it needs"
    fix = fix_for(facts, docker=docker, kubernetes="ask for them: limits: nvidia.com/gpu", host="")
    return fix or "ask for them: --gres=gpu:N in Slurm, --nv in Apptainer"


def _match(device: CudaDevice, gpus: list[Gpu]) -> tuple[Gpu | None, Gpu | MigDevice | None]:
    """The GPU that a CUDA device is on, and the GPU or MIG device that it is."""
    for gpu in gpus:
        parts: list[Gpu | MigDevice] = [*gpu.mig_devices, gpu]
        for part in parts:
            if part.uuid and part.uuid[4:] == device.uuid and not (part is gpu and gpu.mig_enabled):
                return gpu, part
    parent = next((gpu for gpu in gpus if gpu.address and gpu.address == device.address), None)
    return parent, None if parent and parent.mig_enabled else parent


def in_reach(facts: Facts, gpu: Gpu) -> bool:
    """Whether the job would be given this GPU."""
    cuda, gpus = facts.partial(Cuda), offered(facts.partial(Nvidia))
    if cuda is None or not gpus:
        return True
    if gpu.lost or not cuda.devices:
        return any(gpu is chosen for chosen in select(cuda.mask, gpus).gpus)
    # Indices in a mask follow CUDA's order, not NVML's, so CUDA's own list is the better witness.
    return any(_match(device, [gpu])[0] for device in cuda.devices) or cuda.mask is None


def sibling_nvlinks(gpu: Gpu, gpus: list[Gpu]) -> int:
    return max(other.nvlinks_active or 0 for other in [gpu, *gpus] if other.name == gpu.name)


def is_held(facts: Facts, part: Gpu | MigDevice | None) -> bool:
    """Whether another process has a context. An MPS server has one in order to share it."""
    if part is None or "CUDA_MPS_PIPE_DIRECTORY" in variables(facts):
        return False
    if part.processes:
        return not any("nvidia-cuda-mps" in (process.name or "") for process in part.processes)
    # A container may not see the process. A context takes far more than an idle driver's few MiB.
    return bool(container(facts) and part.memory_bytes and (part.used_bytes or 0) > part.memory_bytes / 20)


def _device(
    facts: Facts, seen: CudaDevice | None, gpu: Gpu | None, part: Gpu | MigDevice | None, gpus: list[Gpu]
) -> Device:
    label = gpu.label if gpu else f"GPU {seen.ordinal if seen else '?'}"
    if isinstance(part, MigDevice):
        label += f" MIG {part.index}"
    own = seen or CudaDevice(0, None, None, None, None, None, False, None)
    mode = (gpu.compute_mode if gpu else None) or own.compute_mode
    device = Device(
        label,
        title(label, gpu.address if gpu else own.address, part.uuid if part else own.uuid),
        own.name or (gpu.name if gpu else None),
        (part.memory_bytes if part else None) or own.memory_bytes,
        part.used_bytes if part else None,
        part.free_bytes if part else None,
        [str(process) for process in part.processes] if part and part.processes is not None else None,
        own.compute_capability or (gpu.compute_capability if gpu else None),
        closed=not facts.node and (mode == "prohibited" or (mode == "exclusive" and is_held(facts, part))),
        throttled=bool(gpu.clock_events & codes.SLOWDOWNS) if gpu and gpu.clock_events is not None else None,
        nvlinks=gpu.nvlinks_active if gpu else None,
        sibling_nvlinks=sibling_nvlinks(gpu, gpus) if gpu else 0,
        exclusive=mode in ("exclusive", "prohibited"),
        number=seen.ordinal if seen else None,
    )
    limits = facts.partial(Limits)
    if own.integrated and device.used_bytes is None:
        total = device.memory_bytes or (limits.memory_total_bytes if limits else None)
        free = limits.memory_available_bytes if limits else None
        return device._replace(unified_memory=True, memory_bytes=total, free_bytes=free)
    return device


def _job_devices(facts: Facts) -> list[Device]:
    gpus = offered(facts.partial(Nvidia))
    matched = [(device, *_match(device, gpus)) for device in facts[Cuda].devices]
    return [_device(facts, device, gpu, part, gpus) for device, gpu, part in matched if not (gpu and gpu.lost)]


def _node_devices(facts: Facts) -> list[Device]:
    nvidia, cuda = facts[Nvidia], facts.partial(Cuda)
    if nvidia.init_result == 0:
        gpus = offered(nvidia)
        whole = {device.address: device for device in cuda.devices} if cuda else {}
        answering = [gpu for gpu in gpus if not gpu.lost]
        return [
            _device(facts, None if gpu.mig_enabled else whole.get(gpu.address), gpu, gpu, gpus) for gpu in answering
        ]
    if cuda and cuda.devices:
        return _job_devices(facts)
    if module_is_loaded(facts) and nvidia.init_result in (codes.LIBRARY_NOT_FOUND, codes.NO_PERMISSION):
        raise Unknown(
            f"the NVIDIA driver is loaded, but cannot be asked from here: {codes.nvml_error(nvidia.init_result)}"
        )
    return []


def inventory(facts: Facts) -> Inventory:
    devices = _node_devices(facts) if facts.node else _job_devices(facts)
    cards = on_bus(facts, "nvidia-gpu")
    cuda, listed = facts.partial(Cuda), len(offered(facts.partial(Nvidia)))
    if cuda and cuda.mask is not None and listed > len(devices) and not facts.node:
        cause = f"{MASK}={cuda.mask} hides {listed - len(devices)} of the {plural(listed, 'GPU')}"
        fix = f"widen or unset {MASK}; if a scheduler set it, request more GPUs"
    elif cards and all(card.passed_through for card in cards):
        cause, fix = "the GPUs are passed through to virtual machines", "run the job in such a VM"
    elif len(cards) > len(devices) and is_confined(facts):
        who = "container" if container(facts) else "job"
        cause = f"this {who} was given {len(devices)} of the machine's {plural(len(cards), 'GPU')}"
        fix = passing_gpus_in(facts)
    elif devices or cards:
        cause = f"this machine has {plural(max(len(cards), len(devices)), 'NVIDIA GPU')}"
        fix = "send the job to a machine with more GPUs"
    else:
        cause = "no GPU is on the PCI bus, and no GPU driver answers"
        fix = "send the job to a machine with GPUs"
    return Inventory(devices, len(cards), cause, fix)

"""The links of each NVIDIA GPU: PCIe, NVLink and the NVLink fabric."""

from __future__ import annotations

from collections.abc import Iterator

from preflight import Facts, Fault, Observation, Severity, detects, plural

from ...host.pci import on_bus
from . import facts as codes
from .cuda import NOT_READY, Cuda
from .facts import Gpu
from .health import RESET_FIX, each_gpu
from .inventory import gpus_read_so_far, sibling_nvlinks

_GPUS = ("gpus",)

PCIE_WIDTH = Fault(
    "nvidia.pcie-width",
    "node",
    "warn",
    "The PCIe link has fewer lanes than the card allows. It warns if the card's siblings have more, or if it has "
    "under half of them under load; otherwise it is a note. Link speed is never judged.",
    "if it stays narrow under load, reseat the card or its riser",
)
NVLINK = Fault(
    "nvidia.nvlink-down",
    "node",
    "fail",
    "A GPU has fewer active NVLinks than others of its model in the machine. Without NVSwitches it only warns, and "
    "a card with no bridge at all is normal.",
    f"{RESET_FIX}; if the links stay down, have the board or the bridge inspected",
    explains=("nvlink",),
    touches=_GPUS,
    action="reset-gpu",
)
FABRIC_MANAGER = Fault(
    "nvidia.fabric-manager",
    "node",
    "fail",
    "GPUs behind NVSwitches need the fabric manager, in exactly the driver's version, before CUDA can start.",
    "install the nvidia-fabricmanager of the driver's exact version, then systemctl start nvidia-fabricmanager",
    errors=("Error 802: system not yet initialized", "CUDA_ERROR_SYSTEM_NOT_READY"),
    explains=_GPUS,
    action="fix-node",
)
FABRIC = Fault(
    "nvidia.fabric-unhealthy",
    "node",
    "fail",
    "The NVLink fabric reports an unhealthy route. Degraded bandwidth or a recovery in progress only warns.",
    "read the fabric manager's log, and have the switch trays and cables checked",
    touches=_GPUS,
)


@detects(PCIE_WIDTH)
def check_pcie_width(facts: Facts) -> Iterator[Observation]:
    return each_gpu(facts, _pcie_width)


@detects(NVLINK)
def check_nvlinks(facts: Facts) -> Iterator[Observation]:
    return each_gpu(facts, _nvlinks)


@detects(FABRIC_MANAGER, FABRIC)
def check_fabric(facts: Facts) -> Iterator[Observation]:
    return each_gpu(facts, _fabric)


def _pcie_width(facts: Facts, gpu: Gpu) -> Iterator[Observation]:
    width, max_width = gpu.pcie_width, gpu.pcie_max_width
    if width and max_width and width < max_width:
        idle = gpu.clock_events is None or gpu.clock_events & codes.IDLE
        siblings = (other for other in gpus_read_so_far(facts) if other.name == gpu.name)
        odd_one_out = any((other.pcie_width or 0) > width for other in siblings)
        starved = not idle and width < max_width / 2  # many servers wire a card such as the T4 at half width
        summary = f"runs at PCIe x{width} of x{max_width}" + (" while idle" if idle else "")
        yield PCIE_WIDTH.seen(summary, severity=None if odd_one_out or starved else "info")


def _nvlinks(facts: Facts, gpu: Gpu) -> Iterator[Observation]:
    expected = sibling_nvlinks(gpu, gpus_read_so_far(facts))
    if gpu.nvlinks_active is not None and gpu.nvlinks_active < expected and not gpu.mig_enabled:
        switched = bool(gpu.fabric_state or on_bus(facts, "nvswitch"))
        summary = f"has {plural(gpu.nvlinks_active, 'active NVLink')}, where its siblings have {expected}"
        if switched or gpu.nvlinks_active:
            yield NVLINK.seen(summary, severity=None if switched else "warn")


def _fabric(facts: Facts, gpu: Gpu) -> Iterator[Observation]:
    cuda = facts.partial(Cuda)  # cuInit may be hanging on this very fault
    if gpu.fabric_state not in (None, "complete") and not (cuda and cuda.init_result == NOT_READY):
        # GPUs that are passed into a VM without their switches never register, and work all the same.
        working = cuda and cuda.devices and gpu.fabric_state != "failed" and not on_bus(facts, "nvswitch")
        severity: Severity | None = None if not working else "warn" if len(gpus_read_so_far(facts)) > 1 else "info"
        summary = f"is not registered with the NVLink fabric (state: {gpu.fabric_state})"
        yield FABRIC_MANAGER.seen(summary, severity=severity)
    elif gpu.fabric_problems:
        severity = None if "unhealthy route" in gpu.fabric_problems else "warn"
        yield FABRIC.seen(f"reports NVLink fabric trouble: {', '.join(gpu.fabric_problems)}", severity=severity)

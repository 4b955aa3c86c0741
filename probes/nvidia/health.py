"""The health of each NVIDIA GPU. History, and what a card does not support, are no faults."""

from __future__ import annotations

from collections.abc import Iterator

from preflight import COUNT, Facts, Fault, Observation, Severity, Threshold, detects, plural

from .._devices import title
from ..pci import on_bus
from . import facts as codes
from .cuda import NOT_READY, Cuda
from .facts import Gpu, Nvidia, nvml_error
from .inventory import in_reach, is_held, sibling_nvlinks
from .kernel import NvidiaKernel

_GPUS = ("gpus",)
_RESET = "drain the node and reset the GPU (nvidia-smi -r) or reboot"
_VITAL_QUERIES = ("memory", "ecc", "remapped rows", "temperature")
_SLOWDOWN_CAUSES = {
    codes.POWER_BRAKE: ("the power brake", "have the power supplies and feeds checked"),
    codes.HW_THERMAL: ("hardware thermal slowdown", "have the cooling checked"),
    codes.HW_SLOWDOWN: ("hardware slowdown", "have the cooling and the power supplies checked"),
}
_LOWEST_REAL_LIMIT_C = 40  # newer cards give offsets near zero in place of temperatures

MOST_ECC = Threshold("ecc.max_uncorrected", COUNT, "0", "More uncorrectable errors since the driver loaded fail.")
MOST_RETIRED = Threshold("retired_pages.max", COUNT, "62", "More retired memory pages than this fail.")

LOST = Fault(
    "nvidia.gpu-lost",
    "node",
    "fail",
    "The driver counts a GPU that no longer answers. Most often it has fallen off the PCIe bus.",
    "drain the node and reboot it; if it recurs, have the card's power and seating inspected",
    errors=("Unable to determine the device handle for GPU", "GPU is lost. Reboot the system", "ERROR_GPU_IS_LOST"),
    explains=_GPUS,
    supersedes=("nvidia.xid-fatal",),
)
QUERY_FAILED = Fault(
    "nvidia.query-failed",
    "node",
    "fail",
    "A GPU answers some queries with an error other than 'not supported'. A wedged GPU looks like this, and "
    "nvidia-smi shows ERR!.",
    _RESET,
    errors=("GPU requires reset",),
    touches=_GPUS,
)
ECC = Fault(
    "nvidia.ecc-uncorrectable",
    "node",
    "fail",
    "GPU memory has had uncorrectable errors since the driver loaded.",
    f"{_RESET}; replace it if they return",
    errors=("uncorrectable ECC error encountered", "cuCtxCreate returned error 214"),
    touches=_GPUS,
)
REMAP_FAILED = Fault(
    "nvidia.remap-failed",
    "node",
    "fail",
    "The GPU could not replace a bad memory row with a spare, so the bad row is still in use.",
    "drain the node and have the GPU replaced",
    touches=_GPUS,
)
REPAIR_PENDING = Fault(
    "nvidia.repair-pending",
    "node",
    "warn",
    "A bad memory row or page is marked, and will be taken out of use at the next reset. Work stays safe.",
    "reset the GPU or reboot when the node is next idle",
)
RETIRED_PAGES = Fault(
    "nvidia.retired-pages",
    "node",
    "fail",
    "The GPU has retired nearly as many memory pages as it can.",
    "have the GPU replaced",
    touches=_GPUS,
)
RECOVERY = Fault(
    "nvidia.recovery-action",
    "node",
    "fail",
    "The driver itself asks for a reset, a reboot or a drain before the GPU is used again.",
    "drain the node, then do what the driver asks",
    touches=_GPUS,
)
SLOWDOWN = Fault(
    "nvidia.slowdown",
    "node",
    "fail",
    "Heat or the power brake holds the GPU's clocks down. The software power cap is normal under load, and is not "
    "counted; software thermal slowdown only warns.",
    "have the cooling and the power supplies checked",
    explains=("gpu.unthrottled",),
    touches=_GPUS,
    supersedes=("nvidia.temperature",),
)
HOT = Fault(
    "nvidia.temperature",
    "node",
    "fail",
    "The GPU is above its own maximum operating temperature (a warning), or at its slowdown temperature.",
    "have the fans, the airflow and the inlet temperature checked",
    touches=_GPUS,
)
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
    f"{_RESET}; if the links stay down, have the board or the bridge inspected",
    explains=("nvlink",),
    touches=_GPUS,
)
FABRIC_MANAGER = Fault(
    "nvidia.fabric-manager",
    "node",
    "fail",
    "GPUs behind NVSwitches need the fabric manager, in exactly the driver's version, before CUDA can start.",
    "install the nvidia-fabricmanager of the driver's exact version, then systemctl start nvidia-fabricmanager",
    errors=("Error 802: system not yet initialized", "CUDA_ERROR_SYSTEM_NOT_READY"),
    explains=_GPUS,
)
FABRIC = Fault(
    "nvidia.fabric-unhealthy",
    "node",
    "fail",
    "The NVLink fabric reports an unhealthy route. Degraded bandwidth or a recovery in progress only warns.",
    "read the fabric manager's log, and have the switch trays and cables checked",
    touches=_GPUS,
)
PROHIBITED = Fault(
    "nvidia.compute-prohibited",
    "node",
    "warn",
    "The GPU's compute mode forbids every CUDA context.",
    "nvidia-smi -i INDEX -c DEFAULT",
    errors=("all CUDA-capable devices are busy or unavailable",),
    explains=_GPUS,
)
EXCLUSIVE = Fault(
    "nvidia.exclusive-held",
    "job",
    "warn",
    "The GPU is in exclusive-process mode, and another process holds it.",
    "wait for that process, choose another GPU, or set the default mode: nvidia-smi -c DEFAULT",
    errors=("all CUDA-capable devices are busy or unavailable", "CUDA-capable device(s) is/are busy or unavailable"),
    explains=(*_GPUS, "gpu.idle"),
    supersedes=("gpu.busy",),
)


def answered(facts: Facts) -> list[Gpu]:
    """These are judged even if another GPU hung the probe."""
    nvidia = facts.partial(Nvidia)
    return nvidia.gpus if nvidia else []


def identify(facts: Facts, gpu: Gpu) -> str:
    """A GPU's title. A lost one tells nothing, but the bus and the kernel still know which it must be."""
    if gpu.address and gpu.uuid:
        return gpu.title
    gpus, kernel = answered(facts), facts.partial(NvidiaKernel)
    uuids = {card.address: card.uuid for card in kernel.cards if not card.excluded} if kernel else {}
    bus = [card.address for card in on_bus(facts, "nvidia-gpu") if card.driver == "nvidia"]
    addresses = sorted(uuids) if len(uuids) == len(gpus) else bus
    # NVML numbers the GPUs in the order of their addresses.
    address = gpu.address or (addresses[gpu.index] if len(addresses) == len(gpus) else None)
    return title(gpu.label if gpu.index >= 0 else "a GPU", address, uuids.get(address or ""))


@detects(
    *(LOST, QUERY_FAILED, ECC, REMAP_FAILED, REPAIR_PENDING, RETIRED_PAGES, RECOVERY, SLOWDOWN, HOT, PCIE_WIDTH),
    *(NVLINK, FABRIC_MANAGER, FABRIC, PROHIBITED, EXCLUSIVE),
)
def check_health(facts: Facts) -> Iterator[Observation]:
    for gpu in answered(facts):
        if gpu.withheld:
            continue
        name = identify(facts, gpu) if gpu.lost else gpu.title
        checks = (_lost,) if gpu.lost else (_queries, _memory, _heat, _links, _fabric, _mode)
        for seen in (seen for look in checks for seen in look(facts, gpu)):
            yield seen._replace(summary=f"{name} {seen.summary}", subject=name, out_of_reach=not in_reach(facts, gpu))
    facts[Nvidia]  # raises if the probe did not finish: the others are not ruled out


def _lost(facts: Facts, gpu: Gpu) -> Iterator[Observation]:
    code = gpu.errors.get("handle", codes.GPU_IS_LOST)
    fix = {8: "drain the node and check the card's power cables", codes.RESET_REQUIRED: _RESET}.get(code, "")
    yield LOST.seen("does not answer: it has fallen off the bus, or is hung", nvml_error(code), fix=fix)


def _queries(facts: Facts, gpu: Gpu) -> Iterator[Observation]:
    kernel = facts.partial(NvidiaKernel)
    # WSL gives "unknown error" for much that it lacks.
    errors = {topic: code for topic, code in gpu.errors.items() if not (kernel and kernel.wsl_device and code == 999)}
    if errors:
        vital = any(topic in _VITAL_QUERIES and code != codes.CORRUPT_INFOROM for topic, code in errors.items())
        severity: Severity | None = None if vital or codes.RESET_REQUIRED in errors.values() else "warn"
        evidence = [nvml_error(code) for code in sorted(set(errors.values()))]
        yield QUERY_FAILED.seen(f"gives errors when asked for its {', '.join(errors)}", *evidence, severity=severity)


def _memory(facts: Facts, gpu: Gpu) -> Iterator[Observation]:
    count = gpu.ecc_uncorrected or 0
    errors = f"has had {plural(count, 'uncorrectable ECC error')} since the driver loaded" if count else ""
    if gpu.remap_failed:
        yield REMAP_FAILED.seen("has failed to remap a bad memory row", errors and f"it {errors}")
    elif count > facts.threshold(MOST_ECC):
        yield ECC.seen(errors)
    elif gpu.remap_pending or gpu.retirement_pending:
        yield REPAIR_PENDING.seen(f"needs a reset to {'remap a bad row' if gpu.remap_pending else 'retire a bad page'}")
    if (gpu.retired_pages or 0) > facts.threshold(MOST_RETIRED):
        yield RETIRED_PAGES.seen(f"has retired {gpu.retired_pages} memory pages")
    if gpu.recovery_action not in (None, "none"):
        severity: Severity | None = "warn" if gpu.recovery_action == "drain P2P" else None
        yield RECOVERY.seen(f"needs recovery; the driver asks for: {gpu.recovery_action}", severity=severity)


def _heat(facts: Facts, gpu: Gpu) -> Iterator[Observation]:
    events, now = gpu.clock_events or 0, gpu.temperature_c
    slowdown_c, max_c = (c if c and c > _LOWEST_REAL_LIMIT_C else None for c in (gpu.slowdown_c, gpu.max_operating_c))
    too_hot = now is not None and slowdown_c is not None and now >= slowdown_c
    if cause := next((cause for bit, cause in _SLOWDOWN_CAUSES.items() if events & bit), None):
        yield SLOWDOWN.seen(f"is held back by {cause[0]}", fix=cause[1])
    elif events & codes.SW_THERMAL and not events & codes.IDLE and not too_hot:
        yield SLOWDOWN.seen("is held back by software thermal slowdown", fix=HOT.fix, severity="warn")
    if too_hot:
        yield HOT.seen(f"is at {now} C, and slows down at {slowdown_c} C")
    elif now is not None and max_c is not None and now > max_c:
        yield HOT.seen(f"is at {now} C, above its maximum operating temperature of {max_c} C", severity="warn")
    elif gpu.temperature_margin_c is not None and gpu.temperature_margin_c < 0:
        yield HOT.seen(f"is at {now} C, {-gpu.temperature_margin_c} C above its own limit", severity="warn")


def _links(facts: Facts, gpu: Gpu) -> Iterator[Observation]:
    gpus = answered(facts)
    width, most = gpu.pcie_width, gpu.pcie_max_width
    if width and most and width < most:
        idle = gpu.clock_events is None or gpu.clock_events & codes.IDLE
        odd_one_out = any((other.pcie_width or 0) > width for other in gpus if other.name == gpu.name)
        starved = not idle and width < most / 2  # many servers wire a card such as the T4 at half width
        summary = f"runs at PCIe x{width} of x{most}" + (" while idle" if idle else "")
        yield PCIE_WIDTH.seen(summary, severity=None if odd_one_out or starved else "info")
    expected = sibling_nvlinks(gpu, gpus)
    switched = bool(on_bus(facts, "nvswitch") or gpu.fabric_state)
    if gpu.nvlinks_active is not None and gpu.nvlinks_active < expected and not gpu.mig_enabled:
        summary = f"has {plural(gpu.nvlinks_active, 'active NVLink')}, where its siblings have {expected}"
        if switched or gpu.nvlinks_active:
            yield NVLINK.seen(summary, severity=None if switched else "warn")


def _fabric(facts: Facts, gpu: Gpu) -> Iterator[Observation]:
    cuda = facts.partial(Cuda)
    if gpu.fabric_state not in (None, "complete") and not (cuda and cuda.init_result == NOT_READY):
        # GPUs that are passed into a VM without their switches never register, and work all the same.
        working = cuda and cuda.devices and gpu.fabric_state != "failed" and not on_bus(facts, "nvswitch")
        severity: Severity | None = None if not working else "warn" if len(answered(facts)) > 1 else "info"
        summary = f"is not registered with the NVLink fabric (state: {gpu.fabric_state})"
        yield FABRIC_MANAGER.seen(summary, severity=severity)
    elif gpu.fabric_problems:
        severity = None if "unhealthy route" in gpu.fabric_problems else "warn"
        yield FABRIC.seen(f"reports NVLink fabric trouble: {', '.join(gpu.fabric_problems)}", severity=severity)


def _mode(facts: Facts, gpu: Gpu) -> Iterator[Observation]:
    if gpu.compute_mode == "prohibited":
        yield PROHIBITED.seen("is in the prohibited compute mode", fix=f"nvidia-smi -i {gpu.index} -c DEFAULT")
    elif gpu.compute_mode == "exclusive" and is_held(facts, gpu) and in_reach(facts, gpu):
        yield EXCLUSIVE.seen("is in exclusive mode, and another process holds it", *map(str, gpu.processes or []))

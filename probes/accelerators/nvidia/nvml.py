"""Reads the GPUs through NVML."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from preflight import CALLER_VARIABLE, Facts, Host, probe

from ...common.loader import file_version, mapped
from ...common.threads import in_batches
from ...host.pci import sysfs_address
from . import facts as codes
from .facts import Gpu, MigDevice, Nvidia
from .processes import named_process

STUCK_FIX = (
    "without persistence mode the driver can take 30 s to start: run nvidia-persistenced, or raise --timeout; "
    "if nvidia-smi hangs too, the driver is hung: drain the node and reboot it"
)
COMPUTE_MODES = ("default", "exclusive", "prohibited", "exclusive")

_FUNCTION_MISSING = (13, 25)
_HARMLESS_ERRORS = (2, codes.NOT_SUPPORTED, codes.NO_PERMISSION, codes.NOT_FOUND, 7, 21, *_FUNCTION_MISSING)
_MAX_NVLINKS = 36
_RECOVERY_ACTION_FIELD = 230
_BATCH_GAP_SECONDS = 0.05
_RESAMPLE_SECONDS = 0.1


def _is_absent(nvidia: Nvidia) -> bool:
    return nvidia.init_result in (0, codes.LIBRARY_NOT_FOUND, codes.DRIVER_NOT_LOADED) and not nvidia.gpus


@probe("nvidia", Nvidia, absent=_is_absent, if_stuck=STUCK_FIX)
def read_nvidia(host: Host, facts: Facts) -> Iterator[Nvidia]:
    """NVIDIA GPUs and their health, through NVML, else nvidia-smi."""
    import ctypes

    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        from . import _smi

        yield _smi.read(host)
        return

    import pynvml

    library = next(iter(mapped(host, "libnvidia-ml.so")), None)
    nvidia = Nvidia("nvml", 0, [], library, file_version(library))
    yield nvidia
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        nvidia.init_result = error.value
        yield nvidia
        return
    system = NvmlCaller(pynvml, None, {})
    nvidia.driver_version = system.call("driver", "nvmlSystemGetDriverVersion")
    cuda = system.call("cuda", "nvmlSystemGetCudaDriverVersion_v2 nvmlSystemGetCudaDriverVersion")
    nvidia.cuda_version = format_cuda_version(cuda) if cuda else None
    yield nvidia
    # Yield the GPUs read so far whenever results pause, so that one GPU that hangs does not hide the others.
    for batch in in_batches(lambda index: _read_gpu(pynvml, host, index), range(count), _BATCH_GAP_SECONDS):
        nvidia.gpus = sorted([*nvidia.gpus, *(gpu for _, gpu in batch)], key=lambda gpu: gpu.index)
        yield nvidia
    system.call("shutdown", "nvmlShutdown")


def format_cuda_version(code: int) -> str:
    """Turns a code such as 12080 into 12.8."""
    return f"{code // 1000}.{code % 1000 // 10}"


class NvmlCaller:
    """Calls NVML for one device. A failed call returns None, and is noted in `errors` unless it is harmless."""

    def __init__(self, pynvml: Any, handle: Any, errors: dict[str, int]) -> None:
        self.pynvml, self.handle, self.errors = pynvml, handle, errors

    def call(self, topic: str, functions: str, *arguments: object) -> Any:
        """Tries the functions in turn, newest first, until the binding and the driver both have one."""
        for function in functions.split():
            try:
                return getattr(self.pynvml, function)(*arguments)
            except AttributeError:
                continue
            except self.pynvml.NVMLError as error:
                if error.value not in _HARMLESS_ERRORS or topic == "handle":
                    self.errors[topic] = error.value
                if error.value not in _FUNCTION_MISSING:
                    break
        return None

    def __call__(self, topic: str, queries: str, *arguments: object) -> Any:
        """Calls nvmlDeviceGet<query> on this device."""
        return self.call(topic, " ".join(f"nvmlDeviceGet{name}" for name in queries.split()), self.handle, *arguments)


def _read_gpu(pynvml: Any, host: Host, index: int) -> Gpu:
    gpu = Gpu(index)
    query = NvmlCaller(pynvml, None, gpu.errors)
    query.handle = query.call("handle", "nvmlDeviceGetHandleByIndex", index)
    if query.handle is None:
        return gpu
    pci = query("pci", "PciInfo")
    gpu.address = sysfs_address(pci.busId) if pci else None
    gpu.uuid, gpu.name, gpu.vbios = query("uuid", "UUID"), query("name", "Name"), query("vbios", "VbiosVersion")
    capability = query("capability", "CudaComputeCapability")
    gpu.compute_capability = capability and f"{capability[0]}.{capability[1]}"
    _read_usage(query, host, gpu)
    mode = query("compute mode", "ComputeMode")
    gpu.compute_mode = COMPUTE_MODES[mode] if mode in range(len(COMPUTE_MODES)) else None
    gpu.persistence_mode = _flag(query("persistence", "PersistenceMode"))
    gpu.mig_enabled = _flag((query("mig", "MigMode") or [None])[0])
    for slot in range(query("mig", "MaxMigDeviceCount") or 0) if gpu.mig_enabled else ():
        if (handle := query("mig", "MigDeviceHandleByIndex", slot)) is not None:
            query_mig = NvmlCaller(pynvml, handle, gpu.errors)
            gpu.mig_devices.append(MigDevice(slot, query_mig("mig", "UUID")))
            _read_usage(query_mig, host, gpu.mig_devices[-1])
    _read_memory_health(query, gpu)
    _read_thermals(query, gpu)
    _read_links(query, gpu)
    return gpu


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)


def _read_usage(query: NvmlCaller, host: Host, device: Gpu | MigDevice) -> None:
    # Version 1 counts the driver's reserve as used.
    memory = query("memory", "MemoryInfo", query.pynvml.nvmlMemory_v2) or query("memory", "MemoryInfo")
    if memory:
        device.memory_bytes, device.used_bytes, device.free_bytes = memory.total, memory.used, memory.free
    running = query("processes", "ComputeRunningProcesses")
    if running is not None:
        device.processes = [named_process(host, process.pid, process.usedGpuMemory) for process in running]
        for own in [process for process in device.processes if str(process.pid) == host.env.get(CALLER_VARIABLE)]:
            device.processes.remove(own)
            device.used_bytes = device.used_bytes and max(device.used_bytes - (own.memory_bytes or 0), 0)


def _read_memory_health(query: NvmlCaller, gpu: Gpu) -> None:
    gpu.ecc_uncorrected = query("ecc", "TotalEccErrors", 1, 0)  # uncorrected, volatile
    if rows := query("remapped rows", "RemappedRows"):
        gpu.remap_pending, gpu.remap_failed = bool(rows[2]), bool(rows[3])
    gpu.retirement_pending = _flag(query("retired pages", "RetiredPagesPendingStatus"))
    if gpu.retirement_pending is not None:
        gpu.retired_pages = sum(len(query("retired pages", "RetiredPages", cause) or ()) for cause in (0, 1))
    fields = query("recovery action", "FieldValues", [_RECOVERY_ACTION_FIELD])
    if fields and fields[0].nvmlReturn == 0:
        action = fields[0].value.uiVal
        gpu.recovery_action = dict(enumerate(codes.RECOVERY_ACTIONS)).get(action, f"action {action}")


def _read_thermals(query: NvmlCaller, gpu: Gpu) -> None:
    reasons = "CurrentClocksEventReasons CurrentClocksThrottleReasons"
    gpu.clock_events = query("clocks", reasons)
    if gpu.clock_events and gpu.clock_events & codes.SLOWDOWNS:
        time.sleep(_RESAMPLE_SECONDS)  # a change of power state sets the slowdown bit for a moment
        gpu.clock_events &= query("clocks", reasons) or 0
    gpu.temperature_c = query("temperature", "TemperatureV Temperature", 0)
    gpu.temperature_margin_c = query("temperature limits", "MarginTemperature")
    gpu.slowdown_c = query("temperature limits", "TemperatureThreshold", 1)
    gpu.max_operating_c = query("temperature limits", "TemperatureThreshold", 3)


def _read_links(query: NvmlCaller, gpu: Gpu) -> None:
    import ctypes

    gpu.pcie_width, gpu.pcie_max_width = query("pcie", "CurrPcieLinkWidth"), query("pcie", "MaxPcieLinkWidth")
    gpu.pcie_generation = query("pcie", "CurrPcieLinkGeneration")
    gpu.pcie_max_generation = query("pcie", "MaxPcieLinkGeneration")
    gpu.nvlinks_active = sum(query("nvlink", "NvLinkState", link) == 1 for link in range(_MAX_NVLINKS))
    for function, layout in (("GpuFabricInfoV", "c_nvmlGpuFabricInfoV_t"), ("GpuFabricInfo", "c_nvmlGpuFabricInfo_t")):
        fabric = getattr(query.pynvml, layout)()
        if query("fabric", function, ctypes.byref(fabric)) is not None:
            done = "failed" if fabric.status else "complete"
            gpu.fabric_state = {1: "not started", 2: "in progress", 3: done}.get(fabric.state)
            mask = getattr(fabric, "healthMask", 0)  # two bits a flag, where 1 is true and 2 is false
            gpu.fabric_problems = [name for at, name in enumerate(codes.FABRIC_HEALTH_FLAGS) if mask >> 2 * at & 3 == 1]
            return

"""Reads the GPUs through NVML."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, cast

from preflight import CALLER_VARIABLE, Facts, Host, probe

from .._loader import file_version, mapped
from .._threads import in_batches
from ..pci import sysfs_address
from . import facts as codes
from .facts import Gpu, MigDevice, Nvidia, Process

STUCK_FIX = (
    "without persistence mode the driver can take 30 s to start: run nvidia-persistenced, or raise --timeout; "
    "if nvidia-smi hangs too, the driver is hung: drain the node and reboot it"
)
COMPUTE_MODES = ("default", "exclusive", "prohibited", "exclusive")

_LACKS_THE_CALL = (13, 25)
_NO_FAULT = (2, codes.NOT_SUPPORTED, codes.NO_PERMISSION, codes.NOT_FOUND, 7, 21, *_LACKS_THE_CALL)
_MOST_NVLINKS = 36
_RECOVERY_ACTION_FIELD = 230
_LULL_SECONDS = 0.05
_RESAMPLE_SECONDS = 0.1
_HOST_PID_NAMESPACE = "pid:[4026531836]"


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

    # pynvml imports ctypes.util and never calls it. That module, with shutil and subprocess, would double our time.
    sys.modules.setdefault("ctypes.util", cast(Any, SimpleNamespace(find_library=lambda name: None)))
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
    system = _Asker(pynvml, None, {})
    nvidia.driver_version = system.call("driver", "nvmlSystemGetDriverVersion")
    cuda = system.call("cuda", "nvmlSystemGetCudaDriverVersion_v2 nvmlSystemGetCudaDriverVersion")
    nvidia.cuda_version = cuda_version(cuda) if cuda else None
    yield nvidia
    # What has been read is sent at each lull, so that a GPU that hangs hides no other.
    for batch in in_batches(lambda index: _read_gpu(pynvml, host, index), range(count), _LULL_SECONDS):
        nvidia.gpus = sorted([*nvidia.gpus, *(gpu for _, gpu in batch)], key=lambda gpu: gpu.index)
        yield nvidia
    system.call("shutdown", "nvmlShutdown")


def cuda_version(code: int) -> str:
    return f"{code // 1000}.{code % 1000 // 10}"


class _Asker:
    """Guards every NVML call. "Not supported" gives None; any other error gives None and is kept."""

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
                if error.value not in _NO_FAULT or topic == "handle":
                    self.errors[topic] = error.value
                if error.value not in _LACKS_THE_CALL:
                    break
        return None

    def __call__(self, topic: str, queries: str, *arguments: object) -> Any:
        return self.call(topic, " ".join(f"nvmlDeviceGet{name}" for name in queries.split()), self.handle, *arguments)


def _read_gpu(pynvml: Any, host: Host, index: int) -> Gpu:
    gpu = Gpu(index)
    ask = _Asker(pynvml, None, gpu.errors)
    ask.handle = ask.call("handle", "nvmlDeviceGetHandleByIndex", index)
    if ask.handle is None:
        return gpu
    pci = ask("pci", "PciInfo")
    gpu.address = sysfs_address(pci.busId) if pci else None
    gpu.uuid, gpu.name, gpu.vbios = ask("uuid", "UUID"), ask("name", "Name"), ask("vbios", "VbiosVersion")
    capability = ask("capability", "CudaComputeCapability")
    gpu.compute_capability = capability and f"{capability[0]}.{capability[1]}"
    _read_use(ask, host, gpu)
    mode = ask("compute mode", "ComputeMode")
    gpu.compute_mode = COMPUTE_MODES[mode] if mode in range(len(COMPUTE_MODES)) else None
    gpu.persistence_mode = _flag(ask("persistence", "PersistenceMode"))
    gpu.mig_enabled = _flag((ask("mig", "MigMode") or [None])[0])
    for slot in range(ask("mig", "MaxMigDeviceCount") or 0) if gpu.mig_enabled else ():
        if (handle := ask("mig", "MigDeviceHandleByIndex", slot)) is not None:
            ask_slice = _Asker(pynvml, handle, gpu.errors)
            gpu.mig_devices.append(MigDevice(slot, ask_slice("mig", "UUID")))
            _read_use(ask_slice, host, gpu.mig_devices[-1])
    _read_memory_health(ask, gpu)
    _read_thermals(ask, gpu)
    _read_links(ask, gpu)
    return gpu


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)


def _read_use(ask: _Asker, host: Host, device: Gpu | MigDevice) -> None:
    # Version 1 counts the driver's reserve as used.
    memory = ask("memory", "MemoryInfo", ask.pynvml.nvmlMemory_v2) or ask("memory", "MemoryInfo")
    if memory:
        device.memory_bytes, device.used_bytes, device.free_bytes = memory.total, memory.used, memory.free
    running = ask("processes", "ComputeRunningProcesses")
    if running is not None:
        device.processes = [named_process(host, process.pid, process.usedGpuMemory) for process in running]
        for own in [process for process in device.processes if str(process.pid) == host.env.get(CALLER_VARIABLE)]:
            device.processes.remove(own)
            device.used_bytes = device.used_bytes and max(device.used_bytes - (own.memory_bytes or 0), 0)


def named_process(host: Host, pid: int, memory_bytes: int | None) -> Process:
    """With its name and owner, never its command line."""
    process = Process(pid, memory_bytes)
    # The driver gives the host's pids, which name other processes in a container.
    if host.local.link_name("/proc/self/ns/pid") == _HOST_PID_NAMESPACE:
        import psutil

        with suppress(psutil.Error):
            found = psutil.Process(pid)
            process.name, process.user = os.path.basename(found.name()), found.username()
    return process


def _read_memory_health(ask: _Asker, gpu: Gpu) -> None:
    gpu.ecc_uncorrected = ask("ecc", "TotalEccErrors", 1, 0)  # uncorrected, volatile
    if rows := ask("remapped rows", "RemappedRows"):
        gpu.remap_pending, gpu.remap_failed = bool(rows[2]), bool(rows[3])
    gpu.retirement_pending = _flag(ask("retired pages", "RetiredPagesPendingStatus"))
    if gpu.retirement_pending is not None:
        gpu.retired_pages = sum(len(ask("retired pages", "RetiredPages", cause) or ()) for cause in (0, 1))
    fields = ask("recovery action", "FieldValues", [_RECOVERY_ACTION_FIELD])
    if fields and fields[0].nvmlReturn == 0:
        action = fields[0].value.uiVal
        gpu.recovery_action = dict(enumerate(codes.RECOVERY_ACTIONS)).get(action, f"action {action}")


def _read_thermals(ask: _Asker, gpu: Gpu) -> None:
    reasons = "CurrentClocksEventReasons CurrentClocksThrottleReasons"
    gpu.clock_events = ask("clocks", reasons)
    if gpu.clock_events and gpu.clock_events & codes.SLOWDOWNS:
        time.sleep(_RESAMPLE_SECONDS)  # a change of power state sets the slowdown bit for a moment
        gpu.clock_events &= ask("clocks", reasons) or 0
    gpu.temperature_c = ask("temperature", "TemperatureV Temperature", 0)
    gpu.temperature_margin_c = ask("temperature limits", "MarginTemperature")
    gpu.slowdown_c = ask("temperature limits", "TemperatureThreshold", 1)
    gpu.max_operating_c = ask("temperature limits", "TemperatureThreshold", 3)


def _read_links(ask: _Asker, gpu: Gpu) -> None:
    import ctypes

    gpu.pcie_width, gpu.pcie_max_width = ask("pcie", "CurrPcieLinkWidth"), ask("pcie", "MaxPcieLinkWidth")
    gpu.pcie_generation = ask("pcie", "CurrPcieLinkGeneration")
    gpu.pcie_max_generation = ask("pcie", "MaxPcieLinkGeneration")
    gpu.nvlinks_active = sum(ask("nvlink", "NvLinkState", link) == 1 for link in range(_MOST_NVLINKS))
    for query, layout in (("GpuFabricInfoV", "c_nvmlGpuFabricInfoV_t"), ("GpuFabricInfo", "c_nvmlGpuFabricInfo_t")):
        fabric = getattr(ask.pynvml, layout)()
        if ask("fabric", query, ctypes.byref(fabric)) is not None:
            done = "failed" if fabric.status else "complete"
            gpu.fabric_state = {1: "not started", 2: "in progress", 3: done}.get(fabric.state)
            mask = getattr(fabric, "healthMask", 0)  # two bits a flag, where 1 is true and 2 is false
            gpu.fabric_problems = [name for at, name in enumerate(codes.FABRIC_HEALTH_FLAGS) if mask >> 2 * at & 3 == 1]
            return

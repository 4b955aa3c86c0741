"""The facts that NVML, or nvidia-smi in its place, reports. None stands for what a device does not support."""

from __future__ import annotations

from dataclasses import dataclass, field

from preflight import DeviceId

from ...common.devices import with_details

# nvmlReturn_t
NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND = 3, 4, 6, 9, 12
CORRUPT_INFOROM, GPU_IS_LOST, RESET_REQUIRED, BLOCKED_BY_OS, VERSION_MISMATCH = 14, 15, 16, 17, 18
INSUFFICIENT_POWER, GPU_NOT_FOUND, UNKNOWN_ERROR = 8, 28, 999
NVML_ERRORS = {
    4: "no permission",
    8: "a power cable is loose",
    9: "the driver is not loaded",
    10: "the driver timed out",
    11: "an interrupt fault",
    12: "libnvidia-ml.so.1 was not found",
    14: "the infoROM is corrupt",
    15: "the GPU is lost",
    16: "the GPU needs a reset",
    17: "blocked by the operating system",
    18: "driver and library versions differ",
    27: "the system is not ready",
    28: "no GPU was found",
    999: "unknown error",
}

# Bits of the clock event reasons
IDLE, HW_SLOWDOWN, SW_THERMAL, HW_THERMAL, POWER_BRAKE = 0x1, 0x8, 0x20, 0x40, 0x80
SLOWDOWNS = HW_SLOWDOWN | SW_THERMAL | HW_THERMAL | POWER_BRAKE

FABRIC_HEALTH_FLAGS = ("degraded bandwidth", "route recovery", "unhealthy route", "access timeout recovery")
RECOVERY_ACTIONS = ("none", "reset", "reboot", "drain P2P", "drain and reset", "recover IMEX", "bus reset", "reboot")


def nvml_error(code: int) -> str:
    """Describes an NVML return code."""
    return f"NVML error {code}" + (f", {NVML_ERRORS[code]}" if code in NVML_ERRORS else "")


@dataclass
class Process:
    """A compute process on a device."""

    pid: int
    memory_bytes: int | None = None
    name: str | None = None
    user: str | None = None

    def __str__(self) -> str:
        return with_details(f"pid {self.pid}", self.name, self.user)


@dataclass
class MigDevice:
    """One MIG instance of a GPU."""

    VOLATILE = ("used_bytes", "free_bytes", "processes")

    index: int
    uuid: str | None = None
    memory_bytes: int | None = None
    used_bytes: int | None = None
    free_bytes: int | None = None
    processes: list[Process] | None = None


@dataclass
class Gpu:
    """One GPU that the driver counts."""

    KEY = "address"
    VOLATILE = (
        *MigDevice.VOLATILE,
        *("temperature_c", "temperature_margin_c", "clock_events", "pcie_width", "pcie_generation"),
    )

    index: int
    #: The queries that failed, each with its NVML code. `handle` means that the device could not be opened at all.
    errors: dict[str, int] = field(default_factory=dict)
    address: str | None = None
    uuid: str | None = None
    name: str | None = None
    vbios: str | None = None
    compute_capability: str | None = None
    memory_bytes: int | None = None
    used_bytes: int | None = None
    free_bytes: int | None = None
    processes: list[Process] | None = None
    compute_mode: str | None = None
    persistence_mode: bool | None = None
    mig_enabled: bool | None = None
    mig_devices: list[MigDevice] = field(default_factory=list)
    #: Since the driver loaded. Lifetime counts are history, and are not read.
    ecc_uncorrected: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retired_pages: int | None = None
    retirement_pending: bool | None = None
    recovery_action: str | None = None
    clock_events: int | None = None
    temperature_c: int | None = None
    #: Degrees left below the maximum operating temperature, on cards that state their limits that way.
    temperature_margin_c: int | None = None
    max_operating_c: int | None = None
    slowdown_c: int | None = None
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    pcie_generation: int | None = None
    pcie_max_generation: int | None = None
    nvlinks_active: int | None = None
    #: not started, in progress, complete or failed.
    fabric_state: str | None = None
    fabric_problems: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"GPU {self.index}"

    @property
    def id(self) -> DeviceId:
        return DeviceId(self.label, self.address, self.uuid, self.index)

    @property
    def title(self) -> str:
        return self.id.title

    @property
    def withheld(self) -> bool:
        """Whether a device cgroup or file permissions keep it from this process."""
        return self.errors.get("handle") in (NO_PERMISSION, BLOCKED_BY_OS)

    @property
    def lost(self) -> bool:
        """Whether it no longer answers."""
        return GPU_IS_LOST in self.errors.values() or ("handle" in self.errors and not self.withheld)


@dataclass
class Nvidia:
    """The driver and its GPUs."""

    #: nvml or nvidia-smi.
    source: str
    #: The NVML code from start-up; 0 is success.
    init_result: int
    gpus: list[Gpu]
    library: str | None = None
    library_version: str | None = None
    driver_version: str | None = None
    cuda_version: str | None = None

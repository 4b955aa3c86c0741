"""Whether the job's torch can run on the visible GPUs, judged from its files."""

from __future__ import annotations

import re
from collections.abc import Iterator

from preflight import FLAG, Facts, Fault, Observation, Reading, Unknown, detects, measure, version_numbers

from ._devices import Device
from .environment import variables
from .gpu import cuda_version, inventory, usable_or_none, vendor
from .nvidia.kernel import NvidiaKernel
from .python.interpreter import Interpreter, not_installed
from .python.torch_build import Torch

_BREAKS = ("torch.cuda",)
_OLDEST_DRIVERS = {11: "450.80.02", 12: "525", 13: "580"}
_JETSON = {53, 62, 72, 87, 101}  # their code runs on nothing else, and nothing else runs on them

CPU_ONLY = Fault(
    "torch.cpu-only",
    "job",
    "warn",
    "The machine has GPUs, but the job's torch was built without CUDA or ROCm.",
    "reinstall torch from the CUDA or ROCm index that pytorch.org names for this driver",
    errors=("Torch not compiled with CUDA enabled",),
    explains=_BREAKS,
)
DRIVER_TOO_OLD = Fault(
    "torch.driver-too-old",
    "job",
    "warn",
    "torch was built for a newer major version of CUDA than the driver supports. It only warns and falls back to "
    "the CPU, so tests skip and CI stays green.",
    "upgrade the driver, or install torch's build for the driver's CUDA",
    errors=("The NVIDIA driver on your system is too old", "CUDA driver version is insufficient for CUDA runtime"),
    explains=_BREAKS,
)
NO_KERNEL = Fault(
    "torch.no-kernel",
    "job",
    "warn",
    "torch holds no code for this GPU. torch.cuda.is_available() is true all the same, and the first kernel fails.",
    "install a build of torch that lists this GPU's architecture",
    errors=(
        "no kernel image is available for execution on the device",
        "cudaErrorNoKernelImageForDevice",
        "is not compatible with the current PyTorch installation",
        "HIP error: invalid device function",
        "the provided PTX was compiled with an unsupported toolchain",
    ),
    explains=_BREAKS,
)
NEWER_MINOR = Fault(
    "torch.cuda-minor-newer",
    "job",
    "info",
    "torch's CUDA is a minor version ahead of the driver's. That works, except for PTX that is compiled at run time.",
    "nothing, unless a job meets CUDA error 222; then upgrade the driver",
)


def cuda_code_for(capability: str, architectures: list[str], toolkit: str) -> str | None:
    """cubin, ptx or None: the best that these architectures offer a GPU of this capability."""

    def renamed(number: int) -> int:
        return 101 if number == 110 else number  # Thor was renumbered in CUDA 13

    major, minor = version_numbers(capability)[:2]
    gpu, kinds = renamed(major * 10 + minor), set()
    apart = _JETSON - ({72, 87} if version_numbers(toolkit) >= (13, 2) else set())
    for kind, digits, suffix in re.findall(r"(sm|compute)_([0-9]+)([af]?)", " ".join(architectures)):
        built = renamed(int(digits))
        same_family = built // 10 == gpu // 10 and built <= gpu and not apart & {built, gpu}
        forward = kind == "compute" and not suffix and built <= gpu
        if built == gpu or (same_family and suffix != "a") or forward:
            kinds.add("cubin" if kind == "sm" else "ptx")
    return min(kinds, default=None)


def has_only_ptx(facts: Facts, device: Device) -> bool:
    torch = facts[Torch]
    known = torch.cuda and device.architecture
    return bool(known) and cuda_code_for(str(device.architecture), torch.architectures, str(torch.cuda)) == "ptx"


def _gfx_target(device: Device, facts: Facts) -> str | None:
    override = version_numbers(variables(facts).get("HSA_OVERRIDE_GFX_VERSION", ""))
    return f"gfx{override[0]}{override[1]:x}{override[2]:x}" if len(override) == 3 else device.architecture


def _problems(facts: Facts, devices: list[Device]) -> Iterator[Observation]:
    torch, kernel = facts[Torch], facts.partial(NvidiaKernel)
    jetpack = "install the torch that NVIDIA builds for this JetPack release" if kernel and kernel.jetson else ""
    name = f"torch {torch.version}"
    if not (torch.cuda or torch.hip):
        yield CPU_ONLY.seen(f"{name} is built without {'ROCm' if vendor(facts) == 'AMD' else 'CUDA'}", fix=jetpack)
        return
    driver = cuda_version(facts) if torch.cuda else None
    built, supported = version_numbers(torch.cuda or "")[:2], version_numbers(driver or "")[:2]
    if driver and built[:1] > supported[:1]:
        newer = f"to {_OLDEST_DRIVERS[built[0]]} or later" if built[0] in _OLDEST_DRIVERS else "on the host"
        fix = jetpack or f"upgrade the driver {newer}, or install torch's build for CUDA {supported[0]}"
        yield DRIVER_TOO_OLD.seen(f"{name} is built for CUDA {torch.cuda}; the driver supports {driver}", fix=fix)
        return
    lacking: dict[str, str] = {}
    for device in devices if torch.architectures else []:
        if torch.hip and (target := _gfx_target(device, facts)) and target not in torch.architectures:
            lacking[f"{device.name} ({target})"] = "no code"
        elif torch.cuda and device.architecture:
            code = cuda_code_for(device.architecture, torch.architectures, torch.cuda)
            if code is None or (code == "ptx" and driver and built > supported):
                what = f"only PTX, too new for a CUDA {driver} driver," if code else "no code"
                lacking[f"{device.name} (sm_{device.architecture.replace('.', '')})"] = what
    for model, what in lacking.items():
        yield NO_KERNEL.seen(f"{name} has {what} for {model}", f"it has {' '.join(torch.architectures)}", fix=jetpack)
    if driver and built > supported and not lacking:
        yield NEWER_MINOR.seen(f"torch's CUDA {torch.cuda} is ahead of the driver's {driver}; only run-time PTX minds")


@detects(CPU_ONLY, DRIVER_TOO_OLD, NO_KERNEL, NEWER_MINOR)
def check_wheel(facts: Facts) -> Iterator[Observation]:
    torch, devices = facts[Torch], usable_or_none(facts)
    if torch.version and devices and not torch.xpu:
        yield from _problems(facts, devices)


@measure("torch.cuda", FLAG, uses=("gpus",), job_only=True, baseline=True)
def torch_cuda(facts: Facts, _: str) -> Reading:
    """The job's torch can run on every visible GPU."""
    torch = facts[Torch]
    if not torch.version:
        return not_installed(facts[Interpreter], "torch")
    found = inventory(facts)
    build = f"torch {torch.version} for " + (f"CUDA {torch.cuda}" if torch.cuda else f"ROCm {torch.hip}")
    if not (torch.cuda or torch.hip):
        return Reading(False, f"torch {torch.version} for the CPU", "this torch is built without CUDA", CPU_ONLY.fix)
    if not found.devices or any(device.closed for device in found.devices):
        return Reading(False, f"{build}, but no usable GPU", found.cause, found.fix, blame=("gpus",))
    if problem := next((seen for seen in _problems(facts, found.devices) if seen.severity != "info"), None):
        return Reading(False, build, problem.summary, problem.fix)
    if not torch.architectures or not all(device.architecture for device in found.devices):
        raise Unknown("the files do not tell which GPUs this torch is built for; gpu.compute would try it")
    return Reading(True, build)

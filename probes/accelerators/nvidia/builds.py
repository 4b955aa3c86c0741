"""Whether a framework that is built for CUDA can run on this driver and these GPUs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from preflight import Facts, version_numbers

from ...common.devices import Device
from ...common.vendor import Build, Mismatch
from .inventory import supported_cuda

#: For each major version of CUDA, the oldest driver that supports it.
_OLDEST_DRIVERS = {11: "450.80.02", 12: "525", 13: "580"}
_JETSON = {53, 62, 72, 87, 101}  # these share no binary code with any other compute capability


def cuda_code_for(capability: str, architectures: Sequence[str], toolkit: str) -> str | None:
    """Returns the best code that these architectures offer a GPU of this capability: "cubin", "ptx" or None."""

    def renamed(number: int) -> int:
        return 101 if number == 110 else number  # Thor was renumbered in CUDA 13

    major, minor = version_numbers(capability)[:2]
    gpu, kinds = renamed(major * 10 + minor), set()
    incompatible = _JETSON - ({72, 87} if version_numbers(toolkit) >= (13, 2) else set())
    for kind, digits, suffix in re.findall(r"(sm|compute)_([0-9]+)([af]?)", " ".join(architectures)):
        built = renamed(int(digits))
        same_family = built // 10 == gpu // 10 and built <= gpu and not incompatible & {built, gpu}
        forward = kind == "compute" and not suffix and built <= gpu
        if built == gpu or (same_family and suffix != "a") or forward:
            kinds.add("cubin" if kind == "sm" else "ptx")
    return min(kinds, default=None)


def best_code(build: Build, device: Device) -> str | None:
    """Works like `cuda_code_for`, and is None if the device's capability is not known."""
    if not device.architecture:
        return None
    return cuda_code_for(device.architecture, build.architectures, str(build.platform_version))


def cuda_mismatches(facts: Facts, build: Build, devices: list[Device]) -> Iterator[Mismatch]:
    """Yields each way in which the build does not suit the driver or a model of GPU."""
    toolkit, driver = str(build.platform_version), supported_cuda(facts)
    built, supported = version_numbers(toolkit)[:2], version_numbers(driver or "")[:2]
    if driver and built[:1] > supported[:1]:
        newer = f"to {_OLDEST_DRIVERS[built[0]]} or later" if built[0] in _OLDEST_DRIVERS else "on the host"
        fix = f"upgrade the driver {newer}, or install {build.name}'s build for CUDA {supported[0]}"
        yield Mismatch(
            "old-driver", f"{build.title} is built for CUDA {toolkit}; the driver supports {driver}", fix=fix
        )
        return
    is_ahead = bool(driver) and built > supported
    lacking = {}
    for device in devices if build.architectures else []:
        code = best_code(build, device)
        if device.architecture and (code is None or (code == "ptx" and is_ahead)):
            what = f"only PTX, too new for a CUDA {driver} driver," if code else "no code"
            lacking[f"{device.name} (sm_{device.architecture.replace('.', '')})"] = what
    for model, what in lacking.items():
        yield Mismatch("no-code", f"{build.title} has {what} for {model}", f"it has {' '.join(build.architectures)}")
    if is_ahead and not lacking:
        summary = f"{build.name}'s CUDA {toolkit} is ahead of the driver's {driver}"
        yield Mismatch("older-minor", f"{summary}; this matters only for kernels compiled at run time")

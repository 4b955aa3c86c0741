"""How the job's torch was built, read from its files."""

from __future__ import annotations

import os
import re

from preflight import VERSION, Facts, Host, Reading, field, measure, probe, record, summary

from .interpreter import Interpreter, metadata_folders, not_installed

_ARCH = rb"(?:(?:sm|compute)_[0-9]{2,3}[af]?|gfx[0-9a-f]{3,4}(?::\w+[+-])*)"


@record
class Torch:
    """`version` is None where torch is not installed."""

    version: str | None
    folder: str | None = None
    cuda: str | None = None
    hip: str | None = None
    xpu: str | None = None
    git_version: str | None = None
    debug: bool = False
    #: Such as sm_90, compute_120 (PTX) or gfx942. Empty where the files do not tell.
    architectures: list[str] = field(default_factory=list)
    #: The exact versions that it asks for of NVIDIA's packages.
    pins: dict[str, str] = field(default_factory=dict)


def parse_version_file(text: str) -> dict[str, str]:
    return dict(re.findall(r"""^(\w+)\s*(?::[^=\n]+)?=\s*['"]([^'"]+)['"]""", text, re.MULTILINE))


@probe("torch", Torch, light=True, needs=(Interpreter,), absent=lambda torch: torch.version is None, job_only=True)
def read_torch(host: Host, facts: Facts) -> Torch:
    """torch's version, its CUDA or ROCm version and its architectures, without importing it."""
    host, python = host.local, facts[Interpreter]
    folders = [python.folders["torch"]] if "torch" in python.folders else [f"{at}/torch" for at in python.search_path]
    folder = next((folder for folder in folders if host.exists(f"{folder}/version.py")), None)
    if folder is None:
        return Torch(None)
    text = host.read(f"{folder}/version.py") or ""
    values = parse_version_file(text)
    version = values.get("__version__") or python.packages.get("torch")
    torch = Torch(version, folder, values.get("cuda"), values.get("hip"), values.get("xpu"), values.get("git_version"))
    torch.debug = bool(re.search(r"^debug\b.*= True", text, re.MULTILINE))
    if torch.cuda or torch.hip:
        torch.architectures = _architectures(host, folder)
        for info in metadata_folders(host, python, "torch")[:1]:
            pins = re.findall(
                r"^Requires-Dist: (nvidia-[\w-]+) ?\(?==([\w.]+)", host.read(f"{info}/METADATA") or "", re.M
            )
            torch.pins = dict(pins)
    return torch


def _architectures(host: Host, folder: str) -> list[str]:
    header = host.read(f"{folder}/include/ATen/cuda/CUDAConfig.h") or ""
    flags = " ".join(re.findall(r"code=\[?([\w,]+)", header))
    found = re.findall(r"(?:sm|compute)_\w+", flags) or _compiled_in(f"{folder}/lib/libtorch_python.so")
    # Last, the targets of the bundled rocBLAS, which wheels build alongside torch's own.
    found = found or re.findall(r"gfx[0-9a-f]{3,4}", " ".join(host.entries(f"{folder}/lib/rocblas/library")))
    return list(dict.fromkeys(name.partition(":")[0] for name in found))


def _compiled_in(library: str) -> list[str]:
    """The string that torch.cuda.get_arch_list() splits."""
    if not os.path.isfile(library):
        return []
    pattern, lists, tail = re.compile(rb"\0(%s(?:[ ;]%s)*)\0" % (_ARCH, _ARCH)), [b""], b""
    with open(library, "rb") as file:
        while chunk := file.read(2**20):
            text, tail = tail + chunk, chunk[-1024:]
            if b"\0gfx" in text or b"\0sm_" in text:
                lists += pattern.findall(text)
    return max(lists, key=len).decode().replace(";", " ").split()


@measure("torch", VERSION, job_only=True, baseline=True)
def torch(facts: Facts, _: str) -> Reading:
    """The version of the job's torch."""
    version, python = facts[Torch].version, facts[Interpreter]
    return (
        Reading(version, fix=f"install a matching torch for {python.executable}")
        if version
        else not_installed(python, "torch")
    )


@summary("python", 51)
def describe_torch(facts: Facts) -> str:
    found = facts[Torch]
    build = f"CUDA {found.cuda}" if found.cuda else f"ROCm {found.hip}" if found.hip else "XPU" if found.xpu else "CPU"
    return f"torch {found.version} ({build})" if found.version else ""

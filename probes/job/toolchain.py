"""What packages need of the machine: compilers for those that build kernels on first use, and AVX."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from preflight import Facts, Fault, Host, Observation, detects, probe, version_numbers

from ..host.cpu import Cpu
from ..host.system import System
from .devices import gpu_inventory
from .framework import gpu_build
from .interpreter import Interpreter

_COMPILE_ON_FIRST_USE = ("deepspeed", "flashinfer-python", "colossalai", "gsplat", "nvdiffrast")
_NEED_AVX = ("jaxlib", "tensorflow", "tensorflow-cpu", "tensorflow-gpu")
_TOOL_SECONDS = 5.0

TOOLCHAIN = Fault(
    "python.nvcc-mismatch",
    "job",
    "warn",
    "A package such as DeepSpeed compiles its kernels on first use, and nvcc's major version is not torch's.",
    "point CUDA_HOME at a toolkit of torch's major version, or install torch's build for this toolkit",
    errors=("does not match the version torch was compiled with", "mismatches the version that was used to compile"),
)
NO_TOOLCHAIN = Fault(
    "python.build-tools-missing",
    "job",
    "info",
    "A package that compiles its kernels on first use lacks nvcc, a C++ compiler, ninja or Python.h. A job that "
    "uses none of those kernels is not affected.",
    "install what is missing, or use a build of the package with its kernels compiled in",
    errors=("CUDA_HOME does not exist", "Ninja is required to load C++ extensions", "Python.h: No such file"),
)
NO_AVX = Fault(
    "cpu.no-avx",
    "job",
    "warn",
    "The wheels of TensorFlow and jaxlib need AVX, which this processor, most likely a virtual one, does not offer.",
    "pass the host's CPU model through to the VM, or build the package from source",
    errors=("This version of jaxlib was built using AVX instructions", "Illegal instruction"),
    explains=("import:tensorflow", "import:keras", "import:jax", "import:jaxlib"),
)


@dataclass
class Toolchain:
    """The paths of the build tools, or None for each that is missing."""

    nvcc: str | None
    nvcc_version: str | None
    cxx: str | None
    ninja: str | None
    python_headers: bool


@probe(
    "toolchain",
    Toolchain,
    light=True,
    needs=(Interpreter,),
    absent=lambda tools: not (tools.nvcc or tools.cxx),
    job_only=True,
)
def read_toolchain(host: Host, facts: Facts) -> Toolchain:
    """The compilers that packages use to build their kernels on first use."""
    host, python = host.local, facts[Interpreter]
    # As torch.utils.cpp_extension looks for it.
    home = host.env.get("CUDA_HOME") or host.env.get("CUDA_PATH")
    nvcc = host.which(f"{home}/bin/nvcc") if home else host.which("nvcc") or host.which("/usr/local/cuda/bin/nvcc")
    release = (
        re.search(r"release ([0-9.]+)", host.run([nvcc, "--version"], timeout=_TOOL_SECONDS).stdout) if nvcc else None
    )
    # The standard library is PREFIX/lib/pythonX.Y, and the headers are in PREFIX/include/pythonX.Y[m].
    roots = [re.sub(r"/lib(?:64)?/(python[0-9.]+t?)$", r"/include/\1", folder) for folder in python.search_path]
    return Toolchain(
        nvcc,
        release[1] if release else None,
        host.which(host.env.get("CXX") or "c++"),
        host.which("ninja") or host.which(os.path.join(python.prefix or "/", "bin/ninja")),
        any(host.exists(f"{root}{abi}/Python.h") for root in roots for abi in ("", "m")),
    )


@detects(TOOLCHAIN, NO_TOOLCHAIN)
def check_toolchain(facts: Facts) -> Iterator[Observation]:
    build, tools = gpu_build(facts), facts[Toolchain]
    users = ", ".join(name for name in _COMPILE_ON_FIRST_USE if name in facts[Interpreter].packages)
    if not (users and build and build.platform == "CUDA" and gpu_inventory(facts).devices):
        return
    built_for = str(build.platform_version)
    needed = {"nvcc": tools.nvcc, "a C++ compiler": tools.cxx, "ninja": tools.ninja, "Python.h": tools.python_headers}
    if tools.nvcc_version and version_numbers(tools.nvcc_version)[:1] != version_numbers(built_for)[:1]:
        summary = f"{users} will compile with nvcc {tools.nvcc_version}, but {build.name} is built for CUDA {built_for}"
        yield TOOLCHAIN.seen(summary, f"nvcc is {tools.nvcc}")
    elif missing := [name for name, found in needed.items() if not found]:
        yield NO_TOOLCHAIN.seen(f"{users} compiles kernels on first use, and lacks {', '.join(missing)}")


@detects(NO_AVX)
def check_avx(facts: Facts) -> Iterator[Observation]:
    users, flags = [name for name in _NEED_AVX if name in facts[Interpreter].packages], facts[Cpu].flags
    if users and facts[System].arch == "x86_64" and flags and "avx" not in flags:
        yield NO_AVX.seen(f"the processor lacks AVX, which {users[0]} needs")

import platform

import pytest
from rig.packages import add_package, add_torch


@pytest.mark.parametrize(("torch", "alarms"), [("2.2.2", {"python.numpy-too-new": "warn"}), ("2.3.0", {})])
def test_numpy_2_under_an_old_torch(machine, torch, alarms):
    site = machine.add_python()
    add_torch(site, torch)
    add_package(site, "numpy", "2.0.1")
    assert machine.run().alarms == alarms


def test_nvcc_matters_only_where_a_package_compiles(two_gpus):
    site = two_gpus.add_python()
    add_torch(site, cuda="12.1")
    two_gpus.add_command("nvcc", "echo 'Cuda compilation tools, release 11.6, V11.6.124'")
    assert two_gpus.run().quiet
    add_package(site, "deepspeed", "0.13.1")
    assert "nvcc 11.6, but torch is built for CUDA 12.1" in two_gpus.run().told("python.nvcc-mismatch")
    (two_gpus.bin / "nvcc").unlink()
    assert "lacks nvcc" in two_gpus.run().told("python.build-tools-missing")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX is an x86 feature")
def test_a_virtual_cpu_without_avx(machine):
    add_package(machine.add_python(), "jaxlib", "0.4.30", {"jaxlib.py": "import os; os.kill(os.getpid(), 4)"})
    machine.write("/proc/cpuinfo", "model name\t: QEMU Virtual CPU\nflags\t\t: fpu sse2 hypervisor")
    assert "lacks AVX" in machine.require("import:jaxlib").cause("cpu.no-avx")

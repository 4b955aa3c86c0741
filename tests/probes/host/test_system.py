import os
import platform
import socket

import psutil
import pytest
from rig.command import UNPRIVILEGED
from rig.components import need_namespaces
from rig.machine import KERNEL, real_machine


def test_this_machine_is_reported_truthfully(tmp_path):
    kernel = platform.release().split("-")[0].rstrip("+")
    names = f"arch=={platform.machine()},glibc=={platform.libc_ver()[1]},kernel=={kernel}"
    result, shm = real_machine(tmp_path, "-r", names), os.statvfs("/dev/shm")
    assert [outcome["status"] for outcome in result.report["requirements"]] == ["met"] * 3
    assert result.facts("limits")["memory_total_bytes"] == psutil.virtual_memory().total
    assert result.facts("shm")["size_bytes"] == shm.f_blocks * shm.f_frsize
    assert {probe["status"] for probe in result.report["probes"].values()} <= {"ok", "absent", "skipped"}


def test_variables_commands_and_cpu_flags(machine):
    machine.add_command("ninja", "true")
    assert machine.require("env:WHEEL,cmd:ninja,cpu.flag:AVX2,cpu.flag:sse4.2", WHEEL="x").quiet
    result = machine.require("env:WHEEL,env:OTHER,cmd:cmake,cpu.flag:avx512f", WHEEL="")
    assert [outcome["detail"] for outcome in result.report["requirements"]] == ["empty", "unset", "none", "absent"]


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="SSE2 is an x86 feature")
def test_cpuid_answers_where_the_kernel_lists_no_flags(machine):
    machine.remove("/proc/cpuinfo")
    assert machine.require("cpu.flag:sse2").code == 0


def test_a_port_that_is_taken(machine):
    with socket.create_server(("127.0.0.1", 0)) as server:
        requirement = f"port:{server.getsockname()[1]}"
        assert "in use" in machine.require(requirement).outcome()["reason"]
    assert machine.require(requirement).quiet


def test_a_capability(machine):
    need_namespaces()
    assert machine.require("cap:CAP_SYS_ADMIN").quiet
    assert machine.require("cap:sys_admin", prefix=UNPRIVILEGED).code == 1


@pytest.mark.parametrize(
    ("missing", "codes"),
    [(["/proc/modules"], (0, 1)), (["/sys/module"], (0, 1)), (["/proc/modules", "/sys/module"], (3, 3))],
)
def test_either_list_of_modules_may_be_missing(machine, missing, codes):
    machine.load_module("nvidia_peermem")
    machine.remove(*missing)
    assert (machine.require("module:nvidia-peermem").code, machine.require("module:nouveau").code) == codes


def test_a_built_in_module(machine):
    machine.write(f"/lib/modules/{KERNEL}/modules.builtin", "kernel/drivers/vfio/vfio-pci.ko")
    assert machine.require("module:vfio_pci").quiet

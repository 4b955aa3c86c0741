import pytest
from rig.command import UNPRIVILEGED
from rig.components import need_namespaces
from rig.machine import gpu_address

BRIDGE = "0000:00:01.0"


def test_a_bus_that_cannot_be_read_is_not_an_empty_one(two_gpus):
    need_namespaces()
    two_gpus.unload_nvidia()
    two_gpus.path("/sys/bus/pci/devices").chmod(0)
    result = two_gpus.run(prefix=UNPRIVILEGED)
    assert (result.code, result.report["probes"]["pci"]["reason"]) == (3, "unreadable")


def test_consoles_and_switches_are_no_gpus(machine):
    others = [
        (0x1A03, 0x2000, 0x030000),
        (0x1002, 0x515E, 0x030000),
        (0x1AF4, 0x1050, 0x030000),
        (0x10DE, 0x22A3, 0x068000),
    ]
    for slot, ids in enumerate(others, 1):
        machine.add_pci(f"0000:0{slot}:00.0", *ids)
    result = machine.run("--node", "-r", "gpus==0")
    assert result.quiet
    assert [device["kind"] for device in result.facts("pci")["devices"][1:]] == [
        "bmc",
        "bmc",
        "virtual-display",
        "nvswitch",
    ]


@pytest.mark.parametrize(
    ("ids", "name"),
    [
        ((0x8086, 0x0BD5, 0x038000), "Intel XPU"),
        ((0x1AE0, 0x0063, 0xFF0000), "Google TPU"),
        ((0x1D0F, 0x7164, 0x088000), "AWS Neuron"),
    ],
)
def test_other_accelerators_are_listed(machine, ids, name):
    machine.add_pci("0000:01:00.0", *ids)
    assert f"1 x {name} (listed, not checked)" in machine.run().stdout


def test_names_come_from_the_real_lspci(two_gpus):
    two_gpus.add_tool("lspci")
    assert two_gpus.run().facts("pci")["devices"][1]["name"].startswith("NVIDIA Corporation")


def test_acs_and_the_iommu_are_hints_and_not_in_a_vm(machine):
    machine.add_pci(BRIDGE, 0x10B5, 0x8747, 0x060400)
    machine.add_nvidia(2, bridge=BRIDGE)
    acs = (0x0D | 0x1D << 48).to_bytes(8, "little")
    machine.path(f"/sys/bus/pci/devices/{BRIDGE}/config").write_bytes(bytes(0x100) + acs)
    machine.write(f"/sys/bus/pci/devices/{gpu_address(0)}/iommu_group/type", "DMA")
    result = machine.run()
    assert (result.quiet, BRIDGE in result.told("pci.acs"), "iommu=pt" in result.told("pci.iommu")) == (True,) * 3
    machine.write("/proc/cpuinfo", "flags\t\t: avx hypervisor")
    assert not machine.run().findings("pci.acs")

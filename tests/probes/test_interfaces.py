"""A new vendor or framework is one module: nothing else has to name it."""

import pytest
from rig.machine import GIB
from rig.packages import add_package, add_torch

VENDOR = """
from dataclasses import dataclass

from preflight import DeviceId, Reading, probe
from preflight_probes.common.devices import Device, Inventory
from preflight_probes.common.vendor import GPU, Vendor
from preflight_probes.host.pci import Pci, seen_on_bus


@dataclass
class Acme:
    memory_by_address: dict[str, int]


@probe("acme", Acme)
def read_acme(host, facts):
    cards = host.strict.entries("/sys/class/acme")
    return Acme({address: host.read_int(f"/sys/class/acme/{address}/memory") for address in cards})


class AcmeVendor(Vendor):
    facts, seen_by = Acme, (Pci, Acme)
    name, family, platform, card_kind = "Acme", GPU, "AcmeRT", "acme-gpu"
    variables, masks = "ACME_DEVICES", ()

    def pci_kind(self, vendor_id, class_code):
        return self.card_kind if vendor_id == 0x1234 else None

    def was_seen(self, facts):
        return bool(seen_on_bus(facts, self.card_kind))

    def inventory(self, facts):
        cards = enumerate(facts[Acme].memory_by_address.items())
        devices = [Device(DeviceId(f"GPU {n}", address), "Acme X1", memory) for n, (address, memory) in cards]
        return Inventory(devices, len(seen_on_bus(facts, self.card_kind)), "", "")

    def driver_version(self, facts):
        return Reading("3.2")

    def describe_driver(self, facts):
        return "acme 3.2"

    def identify(self, facts, name):
        return next((device.id for device in self.inventory(facts).devices if device.id.address == name), None)

    def job_can_see(self, facts, device):
        return True


ACME = AcmeVendor()
"""

FRAMEWORK = """
from dataclasses import dataclass

from preflight import probe
from preflight_probes.common.vendor import Build
from preflight_probes.job.framework import Framework
from preflight_probes.job.interpreter import Interpreter


@dataclass
class Tensors:
    version: str
    platform: str


@probe("tensors", Tensors, needs=(Interpreter,), job_only=True)
def read_tensors(host, facts):
    python = facts[Interpreter]
    return Tensors(python.packages["tensors"], host.local.read(python.folders["tensors"] + "/platform.txt"))


class TensorsFramework(Framework):
    facts, name, variables = Tensors, "tensors", "TENSORS_MODE"

    def build(self, facts):
        return Build(self.name, facts[Tensors].version, facts[Tensors].platform, "1.0")


TENSORS = TensorsFramework()
"""


def add_plugins(machine, **sources):
    for name, source in sources.items():
        (machine.work / f"{name}.py").write_text(source)
    machine.configure(f"plugins = {[f'{name}.py' for name in sources]}")


@pytest.fixture
def acme(machine):
    for address in ("0000:41:00.0", "0000:42:00.0"):
        machine.add_pci(address, 0x1234, 0x0001, 0x030200, "acme")
        machine.write(f"/sys/class/acme/{address}/memory", 48 * GIB)
    add_plugins(machine, vendor=VENDOR)
    return machine


def test_a_new_vendors_gpus_meet_the_usual_requirements(acme):
    result = acme.require("gpus==2,gpu.memory==48G,gpu.name~X1,driver>=3", ACME_DEVICES="0,1")
    assert result.quiet, result
    assert "2 x Acme X1 (48 GiB)" in result.stdout
    assert result.facts("environment")["variables"]["ACME_DEVICES"] == "0,1"
    assert acme.require("gpus>=3").code == 1


def test_the_checks_that_vendors_share_cover_a_new_one(acme):
    acme.log("acme 0000:42:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=x")
    result = acme.require("gpus>=1", LOCAL_WORLD_SIZE="4")
    assert result.alarms == {"pci.aer-fatal": "fail", "gpu.fewer-than-ranks": "warn"}
    assert result.finding("pci.aer-fatal")["device_aliases"] == ["GPU 1"]


@pytest.mark.parametrize(("platform", "count"), [("CUDA", 1), ("AcmeRT", 2)])
def test_a_new_framework_decides_whose_gpus_count(acme, platform, count):
    site = acme.add_nvidia(1).add_python()
    add_package(site, "tensors", "1.4", {"tensors/__init__.py": "", "tensors/platform.txt": platform})
    add_torch(site, "2.7.1", None)
    add_plugins(acme, vendor=VENDOR, framework=FRAMEWORK)
    result = acme.require("gpus>=1", TENSORS_MODE="eager")
    assert (result.code, result.outcome()["found"]) == (0, count)
    assert result.facts("environment")["variables"]["TENSORS_MODE"] == "eager"

import json
import sys

import pytest
from rig.command import PREFLIGHT, run
from rig.components import REPOSITORY
from rig.machine import gpu_address
from rig.packages import add_package

from preflight.cli.commands.explain import explain
from preflight.judge.catalogue import catalogue
from preflight.plugin.loading import load


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("nvidia.driver-mismatch", "Driver/library version mismatch"),
        ("Xid 79", "fallen off the bus"),
        ("xid13", "exception in a running kernel"),
        ("[ 22.6] NVRM: Xid (PCI:0000:0f:00): 119, pid=1, name=x", "GSP"),
        ("no kernel image is available", "torch.no-kernel"),
        (
            "RuntimeError: CUDA error: no kernel image is available for execution on the device\nCUDA ke",
            "torch.no-kernel",
        ),
        ("NCCL WARN Error while creating shared memory segment /dev/shm/nccl-x", "shm.small"),
        ("Error 802: system not yet initialized", "nvidia.fabric-manager"),
    ],
)
def test_explain_finds_the_entry(query, expected):
    result = run([PREFLIGHT, "explain", query])
    assert result.code == 0
    assert expected in result.stdout
    assert "fix" in result.stdout


@pytest.mark.parametrize(("query", "hint"), [("shm.smal", "did you mean shm.small?"), ("Xid 9999", "nothing is known")])
def test_explain_does_not_guess(query, hint):
    result = run([PREFLIGHT, "explain", query])
    assert result.code == 2
    assert hint in result.stderr


def test_every_id_and_every_error_leads_to_its_entry():
    known = load()
    for fault in catalogue(known):
        for query in (fault.id, *fault.errors):
            assert f"{fault.id}:" in explain(query, known), query


def test_the_page_of_checks_is_current():
    generated = run([sys.executable, REPOSITORY / "docs/make_checks_page.py"]).stdout
    assert generated == (REPOSITORY / "docs/checks.md").read_text()


def diff(machine, old, new, *arguments):
    for name, result in (("old", old), ("new", new)):
        (machine.folder / name).write_text(json.dumps(result.report))
    return run([PREFLIGHT, "diff", machine.folder / "old", machine.folder / "new", *arguments])


def test_diff_ignores_noise(two_gpus):
    old = two_gpus.run()
    two_gpus.gpus[0].update(temperature=70, used=2**30, pid=4242, generation=1, clock_events=4)
    two_gpus.write("/proc/meminfo", "MemTotal: 536870912 kB\nMemAvailable: 1 kB\nHugePages_Total: 0")
    result = diff(two_gpus, old, two_gpus.run(SLURM_JOB_ID="7"))
    assert (result.code, result.stdout) == (0, "nothing changed\n")


def test_diff_names_drivers_devices_limits_and_packages(machine):
    site = machine.add_nvidia(3).add_python()
    add_package(site, "numpy", "1.26.4")
    old = machine.run()
    (site / "numpy-1.26.4.dist-info").rename(site / "numpy-2.0.0.dist-info")
    machine.nvidia["driver"] = "580.65.06"
    del machine.gpus[0]
    machine.write("/proc/self/cgroup", "0::/")
    machine.write("/sys/fs/cgroup/memory.max", 2**33)
    new = machine.run()
    changes = {
        item["what"]: (item["old"], item["new"]) for item in json.loads(diff(machine, old, new, "--json").stdout)
    }
    assert changes["python.packages.numpy"] == ("1.26.4", "2.0.0")
    assert changes["nvidia.driver_version"] == ("570.148.08", "580.65.06")
    assert changes[f"nvidia.gpus.{gpu_address(0)}"] == ("NVIDIA H100 80GB HBM3", None)
    assert not [what for what in changes if what.startswith(f"nvidia.gpus.{gpu_address(1)}.uuid")]
    shown = diff(machine, old, new)
    assert shown.code == 1
    assert "unlimited -> 8 GiB" in shown.stdout

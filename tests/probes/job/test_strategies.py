import pytest
from rig.components import component, python_of
from rig.packages import add_package


def statuses(result):
    return [outcome["status"] for outcome in result.report["requirements"]]


def test_every_report_lists_what_is_installed_without_importing_it(machine):
    result = machine.run("--python", python_of("old"))
    installed = {name for name, version in result.facts("strategies")["installed"].items() if version}
    assert (installed, result.status("strategies.proofs")) == (
        {"ddp", "fsdp", "deepspeed", "fairscale", "bagua"},
        "skipped",
    )


@pytest.mark.slow
def test_real_strategies_on_cpu_torch_leave_the_home_folder_alone(machine):
    names = "strategy:ddp,strategy:fsdp,strategy:deepspeed,strategy:fairscale"
    result = machine.run("--python", python_of("torch"), "-r", names, HOME=str(machine.work), PATH="/usr/bin")
    assert (result.code, list(machine.work.iterdir())) == (0, [])


@pytest.mark.slow
def test_real_bagua_without_the_nccl_that_it_links(machine):
    result = machine.run("--python", python_of("old"), "-r", "strategy:bagua")
    assert (result.code, "libnccl.so.2" in result.outcome()["reason"]) == (1, True)


@pytest.mark.slow
def test_real_horovod_works_and_has_no_nccl(machine):
    result = machine.require("strategy:horovod", "horovod.nccl", PATH=str(component("horovod/bin")))
    assert statuses(result) == ["met", "unmet"]
    assert "built without NCCL" in result.outcome("horovod.nccl")["reason"]


@pytest.mark.slow
def test_real_horovod_imports_without_its_extension_and_is_not_usable(machine):
    real = next(component("horovod/lib").glob("python3.9/site-packages/horovod"))
    for source in real.rglob("*.py"):
        link = machine.work / "horovod" / source.relative_to(real)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source)
    result = machine.require("strategy:horovod", "import:horovod.torch", PATH=str(component("horovod/bin")))
    assert statuses(result) == ["unmet", "met"]
    assert "extension was not built" in result.outcome()["reason"]
    assert "HOROVOD_WITH_PYTORCH=1" in result.outcome()["fix"]


def test_one_that_is_not_installed_or_is_only_metadata(machine):
    add_package(machine.add_python(), "fairscale", "0.4.6")
    assert "not installed" in machine.require("strategy:deepspeed").outcome()["reason"]
    assert "No module named 'fairscale'" in machine.require("strategy:fairscale").outcome()["reason"]

import platform

import pytest
from rig.components import python_of
from rig.packages import add_package


def test_packages_are_read_from_the_jobs_python(machine):
    add_package(machine.add_python(), "Fair_Scale", "0.4.6")
    assert machine.require(f"python=={platform.python_version()}", "pkg:fair-scale>=0.4.5,<0.5").quiet
    assert "is not installed for" in machine.require("pkg:pytest").outcome()["reason"]


def test_no_python_is_a_known_absence_and_a_broken_one_is_unknown(machine):
    assert machine.require("python>=3").code == 1
    machine.add_command("python3", "echo 'pyenv: version not installed' >&2; exit 127")
    result = machine.require("python>=3")
    assert (result.code, "version not installed" in result.outcome()["reason"]) == (3, True)


def test_python_3_6_as_the_jobs(machine):
    assert machine.run("--python", python_of("pythons/3.6"), "-r", "python==3.6.*,import:json").quiet


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import no_such_dependency", "No module named 'no_such_dependency' (in broken)"),
        ("import os; os.kill(os.getpid(), 4)", "killed by SIGILL"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(0)", "exited with status 0"),
    ],
)
def test_an_import_that_fails_gives_the_real_reason_and_spoils_no_other(machine, source, reason):
    site = machine.add_python()
    (site / "broken.py").write_text(source)
    (site / "noisy.py").write_text("print('hello' * 10**5)")
    result = machine.require("import:broken,import:noisy")
    assert (result.code, reason in result.outcome()["reason"], result.outcome("import:noisy")["status"]) == (
        1,
        True,
        "met",
    )
    assert not list(site.glob("__pycache__"))


def test_a_bare_folder_is_not_an_importable_module(machine):
    machine.add_python()
    (machine.work / "oneflow").mkdir()
    (machine.work / "json.py").write_text("raise SystemExit('shadowed')")
    assert "only a folder" in machine.require("import:oneflow").outcome()["reason"]

"""Installed outside the checkout, as users install it."""

import shutil
import subprocess
import sys

import pytest
from rig.command import run
from rig.components import REPOSITORY, tool

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_gate_works_after_a_fresh_install(two_gpus, source):
    def call(*command):
        subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=two_gpus.folder)

    copy, home = two_gpus.folder / "copy", two_gpus.folder / "installed"
    shutil.copytree(REPOSITORY, copy, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    call(sys.executable, "-m", "venv", "--without-pip", home)
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", copy)
        target = next(two_gpus.folder.glob("*.whl"))
    else:
        for arguments in (["init"], ["add", "."], ["commit", "-m", "copy"]):
            call(tool("git"), "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments)
        target = f"git+{copy.as_uri()}"
    call(sys.executable, "-m", "pip", "--python", home / "bin/python", "install", target)
    shutil.rmtree(copy)
    # A user's own folder of this name must be neither shadowed nor used.
    (two_gpus.work / "probes").mkdir()
    two_gpus.save()
    for mask, code in (("0,1", 0), ("0", 1)):
        for requirement in ("'gpus>=2'", "gpus>=2"):
            line = f"{home}/bin/preflight --root {two_gpus.root} --require {requirement}"
            env = {**two_gpus.env, "CUDA_VISIBLE_DEVICES": mask}
            assert run(["/bin/sh", "-c", line], cwd=two_gpus.work, env=env).code == code

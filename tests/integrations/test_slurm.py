"""The shipped scripts under real slurmctld and slurmd."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from rig.command import eventually, run
from rig.components import INTEGRATIONS, need_namespaces, python_of, tool

pytestmark = pytest.mark.slow


@contextmanager
def slurm(machine, health_check_interval):
    """Starts a one-node cluster, and yields a function that runs a shell line on the node."""
    need_namespaces()
    tool("slurmctld")
    machine.install_command()
    unshare = ["unshare", "--pid", "--mount", "--net", "--uts", "--fork", "--kill-child", "--mount-proc"]
    arguments = [machine.folder, machine.bin, INTEGRATIONS / "slurm", str(health_check_interval)]
    env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}
    with subprocess.Popen([*unshare, "sh", Path(__file__).with_name("slurm_cluster.sh"), *arguments], env=env) as outer:
        try:
            assert eventually((machine.folder / "started").exists)
            first = Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text().strip()

            def on_node(line):
                return run(["nsenter", "--all", f"--target={first}", "sh", "-c", line], env=env)

            assert eventually(lambda: state(on_node) == "idle none")
            yield on_node
        finally:
            outer.kill()


def state(on_node):
    return on_node("sinfo --noheader --format '%t %E'").stdout.strip()


def set_gpu(machine, **values):
    machine.gpus[1].update(values)
    machine.save()


def test_the_prolog_drains_only_for_a_node_fault(two_gpus):
    with slurm(two_gpus, health_check_interval=0) as on_node:
        set_gpu(two_gpus, remap_pending=1, used=70 * 2**30, pid=4242)
        assert on_node("CUDA_VISIBLE_DEVICES=9 srun echo ran").stdout == "ran\n"
        too_much = on_node("srun preflight -r 'gpus>=8'")
        assert (too_much.code, "not fit" in too_much.stdout) == (1, True)
        set_gpu(two_gpus, fail_name="crash")
        assert on_node("srun echo ran").stdout == "ran\n"
        set_gpu(two_gpus, fail_name=None, ecc=1)
        assert on_node("srun echo ran").stdout == ""
        assert eventually(lambda: state(on_node) == "drain Prolog error")


def test_the_health_check_drains_and_resumes_but_leaves_a_manual_drain(two_gpus):
    with slurm(two_gpus, health_check_interval=1) as on_node:
        set_gpu(two_gpus, ecc=1)
        assert eventually(lambda: state(on_node).startswith("drain preflight: FAIL GPU 1"))
        assert state(on_node).endswith("[nvidia.ecc-uncorrectable]")
        set_gpu(two_gpus, ecc=0, remap_pending=1)
        assert eventually(lambda: state(on_node) == "idle none")
        on_node("scontrol update NodeName=gpu0 State=drain Reason='new cables'")
        for errors in (1, 0):
            set_gpu(two_gpus, ecc=errors)
            assert on_node("SLURMD_NODENAME=gpu0 /etc/slurm/preflight-health-check").code == 0
            assert state(on_node) == "drain new cables"


def test_an_all_reduce_under_real_srun(machine):
    with slurm(machine, health_check_interval=0) as on_node:
        result = on_node(f"srun -n2 preflight --python {python_of('old')} -r allreduce:gloo")
    assert (result.code, result.stdout.count("correct sums from 4 ranks")) == (0, 1)

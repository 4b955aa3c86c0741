"""What a staged machine adds to a log."""

import gzip
import json
import os
import time

import pytest
from rig.machine import GIB, gpu_address
from rig.network import add_ib_port, count_on_port
from rig.servers import Collector
from rig.why import ask, traceback

TIMEOUT = "RuntimeError: Watchdog caught collective operation timeout\n"
LAUNCH_FAILURE = "RuntimeError: CUDA error: unspecified launch failure\n"
GPU_PROBES = "nvidia,nvidia.cuda,nvidia.kernel,pci,kernel-log,modules"


def xid(machine, code, seconds_ago=60, index=1):
    machine.log(f"NVRM: Xid (PCI:{gpu_address(index)[:-2]}): {code}, pid=7, name=python", seconds_ago)


def write_log(machine, text, seconds_ago=30):
    (log := machine.folder / "job.log").write_text(text)
    os.utime(log, (time.time() - seconds_ago,) * 2)
    return log


def here(machine, text, *arguments, only=GPU_PROBES, seconds_ago=30, **env):
    machine.save()
    machine.configure(f"only = '{only}'" if only else "")
    arguments = ("--here", "--root", machine.root, "--config", "preflight.toml", "--host-name", "gpu07", *arguments)
    return ask(write_log(machine, text, seconds_ago), *arguments, cwd=machine.work, env={**machine.env, **env})


def test_an_xid_while_the_job_ran_explains_a_timeout_and_nothing_is_written(two_gpus):
    xid(two_gpus, 79, 620)
    answer = here(two_gpus, TIMEOUT, "--state", two_gpus.state)
    assert (answer["blame"], answer["action"], answer["code"]) == ("node", "reboot", 0)
    assert ("GPU 1" in answer["cause"], "Xid 79" in answer["cause"]) == (True, True)
    assert (two_gpus.state.exists(), list(two_gpus.root.glob("run/*"))) == (False, [])


@pytest.mark.parametrize(
    ("log", "options", "blame"),
    [
        (TIMEOUT, {"seconds_ago": 3 * 3600}, "unknown"),
        (TIMEOUT, {"CUDA_VISIBLE_DEVICES": "0"}, "unknown"),
        (traceback("KeyError: 1"), {}, "job"),
        (f"gpu01:7:7 [0] NCCL INFO Init COMPLETE\ngpu02:7:7 [0] NCCL INFO Init COMPLETE\n{TIMEOUT}", {}, "unknown"),
        (traceback("KeyboardInterrupt"), {}, "unknown"),
        ("step 1 loss 2.0\n", {}, "unknown"),
    ],
    ids=["after the job", "on another job's GPU", "beside the job's own mistake", "other hosts", "Ctrl-C", "no error"],
)
def test_an_xid_that_is_not_known_to_have_ended_the_job(two_gpus, log, options, blame):
    xid(two_gpus, 79)
    assert here(two_gpus, log, **options)["blame"] == blame


def test_a_healthy_gpu_leaves_the_job_but_only_if_all_was_seen(two_gpus):
    assert here(two_gpus, LAUNCH_FAILURE, only=None)["blame"] == "job"
    assert (
        here(two_gpus, "Failed to initialize NVML: Driver/library version mismatch\n", only=None)["blame"] == "unknown"
    )
    two_gpus.remove("/dev/kmsg")
    answer = here(two_gpus, LAUNCH_FAILURE, only=None)
    assert (answer["blame"], "the kernel log cannot be read" in "".join(answer["evidence"])) == ("unknown", True)
    assert ("--here" in answer["fix"], "as root" in answer["fix"]) == (False, True)


def test_a_machine_without_gpus_refutes_nothing(machine):
    answer = here(machine, LAUNCH_FAILURE, only=None)
    assert (answer["blame"], "--here" in answer["fix"]) == ("unknown", False)


def test_an_applications_xid_is_the_job(two_gpus):
    xid(two_gpus, 13)
    answer = here(two_gpus, LAUNCH_FAILURE)
    assert (answer["blame"], "Xid 13" in answer["cause"]) == ("job", True)


def test_an_applications_xid_in_a_saved_kernel_log_counts_if_it_has_a_date(two_gpus):
    line = f"NVRM: Xid (PCI:{gpu_address(1)[:-2]}): 31, pid=7, name=python\n"
    (saved := two_gpus.folder / "dmesg.txt").write_text(f"[{time.ctime(time.time() - 35)}] {line}")
    answer = here(two_gpus, LAUNCH_FAILURE, "--kernel-log", saved)
    assert (answer["blame"], "Xid 31" in answer["cause"]) == ("job", True)
    saved.write_text(f"[ 4711.000000] {line}")
    assert "Xid 31" not in here(two_gpus, LAUNCH_FAILURE, "--kernel-log", saved)["cause"]


def test_an_oom_kill_explains_a_sigkill(machine):
    machine.log("Memory cgroup out of memory: Killed process 4711 (python) total-vm:9000kB", 35)
    answer = here(machine, "run.sh: line 4: 4711 Killed   python train.py\n", only="kernel-log")
    assert (answer["blame"], "killed python at its cgroup's memory limit" in answer["cause"]) == ("job", True)


def test_an_earlier_oom_kill_is_of_some_other_process(machine):
    machine.log("Memory cgroup out of memory: Killed process 99 (java) total-vm:9000kB", 400)
    assert here(machine, "run.sh: line 4: 4711 Killed   python train.py\n", only="kernel-log")["blame"] == "unknown"


def test_out_of_memory_on_a_gpu_that_somebody_holds(two_gpus):
    two_gpus.gpus[0].update(used=70 * GIB, pid=4242)
    answer = here(two_gpus, "RuntimeError: CUDA error: out of memory\n")
    assert (answer["blame"], answer["action"], "70 GiB" in answer["cause"]) == ("environment", "rerun", True)


def test_a_link_that_went_down_since_the_last_health_check(machine):
    add_ib_port(machine, "mlx5_0", "0000:05:00.0")
    machine.health_check(only="rdma,rdma.counters")
    machine.advance(900)
    count_on_port(machine, "mlx5_0", link_downed=1)
    answer = here(machine, TIMEOUT, "--state", machine.state, only="rdma,rdma.counters")
    assert (answer["blame"], "1 more link-downs" in answer["cause"], "mlx5_0" in answer["cause"]) == (
        "node",
        True,
        True,
    )
    for peer, blame in (("10.0.0.2", "node"), ("127.0.0.1", "unknown")):
        closed = f"RuntimeError: Connection closed by peer [{peer}]:4711\n"
        assert here(machine, closed, "--state", machine.state, only="rdma,rdma.counters")["blame"] == blame


def test_a_reboot_after_the_last_line(machine):
    machine.reboot(uptime=300)
    answer = here(machine, "RuntimeError: Connection reset by peer\n", only="system", seconds_ago=600)
    assert (answer["blame"], "started anew" in answer["cause"]) == ("node", True)


def test_saved_reports_and_a_collector_name_the_node(two_gpus, tmp_path):
    healthy = two_gpus.health_check("--host-name", "gpu01", only=GPU_PROBES).report
    xid(two_gpus, 79, 620)
    broken = two_gpus.health_check("--host-name", "gpu02", only=GPU_PROBES).report
    log = write_log(
        two_gpus, f"gpu01:7:7 [0] NCCL INFO Init COMPLETE\ngpu02:7:7 [0] NCCL INFO Init COMPLETE\n{TIMEOUT}"
    )
    (report := tmp_path / "gpu02.json.gz").write_bytes(gzip.compress(json.dumps(broken).encode()))
    elsewhere = log.read_text().replace("gpu0", "pod-")
    assert ask("--from", report, input=elsewhere)["evidence"][0].endswith("say so: --nodes gpu02")
    assert ask("--from", report, "--nodes", "gpu02", input=elsewhere)["blame"] == "node"
    answer = ask(log, "--from", report)
    assert (answer["blame"], "on gpu02, GPU 1" in answer["cause"]) == ("node", True)

    collector = Collector(tmp_path)
    try:
        collector.add(healthy, broken)
        assert ask(log, "--fleet", collector.url)["cause"] == answer["cause"]
        assert ask(log, "--fleet", collector.url, "--nodes", "gpu[01,03]")["blame"] == "unknown"
    finally:
        collector.kill()
    answer = ask(log, "--fleet", collector.url)
    assert (answer["code"], "the fleet was not looked at" in answer["evidence"][-1]) == (3, True)

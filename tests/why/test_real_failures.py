"""Jobs that really fail, on the CPU, under real torchrun, mpirun and srun."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rig.command import PREFLIGHT, eventually, in_namespace, run
from rig.compiled import HERE
from rig.components import need_namespaces, python_of, tool
from rig.slurm import start_slurm

pytestmark = pytest.mark.slow
thorough = pytest.mark.thorough

ENV = {"PATH": "/usr/bin:/usr/sbin:/bin:/sbin", "OMP_NUM_THREADS": "1"}
EXCEPTION = "KeyError: 'label'"
#: Each launcher's command, its MPI library, and its option that labels the lines.
MPI = {
    "openmpi": ("mpirun.openmpi --allow-run-as-root --oversubscribe", "libmpi.so.40", "--tag-output"),
    "mpich": ("mpirun.mpich", "libmpich.so.12", "-prepend-rank"),
}
NODE = """
hostname gpu0; mount --bind hosts /etc/hosts; mount -t tmpfs shm /dev/shm
ip link add eth0 type veth peer name port0; ip address add 10.9.0.1/24 dev eth0
for link in lo eth0 port0; do ip link set $link up; done
"""
LOADER = """
import torch
for batch in torch.utils.data.DataLoader([torch.ones(2**20)] * 8, batch_size=2, num_workers=1, timeout=120):
    print(batch.shape)
"""
#: Listens on the port, and becomes the command.
LISTENER = """
import os, socket, sys
listener = socket.create_server(("", 29500))
listener.set_inheritable(True)
os.execvp(sys.argv[1], sys.argv[1:])
"""


class Job:
    """A folder in which a job runs and leaves job.log."""

    def __init__(self, folder):
        need_namespaces()
        tool("ip")
        self.folder, self.log = folder, folder / "job.log"
        self.env = {**ENV, "HOME": str(folder), "XDG_STATE_HOME": str(folder / "state")}
        shutil.copy(HERE / "train.py", folder)
        (folder / "dmesg").write_text("[    0.000000] Linux version 6.8.0\n")
        (folder / "hosts").write_text("127.0.0.1 localhost\n10.9.0.1 gpu0\n")

    def run(self, command, setup="true"):
        """Runs `setup` and a command on gpu0, which has its own network and /dev/shm. Returns the exit code."""
        node = in_namespace(f"{NODE}{setup}", "--net", "--uts")
        with self.log.open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.run([*node, *command], cwd=self.folder, env=self.env, timeout=280, **streams).returncode

    def why(self, *arguments):
        """Returns the answer, whose exit code and whose place in the log it has checked."""
        result = run([PREFLIGHT, "why", "--json", *arguments], cwd=self.folder, env=self.env)
        assert result.code in (0, 3), result
        answer = json.loads(result.stdout)
        assert result.code == (3 if answer["blame"] == "unknown" else 0), result
        if error := answer["first_error"]:
            lines = (self.folder / error["file"]).read_bytes().split(b"\n")
            assert error["text"] in lines[error["line"] - 1].decode(), result
        return answer

    def watched(self, name="report.json"):
        return json.loads((self.folder / name).read_text())["job"]


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def assert_answer(answer, blame, text, rank, host):
    """`text` is a pattern for the first error's line."""
    error, shown = answer["first_error"], json.dumps(answer, indent=2)
    assert error and re.search(text, error["text"]), shown
    assert (answer["blame"], error["rank"], error["host"]) == (blame, rank, host), shown


def assert_own_exception(answer, host):
    assert_answer(answer, "job", EXCEPTION, 2, host)
    source = (HERE / "train.py").read_text().splitlines()
    line = next(number for number, text in enumerate(source, 1) if '["label"]' in text)
    assert any(f"train.py:{line}" in text for text in answer["evidence"]), answer


def assert_bare_kill(answer, text, rank, host):
    """The log cannot tell who sent SIGKILL, so the answer gives the likeliest sender and a way to find out."""
    assert_answer(answer, "unknown", text, rank, host)
    assert "memory" in answer["cause"]
    assert re.search("preflight why --here|dmesg|journalctl|sacct", answer["fix"])


def assert_no_failure(answer):
    assert (answer["blame"], answer["first_error"], answer["action"]) == ("none", None, "none"), answer


def torchrun(backend, fault, *options, environment="torch"):
    launcher = [python_of(environment).with_name("torchrun"), "--nproc_per_node=4", *options]
    return [*launcher, "train.py", backend, fault]


def mpirun(flavor, fault, labels=False):
    command, library, label = MPI[flavor]
    name, *options = command.split()
    return [tool(name), *options, *[label] * labels, "-n", "4", sys.executable, "train.py", library, fault]


def watch(report="report.json"):
    """The prefix that watches a job. The real kernel's log is left out, since other tests write to it."""
    return [PREFLIGHT, "--watch", "--node-fault-exit=75", "--kernel-log=dmesg", f"--output=json={report}", "--"]


@pytest.fixture
def little_memory(cgroup):
    return lambda megabytes: cgroup("memory", limit_in_bytes=megabytes * 2**20, swappiness=0)


# torchrun


@pytest.fixture(scope="module")
def teed(tmp_path_factory):
    """A job of four torch ranks that has died of an exception, with its output on the console and in files."""
    job = Job(tmp_path_factory.mktemp("teed"))
    # With a long interval, the other ranks get to report the closed connection before torchrun ends them.
    assert job.run(torchrun("gloo", "exception", "--tee=3", "--log-dir=logs", "--monitor-interval=2")) == 1
    return job


def test_an_exception_on_one_rank_of_four_under_torchrun_with_tee(teed):
    answer = teed.why("job.log")
    assert_own_exception(answer, "gpu0")
    lines = teed.log.read_bytes().split(b"\n")
    assert answer["first_error"]["line"] == next(n for n, line in enumerate(lines, 1) if EXCEPTION.encode() in line)


def test_an_exception_in_torchruns_folder_of_one_file_for_each_rank(teed):
    answer = teed.why("logs")
    assert_own_exception(answer, None)
    assert answer["first_error"]["file"].endswith("/attempt_0/2/stderr.log")


def test_the_files_of_the_other_ranks_alone_blame_nobody(teed):
    answer = teed.why(*sorted(teed.folder.glob("logs/*/attempt_0/[013]/stderr.log")))
    assert answer["blame"] == "unknown", answer


def test_torchruns_summary_gives_the_host_and_a_redirected_file_the_error(job):
    assert job.run(torchrun("files", "exception", "--redirects=3", "--log-dir=logs")) == 1
    assert EXCEPTION not in job.log.read_text()
    answer = job.why("job.log", "logs")
    assert_own_exception(answer, "gpu0")
    assert answer["first_error"]["file"].endswith("/attempt_0/2/stderr.log")
    assert_answer(job.why("job.log"), "unknown", r"exitcode\s*: 1\b", 2, "gpu0")


@thorough
@pytest.mark.parametrize(("environment", "backend"), [("torch", "gloo"), ("torch", "files"), ("old", "files")])
def test_an_exception_under_torchrun_without_prefixes(job, environment, backend):
    assert job.run(torchrun(backend, "exception", environment=environment)) == 1
    assert_own_exception(job.why("job.log"), "gpu0")


@thorough
@pytest.mark.parametrize(("environment", "backend"), [("torch", "gloo"), ("old", "files")])
def test_a_kill_under_torchrun_is_unknown(job, environment, backend):
    assert job.run(torchrun(backend, "kill", environment=environment)) == 1
    assert_bare_kill(job.why("job.log"), "-9|SIGKILL", 2, "gpu0")


@thorough
def test_a_rank_that_calls_exit_under_torchrun_is_named(job):
    assert job.run(torchrun("gloo", "exit", "--monitor-interval=2")) == 1
    assert_answer(job.why("job.log"), "unknown", r"exitcode\s*: 1\b", 2, "gpu0")


@thorough
def test_a_watched_kill_under_torchrun_was_for_memory(job, little_memory):
    assert job.run([*little_memory(600), *watch(), *torchrun("files", "memory")]) == 1
    answer = job.watched()["why"]
    assert_answer(answer, "job", "-9|SIGKILL", 2, "gpu0")
    assert "memory" in answer["cause"]


def test_a_port_in_use(job):
    assert job.run([sys.executable, "-c", LISTENER, *torchrun("files", "none", "--master_port=29500")]) == 1
    answer = job.why("job.log")
    assert_answer(answer, "environment", "(?i)address already in use", None, None)
    assert "port" in answer["fix"]


@pytest.mark.parametrize("launched", [False, pytest.param(True, marks=thorough)], ids=["alone", "torchrun"])
def test_a_dataloader_fills_shm(job, launched):
    (job.folder / "load.py").write_text(LOADER)
    python = python_of("torch")
    assert (
        job.run(
            [python.with_name("torchrun") if launched else python, "load.py"], setup="mount -o remount,size=1m /dev/shm"
        )
        == 1
    )
    answer = job.why("job.log")
    rank, host = (0, "gpu0") if launched else (None, None)
    assert_answer(answer, "environment", "(?i)bus error|shared memory|No space", rank, host)
    assert "shm" in answer["cause"]


@thorough
def test_a_noisy_run_under_torchrun_is_no_failure(job):
    assert job.run(torchrun("gloo", "noise", "--tee=3", "--log-dir=logs")) == 0
    assert_no_failure(job.why("job.log"))
    assert_no_failure(job.why("logs"))


# A cut network


def cut_network(job, command):
    """Runs a command on each of gpu0 and gpu1, where rank 1 takes its link down. Returns their exit codes."""
    for node in (0, 1):
        ranks = f"MASTER_ADDR=gpu0 MASTER_PORT=29500 WORLD_SIZE=2 RANK={node}"
        line = shlex.join(map(str, command(node)))
        (job.folder / f"{node}.sh").write_text(f"{ranks} {line}; echo $? >{node}.code")
    namespaces = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    assert run([*namespaces, sys.executable, HERE / "cluster_nodes.py", job.folder, 2], env=job.env).code == 0
    return [int((job.folder / f"{node}.code").read_text()) for node in (0, 1)]


def test_a_cut_network_is_unknown_from_the_logs(job):
    assert cut_network(job, lambda node: [python_of("torch"), "train.py", "gloo", "cut"]) == [1, 1]
    for rank in (0, 1):
        answer = job.why(f"{rank}.log")
        assert_answer(answer, "unknown", "Timed out", rank, None)
        assert re.search("network|link", answer["cause"])


@thorough
def test_a_cut_network_under_watched_torchrun_blames_neither_the_job_nor_the_other_node(job):
    def command(node):
        launcher = [python_of("torch").with_name("torchrun"), "--nnodes=2", f"--node_rank={node}", "--master_addr=gpu0"]
        return [*watch(report=f"{node}.json"), *launcher, "train.py", "gloo", "cut"]

    codes = cut_network(job, command)
    assert_answer(job.watched("0.json")["why"], "unknown", "Timed out", 0, "gpu0")
    assert_answer(job.watched("1.json")["why"], "unknown", "Timed out", 1, "gpu1")  # a virtual link is no hardware
    assert codes == [1, 1]


# mpirun


@pytest.mark.parametrize("labels", [True, pytest.param(False, marks=thorough)], ids=["labels", "bare"])
@pytest.mark.parametrize("flavor", MPI)
def test_an_exception_on_one_rank_of_four_under_mpirun(job, flavor, labels):
    assert job.run(mpirun(flavor, "exception", labels)) != 0
    answer, log = job.why("job.log"), job.log.read_text()
    # Whether the launcher's last words name the host depends on which rank it sees end first.
    rank = 2 if labels or flavor == "openmpi" else None
    assert_answer(answer, "job", EXCEPTION, rank, "gpu0" if "gpu0" in log else None)


@pytest.mark.parametrize("flavor", MPI)
def test_a_kill_under_mpirun_is_unknown(job, flavor):
    assert job.run(mpirun(flavor, "kill")) != 0
    rank = 2 if flavor == "openmpi" else None
    assert_bare_kill(job.why("job.log"), "signal 9|EXIT CODE: 9", rank, "gpu0")


def test_the_kernels_log_tells_that_a_kill_under_mpirun_was_for_memory(job, little_memory):
    assert job.run([*little_memory(150), *mpirun("openmpi", "memory")]) == 137
    assert_bare_kill(job.why("job.log"), "signal 9", 2, "gpu0")
    answer = job.why("job.log", "--here", "--host-name", "gpu0")
    assert_answer(answer, "job", "signal 9", 2, "gpu0")
    assert "memory" in answer["cause"]


def test_the_cgroups_counter_tells_that_a_watched_kill_was_for_memory(job, little_memory):
    assert job.run([*little_memory(400), *watch(), *mpirun("openmpi", "memory")]) == 137
    answer = job.watched()["why"]
    assert_answer(answer, "job", "signal 9", 2, "gpu0")
    assert "memory" in answer["cause"]


def test_a_watched_kill_stays_unknown_where_the_cgroup_cannot_be_read(job):
    assert job.run([*watch(), *mpirun("openmpi", "kill")], setup="mount -t tmpfs hidden /sys/fs/cgroup") == 137
    assert_bare_kill(job.watched()["why"], "signal 9", 2, "gpu0")


def test_mpirun_finds_no_network_interface(job):
    assert job.run(mpirun("openmpi", "none"), setup="ip link delete eth0; ip address add 127.0.0.2 dev lo") == 1
    answer = job.why("job.log")
    assert_answer(answer, "environment", "No network interfaces were found", None, None)


@thorough
def test_a_watched_kill_is_not_put_down_to_memory(job, little_memory):
    assert job.run([*little_memory(600), *watch(), *mpirun("openmpi", "kill")]) == 137
    answer = job.watched()["why"]
    assert_answer(answer, "unknown", "signal 9", 2, "gpu0")
    assert "memory" not in answer["cause"]


@pytest.mark.parametrize("flavor", ["openmpi", pytest.param("mpich", marks=thorough)])
def test_a_noisy_run_under_mpirun_is_no_failure(job, flavor):
    assert job.run(mpirun(flavor, "noise", labels=True)) == 0
    assert "Traceback" in job.log.read_text()
    assert_no_failure(job.why("job.log"))


# srun


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with start_slurm(tmp_path_factory.mktemp("slurm"), own_clock=True) as started:
        (started.folder / "scripts/preflight-prolog").write_text("#!/bin/sh\n")
        yield started


def srun(fault, options="--label"):
    return f"srun --ntasks=4 --overcommit --kill-on-bad-exit {options} {sys.executable} train.py files {fault}"


def in_slurm(slurm, job, line):
    return slurm.shell(f"cd {job.folder} && {line} >job.log 2>&1").code


@pytest.mark.parametrize("options", ["--label", pytest.param("", marks=thorough)], ids=["labels", "bare"])
def test_an_exception_on_one_rank_of_four_under_srun(slurm, job, options):
    assert in_slurm(slurm, job, srun("exception", options)) != 0
    assert_own_exception(job.why("job.log"), "gpu0")


@thorough
def test_an_exception_in_sruns_file_for_each_task(slurm, job):
    assert in_slurm(slurm, job, srun("exception", "--output=task-%t.out")) != 0
    answer = job.why(".")
    assert_own_exception(answer, "gpu0")
    assert Path(answer["first_error"]["file"]).name == "task-2.out"


def test_a_kill_under_srun_is_unknown(slurm, job):
    assert in_slurm(slurm, job, srun("kill")) != 0
    assert_bare_kill(job.why("job.log"), "task 2: Killed", 2, "gpu0")


@thorough
def test_a_noisy_run_under_srun_is_no_failure(slurm, job):
    assert in_slurm(slurm, job, srun("noise")) == 0
    assert_no_failure(job.why("job.log"))


def test_a_time_limit(slurm, job):
    batch = f"sbatch --time=1 --output=job.log --wrap {shlex.quote(srun('hang'))}"
    assert slurm.shell(f"cd {job.folder} && {batch}").code == 0
    assert eventually((job.folder / "hanging").exists)
    slurm.advance(120)
    assert eventually(lambda: slurm.shell("squeue --noheader --states=timeout").stdout)
    answer = job.why("job.log")
    assert_answer(answer, "job", "DUE TO TIME LIMIT", None, "gpu0")
    assert "time" in answer["cause"]

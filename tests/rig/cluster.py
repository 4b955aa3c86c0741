"""Several nodes on one machine, in network namespaces."""

import json
import os
import shlex
import subprocess
import sys
from types import SimpleNamespace

from .command import PREFLIGHT, Result
from .compiled import HERE
from .components import need_namespaces, tool
from .packages import add_staged_torch


class Cluster:
    """Change `env[n]`, `before[n]` (shell commands) or `arguments[n]`, then run. A node in `absent` starts nothing."""

    def __init__(self, folder, python, size=4):
        need_namespaces()
        tool("ip")
        self.folder, self.python, self.nodes = folder, python, range(size)
        self.env = [{} for _ in self.nodes]
        self.before = ["" for _ in self.nodes]
        self.arguments = [[] for _ in self.nodes]
        self.absent = set()
        #: Options for a run that a node makes on its own first, which the others sit out.
        self.earlier = {}
        (folder / "tmp").mkdir()

    def stage(self, node, fault="", version="1.11.0+cu102"):
        staged = add_staged_torch(self.folder / f"torch{node}", version=version, cuda=None)
        self.env[node].update(PYTHONPATH=staged, STAGED_FAULT=fault)

    def torchrun(self, node):
        size, torchrun = len(self.nodes), self.python.with_name("torchrun")
        # A failed node must not be restarted. The short interval only saves time.
        options = "--nproc_per_node 1 --master_addr gpu0 --max_restarts 0 --monitor_interval 1 --no_python"
        return f"{torchrun} --nnodes {size} --node_rank {node} {options}"

    def srun(self, node):
        """The variables of a step, without Slurm itself."""
        step = f"SLURM_STEP_NODELIST=gpu[0-{self.nodes[-1]}] SLURM_STEP_NUM_TASKS={len(self.nodes)}"
        return f"env {step} SLURM_JOB_ID=4711 SLURM_STEP_ID=0 SLURM_PROCID={node} SLURM_LOCALID=0"

    def run(self, launcher, *arguments, hang_seconds=60):
        """Each node's result; None for an absent one."""
        (self.folder / "preflight.toml").write_text(f"thresholds.exercise.hang_seconds = {hang_seconds}")
        for node in self.nodes:
            command = ["env", *(f"{name}={value}" for name, value in self.env[node].items()), PREFLIGHT]
            command += ["--python", str(self.python), "--output", f"json={node}.json", "-r", "allreduce:gloo"]
            line = f"{shlex.join([*command, *arguments, *self.arguments[node]])} >{node}.out 2>{node}.err"
            if node in self.earlier:
                line = f"{shlex.join(command)} {self.earlier[node]}; touch earlier; {line}"
            elif self.earlier:
                line = f"until [ -e earlier ]; do sleep 0.1; done; {line}"
            # The launcher sees success, so that a failing node does not hide how the others would have ended.
            # It also needs its network back in order to end.
            line = "true" if node in self.absent else f"{line}; echo $? >{node}.code; ip link set eth0 up"
            script = f"{self.before[node]}\n{launcher(node)} sh -c {shlex.quote(line)}"
            (self.folder / f"{node}.sh").write_text(script)
        namespaces = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command = [*namespaces, sys.executable, HERE / "cluster_nodes.py", self.folder, str(len(self.nodes))]
        env = {"PATH": f"{os.defpath}:/usr/sbin:/sbin", "TMPDIR": str(self.folder / "tmp")}
        leftovers = subprocess.run(command, env=env, capture_output=True, text=True, timeout=280)
        assert (leftovers.stdout, leftovers.stderr, leftovers.returncode) == ("", "", 0)
        return [None if node in self.absent else self._result(node) for node in self.nodes]

    def _result(self, node):
        path = self.folder / str(node)
        assert path.with_suffix(".code").exists(), path.with_suffix(".log").read_text()
        code, stdout, stderr = (path.with_suffix(suffix).read_text() for suffix in (".code", ".out", ".err"))
        completed = SimpleNamespace(returncode=json.loads(code), stdout=stdout, stderr=stderr)
        return Result(completed, path.with_suffix(".json"))

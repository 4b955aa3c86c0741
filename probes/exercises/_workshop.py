"""Our end of _job_workshop.py: runs tasks on the job's torch, and is never held past the time that it grants."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

from preflight import Completed, Facts, Host, PreflightError

from ..python.interpreter import MARK, Interpreter
from ..python.proofs import source_of, unlaunched

_MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HABANA_VISIBLE_MODULES")
_TASK_FILES = ("_job_device.py", "_job_compute.py", "_job_collective.py")
#: Kept back from the deadline, so that a hang is told by the exercise that knows what hung.
_RESERVE_SECONDS = 1.0
_TIDYING_SECONDS = 0.2


class NoTorch(PreflightError):
    """The job's torch cannot be imported."""


class Task(NamedTuple):
    name: str
    arguments: Mapping[str, object]
    env: Mapping[str, str] = {}


class Result(NamedTuple):
    #: `stopped` is for a task that was ended because another of its group had failed.
    ending: Literal["done", "failed", "died", "hung", "stopped"]
    seconds: float
    value: Any = None
    stage: str = ""
    error: str = ""
    code: int = 0
    log: str = ""

    @property
    def trouble(self) -> str:
        """What went wrong, as a clause."""
        during = f" during {self.stage}" if self.stage else ""
        if self.ending == "failed":
            return f"failed{during}: {self.error}"
        if self.ending == "died":
            process = Completed(self.code, "", self.log)
            return f"{process.ending}{during}" + (f": {process.last_words}" if self.code != -9 and self.log else "")
        return f"made no headway{during} within {self.seconds:.0f} s"


class Workshop:
    def __init__(self, process: subprocess.Popen[bytes], deadline: float) -> None:
        assert process.stdin and process.stdout
        self._process, self._requests, self._replies = process, process.stdin, process.stdout.fileno()
        self._deadline = deadline
        self._heard = bytearray()

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - _RESERVE_SECONDS - time.monotonic(), 0)

    def run(
        self, tasks: Sequence[Task], seconds: float, *, together: bool = False, lasting: bool = False
    ) -> list[Result]:
        """Side by side. together: one that fails ends the others. lasting: they live as long as the workshop."""
        request = {"tasks": [task._asdict() for task in tasks], "together": together, "lasting": lasting}
        return [Result(**result) for result in self.ask({**request, "seconds": min(seconds, self.seconds_left)})]

    def ask(self, request: object) -> Any:
        with suppress(BrokenPipeError):
            self._requests.write(json.dumps(request).encode() + b"\n")
            self._requests.flush()
        while True:
            _, marked, rest = self._heard.partition(MARK.encode())
            if marked and b"\n" in rest:
                reply, _, self._heard = rest.partition(b"\n")
                return json.loads(reply)
            if not marked:
                del self._heard[:-2000]
            # A grandchild may hold the pipe, so the process is watched too.
            ended = self._process.poll() is not None
            chunk = os.read(self._replies, 2**20) if select.select([self._replies], [], [], 0.1)[0] else b""
            self._heard += chunk
            if ended and not chunk:
                last = Completed(self._process.returncode, self._heard.decode(errors="replace"), "")
                raise NoTorch(f"Python {last.ending}: {last.last_words}".removesuffix(": "))


@contextmanager
def open_workshop(host: Host, facts: Facts) -> Iterator[Workshop]:
    """Raises NoTorch."""
    env = {name: value for name, value in unlaunched(host, facts).env.items() if not (facts.node and name in _MASKS)}
    command = [str(facts[Interpreter].executable), "-c", source_of(host, __file__, "_job_workshop.py")]
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=env
    )
    # Our whole group is killed as soon as we are gone, and the workshop has tidying to do first.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        workshop = Workshop(process, facts.deadline)
        if error := workshop.ask([source_of(host, __file__, name) for name in _TASK_FILES]):
            raise NoTorch(error)
        yield workshop
    finally:
        with suppress(OSError, subprocess.TimeoutExpired):
            assert process.stdin
            process.stdin.close()
            process.wait(_TIDYING_SECONDS)

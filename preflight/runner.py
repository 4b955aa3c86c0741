"""Runs work in forked processes that may hang, crash or print, and never waits past a deadline.

The supervising process starts no thread, so forking stays safe.
"""

from __future__ import annotations

import _pickle as pickle  # the rest of that module is slow to import, and unused
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from . import worker
from .host import Host, describe_exit

_TERM_GRACE = 0.25
_KILL_GRACE = 0.25
_TICK = 0.05
_NOISE_KEPT = 2000


class Interrupted(BaseException):
    """A signal asked the run to end."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        # A signal that came just before is raised by this very call, with the mask already set.
        signal.pthread_sigmask(signal.SIG_BLOCK, worker.ENDING_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def signals_raised() -> Iterator[None]:
    """Turn ending signals into Interrupted, so that workers are ended on the way out."""

    def interrupt(number: int, _frame: object) -> None:
        raise Interrupted(number)

    # An inherited SIG_IGN for SIGCHLD would hide how children end. One for SIGHUP is nohup's, and stays.
    before = {signal.SIGCHLD: signal.signal(signal.SIGCHLD, signal.SIG_DFL)}
    for number in worker.ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            before[number] = signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Task:
    """One piece of work. `values` holds what it has produced and nobody has taken yet, however it ended."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.status: Literal["running", "ok", "error", "timeout", "crashed"] = "running"
        self.values: deque[Any] = deque()
        self.error = ""
        self.started = time.monotonic()
        self.seconds = 0.0
        self.pid = 0
        self.results = -1
        self.pipes: dict[int, bytearray] = {}
        self.noise = bytearray()

    def finish(self, status: Literal["ok", "error", "timeout", "crashed"], error: str = "") -> None:
        self.status, self.error, self.seconds = status, error, time.monotonic() - self.started
        if status == "crashed" and (said := self.noise.decode(errors="replace").strip()):
            self.error += f", after printing: {said[-300:]}"
        while self.pipes:
            os.close(self.pipes.popitem()[0])

    def read(self, pipe: int) -> None:
        buffer = self.pipes[pipe]
        chunk = os.read(pipe, 2**20)
        buffer += chunk
        if not chunk:
            del self.pipes[pipe]
            os.close(pipe)
        elif pipe == self.results:
            self._take_frames(buffer)
        else:
            del buffer[:-_NOISE_KEPT]

    def _take_frames(self, buffer: bytearray) -> None:
        while self.status == "running" and len(buffer) >= worker.HEADER_BYTES:
            end = worker.HEADER_BYTES + int.from_bytes(buffer[: worker.HEADER_BYTES], "big")
            if len(buffer) < min(end, worker.HEADER_BYTES + worker.MOST_FRAME_BYTES):
                return
            try:
                kind, payload = pickle.loads(buffer[worker.HEADER_BYTES : end])
            except Exception:
                self.finish("crashed", "sent a result that cannot be read")
                return
            del buffer[:end]
            if kind == "value":
                self.values.append(payload)
            else:
                self.finish(kind, f"failed: {payload}" if payload else "")

    def signal_group(self, number: int) -> None:
        with suppress(OSError):
            os.killpg(self.pid, number)

    def exit_code(self) -> int | None:
        """Looks without reaping, so that the group's id cannot be reused while we may still signal it."""
        state = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if state is None:
            return None
        return state.si_status if state.si_code == os.CLD_EXITED else -state.si_status


class Supervisor:
    """A context in which tasks run side by side. Leaving it ends every one of them."""

    def __init__(self, deadline: float, on_tick: Callable[[list[Task]], None] | None = None) -> None:
        self.deadline = deadline
        self._on_tick = on_tick
        self._tasks: list[Task] = []
        self._lifeline = os.pipe()

    def __enter__(self) -> Supervisor:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        for end in self._lifeline:
            os.close(end)

    @property
    def running(self) -> list[Task]:
        return [task for task in self._tasks if task.status == "running"]

    def start(self, name: str, work: worker.Work) -> Task:
        """Raises OSError if the machine has no process or descriptor to spare."""
        task = Task(name)
        ends: list[int] = []
        with uninterrupted():
            try:
                ends += os.pipe()
                ends += os.pipe()
                task.pid = os.fork()
            except OSError:
                for end in ends:
                    os.close(end)
                raise
            task.results, results, noise_in, noise = ends
            if task.pid == 0:
                worker.run(work, results, noise, self._lifeline[0], self.deadline)
            with suppress(OSError):  # the child does the same; whichever runs first wins
                os.setpgid(task.pid, task.pid)
            os.close(results)
            os.close(noise)
            task.pipes = {noise_in: task.noise, task.results: bytearray()}
            self._tasks.append(task)
        return task

    def wait(self, until: float | None = None) -> None:
        """Return once some task has finished, or at `until`, or at the deadline."""
        until = self.deadline if until is None else min(until, self.deadline)
        running = self.running
        while running and all(task.status == "running" for task in running) and time.monotonic() < until:
            # Exits are looked at first: whatever such a worker sent is in its pipe by then.
            codes = [task.exit_code() for task in running]
            exited = any(code is not None for code in codes)
            heard = self._read(running, 0 if exited else min(_TICK, max(until - time.monotonic(), 0)))
            for task, code in zip(running, codes):
                if code is not None and task.status == "running" and task.results not in heard:
                    task.finish("crashed", describe_exit(code))
            if self._on_tick:
                self._on_tick(self.running)
        self._reap()

    def stop(self) -> None:
        """SIGTERM, then SIGKILL, then abandon: a process in uninterruptible sleep is never waited for."""
        with uninterrupted():
            overdue = self.running
            for task in overdue:
                task.finish("timeout", f"did not answer within {time.monotonic() - task.started:.1f} s")
                task.signal_group(signal.SIGTERM)
            _wait_for(lambda: all(task.exit_code() is not None for task in overdue), _TERM_GRACE)
            _wait_for(self._reap, _KILL_GRACE)
            for task in overdue:
                if task in self._tasks and _is_uninterruptible(task.pid):
                    task.error += f"; its process {task.pid} is stuck in the kernel (state D) and cannot be killed"
            self._tasks.clear()

    def _read(self, tasks: list[Task], seconds: float) -> list[int]:
        owners = {pipe: task for task in tasks for pipe in task.pipes}
        poller = select.poll()
        for pipe in owners:
            poller.register(pipe, select.POLLIN)
        ready = [pipe for pipe, _ in poller.poll(seconds * 1000)]
        for pipe in ready:
            if owners[pipe].status == "running":
                owners[pipe].read(pipe)
        return ready

    def _reap(self) -> bool:
        """Kill what finished tasks left behind. True once no task remains."""
        with uninterrupted():
            for task in [task for task in self._tasks if task.status != "running"]:
                task.signal_group(signal.SIGKILL)
                if os.waitpid(task.pid, os.WNOHANG)[0]:
                    self._tasks.remove(task)
        return not self._tasks


def finish_regardless() -> None:
    """For a worker whose short job would leave litter if it stopped halfway. SIGKILL still follows at the deadline."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def run_one(name: str, work: worker.Work, deadline: float) -> Task:
    with Supervisor(deadline) as supervisor:
        try:
            task = supervisor.start(name, work)
        except OSError as error:
            task = Task(name)
            task.finish("error", f"could not start: {error.strerror}")
        supervisor.wait()
    return task


def _wait_for(done: Callable[[], bool], seconds: float) -> None:
    until = time.monotonic() + seconds
    while not done() and time.monotonic() < until:
        time.sleep(0.001)


def _is_uninterruptible(pid: int) -> bool:
    host = Host()
    states = (host.read_fields(f"/proc/{pid}/task/{tid}/status") for tid in host.entries(f"/proc/{pid}/task"))
    return any(status.get("State", "").startswith("D") for status in states)

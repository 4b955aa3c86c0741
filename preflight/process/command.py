"""Runs external commands."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from .child import Child, describe_exit, poll

_MAX_OUTPUT_BYTES = 16 * 2**20
_POLL_SECONDS = 0.05


class Completed(NamedTuple):
    """A command's result. `code` is None if it timed out, and negative if a signal ended it."""

    code: int | None
    stdout: str
    stderr: str

    @property
    def ending(self) -> str:
        """How the command ended, as a clause."""
        return "did not finish in time" if self.code is None else describe_exit(self.code)

    @property
    def last_line(self) -> str:
        """The last line of its stderr, or else of its stdout."""
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return lines[-1].strip()[:400] if lines else ""

    @property
    def last_words(self) -> str:
        """The older name of `last_line`."""
        return self.last_line

    @property
    def failure(self) -> str:
        """How the command ended and the last line that it printed, as a clause."""
        return f"{self.ending}: {self.last_line}" if self.last_line else self.ending


class Command(Child):
    """A running command. Use it in a `with` block, at the end of which it is killed if it still runs.

    Unlike the subprocess module, it waits neither for a process that cannot be killed nor for a grandchild that holds
    the pipes, and it keeps only the end of endless output.
    """

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """Starts the command. Raises OSError if it cannot be started."""
        (stdin, self._input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
        try:
            pid = os.posix_spawnp(
                command[0],
                list(command),
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate((stdin, stdout, stderr))],
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
            )
        except BaseException:
            for end in (self._input, out, err):
                os.close(end)
            raise
        finally:
            for end in (stdin, stdout, stderr):
                os.close(end)
        super().__init__(pid, {out: _MAX_OUTPUT_BYTES, err: _MAX_OUTPUT_BYTES})
        #: What it has printed so far. A caller may delete what it has processed.
        self.stdout, self.stderr = self.output[out], self.output[err]

    def __enter__(self) -> Command:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_input()
        self.close_pipes()
        if not self.reap():
            os.kill(self.pid, signal.SIGKILL)

    def send(self, data: bytes) -> None:
        """Writes to its stdin, unless it has closed that."""
        with suppress(BrokenPipeError), open(self._input, "wb", closefd=False) as pipe:
            pipe.write(data)

    def close_input(self) -> None:
        if self._input >= 0:
            descriptor, self._input = self._input, -1
            os.close(descriptor)

    def wait(self, timeout: float | None = None, until: Callable[[], bool] = lambda: False) -> None:
        """Collects output until the command ends, `timeout` seconds pass, or `until` returns true."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while self.exit_code is None and not until() and time.monotonic() < deadline:
            poll([self], min(_POLL_SECONDS, deadline - time.monotonic()))

    def result(self) -> Completed:
        return Completed(self.exit_code, self.stdout.decode(errors="replace"), self.stderr.decode(errors="replace"))

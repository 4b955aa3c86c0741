"""The one door through which probes reach files, commands and the environment."""

from __future__ import annotations

import errno
import os
import select
import signal
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .values import whole_number

_MOST_OUTPUT = 16 * 2**20


class Completed(NamedTuple):
    """A command's result. `code` is None if it outlasted its time, and negative if a signal ended it."""

    code: int | None
    stdout: str
    stderr: str

    @property
    def ending(self) -> str:
        """How the command ended, as a clause."""
        return "did not finish in time" if self.code is None else describe_exit(self.code)

    @property
    def last_words(self) -> str:
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return lines[-1].strip()[:400] if lines else ""


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"was killed by {name} ({signal.strsignal(-code)})"


class Host:
    """The machine, as seen under `root`. A file that is missing or unreadable reads as None."""

    def __init__(self, root: str = "/", env: Mapping[str, str] | None = None) -> None:
        self.root = root.rstrip("/")
        self.env = dict(os.environ if env is None else env)

    @property
    def local(self) -> Host:
        """The files that this process itself sees, whatever `--root` says: the job's paths are there."""
        return Host("/", self.env)

    def path(self, path: str) -> str:
        return self.root + path

    def read(self, path: str, most_bytes: int = -1) -> str | None:
        try:
            with open(self.path(path), "rb", buffering=-1 if most_bytes >= 0 else 0) as file:
                return file.read(most_bytes).decode(errors="replace").strip()
        except (OSError, ValueError):  # the latter for a NUL in a name that was read from a damaged file
            return None

    def read_int(self, path: str, base: int = 10) -> int | None:
        return whole_number(self.read(path), base)

    def read_fields(self, path: str, separator: str | None = ":") -> dict[str, str]:
        """A file of `key: value` lines. A separator of None means white space."""
        pairs = (line.split(separator, 1) for line in (self.read(path) or "").splitlines())
        return {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}

    def entries(self, path: str) -> list[str]:
        try:
            return sorted(os.listdir(self.path(path)))
        except (OSError, ValueError):
            return []

    def exists(self, path: str) -> bool:
        return os.path.exists(self.path(path))

    def link_name(self, path: str) -> str | None:
        """The last part of a symbolic link's target, which is how sysfs names a driver or a device."""
        try:
            return os.path.basename(os.readlink(self.path(path)))
        except OSError:
            return None

    def may_use(self, path: str) -> bool:
        """Whether permissions and the device cgroup allow a device node. It is not opened, so nothing wakes up."""
        return os.access(self.path(path), os.R_OK | os.W_OK)

    def open_error(self, path: str) -> str | None:
        """The errno name from opening a device node for reading and writing, or None if it opens."""
        try:
            os.close(os.open(self.path(path), os.O_RDWR | os.O_NONBLOCK))
        except OSError as error:
            return errno.errorcode.get(error.errno or 0, "EIO")
        return None

    def which(self, command: str) -> str | None:
        # Not shutil.which: importing shutil loads three compression libraries.
        folders = [""] if "/" in command else os.get_exec_path(self.env)
        candidates = (os.path.abspath(os.path.join(folder, command)) for folder in folders)
        return next((path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)), None)

    def run(
        self, command: Sequence[str], *, timeout: float | None = None, env: Mapping[str, str] | None = None
    ) -> Completed:
        """Run a command with `env` added to the environment. Without a timeout, the run's deadline ends it.

        Unlike subprocess.run, it waits neither for a process that cannot be killed nor for a grandchild that
        holds the pipes, and keeps only the end of endless output.
        """
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        empty, writer = os.pipe()
        os.close(writer)
        output = {out: bytearray(), err: bytearray()}
        ends = (empty, out_end, err_end)
        try:
            try:
                pid = os.posix_spawnp(
                    command[0],
                    list(command),
                    {**self.env, **(env or {})},
                    file_actions=[(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(ends)],
                    setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
                )
            except OSError as error:
                return Completed(127, "", f"{command[0]}: {error.strerror}")
            finally:
                for end in ends:
                    os.close(end)
            code = _drain(pid, output, None if timeout is None else time.monotonic() + timeout)
        finally:
            for pipe in output:
                os.close(pipe)
        return Completed(code, *(text.decode(errors="replace") for text in output.values()))


def _drain(pid: int, output: dict[int, bytearray], deadline: float | None) -> int | None:
    open_pipes = list(output)
    while deadline is None or time.monotonic() < deadline:
        exited, status = os.waitpid(pid, os.WNOHANG)
        pause = 0 if exited else 0.05 if open_pipes else 0.0005
        for pipe in select.select(open_pipes, [], [], pause)[0]:
            chunk = os.read(pipe, 2**20)  # all that a pipe can hold
            output[pipe] += chunk
            del output[pipe][:-_MOST_OUTPUT]
            if not chunk:
                open_pipes.remove(pipe)
        if exited:
            return os.waitstatus_to_exitcode(status)
    os.kill(pid, signal.SIGKILL)
    return None

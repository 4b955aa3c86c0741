"""Keeps runs from overlapping, and tells a run which workers of an earlier one are still stuck in the kernel.

The file lists each worker's process group and probe. A worker is stuck if it has been sent SIGKILL and lives on.
"""

from __future__ import annotations

import fcntl
import os
import re
import signal
import time

from .errors import Overlap, UsageError
from .host import Host

NODE_LOCK = "/run/preflight.lock"
_EXITING = 0x4  # PF_EXITING: it has taken the signal, and is stuck on its way out
_DYING_SECONDS = 1.0  # handing a GPU back takes a killed process a moment


class RunLock:
    """Workers do not inherit it."""

    def __init__(self, descriptor: int, path: str, until: float) -> None:
        self._descriptor = descriptor
        while not _try_lock(descriptor):
            if time.monotonic() > until:
                raise Overlap(f"could not tell: another run still holds {path}")
            time.sleep(0.02)
        listed = re.findall(r"^([0-9]{1,9}) (\S+)$", os.pread(descriptor, 2**20, 0).decode(errors="replace"), re.M)
        groups = {int(group): name for group, name in listed if int(group) > 1}
        until = min(until, time.monotonic() + _DYING_SECONDS)
        while (survivors := _survivors(set(groups))) and time.monotonic() < until:
            time.sleep(0.05)
        #: For each probe with a stuck worker, the pid.
        self.stuck = {groups[group]: pid for group, pid in survivors.items()}
        os.ftruncate(descriptor, 0)
        for group in survivors:
            self.note(group, groups[group])

    def release(self) -> None:
        os.close(self._descriptor)

    def note(self, group: int, probe: str) -> None:
        try:
            os.write(self._descriptor, f"{group} {probe}\n".encode())
        except OSError:  # a full disk must not stop a health check
            return


def acquire(named: str | None, root: str, until: float) -> RunLock | None:
    """The node's own lock is best effort: /run belongs to root, and may be mounted read-only."""
    path = named or Host(root).path(NODE_LOCK)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        if named:
            raise UsageError(f"--lock: {path}: {error.strerror}") from None
        return None
    if not re.fullmatch(rb"([0-9]+ \S+\n)*[0-9]*( \S*)?", os.pread(descriptor, 2**20, 0)):
        raise UsageError(f"--lock: {path} holds something else, and would be overwritten")
    return RunLock(descriptor, path, until)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _survivors(groups: set[int]) -> dict[int, int]:
    """For each of these groups with a process that outlives SIGKILL, that process."""
    host, found = Host(), {}
    alive = set(filter(_exists, groups))
    for pid in filter(str.isdecimal, host.entries("/proc")) if alive else ():
        after_name = (host.read(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()
        if after_name and int(after_name[2]) in alive:
            threads = [host.read_fields(f"/proc/{pid}/task/{tid}/status") for tid in host.entries(f"/proc/{pid}/task")]
            pending = (int(thread.get(name, "0"), 16) for thread in threads for name in ("SigPnd", "ShdPnd"))
            killed = int(after_name[6]) & _EXITING or any(mask >> signal.SIGKILL - 1 & 1 for mask in pending)
            if killed and any(thread.get("State", "Z")[0] not in "ZX" for thread in threads):
                found[int(after_name[2])] = int(pid)
    return found


def _exists(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True

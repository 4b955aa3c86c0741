"""Names the processes that the driver lists by pid."""

from __future__ import annotations

import os
from contextlib import suppress

from preflight import Host

from .facts import Process

_HOST_PID_NAMESPACE = "pid:[4026531836]"


def named_process(host: Host, pid: int, memory_bytes: int | None) -> Process:
    """Looks up a process's name and owner. Its command line is never read, since it may hold secrets."""
    process = Process(pid, memory_bytes)
    # The driver gives the host's pids, which name other processes in a container.
    if host.local.link_name("/proc/self/ns/pid") == _HOST_PID_NAMESPACE:
        import psutil

        with suppress(psutil.Error):
            found = psutil.Process(pid)
            process.name, process.user = os.path.basename(found.name()), found.username()
    return process

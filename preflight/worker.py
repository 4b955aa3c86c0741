"""The child's side of the runner: cut loose from the parent, do the work, send each result as a frame."""

from __future__ import annotations

import _pickle as pickle  # the rest of that module is slow to import, and unused
import _thread
import math
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable, Iterable
from typing import NoReturn

from .errors import explain_error

HEADER_BYTES = 4
MOST_FRAME_BYTES = 32 * 2**20
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)

Work = Callable[[], Iterable[object]]


def run(work: Work, results: int, noise: int, lifeline: int, deadline: float) -> NoReturn:
    try:
        _detach(results, noise, lifeline)
        # The parent ends us at the deadline. These two are for when it cannot.
        overdue = max(deadline - time.monotonic(), 0) + 1
        signal.alarm(math.ceil(overdue) + 1)
        _start_watch(lifeline, overdue)
        try:
            for value in work():
                _send(results, "value", value)
        except BaseException as error:
            _send(results, "error", explain_error(error))
        else:
            _send(results, "ok", None)
    finally:
        os._exit(0)


def _detach(results: int, noise: int, lifeline: int) -> None:
    os.setpgid(0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a driver that crashes must not leave a core in the job's folder
    for number in (*ENDING_SIGNALS, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # A worker stuck in the kernel must not hold the caller's pipes or locks.
    os.dup2(noise, 1)
    os.dup2(noise, 2)
    os.close(noise)  # at the nofile limit, this makes room for the listing below
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    low, high = sorted((results, lifeline))
    os.closerange(3, low)
    os.closerange(low + 1, high)
    os.closerange(high + 1, _highest_descriptor() + 1)
    empty, writer = os.pipe()
    os.dup2(empty, 0)
    os.close(empty)
    os.close(writer)


def _highest_descriptor() -> int:
    # Without close_range(2), closing up to a container's limit of a billion takes minutes.
    try:
        return max(map(int, os.listdir("/proc/self/fd")))
    except OSError:
        return 1024


def _start_watch(lifeline: int, seconds: float) -> None:
    def end_group_when_orphaned() -> None:
        select.select([lifeline], [], [], seconds)
        os.killpg(0, signal.SIGKILL)

    try:
        _thread.start_new_thread(end_group_when_orphaned, ())
    except RuntimeError:  # at the pids limit; the alarm remains
        return


def _send(results: int, kind: str, payload: object) -> None:
    body = pickle.dumps((kind, payload))
    if len(body) > MOST_FRAME_BYTES:
        raise ValueError(f"a result of {len(body)} bytes is too large")
    with open(results, "wb", closefd=False) as pipe:
        pipe.write(len(body).to_bytes(HEADER_BYTES, "big") + body)

"""A folder for slow probes' files. Workers make and remove it, since TMPDIR may be on a mount that has hung."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from .runner import run_one, uninterrupted

_MAKING_SECONDS = 2.0
_REMOVING_SECONDS = 0.5


@contextmanager
def scratch_folder(deadline: float) -> Iterator[str]:
    """Empty where no folder can be written: imports need none."""
    folder = ""
    try:
        for parent in dict.fromkeys(filter(None, [os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"])):
            folder = os.path.abspath(f"{parent}/preflight-{os.urandom(6).hex()}")
            if run_one("scratch", partial(_make, folder), min(deadline, time.monotonic() + _MAKING_SECONDS)).values:
                break
            folder = ""
        yield folder
    finally:
        with uninterrupted():
            if folder:
                run_one("scratch", partial(_remove, folder), time.monotonic() + _REMOVING_SECONDS)


def _make(folder: str) -> Iterator[None]:
    os.mkdir(folder, 0o700)
    yield None


def _remove(folder: str) -> Iterator[None]:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    yield None

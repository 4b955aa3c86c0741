"""Reports that could not be posted, kept for a later run. Each destination has a folder, and each report a file."""

from __future__ import annotations

import gzip
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from ..process.signals import ignore_sigterm

MAX_REPORTS = 2000
MAX_BYTES = 50 * 2**20
_SUFFIX = ".json.gz"


def folder_for(url: str, spool_root: str | None) -> str:
    """Returns the spool folder for a URL, under `spool_root` or else the default location."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(spool_root or f"{state}/preflight/spool", hashlib.sha256(url.encode()).hexdigest()[:16])


def pending(folder: str) -> Iterator[str]:
    """Yields the paths of the spooled reports, oldest first."""
    with suppress(OSError):
        yield from (f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.endswith(_SUFFIX))


def read(path: str) -> bytes:
    with gzip.open(path) as file:
        return file.read()


def remove(path: str) -> None:
    with suppress(FileNotFoundError):  # another run may have sent it too
        os.unlink(path)


def add(folder: str, body: bytes) -> Iterator[int]:
    """Stores a report, and yields how many older ones were dropped to make room."""
    ignore_sigterm()
    os.makedirs(folder, 0o700, exist_ok=True)
    older = list(pending(folder))
    # The name must sort after the last one, even if the clock has been set back.
    last = os.path.basename(older[-1]).removesuffix(_SUFFIX) if older else ""
    path = f"{folder}/{max(time.time_ns(), int(last) + 1 if last.isdecimal() else 0):020}"
    try:
        with open(path, "xb") as file:
            file.write(gzip.compress(body))
            file.flush()
            os.fsync(file.fileno())
        os.replace(path, path + _SUFFIX)
    finally:
        remove(path)
    total, dropped = os.path.getsize(path + _SUFFIX), 0
    for count, other in enumerate(reversed(older), 2):
        with suppress(FileNotFoundError):
            total += os.path.getsize(other)
            if count > MAX_REPORTS or total > MAX_BYTES:
                os.unlink(other)
                dropped += 1
    yield dropped

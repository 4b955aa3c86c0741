"""Writes output files. A worker does the writing, since the file system may hang."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from ..model.errors import PreflightError
from ..process.signals import ignore_sigterm
from ..process.streams import write
from ..process.supervisor import run_one


def append_to_file(path: str, text: str, deadline: float) -> str:
    """Appends text to a file. Returns an error message, or "" on success."""
    return run_one("append", partial(_append, path, text), deadline).error


def write_file(path: str, text: str, deadline: float) -> str:
    """Replaces a file atomically where that is possible. Returns an error message, or "" on success."""
    descriptor = {"-": "1", "/dev/stdout": "1", "/dev/stderr": "2"}.get(path, path.removeprefix("/dev/fd/"))
    if descriptor != path and descriptor.isdecimal():
        try:
            write(int(descriptor), text)
        except OSError as error:
            return str(error.strerror)
        return ""
    data = text.encode(errors="backslashreplace")
    return run_one("write", partial(_replace, path, data), deadline).error


def _replace(path: str, data: bytes) -> Iterator[None]:
    target = os.path.realpath(path)
    try:
        mode = os.stat(target).st_mode if os.path.exists(target) else None
        if mode is not None and not stat.S_ISREG(mode):  # a pipe or a device
            _write_in_place(target, data)
        else:
            _write_and_rename(target, data, mode)
    except OSError as error:
        raise PreflightError(error.strerror) from None
    yield None


def _write_in_place(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)


def _write_and_rename(target: str, data: bytes, mode: int | None) -> None:
    ignore_sigterm()
    temporary = os.path.join(os.path.dirname(target), f".preflight-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        with suppress(OSError):
            os.unlink(temporary)
        # A file mounted into a container can be written, but not replaced.
        if mode is None or error.errno not in (errno.EBUSY, errno.EACCES, errno.EROFS):
            raise
        _write_in_place(target, data)


def _append(path: str, text: str) -> Iterator[None]:
    with open(path, "a", encoding="utf-8") as file:
        file.write(text)
    yield None

"""Puts a report where it was asked for: stdout, files, an endpoint."""

from __future__ import annotations

import errno
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from .config import Settings
from .errors import PreflightError, UsageError, did_you_mean
from .outputs import FORMATS, render
from .outputs.text import printable
from .report import Report
from .runner import finish_regardless, run_one

_LEAST_WRITE_SECONDS = 0.4


def write(descriptor: int, text: str) -> None:
    with open(descriptor, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as stream:
        stream.write(text)


def say(message: str) -> None:
    """Tell the user something on stderr, if there is one."""
    with suppress(OSError):
        write(2, "".join(f"preflight: {printable(line)}\n" for line in message.split("\n")))


def is_terminal(descriptor: int) -> bool:
    return os.isatty(descriptor) and os.environ.get("TERM") != "dumb"


class Publisher:
    """Constructing it checks the settings, and raises UsageError before anything is probed."""

    def __init__(self, settings: Settings) -> None:
        self.format = _known_format("--format", settings.format or _format_of_host())
        self._quiet = settings.quiet
        self._files: list[tuple[str, str]] = []
        for output in settings.output:
            name, _, path = output.partition("=")
            if not path:
                raise UsageError(f"--output: expected FORMAT=PATH, as in json=report.json, not {output!r}")
            self._files.append((_known_format("--output", name), os.path.expanduser(path)))
        self._destination = None
        if settings.post is not None:
            from .post import destination

            self._destination = destination(settings)

    def publish(self, report: Report, deadline: float) -> bool:
        """False if an output could not be written. A failed post only warns."""
        printing = not (self._quiet and report.verdict == "pass")
        written = [self._print(report) if printing else True]
        if printing and self.format in ("github", "azure") and not report.spokesman:
            _add_job_summary(self.format, report, max(deadline, time.monotonic() + _LEAST_WRITE_SECONDS))
        for name, path in self._files:
            problem = _write_file(path, render(name, report), max(deadline, time.monotonic() + _LEAST_WRITE_SECONDS))
            if problem:
                say(f"cannot write {path}: {problem}")
            written.append(not problem)
        if self._destination:
            from .post import send

            for warning in send(json.dumps(report, default=vars).encode(), self._destination, deadline):
                say(f"warning: {warning}")
        return all(written)

    def _print(self, report: Report) -> bool:
        try:
            show(report, self.format, 1)
        except BrokenPipeError:  # the reader has seen enough
            return True
        except OSError as error:
            say(f"cannot write to stdout: {error.strerror}")
            with suppress(OSError):
                show(report, "text", 2)
            return False
        return True


def show(report: Report, format_name: str, descriptor: int) -> None:
    if format_name == "text" and is_terminal(descriptor):
        from .outputs import terminal

        write(descriptor, terminal.render(report, os.get_terminal_size(descriptor).columns or 100))
    else:
        write(descriptor, render(format_name, report))


def _format_of_host() -> str:
    markers = {"github": "GITHUB_ACTIONS", "azure": "TF_BUILD"}
    return next((name for name, variable in markers.items() if os.environ.get(variable, "").lower() == "true"), "text")


def _add_job_summary(host: str, report: Report, deadline: float) -> None:
    """Nobody asked for it, so failing to write it only warns. A container may have the variable without the file."""
    from .outputs.ci import azure_command

    place = os.environ.get("GITHUB_STEP_SUMMARY" if host == "github" else "AGENT_TEMPDIRECTORY")
    if not place:
        return
    path = place if host == "github" else os.path.join(place, f"preflight-{report.id[:8]}.md")
    if problem := run_one("summary", partial(_append, path, f"\n{render('markdown', report)}"), deadline).error:
        say(f"warning: the job summary was not written to {path}: {problem.removeprefix('failed: ')}")
    elif host == "azure":
        with suppress(OSError):
            write(1, azure_command("task.uploadsummary", path))


def _append(path: str, text: str) -> Iterator[None]:
    with open(path, "a", encoding="utf-8") as file:
        file.write(text)
    yield None


def _known_format(option: str, name: str) -> str:
    if name.lower() not in FORMATS:
        hint = did_you_mean(name, FORMATS) or f"; there are {', '.join(FORMATS)}"
        raise UsageError(f"{option}: there is no format named {name}{hint}")
    return name.lower()


def _write_file(path: str, text: str, deadline: float) -> str:
    """Why the file could not be written, or nothing. A worker writes it, as its file system may hang."""
    own = {"-": "1", "/dev/stdout": "1", "/dev/stderr": "2"}.get(path, path.removeprefix("/dev/fd/"))
    if own != path and own.isdecimal():
        try:
            write(int(own), text)
        except OSError as error:
            return str(error.strerror)
        return ""
    data = text.encode(errors="backslashreplace")
    return run_one("write", partial(_replace, path, data), deadline).error.removeprefix("failed: ")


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
    finish_regardless()
    draft = os.path.join(os.path.dirname(target), f".preflight-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        with suppress(OSError):
            os.unlink(draft)
        # A file mounted into a container can be written, but not replaced.
        if mode is None or error.errno not in (errno.EBUSY, errno.EACCES, errno.EROFS):
            raise
        _write_in_place(target, data)

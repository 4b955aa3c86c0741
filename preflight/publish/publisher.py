"""Sends a report to its outputs: stdout, files and an HTTP endpoint."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress

from ..config.settings import Settings
from ..model.errors import UsageError, did_you_mean
from ..model.report import Report
from ..process.streams import is_terminal, say, write
from .formats import FORMATS, render

_MIN_WRITE_SECONDS = 0.4


class Publisher:
    """Sends a report to its outputs. Constructing it checks the settings, and may raise UsageError."""

    def __init__(self, settings: Settings) -> None:
        self.format = _known_format("--format", settings.format or _default_format())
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
        """Prints, writes and posts the report. Returns False if an output was not written; a failed post only warns."""
        printing = not (self._quiet and report.verdict == "pass")
        written = [self._print(report) if printing else True]
        if printing and self.format in ("github", "azure") and not report.reporter:
            _add_job_summary(self.format, report, _write_deadline(deadline))
        for name, path in self._files:
            from .files import write_file

            problem = write_file(path, render(name, report), _write_deadline(deadline))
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
        except BrokenPipeError:  # the reader has closed the pipe, as `head` does
            return True
        except OSError as error:
            say(f"cannot write to stdout: {error.strerror}")
            with suppress(OSError):
                show(report, "text", 2)
            return False
        return True


def show(report: Report, format_name: str, descriptor: int) -> None:
    """Writes the report to stdout or stderr, in colour if that is a terminal."""
    if format_name == "text" and is_terminal(descriptor):
        from . import terminal

        write(descriptor, terminal.render(report, os.get_terminal_size(descriptor).columns or 100))
    else:
        write(descriptor, render(format_name, report))


def _write_deadline(deadline: float) -> float:
    """Returns the deadline for one write, which gets a short time even after the run's deadline."""
    return max(deadline, time.monotonic() + _MIN_WRITE_SECONDS)


def _default_format() -> str:
    """Returns the format of the CI system that this runs in, or else text."""
    markers = {"github": "GITHUB_ACTIONS", "azure": "TF_BUILD"}
    return next((name for name, variable in markers.items() if os.environ.get(variable, "").lower() == "true"), "text")


def _add_job_summary(system: str, report: Report, deadline: float) -> None:
    """Adds the report to the CI job's summary. A failure only warns: a container may have the variable but no file."""
    from .files import append_to_file
    from .formats.azure import logging_command

    place = os.environ.get("GITHUB_STEP_SUMMARY" if system == "github" else "AGENT_TEMPDIRECTORY")
    if not place:
        return
    path = place if system == "github" else os.path.join(place, f"preflight-{report.id[:8]}.md")
    if problem := append_to_file(path, f"\n{render('markdown', report)}", deadline):
        say(f"warning: the job summary was not written to {path}: {problem}")
    elif system == "azure":
        with suppress(OSError):
            write(1, logging_command("task.uploadsummary", path))


def _known_format(option: str, name: str) -> str:
    if name.lower() not in FORMATS:
        hint = did_you_mean(name, FORMATS) or f"; there are {', '.join(FORMATS)}"
        raise UsageError(f"{option}: there is no format named {name}{hint}")
    return name.lower()

"""The output of a Nagios or Icinga plug-in. A | would start the performance data, and only 4 KB are read."""

from __future__ import annotations

from ...model.report import Report
from ...model.text import printable, truncate
from ..problems import problems
from .line import headline

EXIT_CODES = {"pass": 0, "warn": 1, "fail": 2, "unknown": 3, "usage": 3}
_STATES = {"pass": "OK", "warn": "WARNING", "fail": "CRITICAL", "unknown": "UNKNOWN"}


def render(report: Report) -> str:
    found = problems(report)
    counts = " ".join(f"{level}={sum(item.level == level for item in found)}" for level in ("fail", "unknown", "warn"))
    status = f"PREFLIGHT {_STATES[report.verdict]} - {headline(report, found)}".replace("|", "/")
    details = "\n".join(item.with_fix() for item in found).replace("|", "/")
    return f"{status} | {counts} time={report.duration_ms / 1000}s\n{truncate(details, 3200)}".rstrip() + "\n"


def render_error(message: str) -> str:
    return f"PREFLIGHT UNKNOWN - {printable(message).replace('|', '/')}\n"

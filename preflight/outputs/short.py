"""Formats for hosts that show one line: Slurm and Kubernetes, Nagios, node-problem-detector."""

from __future__ import annotations

from ..report import Report
from .problems import Problem, cut, problems
from .text import verdict_line

NAGIOS_STATES = {"pass": "OK", "warn": "WARNING", "fail": "CRITICAL", "unknown": "UNKNOWN"}


def _reason(report: Report, found: list[Problem]) -> str:
    if not found:
        return verdict_line(report).text
    tags = [found[0].finding and f" [{found[0].finding}]", found[1:] and f" (and {len(found) - 1} more)"]
    return cut(str(found[0]), 400) + "".join(tag for tag in tags if isinstance(tag, str))


def line(report: Report) -> str:
    found = problems(report)
    fix = f"; fix: {cut(found[0].fix, 300)}" if found and found[0].fix else ""
    by_strict = report.verdict == "fail" and all(problem.level != "fail" for problem in found)
    return f"{report.verdict.upper()}{' by --strict:' * by_strict} {_reason(report, found)}{fix}\n"


def nagios(report: Report) -> str:
    """A | would start the performance data, and only 4 KB are read."""
    found = problems(report)
    counts = " ".join(f"{level}={sum(item.level == level for item in found)}" for level in ("fail", "unknown", "warn"))
    status = f"PREFLIGHT {NAGIOS_STATES[report.verdict]} - {_reason(report, found)}".replace("|", "/")
    details = "\n".join(item.with_fix() for item in found).replace("|", "/")
    return f"{status} | {counts} time={report.duration_ms / 1000}s\n{cut(details, 3200)}".rstrip() + "\n"


def npd(report: Report) -> str:
    """Only 80 bytes are kept, so the id and the device come before the words."""
    found = problems(report)
    worst = next(iter(found), None)
    return cut(f"{worst.finding or worst.title}: {worst.cause}" if worst else _reason(report, found), 79) + "\n"

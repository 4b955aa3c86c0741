"""Formats for hosts that show one line: Slurm and Kubernetes, Nagios, node-problem-detector."""

from __future__ import annotations

from ..report import Report
from .problems import cut, problems
from .text import verdict_line

NAGIOS_STATES = {"pass": "OK", "warn": "WARNING", "fail": "CRITICAL", "unknown": "UNKNOWN"}


def _reason(report: Report) -> str:
    found = problems(report)
    if not found:
        return verdict_line(report).text
    tags = [found[0].finding and f" [{found[0].finding}]", found[1:] and f" (and {len(found) - 1} more)"]
    return cut(str(found[0]), 400) + "".join(tag for tag in tags if isinstance(tag, str))


def line(report: Report) -> str:
    fix = next((f"; fix: {cut(problem.fix, 300)}" for problem in problems(report)[:1] if problem.fix), "")
    by_strict = report.verdict == "fail" and all(problem.level != "fail" for problem in problems(report))
    return f"{report.verdict.upper()}{' by --strict:' * by_strict} {_reason(report)}{fix}\n"


def nagios(report: Report) -> str:
    """A | would start the performance data, and only 4 KB are read."""
    found = problems(report)
    counts = " ".join(f"{level}={sum(item.level == level for item in found)}" for level in ("fail", "unknown", "warn"))
    status = f"PREFLIGHT {NAGIOS_STATES[report.verdict]} - {_reason(report)}".replace("|", "/")
    details = "\n".join(f"{item}; fix: {item.fix}" if item.fix else str(item) for item in found).replace("|", "/")
    return f"{status} | {counts} time={report.duration_ms / 1000}s\n{cut(details, 3200)}".rstrip() + "\n"


def npd(report: Report) -> str:
    """Only 80 bytes are kept, so the id and the device come before the words."""
    worst = next(iter(problems(report)), None)
    return cut(f"{worst.finding or worst.title}: {worst.cause}" if worst else _reason(report), 79) + "\n"

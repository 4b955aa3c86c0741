"""One line with the verdict, the worst problem and its fix, for Slurm and Kubernetes."""

from __future__ import annotations

from ...model.report import Report
from ...model.text import truncate
from ..problems import Problem, problems
from .text import verdict_line


def render(report: Report) -> str:
    found = problems(report)
    fix = f"; fix: {truncate(found[0].fix, 300)}" if found and found[0].fix else ""
    by_strict = report.verdict == "fail" and all(problem.level != "fail" for problem in found)
    return f"{report.verdict.upper()}{' by --strict:' * by_strict} {headline(report, found)}{fix}\n"


def headline(report: Report, found: list[Problem]) -> str:
    """Returns the worst problem and a count of the others, or the verdict if there is no problem."""
    if not found:
        return verdict_line(report).text
    finding = f" [{found[0].finding}]" if found[0].finding else ""
    others = f" (and {len(found) - 1} more)" if found[1:] else ""
    return truncate(str(found[0]), 400) + finding + others

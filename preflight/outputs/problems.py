"""What is wrong in a report, worst first, each told once. The short formats are built on this."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ..report import Report
from .text import printable


class Problem(NamedTuple):
    """Its text is printable."""

    level: Literal["fail", "unknown", "warn"]
    #: A requirement, or a finding's id.
    title: str
    cause: str
    fix: str
    finding: str

    def __str__(self) -> str:
        return self.cause if self.title == self.finding else f"{self.title}: {self.cause}"

    def with_fix(self, separator: str = "; ") -> str:
        return f"{self}{separator}fix: {self.fix}" if self.fix else str(self)


def problems(report: Report) -> list[Problem]:
    unmet = [outcome for outcome in report.requirements if outcome.status == "unmet"]
    found = [Problem("fail", item.requirement, item.reason, item.fix, "".join(item.findings[:1])) for item in unmet]
    told = {item.reason for item in unmet}
    others = [item for item in report.findings if item.summary not in told and item.id != "node.requirement-unmet"]
    found += [Problem("fail", item.id, item.summary, item.fix, item.id) for item in others if item.severity == "fail"]
    unknown = [outcome for outcome in report.requirements if outcome.status == "unknown"]
    behind = {item.summary: (item.fix, item.id) for item in others}
    for item in unknown:
        found.append(
            Problem("unknown", item.requirement, f"not known: {item.reason}", *behind.get(item.reason, ("", "")))
        )
    # What could not be looked at is the reason for an unknown verdict, so it comes before other warnings.
    warnings = sorted((item for item in others if item.severity == "warn"), key=lambda item: item.id[:6] != "probe.")
    found += [Problem("warn", item.id, item.summary, item.fix, item.id) for item in warnings]
    return [Problem(problem.level, *map(printable, problem[1:])) for problem in found]


def decisive(found: list[Problem]) -> list[Problem]:
    """Those that made a run fail. Where there are only warnings, it is they."""
    return [problem for problem in found if problem.level != "warn"] or found


def cut(text: str, most_bytes: int) -> str:
    data = text.encode(errors="replace")
    return text if len(data) <= most_bytes else data[: most_bytes - 3].decode(errors="ignore") + "..."

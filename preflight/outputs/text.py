"""The report for people: an overview, each requirement, what else was found, and the verdict last."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..report import Finding, Outcome, Report
from ..values import plural

STATUS_MARKS = {"met": "ok", "unmet": "FAIL", "unknown": "????"}
SEVERITY_MARKS = {"fail": "FAIL", "warn": "WARN", "info": "note"}
_MOST_EVIDENCE = 4


class Line(NamedTuple):
    """A mark in the margin, a label, and text that may wrap under itself."""

    mark: str
    label: str
    text: str


def printable(text: str) -> str:
    """Text from the machine, unable to start a new line, send the terminal an escape, or give a CI system a command."""
    if "##" in text or "::" in text:
        text = re.sub(r"#(?=#(?i:vso)?\[)|(?<!\S):(?=:[A-Za-z])", r"\g<0> ", text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " if char.isspace() else ascii(char)[1:-1] for char in text)


def render(report: Report) -> str:
    return "".join(f"{line.mark}{line.label}{line.text}".rstrip() + "\n" for line in lines(report))


def lines(report: Report) -> list[Line]:
    if report.spokesman:
        mark = verdict_line(report).mark
        return [Line(mark, "", printable(f"{report.host.name}; {report.spokesman} prints the verdict"))]
    overview = dict(report.summary)
    overview = {"host": ", ".join(filter(None, [report.host.name, overview.pop("host", "")])), **overview}
    width = max(map(len, overview)) + 2
    result = [Line("", label.ljust(width), text) for label, text in overview.items()]
    details = list(_details(report))
    result += [Line("", "", ""), *details] if details else []
    result += [Line("", "", ""), verdict_line(report)]
    return [Line(line.mark, printable(line.label), printable(line.text)) for line in result]


def _marked(mark: str, label: str, text: str) -> Line:
    return Line(mark.ljust(6), label, text)


def _details(report: Report) -> Iterator[Line]:
    width = min(max((len(outcome.requirement) for outcome in report.requirements), default=0), 28)
    told: list[Finding] = []
    for outcome in report.requirements:
        label = outcome.requirement.ljust(width) + "   "
        if outcome.status == "unknown":
            yield _marked("????", label, f"not known: {outcome.reason}")
            continue
        yield _marked(STATUS_MARKS[outcome.status], label, f"found {outcome.detail or outcome.found}")
        if outcome.status == "unmet":
            yield from _causes(outcome, report.findings, told)
    for finding in report.findings:
        if finding not in told and finding.subject not in (outcome.requirement for outcome in report.requirements):
            yield _marked(SEVERITY_MARKS[finding.severity], "", finding.summary)
            yield from _advice(finding)


def _causes(outcome: Outcome, findings: list[Finding], told: list[Finding]) -> Iterator[Line]:
    causes = [item for item in findings if item.id in outcome.findings and item.id != "node.requirement-unmet"]
    for finding in causes:
        if finding in told:
            yield _marked("", "cause  ", f"as above    [{finding.id}]")
        else:
            told.append(finding)
            yield _marked("", "cause  ", finding.summary)
            yield from _advice(finding)
    if not causes:
        if not outcome.reason.startswith(f"wanted {outcome.requirement},"):
            yield _marked("", "cause  ", outcome.reason)
        if outcome.fix:
            yield _marked("", "fix    ", outcome.fix)


def _advice(finding: Finding) -> Iterator[Line]:
    if finding.severity != "info":
        for evidence in finding.evidence[:_MOST_EVIDENCE]:
            yield _marked("", "seen   ", evidence)
    label, text = ("waived ", finding.waiver) if finding.waiver else ("fix    ", finding.fix)
    yield _marked("", label, f"{text}    [{finding.id}]")


def verdict_line(report: Report) -> Line:
    total = len(report.requirements)
    met = sum(outcome.status == "met" for outcome in report.requirements)
    warnings = sum(finding.severity == "warn" for finding in report.findings)
    faults = sum(finding.severity == "fail" and finding.scope == "node" for finding in report.findings)
    counts = [f"{met} of {plural(total, 'requirement')} met" if total else "nothing required"]
    counts += [plural(count, noun) for count, noun in ((faults, "node fault"), (warnings, "warning")) if count]
    mark, words = {
        "pass": ("PASS", "fit"),
        "warn": ("WARN", "fit" if met == total and not faults else "let through by --warn-only"),
        "fail": ("FAIL", "not fit"),
        "unknown": ("UNKNOWN", "could not tell"),
    }[report.verdict]
    return Line(f"{mark}  ", "", f"{words}: {', '.join(counts)} ({report.duration_ms / 1000:.2f} s)")


def table(rows: Iterable[tuple[str, ...]], indent: str = "") -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells)

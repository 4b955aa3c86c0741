"""The report, defined once. docs/report.md describes the fields; new ones must have a default."""

from __future__ import annotations

from typing import Any, Literal

from .records import field, record

SCHEMA_VERSION = 1

Severity = Literal["info", "warn", "fail"]
Scope = Literal["node", "job"]
Verdict = Literal["pass", "warn", "fail", "unknown"]
Status = Literal["met", "unmet", "unknown"]
ProbeStatus = Literal["ok", "absent", "error", "timeout", "crashed", "skipped"]

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "warn": 0, "fail": 1, "unknown": 3}
EXIT_USAGE = 2


@record
class Finding:
    """Something wrong or worth knowing, with its cause and its fix."""

    id: str
    severity: Severity
    scope: Scope
    subject: str
    summary: str
    evidence: list[str]
    fix: str
    waiver: str = ""


@record
class Outcome:
    """How one requirement fared."""

    requirement: str
    status: Status
    found: bool | int | float | str | None
    reason: str
    findings: list[str]
    detail: str = ""
    fix: str = ""


@record
class ProbeResult:
    """What one probe read. After a timeout or a crash, `facts` holds what it had read until then."""

    status: ProbeStatus
    duration_ms: int
    facts: dict[str, Any] | None
    error: str = ""


@record
class HostInfo:
    """The machine that was read."""

    name: str


@record
class Report:
    """One run of preflight. Readers ignore fields that they do not know."""

    schema_version: int
    id: str
    created: str
    duration_ms: int
    host: HostInfo
    labels: dict[str, str]
    verdict: Verdict
    requirements: list[Outcome]
    findings: list[Finding]
    probes: dict[str, ProbeResult]
    mode: Scope = "job"
    version: str = ""
    summary: dict[str, str] = field(default_factory=dict)
    spokesman: str = ""

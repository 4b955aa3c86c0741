"""Fills in the fields that reports of release 0.1.0 lack.

That release gave reasons only as messages. This is the only part of the engine that depends on their wording.
"""

from __future__ import annotations

from . import reasons
from .report import NotChecked, ProbeResult, Report, Verdict

_REASONS_BY_PREFIX = {
    "not among --only": reasons.NOT_SELECTED,
    "named by --skip": reasons.EXCLUDED,
    "--node ignores the job": reasons.JOB_ONLY,
    "it needs the probe ": reasons.DEPENDENCY_SKIPPED,
    "the facts that it depends on ": reasons.UNDECIDED,
    "a cheaper check failed first": reasons.EARLIER_FAILURE,
    "its turn had not come": reasons.QUEUED,
    "had not ": reasons.NOT_FINISHED,
    "was not started, as an earlier run's ": reasons.STILL_STUCK,
    "could not run without the probe ": reasons.DEPENDENCY_FAILED,
    "could not start: ": reasons.START_FAILED,
}
_REASONS_BY_STATUS = {
    "skipped": reasons.NOT_REQUIRED,
    "timeout": reasons.DEADLINE,
    "error": reasons.EXCEPTION,
    "crashed": reasons.CRASHED,
}


def upgrade(report: Report) -> Report:
    """Adds reason codes, what was not checked, and the verdict before --warn-only to a report that has none."""
    if report.verdict_before_warn_only is not None:
        return report
    for name, result in report.probes.items():
        if not result.complete:
            result.reason = _reason(result)
            report.not_checked.append(NotChecked(name, result.reason, result.error, []))
    probes = {f"the probe {name} {result.error}": name for name, result in report.probes.items()}
    for outcome in report.requirements:
        outcome.probe = probes.get(outcome.reason, "")
    report.verdict_before_warn_only = _verdict_before_warn_only(report)
    return report


def _reason(result: ProbeResult) -> str:
    matches = (reason for prefix, reason in _REASONS_BY_PREFIX.items() if result.error.startswith(prefix))
    return next(matches, _REASONS_BY_STATUS[result.status])


def _verdict_before_warn_only(report: Report) -> Verdict:
    """Derives the verdict from the requirements and findings. It is "unknown" only if a requirement is."""
    statuses = {outcome.status for outcome in report.requirements}
    if report.verdict != "warn":
        return report.verdict
    if "unmet" in statuses or any(finding.severity == "fail" for finding in report.findings):
        return "fail"
    return "unknown" if "unknown" in statuses else "warn"

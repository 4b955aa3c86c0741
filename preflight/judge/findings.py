"""Turns observations into findings: decides how much each matters to this run, and links it to requirements."""

from __future__ import annotations

from collections.abc import Sequence

from ..model.report import Finding, Outcome, Severity
from ..model.waivers import Waiver
from ..plugin.faults import Observation
from . import run_faults
from .outcomes import Measured


def as_finding(seen: Observation, severity: Severity | None = None) -> Finding:
    fault, device = seen.fault, seen.device
    return Finding(
        id=fault.id,
        severity=severity or seen.severity,
        scope=fault.scope,
        subject=str(seen.subject) or (device.title if device else fault.id.partition(".")[0]),
        summary=str(seen.summary),
        evidence=[str(line) for line in seen.evidence],
        fix=str(seen.fix or ""),
        device=device.key if device else "",
        device_aliases=[name for name in device.names if name != device.key] if device else [],
        action=seen.action or fault.action_at(severity or seen.severity),
    )


def fold_symptoms(observations: list[Observation]) -> list[Observation]:
    """Moves each observation that is only a symptom of another into the evidence of that other."""
    causes = [observation for observation in observations if observation.fault.supersedes]
    folded_into: dict[int, Observation] = {}

    def root(seen: Observation) -> Observation:
        return root(folded_into[id(seen)]) if id(seen) in folded_into else seen

    for symptom in observations:
        for cause in causes:
            # Of faults that supersede each other, one must remain.
            if (
                symptom.fault.id in cause.fault.supersedes
                and _applies_to(cause, symptom)
                and root(cause) is not symptom
            ):
                folded_into[id(symptom)] = cause
                cause.evidence.append(symptom.summary)
                break
    return [seen for seen in observations if id(seen) not in folded_into]


def _applies_to(cause: Observation, symptom: Observation) -> bool:
    """Says whether the cause is about the symptom's device, or about the whole machine."""
    if cause.device and symptom.device:
        return cause.device.key == symptom.device.key
    return not (cause.device or cause.subject) or as_finding(cause).subject == as_finding(symptom).subject


def weigh(
    seen: Observation, measured: list[Measured], waivers: Sequence[Waiver], *, node: bool, whole_node: bool
) -> Finding | None:
    """Returns the finding for an observation, and adds it to the outcomes of the requirements that it bears on.

    Under --node, a flaw in the job's environment gives no finding unless it leaves a requirement unmet.
    """
    fault = seen.fault
    is_history = seen.severity == "info" and fault.severity == "fail"
    relevant = [] if is_history or (seen.out_of_reach and not node) else measured
    explained = [
        item for item in relevant if item.outcome.status == "unmet" and item.explained_by.intersection(fault.explains)
    ]
    affected = [item for item in relevant if item.affected_by.intersection(fault.affects)]
    if node and fault.scope == "job" and not explained:
        return None
    severity = seen.severity
    if explained:
        severity = "fail"
    elif severity == "fail" and not (fault.scope == "node" and (whole_node or affected)):
        severity = "warn"
    finding = as_finding(seen, severity)
    if waiver := next((waiver for waiver in waivers if waiver.covers(finding)), None):
        finding.severity, finding.action, finding.waiver = "info", "none", str(waiver)
    for item in explained:
        if not item.outcome.findings:
            item.outcome.reason, item.outcome.fix = finding.summary, finding.fix
    stopped = [item for item in affected if finding.severity == "fail" and item.outcome.status != "unmet"]
    for item in explained or stopped:
        if finding.id not in item.outcome.findings:
            item.outcome.findings.append(finding.id)
    return finding


def unmet_as_node_faults(outcomes: list[Outcome], findings: list[Finding]) -> list[Finding]:
    """Returns a node fault for each unmet requirement that no node fault explains. This is for --node."""
    node_faults = {finding.id for finding in findings if finding.scope == "node" and finding.severity == "fail"}
    added = []
    for outcome in outcomes:
        if outcome.status == "unmet" and node_faults.isdisjoint(outcome.findings):
            added.append(
                as_finding(run_faults.UNMET.seen(outcome.shortfall, subject=outcome.requirement, fix=outcome.fix))
            )
            outcome.findings.append(run_faults.UNMET.id)
    return added

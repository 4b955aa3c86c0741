"""The judging rules, as docs/requirements.md states them. Pure: facts in, verdict out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple

from . import engine_faults as own
from .errors import ProbeFailed, ProbeMissing, ProbeSkipped, Unknown, describe
from .facts import Facts
from .outcomes import TOO_MUCH, evaluate
from .plugin import Fault, Observation
from .registry import Registry
from .report import Finding, Outcome, Severity, Verdict
from .requirements import Requirement
from .waivers import Waiver

#: Wraps each call into a plug-in; the caller may use it to bound the call's time.
Guard = Callable[[], AbstractContextManager[object]]


class Policy(NamedTuple):
    strict: bool = False
    warn_only: bool = False
    waivers: Sequence[Waiver] = ()
    lapsed_waivers: Sequence[Waiver] = ()
    #: The user required nothing, so that every node fault counts, whatever --deep has added.
    unasked: bool = False
    #: --deep found no exercise that fits.
    nothing_deep: bool = False


class Judgement(NamedTuple):
    verdict: Verdict
    outcomes: list[Outcome]
    findings: list[Finding]
    #: A fault that would have failed the run was not ruled out.
    unchecked: bool


class _Judged(NamedTuple):
    outcome: Outcome
    #: The names under which a finding can be this requirement's cause, and those under which it touches it.
    causes: set[str]
    uses: set[str]


def judge(
    registry: Registry, facts: Facts, requirements: Sequence[Requirement], policy: Policy, guard: Guard = nullcontext
) -> Judgement:
    judged = [_judge_requirement(requirement, registry, facts, guard) for requirement in requirements]
    whole_node = facts.node or policy.unasked or not requirements
    used = {name for item in judged for name in item.uses}

    def would_fail(fault: Fault) -> bool:
        if policy.strict and fault.severity != "info":
            return fault.scope == "node" or not facts.node
        touched = whole_node or not used.isdisjoint(fault.explains + fault.touches)
        return fault.scope == "node" and fault.severity == "fail" and touched

    observations, gaps, unchecked = _run_checks(registry, facts, guard, would_fail, whole_node)
    gaps += [own.NOTHING_DEEP] if policy.nothing_deep else []
    observations = _root_causes(observations) + [own.lapsed(waiver) for waiver in policy.lapsed_waivers]
    observations += own.still_stuck(registry, facts)
    weighed = (_weigh(observation, judged, whole_node, facts.node, policy) for observation in observations)
    findings = [finding for finding in weighed if finding]
    outcomes = [item.outcome for item in judged]
    if facts.node:
        findings += _unmet_as_node_faults(outcomes, findings)

    failing = ("fail", "warn") if policy.strict else ("fail",)
    failed = any(finding.severity in failing for finding in findings)
    # What could not be looked at is never a failure in itself, not even under --strict.
    findings += [_finding(gap, gap.severity) for gap in own.trouble(registry, facts) + gaps]
    findings.sort(key=lambda finding: ("fail", "warn", "info").index(finding.severity))
    statuses = {outcome.status for outcome in outcomes}
    verdict: Verdict
    if failed or "unmet" in statuses:
        verdict = "fail"
    elif unchecked or "unknown" in statuses or (policy.strict and (registry.broken or policy.nothing_deep)):
        verdict = "unknown"
    else:
        verdict = "warn" if any(finding.severity == "warn" for finding in findings) else "pass"
    return Judgement("warn" if policy.warn_only and verdict != "pass" else verdict, outcomes, findings, unchecked)


def _judge_requirement(requirement: Requirement, registry: Registry, facts: Facts, guard: Guard) -> _Judged:
    names = {requirement.name, requirement.subject}
    uses = set(names)
    try:
        if requirement.name not in registry.measures:
            raise Unknown(f"nothing defines this name, and the plug-in {', '.join(registry.broken)} did not load")
        measure = registry.measures[requirement.name]
        with guard():
            uses.update(measure.uses(facts, requirement.argument) if callable(measure.uses) else measure.uses)
            outcome, reading = evaluate(requirement, measure.kind, measure.read(facts, requirement.argument))
        return _Judged(outcome, set() if TOO_MUCH in reading.blame else names.union(reading.blame), uses)
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, Unknown) else f"it could not be measured: {describe(error)}"
        return _Judged(Outcome(str(requirement), "unknown", None, reason, []), names, uses)


def _run_checks(
    registry: Registry, facts: Facts, guard: Guard, would_fail: Callable[[Fault], bool], whole_node: bool
) -> tuple[list[Observation], list[Observation], bool]:
    """What was seen, what could not be looked at, and whether that leaves the verdict open."""
    observations: list[Observation] = []
    gaps: dict[str, Observation] = {}
    unchecked = False
    for check in registry.checks:
        try:
            with guard():
                for observation in check.look(facts):
                    if not isinstance(observation, Observation):
                        raise TypeError(f"it gave {type(observation).__name__}, not the result of Fault.seen()")
                    observations.append(observation)
        except ProbeSkipped:
            continue
        except (Exception, SystemExit) as error:
            # A report from before a probe existed still answers the requirements that it has facts for.
            matters = any(map(would_fail, check.faults)) and (whole_node or not isinstance(error, ProbeMissing))
            unchecked |= matters
            if not isinstance(error, Unknown):
                gap = own.BROKEN_PLUGIN.seen(f"the check {check.look.__qualname__} failed: {describe(error)}")
                gaps[gap.summary] = gap
            elif not isinstance(error, ProbeFailed) and (matters or str(error) not in gaps):
                gaps[str(error)] = own.NOT_CHECKED.seen(f"not checked: {error}", severity="warn" if matters else "info")
    return observations, list(gaps.values()), unchecked


def _root_causes(observations: list[Observation]) -> list[Observation]:
    """Fold each symptom into the evidence of its cause."""
    causes = [observation for observation in observations if observation.fault.supersedes]
    kept = []
    for symptom in observations:
        for cause in causes:
            if symptom.fault.id in cause.fault.supersedes and cause.subject in ("", symptom.subject):
                cause.evidence.append(symptom.summary)
                break
        else:
            kept.append(symptom)
    return kept


def _weigh(seen: Observation, judged: list[_Judged], whole_node: bool, node: bool, policy: Policy) -> Finding | None:
    """Decide what an observation means for this run, and attach it to the requirements that it bears on."""
    fault = seen.fault
    in_reach = [] if seen.out_of_reach and not node else judged
    in_reach = [] if seen.severity == "info" and fault.severity == "fail" else in_reach  # history causes nothing
    broken = [item for item in in_reach if item.outcome.status == "unmet" and item.causes & set(fault.explains)]
    touched = [item for item in in_reach if item.uses.intersection(fault.explains + fault.touches)]
    if node and fault.scope == "job" and not broken:
        return None
    severity = seen.severity
    if broken:
        severity = "fail"
    elif severity == "fail" and not (fault.scope == "node" and (whole_node or touched)):
        severity = "warn"
    finding = _finding(seen, severity)
    waiver = next((waiver for waiver in policy.waivers if waiver.covers(finding)), None)
    if waiver:
        finding.severity, finding.waiver = "info", str(waiver)
    for item in broken:
        if not item.outcome.findings:
            item.outcome.reason, item.outcome.fix = finding.summary, finding.fix
    for item in broken or [item for item in touched if finding.severity == "fail" and item.outcome.status != "unmet"]:
        if finding.id not in item.outcome.findings:
            item.outcome.findings.append(finding.id)
    return finding


def _finding(seen: Observation, severity: Severity) -> Finding:
    evidence = [str(line) for line in seen.evidence]
    subject = str(seen.subject) or seen.fault.id.partition(".")[0]
    return Finding(seen.fault.id, severity, seen.fault.scope, subject, str(seen.summary), evidence, str(seen.fix))


def _unmet_as_node_faults(outcomes: list[Outcome], findings: list[Finding]) -> list[Finding]:
    node_faults = {finding.id for finding in findings if finding.scope == "node" and finding.severity == "fail"}
    added = []
    for outcome in outcomes:
        if outcome.status == "unmet" and node_faults.isdisjoint(outcome.findings):
            summary = f"wanted {outcome.requirement}, found {outcome.detail}"
            added.append(_finding(own.UNMET.seen(summary, subject=outcome.requirement, fix=outcome.fix), "fail"))
            outcome.findings.append(own.UNMET.id)
    return added


def summarise(registry: Registry, facts: Facts, guard: Guard = nullcontext) -> dict[str, str]:
    """The overview's lines, by label. A part that cannot be told is left out; the findings say why."""
    lines: dict[str, list[str]] = {}
    for part in sorted(registry.summaries, key=lambda part: part.order):
        with suppress(Exception, SystemExit), guard():
            if text := part.describe(facts):
                lines.setdefault(part.label, []).append(str(text))
    return {label: ", ".join(parts) for label, parts in lines.items()}

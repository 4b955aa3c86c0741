"""What is worked out from a report as it arrives, so that no view of the fleet need open ten thousand of them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from .. import __version__
from ..errors import Unknown, describe
from ..facts import NOT_CHOSEN, Facts
from ..outputs.problems import cut, problems
from ..outputs.text import printable
from ..plugin import Measure, Portrait
from ..registry import Registry
from ..report import Report
from .stored import NodeFacts, compact

_MOST_CAUSES = 20
#: Tags a node whose report comes from a run with --only, which may have looked past its fault.
NARROW = "|narrow|"


def portray(registry: Registry, facts: Facts) -> Portrait:
    parts = []
    for portrayer in registry.portrayers:
        with suppress(Exception):  # facts that are missing or odd only leave their part out
            parts += [part] if (part := portrayer.portray(facts)) else []
    return Portrait(
        printable(" + ".join(part.kind for part in parts if part.kind)),
        printable(" + ".join(part.model for part in parts if part.model)),
        {name: printable(value) for part in parts for name, value in part.traits.items() if value},
        [row for part in parts for row in part.devices],
        {
            name: value
            for part in parts
            for name, value in part.gauges.items()
            if value is not None and abs(value) < 1e18
        },
    )


def read(measure: Measure, facts: Facts, argument: str) -> Any:
    """A reading as JSON would hold it, or the reason why it is unknown."""
    try:
        return measure.read(facts, argument)[:3]
    except Exception as error:
        return str(error) if isinstance(error, Unknown) else f"it could not be measured: {describe(error)}"


def worst_problem(report: Report | None) -> str:
    if report is None:
        return "the report is of a newer schema; upgrade the collector to read it"
    return next((cut(str(problem), 300) for problem in problems(report)), "")


def tag(kind: str, value: str) -> str:
    return f"|{kind} {compact(value)}|"


def node_columns(
    registry: Registry, report: Report | None, text: str
) -> tuple[dict[str, str], dict[str, float | None]]:
    """The derived columns of a node's row, and the gauges of its report."""
    if report is None:
        return {"kind": "", "model": "", "tags": "", "causes": "[]", "traits": "{}", "readings": "{}"}, {}
    facts = NodeFacts(registry.probe_names, text)
    portrait = portray(registry, facts)
    alarms = {item.id: item for item in reversed(report.findings) if item.severity != "info"}
    causes = [[cut(printable(text), 300) for text in (item.id, item.severity, item.fix)] for item in alarms.values()]
    tags = [tag("finding", name) for name in alarms] + [tag("label", "=".join(pair)) for pair in report.labels.items()]
    tags += [NARROW] if any(probe.error == NOT_CHOSEN for probe in report.probes.values()) else []
    quick = (measure for measure in registry.measures.values() if not (measure.argument or measure.job_only))
    readings = {"": __version__, **{measure.name: read(measure, facts, "") for measure in quick}}
    columns = {
        "kind": portrait.kind,
        "model": portrait.model,
        "tags": "".join(tags),
        "traits": compact(portrait.traits),
    }
    return {**columns, "causes": compact(causes[-_MOST_CAUSES:]), "readings": compact(readings)}, dict(portrait.gauges)

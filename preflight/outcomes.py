"""Holds one requirement against its reading."""

from __future__ import annotations

from collections.abc import Mapping

from .plugin import Reading
from .report import Outcome
from .requirements import Requirement
from .values import UNLIMITED, Kind, Value

#: In a reading's blame: there is more than was wanted, which no finding explains.
TOO_MUCH = ""


def evaluate(requirement: Requirement, kind: Kind, reading: Reading) -> tuple[Outcome, Reading]:
    if isinstance(reading.value, Mapping):
        values = dict(reading.value)
    else:
        values = {} if reading.value is None else {"": reading.value}
    missed = {label: value for label, value in values.items() if not _holds(requirement, kind, value)}
    shown = missed or values
    found = next(iter(shown.values()), None)
    detail = _detail(kind, shown, len(values), reading.detail)
    if values and not missed:
        return Outcome(str(requirement), "met", _plain(found), "", [], detail), reading
    if found is not None and requirement.op and ">" in kind.operators and kind.holds(found, ">=", requirement.wanted):
        reading = Reading(reading.value, blame=(TOO_MUCH,))  # causes and fixes all speak of too little
    slip = kind.near_miss(found, requirement.op, requirement.typed) if found is not None else ""
    reason = slip or reading.cause or f"wanted {requirement}, found {detail}"
    return Outcome(str(requirement), "unmet", _plain(found), reason, [], detail, "" if slip else reading.fix), reading


def _holds(requirement: Requirement, kind: Kind, value: Value) -> bool:
    return kind.holds(value, requirement.op, requirement.wanted) if requirement.op else bool(value)


def _plain(found: Value | None) -> Value | None:
    return "unlimited" if found == UNLIMITED else found


def _detail(kind: Kind, values: dict[str, Value], total: int, template: str) -> str:
    if template and not template.startswith("{}"):
        return template
    groups: dict[str, list[str]] = {}
    for label, value in values.items():
        groups.setdefault(("yes" if value else "no") if isinstance(value, bool) else kind.show(value), []).append(label)
    parts = [text if len(labels) == total else f"{text} on {', '.join(labels)}" for text, labels in groups.items()]
    return ("; ".join(parts) or "none") + template[2:]

"""`preflight init`: a config that asks of other machines what this one has."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping

from .config import NODE_CONFIG, Settings
from .errors import Unknown, UsageError
from .facts import Facts
from .gate import Gate
from .outputs.text import printable, render
from .plugin import Measure, first_line
from .registry import Registry

_ENDING = """
# Exercises prove that the devices work, and take seconds.
# [profiles.thorough]    # preflight --profile thorough
# deep = true

# [[waivers]]
# id = "the id of a finding"
# reason = "why it may stand"
# expires = {year}-12-31
"""


def write_config(path: str, settings: Settings, registry: Registry) -> tuple[str, int]:
    gate = Gate(settings, registry, time.monotonic())
    report = gate.run()
    if report.verdict not in ("pass", "warn"):
        return f"{render(report)}\nNothing was written: start from a machine that is fit.\n", 1
    rows = list(_requirements(registry, gate.facts))
    width = max((len(text) for text, _ in rows), default=0)
    text = (
        f"# What {printable(report.host.name)} had on {report.created[:10]}. Loosen or remove what is not needed.\n"
        "# `preflight list` shows every name.\nrequire = [\n"
        + "".join(f"    {text.ljust(width)}  # {meaning}\n" for text, meaning in rows)
        + "]\n"
        + _ENDING.format(year=report.created[:4])
    )
    if path == "-":
        return text, 0
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}; name another file, or - to print it") from None
    return f"wrote {path}" + (f"; --node reads it from {NODE_CONFIG}\n" if settings.node else "\n"), 0


def _requirements(registry: Registry, facts: Facts) -> Iterator[tuple[str, str]]:
    for name, measure in sorted(registry.measures.items()):
        if measure.baseline and (comparison := _comparison(measure, facts)) is not None:
            yield json.dumps(name + comparison) + ",", first_line(measure.read)


def _comparison(measure: Measure, facts: Facts) -> str | None:
    """What the least of this machine's devices meets. None if it lacks the thing."""
    try:
        value = measure.read(facts, "").value
    except Unknown:
        return None
    values = list(value.values()) if isinstance(value, Mapping) else [value]
    if not values or not all(values):
        return None
    kind = measure.kind
    for candidate in filter(None, map(kind.at_least, values)):
        if all(kind.holds(other, ">=", kind.parse(candidate)) for other in values):
            return f">={candidate}"
    return None if kind.operators else ""

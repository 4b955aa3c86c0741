"""Reads saved reports. Importing this module loads pydantic."""

from __future__ import annotations

import json
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from .config import read_text
from .errors import UsageError
from .facts import Facts
from .registry import Registry
from .report import SCHEMA_VERSION, ProbeResult, Report


def schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **TypeAdapter(Report).json_schema()}


def load(path: str) -> Report:
    return parse(read_text("/dev/stdin" if path == "-" else path), path)


def parse(text: str, path: str) -> Report:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not a JSON report: {error}") from None
    version = document.get("schema_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise UsageError(f"{path}: the report has schema version {version}; upgrade preflight to read it")
    try:
        return TypeAdapter(Report).validate_python(document)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "top level"
        raise UsageError(f"{path}: not a preflight report: {place}: {problem['msg']}") from None


def restore(report: Report, registry: Registry, facts: Facts) -> None:
    """Give the facts their types again. Facts that do not fit theirs stay in the report, and count as missing."""
    for name, result in report.probes.items():
        facts.record(
            name, result, typed_facts(registry.probes[name].facts, result) if name in registry.probes else None
        )


def typed_facts(kind: type, result: ProbeResult) -> object:
    try:
        return None if result.facts is None else adapter(kind).validate_python(result.facts)
    except ValidationError:
        return None


@cache
def adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)

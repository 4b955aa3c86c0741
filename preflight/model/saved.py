"""Reads saved reports. Importing this module loads pydantic."""

from __future__ import annotations

import json
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from .errors import UsageError
from .report import SCHEMA_VERSION, Report
from .text import read_text
from .upgrade import upgrade


@cache
def adapter(kind: type) -> TypeAdapter[Any]:
    """Returns pydantic's validator for a dataclass, building it once."""
    return TypeAdapter(kind)


def load_report(path: str) -> Report:
    """Reads a report from a file, or from stdin if the path is -. Raises UsageError."""
    return parse_report(read_text("/dev/stdin" if path == "-" else path), path)


def parse_report(text: str, source: str) -> Report:
    """Parses a report's JSON. Raises UsageError, with `source` at the start of the message."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source}: not a JSON report: {error}") from None
    version = document.get("schema_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise UsageError(f"{source}: the report has schema version {version}; upgrade preflight to read it")
    try:
        return report_from(document)
    except ValidationError as error:
        raise UsageError(f"{source}: {why_not_a_report(error)}") from None


def report_from(document: object) -> Report:
    """Builds a report from parsed JSON of this or an earlier release. Raises ValidationError."""
    return upgrade(adapter(Report).validate_python(document))


def why_not_a_report(error: ValidationError) -> str:
    """Formats the first validation error as one line."""
    problem = error.errors()[0]
    return f"not a preflight report: {'.'.join(map(str, problem['loc'])) or 'top level'}: {problem['msg']}"

"""Formats: pure functions from a report to text."""

from __future__ import annotations

import json
from collections.abc import Callable

from ..report import Report
from . import text


def _json(report: Report) -> str:
    return json.dumps(report, default=vars, indent=2) + "\n"


FORMATS: dict[str, Callable[[Report], str]] = {"text": text.render, "json": _json}

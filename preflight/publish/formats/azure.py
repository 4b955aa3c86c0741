"""The text format, followed by annotations for Azure Pipelines."""

from __future__ import annotations

from ...model.report import Report
from . import text
from ._ci import ci_annotations

_ESCAPES = str.maketrans({"%": "%AZP25", "\n": "%0A", "\r": "%0D"})


def render(report: Report) -> str:
    commands = (logging_command(f"task.logissue type={kind}", message) for kind, _, message in ci_annotations(report))
    return text.render(report) + "".join(commands)


def logging_command(name: str, value: str) -> str:
    return f"##vso[{name}]{value.translate(_ESCAPES)}\n"

"""The text format, followed by annotations for GitHub Actions."""

from __future__ import annotations

from ...model.report import Report
from . import text
from ._ci import ci_annotations

_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def render(report: Report) -> str:
    return text.render(report) + "".join(
        f"::{kind} title={f'preflight: {title}'.translate(_PROPERTY_ESCAPES)}::{message.translate(_MESSAGE_ESCAPES)}\n"
        for kind, title, message in ci_annotations(report)
    )

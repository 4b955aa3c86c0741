"""The text, followed by annotations for GitHub Actions or Azure Pipelines."""

from __future__ import annotations

from collections.abc import Iterator

from ..report import Report
from . import text
from .problems import cut, decisive, problems

#: GitHub drops annotations beyond ten of a type, and cuts each at 4096 characters.
_MOST = 10
_MOST_BYTES = 3000

_GITHUB_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_GITHUB_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})
_AZURE = str.maketrans({"%": "%AZP25", "\n": "%0A", "\r": "%0D"})


def _annotations(report: Report) -> Iterator[tuple[str, str, str]]:
    """Type, title and message. A run that passes has no errors; one that fails has at least one."""
    found = [] if report.spokesman else problems(report)
    passed = report.verdict in ("pass", "warn")
    errors = [] if passed else decisive(found)
    for kind, items in (("error", errors), ("warning", [item for item in found if item not in errors])):
        for item in items[:_MOST]:
            yield kind, item.title, cut(item.with_fix("\n"), _MOST_BYTES)


def github(report: Report) -> str:
    return text.render(report) + "".join(
        f"::{kind} title={f'preflight: {title}'.translate(_GITHUB_PROPERTY)}::{message.translate(_GITHUB_MESSAGE)}\n"
        for kind, title, message in _annotations(report)
    )


def azure(report: Report) -> str:
    commands = (azure_command(f"task.logissue type={kind}", message) for kind, _, message in _annotations(report))
    return text.render(report) + "".join(commands)


def azure_command(name: str, value: str) -> str:
    return f"##vso[{name}]{value.translate(_AZURE)}\n"

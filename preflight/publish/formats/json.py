"""The report as JSON."""

from __future__ import annotations

import json

from ...model.report import Report


def render(report: Report) -> str:
    # The escape leaves the value unchanged, and ensures that no CI system runs ##[ or ##vso[ as a command.
    return json.dumps(report, default=vars, indent=2).replace("##", "#\\u0023") + "\n"

"""The report as JSON."""

from __future__ import annotations

import json

from ...model.report import Report


def render(report: Report) -> str:
    # The same value, spelled so that no CI system takes ##[ or ##vso[ in its log for a command.
    return json.dumps(report, default=vars, indent=2).replace("##", "#\\u0023") + "\n"

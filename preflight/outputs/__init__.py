"""Formats: pure functions from a report to text. Each module loads only when it is asked for."""

from __future__ import annotations

from importlib import import_module

from ..report import EXIT_CODES, EXIT_USAGE, Report

FORMATS = {
    "text": "text.render",
    "json": "json.render",
    "github": "ci.github",
    "azure": "ci.azure",
    "junit": "junit.render",
    "markdown": "markdown.render",
    "prometheus": "prometheus.render",
    "nagios": "short.nagios",
    "npd": "short.npd",
    "line": "short.line",
}

#: Whoever reads these formats from stdout has exit codes of its own. `usage` is for a mistake of the caller's.
OWN_EXIT_CODES = {
    "nagios": {"pass": 0, "warn": 1, "fail": 2, "unknown": 3, "usage": 3},
    "npd": {"pass": 0, "warn": 0, "fail": 1, "unknown": 3, "usage": EXIT_USAGE},
    # The verdict is in the metrics, and `preflight >new && mv new preflight.prom` must go on.
    "prometheus": {"pass": 0, "warn": 0, "fail": 0, "unknown": 0, "usage": EXIT_USAGE},
}


def render(format_name: str, report: Report) -> str:
    module, function = FORMATS[format_name].split(".")
    text: str = getattr(import_module(f"{__name__}.{module}"), function)(report)
    return text


def exit_code(format_name: str, report: Report, for_node_fault: int | None) -> int:
    if format_name in OWN_EXIT_CODES:
        return OWN_EXIT_CODES[format_name][report.verdict]
    node_fault = any(finding.scope == "node" and finding.severity == "fail" for finding in report.findings)
    return for_node_fault if for_node_fault and node_fault and report.verdict == "fail" else EXIT_CODES[report.verdict]

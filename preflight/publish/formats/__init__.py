"""The output formats, one per module, named as in --format. A module is imported only when its format is used.

A module defines `render(report)`, a pure function that returns text. If the format's consumer expects its own exit
codes, it also defines `EXIT_CODES`, by verdict and for "usage". If the consumer reads only stdout, it defines
`render_error(message)`.
"""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from ...model.modules import module_names
from ...model.report import EXIT_CODES, EXIT_USAGE, Report

FORMATS = module_names(__path__)


def load_format(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def render(format_name: str, report: Report) -> str:
    text: str = load_format(format_name).render(report)
    return text


def has_own_exit_codes(format_name: str) -> bool:
    return format_name in FORMATS and hasattr(load_format(format_name), "EXIT_CODES")


def exit_codes(format_name: str) -> dict[str, int]:
    """Returns the exit code for each verdict, and for "usage", when this format is on stdout."""
    return {"usage": EXIT_USAGE, **{str(verdict): code for verdict, code in EXIT_CODES.items()}} | getattr(
        load_format(format_name), "EXIT_CODES", {}
    )


def exit_code(format_name: str, report: Report, for_node_fault: int | None) -> int:
    """Returns the exit code for a report. `for_node_fault` is the value of --node-fault-exit."""
    node_fault = any(finding.scope == "node" and finding.severity == "fail" for finding in report.findings)
    if for_node_fault and node_fault and report.verdict == "fail" and not has_own_exit_codes(format_name):
        return for_node_fault
    return exit_codes(format_name)[report.verdict]

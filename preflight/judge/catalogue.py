"""The list of every kind of finding."""

from __future__ import annotations

from ..plugin.faults import Fault
from ..plugin.registry import Registry
from . import run_faults

_CATEGORIES = {
    ("node", "fail"): "a node fault",
    ("node", "warn"): "a warning about the node",
    ("node", "info"): "a note about the node",
    ("job", "warn"): "a flaw in the job's environment",
    ("job", "fail"): "a flaw in the job's environment",
    ("job", "info"): "a note about the job's environment",
}


def catalogue(registry: Registry) -> list[Fault]:
    """Returns the faults of all subjects and of the run itself, sorted by id."""
    return sorted([*registry.faults.values(), *run_faults.ALL], key=lambda fault: fault.id)


def category(fault: Fault) -> str:
    """Describes a fault's scope and severity."""
    return _CATEGORIES[fault.scope, fault.severity]


weight = category  # its name in 0.1.0

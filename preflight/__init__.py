"""Says whether a GPU job can run on this machine. The names here are the public API; see docs/plugins.md."""

from .api import CALLER_VARIABLE, NotFit, check, require
from .errors import PreflightError, Unknown, UsageError
from .facts import Facts, Threshold
from .host import Completed, Host
from .plugin import Argument, Fault, Observation, Portrait, Reading, detects, measure, portrait, probe, summary
from .records import field, record
from .report import Finding, Outcome, ProbeResult, Report, Severity
from .values import (
    COUNT,
    FLAG,
    NUMBER,
    RATE,
    SIZE,
    TEXT,
    UNLIMITED,
    VERSION,
    Kind,
    Value,
    duration,
    plural,
    version_numbers,
    whole_number,
)

__version__ = "0.1.0"

__all__ = [
    "CALLER_VARIABLE",
    "COUNT",
    "FLAG",
    "NUMBER",
    "RATE",
    "SIZE",
    "TEXT",
    "UNLIMITED",
    "VERSION",
    "Argument",
    "Completed",
    "Facts",
    "Fault",
    "Finding",
    "Host",
    "Kind",
    "NotFit",
    "Observation",
    "Outcome",
    "Portrait",
    "PreflightError",
    "ProbeResult",
    "Reading",
    "Report",
    "Severity",
    "Threshold",
    "Unknown",
    "UsageError",
    "Value",
    "check",
    "detects",
    "duration",
    "field",
    "measure",
    "plural",
    "portrait",
    "probe",
    "record",
    "require",
    "summary",
    "version_numbers",
    "whole_number",
]

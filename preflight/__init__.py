"""Says whether a GPU job can run on this machine. The names here are the public API; see docs/plugins.md."""

from .errors import PreflightError, Unknown, UsageError
from .facts import Facts, Threshold
from .host import Completed, Host
from .plugin import Argument, Fault, Observation, Reading, check, measure, probe, summary
from .records import field, record
from .report import Finding, Outcome, ProbeResult, Report, Severity
from .values import COUNT, FLAG, NUMBER, RATE, SIZE, TEXT, UNLIMITED, VERSION, Kind, Value, plural, version_numbers

__version__ = "0.1.0"

__all__ = [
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
    "Observation",
    "Outcome",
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
    "field",
    "measure",
    "plural",
    "probe",
    "record",
    "summary",
    "version_numbers",
]

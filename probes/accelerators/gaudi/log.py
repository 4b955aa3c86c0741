"""The resets that habanalabs writes to the kernel log."""

from __future__ import annotations

from collections.abc import Iterator

from preflight import Facts, Fault, Observation, detects

from ...host.kernel_log.reader import AT, LogPattern, LogPatterns
from ...host.kernel_log.rules import observe_resets

_RESET = ("gaudi",)
_PREFIX = rf"(?:habanalabs|accel) (?:{AT}|(?P<name>hl[0-9]+|accel[0-9]+)):.*"
HABANALABS_LINES = LogPatterns(
    [b"habanalabs", b"accel"],
    LogPattern("reset", _PREFIX + r"(?:Going to reset device|Performing hard reset)", _RESET, "event"),
    LogPattern("reset", _PREFIX + r"Failed to reset", _RESET, "failed"),
    LogPattern("reset", _PREFIX + r"Successfully finished resetting", _RESET, "recovered"),
    LogPattern("habanalabs: ", r"habanalabs: loading driver", _RESET, "reset"),
)

GAUDI_RESET = Fault(
    "gaudi.reset",
    "node",
    "fail",
    "habanalabs had to hard-reset a card. If the log shows that the reset succeeded, it only warns.",
    "drain the node and reload the driver; have the card tested if resets keep coming",
    errors=("Failed to reset! Device is NOT usable",),
    touches=("hpus",),
    action="reset-gpu",
)


@detects(GAUDI_RESET)
def check_gaudi_resets(facts: Facts) -> Iterator[Observation]:
    return observe_resets(facts, "gaudi", GAUDI_RESET)

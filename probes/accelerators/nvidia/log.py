"""What the NVIDIA driver writes to the kernel log: the Xids of GPUs, and the SXids of NVSwitches."""

from __future__ import annotations

from collections.abc import Iterator

from preflight import DeviceId, Facts, Fault, Kind, Observation, Threshold, detects

from ...host.kernel_log.reader import AT, Event, LogPattern, LogPatterns
from ...host.kernel_log.rules import observe_events, when_and_how_often
from .xids import ALWAYS_FATAL_SXIDS, FATAL_SXID, OTHER_SXID, UNLISTED_XID, XIDS

_XID = ("xid",)
NVIDIA_LINES = LogPatterns(
    [b"NVRM: ", b"SXid", b"GPU re"],
    LogPattern("Xid", rf"NVRM: Xid \((?:PCI:)?{AT}[^)]*\): 154,.* to 0x0 ", _XID, "reset"),
    LogPattern("Xid", rf"NVRM: Xid \((?:PCI:)?{AT}[^)]*\): (?P<code>[0-9]{{1,5}})\b", _XID, "event"),
    LogPattern("SXid", rf"SXid \((?:PCI:)?{AT}\): (?P<code>[0-9]{{1,5}}), (?!Severity|Data)", ("sxid",), "event"),
    # Some drivers log a fall off the bus with Xid 79, some without, and some both ways.
    LogPattern("fallen", rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{AT}.*fallen off the bus", _XID, "mention", 79),
    # This form continues on the next line.
    LogPattern("The NVIDIA GPU", rf"NVRM: The NVIDIA GPU {AT}\s*$", _XID, "mention", 79),
    LogPattern("NVRM: loading", r"NVRM: loading NVIDIA", ("xid", "sxid"), "reset"),
    LogPattern("GPU reset", rf"GPU reset (?:executed|succeeded|done)\W.*?{AT}", _XID, "reset"),
)


class _Codes(Kind):
    """A list of Xid numbers, as a threshold."""

    def parse(self, text: str) -> set[int]:
        codes = text.replace(",", " ").split()
        if not all(code.isascii() and code.isdecimal() for code in codes):
            raise ValueError("expected a list of Xid numbers, such as [109, 121]")
        return set(map(int, codes))


MORE_FATAL = Threshold("xid.fatal", _Codes(), "", "Xid codes to treat as fatal, whatever their class.")
HARMLESS = Threshold("xid.harmless", _Codes(), "", "Xid codes to treat as an application's, whatever their class.")


def _xid_cases(category: str) -> dict[str, tuple[str, str]]:
    return {f"Xid {number}": (code.meaning, code.fix) for number, code in XIDS.items() if code.category == category}


XID_FATAL = Fault(
    "nvidia.xid-fatal",
    "node",
    "fail",
    "The driver logged an Xid that needs a reset or a reboot. It counts even if the GPU answers again, until the "
    "log shows a reset or a driver load, or the event is older than the window.",
    "drain the node, and reset the GPU or reboot",
    errors=("GPU has fallen off the bus", "Timeout waiting for RPC response from GSP"),
    touches=("gpus",),
    cases=lambda: _xid_cases("fatal"),
    action="reset-gpu",
)
XID_NOTABLE = Fault(
    "nvidia.xid",
    "node",
    "warn",
    "The driver logged an Xid that the hardware handled, or one that preflight does not know.",
    "nothing now; have the GPU tested if it keeps coming",
    cases=lambda: _xid_cases("notable"),
    action="none",
)
XID_APPLICATION = Fault(
    "nvidia.xid-application",
    "node",
    "info",
    "The driver logged an Xid that a program caused, or that harmed only that program.",
    "nothing, for the node",
    cases=lambda: _xid_cases("application"),
)
SXID = Fault(
    "nvidia.sxid",
    "node",
    "fail",
    "An NVSwitch logged an error. One that it does not call fatal only warns.",
    FATAL_SXID.fix,
    errors=("SXid",),
    touches=("gpus",),
    action="reboot",
)


@detects(XID_FATAL, XID_NOTABLE, XID_APPLICATION)
def check_xids(facts: Facts) -> Iterator[Observation]:
    return observe_events(facts, "xid", _describe_xid)


@detects(SXID)
def check_sxids(facts: Facts) -> Iterator[Observation]:
    return observe_events(facts, "sxid", _describe_sxid)


def _describe_xid(facts: Facts, event: Event, device: DeviceId) -> Observation:
    code = XIDS.get(event.code or 0, UNLISTED_XID)
    category = "fatal" if event.said_fatal and event.code in range(144, 151) else code.category
    fix, action = code.fix, code.action
    if event.code == 154 and "Drain P2P" in event.line:
        category = "notable"
    elif event.code == 154 and "Reboot" in event.line:
        action = "reboot"
    if event.code in facts.threshold(MORE_FATAL) and category != "fatal":
        category, fix, action = "fatal", XID_FATAL.fix, XID_FATAL.default_action
    elif event.code in facts.threshold(HARMLESS) - facts.threshold(MORE_FATAL):
        category, action = "application", "none"
    fault = {"fatal": XID_FATAL, "notable": XID_NOTABLE, "application": XID_APPLICATION}[category]
    summary = f"{device.title} logged Xid {event.code} ({code.meaning}){when_and_how_often(event)}"
    return fault.seen(summary, fix=fix, action=action)


def _describe_sxid(facts: Facts, event: Event, device: DeviceId) -> Observation:
    code = FATAL_SXID if event.said_fatal or event.code in ALWAYS_FATAL_SXIDS else OTHER_SXID
    summary = f"the NVSwitch at {device.title} logged SXid {event.code} ({code.meaning}){when_and_how_often(event)}"
    return SXID.seen(summary, fix=code.fix, action=code.action, severity=None if code is FATAL_SXID else "warn")

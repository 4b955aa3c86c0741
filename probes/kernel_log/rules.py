"""What the events in the kernel log mean for the node."""

from __future__ import annotations

from collections.abc import Iterator

from preflight import NUMBER, Facts, Fault, Kind, Observation, Threshold, detects, duration

from .. import amd
from ..gaudi.reader import Gaudi
from ..gaudi.rules import visible_cards
from ..nvidia.health import answered, identify
from ..nvidia.inventory import in_reach, is_confined, is_present
from ..pci import on_bus
from .reader import Event, KernelLog
from .xids import ALWAYS_FATAL_SXIDS, FATAL_SXID, OTHER_SXID, UNLISTED_XID, XIDS, Code


class _Codes(Kind):
    def parse(self, text: str) -> set[int]:
        codes = text.replace(",", " ").split()
        if not all(code.isascii() and code.isdecimal() for code in codes):
            raise ValueError("expected a list of Xid numbers, such as [109, 121]")
        return set(map(int, codes))


WINDOW = Threshold("kernel_log.window_hours", NUMBER, "24", "Events in /dev/kmsg older than this are history.")
MORE_FATAL = Threshold("xid.fatal", _Codes(), "", "Xid codes to treat as fatal, whatever their class.")
HARMLESS = Threshold("xid.harmless", _Codes(), "", "Xid codes to treat as an application's, whatever their class.")


def _xid_cases(category: str) -> dict[str, tuple[str, str]]:
    return {f"Xid {number}": (code.meaning, code.action) for number, code in XIDS.items() if code.category == category}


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
)
XID_NOTABLE = Fault(
    "nvidia.xid",
    "node",
    "warn",
    "The driver logged an Xid that the hardware handled, or one that preflight does not know.",
    "nothing now; have the GPU tested if it keeps coming",
    cases=lambda: _xid_cases("notable"),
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
    FATAL_SXID.action,
    errors=("SXid",),
    touches=("gpus",),
)
AER = Fault(
    "pci.aer-fatal",
    "node",
    "fail",
    "A PCIe link had a fatal error. If the kernel recovered the link, it only warns.",
    "drain the node and reboot it; if this returns, have the slot, the riser and the card inspected",
    errors=("PCIe Bus Error: severity=Uncorrected (Fatal)",),
    touches=("gpus", "hpus"),
)
AMD_RESET = Fault(
    "amd.reset",
    "node",
    "fail",
    "amdgpu had to reset a GPU. If the log shows that the reset succeeded, it only warns.",
    "drain the node and reboot it; have the GPU tested if resets keep coming",
    errors=("amdgpu: GPU reset begin",),
    touches=("gpus",),
)
GAUDI_RESET = Fault(
    "gaudi.reset",
    "node",
    "fail",
    "habanalabs had to hard-reset a card. If the log shows that the reset succeeded, it only warns.",
    "drain the node and reload the driver; have the card tested if resets keep coming",
    errors=("Failed to reset! Device is NOT usable",),
    touches=("hpus",),
)
UNREADABLE = Fault(
    "kernel-log.not-checked",
    "node",
    "info",
    "The kernel log cannot be read, as is usual in a container or without root, so Xids and resets are not checked.",
    "run as root or with CAP_SYSLOG, with /dev/kmsg passed in; or give a saved log with --kernel-log",
)


def _xid(facts: Facts, event: Event) -> tuple[Fault, Code]:
    code = XIDS.get(event.code or 0, UNLISTED_XID)
    category = "fatal" if event.said_fatal and event.code in range(144, 151) else code.category
    if event.code == 154 and "Drain P2P" in event.line:
        category = "notable"
    if event.code in facts.threshold(MORE_FATAL):
        category, code = "fatal", code._replace(action=code.action if category == "fatal" else XID_FATAL.fix)
    elif event.code in facts.threshold(HARMLESS):
        category = "application"
    return {"fatal": XID_FATAL, "notable": XID_NOTABLE, "application": XID_APPLICATION}[category], code


def _locate(facts: Facts, address: str) -> tuple[str, bool]:
    """A device's name for people, and whether the job can see it."""
    gpus, radeons, gaudi = answered(facts), facts.partial(amd.Amd), facts.partial(Gaudi)
    for gpu in gpus:
        if address in (name := identify(facts, gpu)):
            return name, in_reach(facts, gpu) and not gpu.withheld
    for radeon in radeons.gpus if radeons else []:
        if radeon.address == address:
            return radeon.title, amd.is_counted(facts) and radeon in amd.visible_gpus(facts)
    for card in gaudi.cards if gaudi else []:
        if address in (card.address, f"hl{card.index}", f"accel{card.index}"):
            return card.title, card in visible_cards(facts)
    # The log is the whole host's: a card that this job was not given is a neighbour's.
    neighbours = any(card.address == address for card in on_bus(facts)) and bool(gpus) and is_confined(facts)
    return address, not neighbours


def _observe(facts: Facts, event: Event) -> Observation:
    name, reachable = _locate(facts, event.device)
    when = "" if event.age_seconds is None else f" {duration(event.age_seconds)} ago"
    when += f", {event.count} times in all" if event.count > 1 else ""
    if event.kind == "xid":
        fault, code = _xid(facts, event)
        seen = fault.seen(f"{name} logged Xid {event.code} ({code.meaning}){when}", fix=code.action)
    elif event.kind == "sxid":
        code = FATAL_SXID if event.said_fatal or event.code in ALWAYS_FATAL_SXIDS else OTHER_SXID
        summary = f"the NVSwitch at {name} logged SXid {event.code} ({code.meaning}){when}"
        seen = SXID.seen(summary, fix=code.action, severity=None if code is FATAL_SXID else "warn")
    elif event.kind == "aer":
        below = [card.address for card in on_bus(facts) if event.device in (card.address, *card.bridges)]
        reachable = any(_locate(facts, address)[1] for address in below)
        seen = AER.seen(f"the PCIe link of {name} had a fatal error{when}")
    else:
        ending = {"open": ", and the log shows no end to it", "failed": ", and that failed"}.get(event.state, "")
        seen = (AMD_RESET if event.kind == "amdgpu" else GAUDI_RESET).seen(f"{name} was reset{when}{ending}")
    return seen._replace(subject=name, evidence=[event.line], out_of_reach=not reachable)


@detects(XID_FATAL, XID_NOTABLE, XID_APPLICATION, SXID, AER, AMD_RESET, GAUDI_RESET, UNREADABLE)
def check_kernel_log(facts: Facts) -> Iterator[Observation]:
    log = facts[KernelLog]
    if log.error and (on_bus(facts) or is_present(facts)):
        yield UNREADABLE.seen(f"the kernel log was not checked: {log.source}: {log.error}")
    for event in log.events:
        seen = _observe(facts, event)
        old = not log.saved and (event.age_seconds or 0) > facts.threshold(WINDOW) * 3600
        if old or event.state == "cleared":
            if seen.severity == "fail":
                why = "a reset, driver load or boot followed" if event.state == "cleared" else "that is history now"
                yield seen._replace(summary=f"{seen.summary}; {why}", fix="nothing, unless it returns", severity="info")
        elif event.state == "recovered":
            yield seen._replace(
                summary=f"{seen.summary}, and recovered", fix="nothing, unless it returns", severity="warn"
            )
        else:
            yield seen

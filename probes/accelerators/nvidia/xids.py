"""NVIDIA's Xid and SXid codes. The classes are model-labelled, from NVIDIA's catalogue and what other checkers do."""

from __future__ import annotations

from typing import Literal, NamedTuple

from preflight import Action

Category = Literal["application", "notable", "fatal"]
#: A fix in words, and as one word for scripts.
_Remedy = tuple[str, Action]

_RESET_FIX = "drain the node, and reset the GPU (nvidia-smi -r) or reboot"
_RERUN: _Remedy = ("rerun the job; if many different jobs hit it on one GPU, have that GPU tested", "rerun")
_WATCH: _Remedy = ("nothing now; have the GPU tested if it keeps coming", "none")
_RESET: _Remedy = (_RESET_FIX, "reset-gpu")
_RESET_WHEN_IDLE: _Remedy = ("reset the GPU when the node is next idle", "reset-gpu")
_REPLACE: _Remedy = (f"{_RESET_FIX}; replace it if this returns", "reset-gpu")
_REBOOT: _Remedy = (
    "drain the node and reboot it; if this returns, have the card's power and seating inspected",
    "reboot",
)
_CHECK_CABLES: _Remedy = ("drain the node, and check the card's power cables", "inspect")
_AS_LOGGED: _Remedy = ("drain the node, and do what the log line says", "reset-gpu")


class Code(NamedTuple):
    """What one Xid or SXid means, and what to do about it."""

    meaning: str
    category: Category
    fix: str
    action: Action


_XID_ROWS: list[tuple[tuple[int, ...], str, Category, _Remedy]] = [
    ((8,), "a channel stalled until it timed out", "application", _RERUN),
    ((11, 25, 32), "a bad command stream", "application", _RERUN),
    ((13,), "an exception in a running kernel", "application", _RERUN),
    ((31,), "an access to an illegal GPU address", "application", _RERUN),
    ((37, 66, 67, 141), "a fault within the driver or firmware, which it handled", "application", _WATCH),
    ((38,), "the firmware's watchdog fired", "notable", _WATCH),
    ((39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)), "a copy engine faulted", "application", _RERUN),
    ((43,), "a channel was stopped after a software fault", "application", _RERUN),
    ((44,), "a fault while switching context", "notable", _WATCH),
    ((45,), "a channel was torn down, often after a kill or another error", "application", _RERUN),
    ((46, 158), "the GPU timed out", "fatal", _RESET),
    ((48, 171, 172), "an uncorrectable memory error", "fatal", _REPLACE),
    ((54,), "an auxiliary power cable is missing", "fatal", _CHECK_CABLES),
    ((60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139), "a video or image engine faulted", "application", _RERUN),
    ((62, 169), "an on-chip controller halted", "fatal", _RESET),
    ((63,), "a bad memory row or page was marked for repair", "notable", _RESET_WHEN_IDLE),
    ((64,), "a bad memory row or page could not be marked for repair", "fatal", _REPLACE),
    ((69,), "an illegal method on the graphics engine", "application", _RERUN),
    ((74, 136, 155), "an NVLink fault", "fatal", _REPLACE),
    ((78,), "a vGPU could not start", "notable", ("match the guest's driver to the host's", "fix-node")),
    ((79,), "the GPU has fallen off the bus", "fatal", _REBOOT),
    ((80,), "data reached the GPU corrupted", "notable", _WATCH),
    ((92,), "many corrected memory errors", "notable", _WATCH),
    ((93, 106, 107, 152, 153, 162), "a message that needs no action", "application", ("nothing", "none")),
    ((94,), "a memory error that was confined to one process", "application", _RERUN),
    ((95, 140), "a memory error that could not be confined", "fatal", _REPLACE),
    ((109,), "a context switch timed out", "application", _RERUN),
    ((110,), "a security fault", "fatal", _RESET),
    ((119,), "a call to the GSP firmware timed out", "fatal", _RESET),
    ((120,), "the GSP firmware faulted", "fatal", _RESET),
    ((121,), "a corrected error on the CPU-GPU link", "notable", _WATCH),
    ((137,), "a privilege fault on a remote NVLink access", "application", _RERUN),
    ((142,), "a video encoder faulted", "notable", _WATCH),
    ((143,), "the GPU failed to initialise", "fatal", _RESET),
    (tuple(range(144, 151)), "an NVLink fault; the log line says whether it was fatal", "notable", _RESET),
    ((151,), "encryption key rotation failed", "fatal", ("restart the virtual machine", "reboot")),
    ((154,), "the driver changed the recovery that it asks for", "fatal", _AS_LOGGED),
    ((156,), "a compute resource was retired", "fatal", _RESET),
    ((157, 160, 161), "a memory channel or resource was retired, or could not be", "notable", _WATCH),
    ((159, 173), "an error on the coherent CPU-GPU link", "fatal", _REBOOT),
    ((163, 164, 165), "the power-smoothing circuit is off or worn", "notable", _WATCH),
    ((167,), "a fatal PCIe timeout", "fatal", _REBOOT),
]
XIDS = {
    number: Code(meaning, category, *remedy) for numbers, meaning, category, remedy in _XID_ROWS for number in numbers
}
UNLISTED_XID = Code(
    "a code that preflight has no entry for", "notable", "look it up in NVIDIA's Xid catalogue", "inspect"
)

#: These need a restart of the host whatever the line says. The others are fatal if the line says "Fatal".
ALWAYS_FATAL_SXIDS = frozenset({12020, 22003, 22011, *range(23001, 23018)})
FATAL_SXID = Code(
    "a fatal NVSwitch error", "fatal", "drain the node and reboot it; have the board inspected if it returns", "reboot"
)
OTHER_SXID = Code(
    "an NVSwitch error that was not fatal", "notable", "nothing now; have the board tested if it keeps coming", "none"
)

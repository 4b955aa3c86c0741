"""Reads a kernel log of any size in constant memory, and keeps one record for each kind of event on each device."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator

from preflight import Facts, Host, PreflightError, probe, record

from ..pci import sysfs_address

_BLOCK = 2**20
_MOST_EVENTS = 1000
_LONGEST_LINE = 4096
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

# Only lines that hold one of these are looked at. bytes.find is many times faster than a regex of them all.
_CLUES = (b"NVRM: ", b"SXid", b"GPU re", b"GPU Re", b"Fatal)", b"AER: dev", b"habanalabs", b"accel", b"Linux version ")
_AT = r"(?P<at>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)"
_GAUDI = rf"(?:habanalabs|accel) (?:{_AT}|(?P<name>hl[0-9]+|accel[0-9]+)):.*"
# (a word that spares most lines the pattern, pattern, kind, what the line means). The first that matches counts.
_PATTERNS = [
    ("Xid", rf"NVRM: Xid \((?:PCI:)?{_AT}[^)]*\): 154,.* to 0x0 ", "xid", "reset"),
    ("Xid", rf"NVRM: Xid \((?:PCI:)?{_AT}[^)]*\): (?P<code>[0-9]{{1,5}})\b", "xid", "event"),
    ("SXid", rf"SXid \((?:PCI:)?{_AT}\): (?P<code>[0-9]{{1,5}}), (?!Severity|Data)", "sxid", "event"),
    ("fallen", rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_AT}.*fallen off the bus", "off-bus", "event"),
    ("The NVIDIA GPU", rf"NVRM: The NVIDIA GPU {_AT}\s*$", "off-bus", "event"),  # the rest comes later
    ("NVRM: loading", r"NVRM: loading NVIDIA", "xid sxid", "reset"),
    ("amdgpu", rf"amdgpu {_AT}:.*GPU reset begin", "amdgpu", "event"),
    ("amdgpu", rf"amdgpu {_AT}:.*GPU (?:reset\([0-9]+\) failed|Recovery Failed)", "amdgpu", "failed"),
    ("amdgpu", rf"amdgpu {_AT}:.*GPU reset(?:\([0-9]+\))? succeeded!?\s*$", "amdgpu", "recovered"),
    ("GPU reset", rf"GPU reset (?:executed|succeeded|done)\W.*?{_AT}", "xid", "reset"),
    ("Bus Error", rf"{_AT}: (?:AER: )?PCIe Bus Error: severity=Uncorrect(?:ed|able) \(Fatal\)", "aer", "event"),
    ("AER", rf"{_AT}: AER: device recovery successful", "aer", "recovered"),
    ("reset", _GAUDI + r"(?:Going to reset device|Performing hard reset)", "gaudi", "event"),
    ("reset", _GAUDI + r"Failed to reset", "gaudi", "failed"),
    ("reset", _GAUDI + r"Successfully finished resetting", "gaudi", "recovered"),
    ("habanalabs: ", r"habanalabs: loading driver", "gaudi", "reset"),
    ("Linux version", r"Linux version [0-9]\S* \(", "xid sxid amdgpu aer gaudi", "reset"),
]


@record
class Event:
    #: xid, sxid, aer, amdgpu or gaudi.
    kind: str
    code: int | None
    #: A PCI address, or a name such as hl0.
    device: str
    #: open; failed or recovered, for a reset; or cleared, by a later reset, driver load or boot.
    state: str
    count: int
    #: Whether any of its lines said Fatal.
    said_fatal: bool
    #: The last line, and its age where the log tells.
    line: str
    age_seconds: int | None = None


@record
class KernelLog:
    VOLATILE = ("events",)  # those that matter show as findings

    source: str
    saved: bool
    #: Why it could not be read.
    error: str | None
    events: list[Event]


@probe("kernel-log", KernelLog, light=True, absent=lambda log: log.error is not None)
def read_kernel_log(host: Host, facts: Facts) -> KernelLog:
    """Xid, SXid, fatal AER, and Gaudi and amdgpu resets, from /dev/kmsg or --kernel-log."""
    log = KernelLog(facts.kernel_log or "/dev/kmsg", facts.kernel_log is not None, None, [])
    try:
        descriptor = os.open(facts.kernel_log or host.path("/dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK)
        log.events = _events(_lines_of_interest(_blocks(descriptor)))
    except OSError as error:
        if log.saved:
            raise
        log.error = error.strerror
    uptime = re.match(r"[0-9]{1,12}(\.[0-9]+)?(?= )", host.read("/proc/uptime") or "")
    for event in log.events:
        event.age_seconds = _age(event.line, None if log.saved or not uptime else float(uptime[0]))
        event.line = re.sub(r"^[0-9]+,[0-9]+,[0-9]+,[^;]*;", "", event.line)[:300]
    return log


def _blocks(descriptor: int) -> Iterator[bytes]:
    """Whole lines, many at a time. /dev/kmsg gives one record a read, and a file gives all that is asked."""
    pending, first = bytearray(), True
    while True:
        try:
            data = os.read(descriptor, _BLOCK // 16)
        except BrokenPipeError:  # records were overwritten while we read
            continue
        except BlockingIOError:
            data = b""
        # Compressed or UTF-16 text would match nothing, and pass.
        if first and b"\0" in data[:16].lstrip(b"\0"):
            raise PreflightError("the kernel log is not plain text; decompress it, or save it as UTF-8")
        first = False
        pending += data
        if not data or len(pending) >= _BLOCK:
            end = (pending.rfind(b"\n") + 1 if data else 0) or len(pending)
            yield bytes(pending[:end])
            del pending[:end]
        if not data:
            return


def _lines_of_interest(blocks: Iterator[bytes]) -> Iterator[str]:
    for block in blocks:
        spans = set()
        for clue in _CLUES:
            at = block.find(clue)
            while at >= 0:
                end = block.find(b"\n", at) % (len(block) + 1)
                spans.add((max(block.rfind(b"\n", 0, at) + 1, at - _LONGEST_LINE), min(end, at + _LONGEST_LINE)))
                at = block.find(clue, end)
        for start, end in sorted(spans):
            yield block[start:end].decode("utf-8-sig", "replace").replace("\\x0a", " ").rstrip()


def _events(lines: Iterator[str]) -> list[Event]:
    events: dict[tuple[str, int | None, str], Event] = {}
    for line in lines:
        for word, pattern, kinds, meaning in _PATTERNS:
            if word in line and (match := re.search(pattern, line)):
                _record(events, kinds, meaning, match.groupdict(), line)
                break
    return list(events.values())


def _record(
    events: dict[tuple[str, int | None, str], Event], kinds: str, meaning: str, groups: dict[str, str], line: str
) -> None:
    device = sysfs_address(groups.get("at") or "") or groups.get("name") or ""
    if meaning in ("reset", "recovered"):
        for event in events.values():
            if event.kind in kinds.split() and device in ("", event.device) and event.state != "cleared":
                event.state = "cleared" if meaning == "reset" else "recovered"
        return
    # Some drivers log a fall off the bus with Xid 79, some without, and some both ways.
    kind, code = ("xid", 79) if kinds == "off-bus" else (kinds, int(groups["code"]) if "code" in groups else None)
    earlier = events.pop((kind, code, device), None)
    event = earlier if earlier and earlier.state != "cleared" else Event(kind, code, device, "open", 0, False, line)
    if not (event.count and (kinds == "off-bus" or meaning == "failed")):
        event.count += 1
    event.state, event.line = "failed" if meaning == "failed" else "open", line
    event.said_fatal |= bool(re.search(r"(?<![Nn]on-)\bFatal\b", line))
    events[kind, code, device] = event
    if len(events) > _MOST_EVENTS:
        raise PreflightError(f"the kernel log holds more than {_MOST_EVENTS} different faults; is it one machine's?")


def _age(line: str, uptime: float | None) -> int | None:
    from datetime import datetime

    record = re.match(r"[0-9]+,[0-9]+,([0-9]{1,20}),[^;]*;|(?:<[0-9]+>)?\[ *([0-9]{1,12}\.[0-9]+)\]", line)
    if record:
        return None if uptime is None else max(round(uptime - (float(record[2] or 0) or int(record[1] or 0) / 1e6)), 0)
    try:
        if iso := re.search(r"([0-9]{4}-[0-9-]{5})[T ]([0-9:]{8})(?:[.,][0-9]+)?(Z|[+-][0-9:]{4,5})?", line[:60]):
            when = datetime.strptime("".join(iso.groups("")), "%Y-%m-%d%H:%M:%S" + ("%z" if iso[3] else ""))
        elif named := re.search(
            rf"\b({'|'.join(_MONTHS)}) +([0-9]+) ([0-9]+):([0-9]+):([0-9]+)( [0-9]{{4}})?", line[:40]
        ):
            # syslog gives no year: take the last one in which that moment has passed.
            moment = (_MONTHS.index(named[1]) + 1, *map(int, named.groups()[1:5]))
            year = int(named[6] or time.localtime().tm_year - (moment[:2] > tuple(time.localtime()[1:3])))
            when = datetime(year, moment[0], moment[1], moment[2], moment[3], moment[4])
        else:
            return None
        return max(round(time.time() - when.timestamp()), 0)
    except (ValueError, OverflowError):
        return None

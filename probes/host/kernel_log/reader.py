"""Reads a kernel log of any size in constant memory, and keeps one record for each kind of event on each device."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from preflight import Extension, Facts, Host, PreflightError, probe

from ..pci import sysfs_address

_BLOCK = 2**20
_MAX_EVENTS = 1000
_MAX_LINE_BYTES = 4096
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

#: Matches a PCI address, as the group `at`.
AT = r"(?P<at>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)"


class LogPattern(NamedTuple):
    """One kind of line in the kernel log. In the regex, `at` or `name` is the device, and `code` an error number."""

    #: Text that every such line contains. The regex is tried only on lines that have it.
    word: str
    regex: str
    #: The kinds of event that the line is about. Only `reset` and `recovered` take several; none means all.
    kinds: tuple[str, ...]
    #: event: one more occurrence. mention: an occurrence that another line may have counted already.
    #: failed, recovered: how the recovery from an event ended. reset: earlier events are over.
    meaning: Literal["event", "mention", "failed", "recovered", "reset"]
    #: The code, for a line that does not give one.
    code: int | None = None


class LogPatterns(Extension):
    """The lines that one subject looks for. A module offers them by holding an instance as a global.

    Only lines that contain one of the `clues` are decoded, since bytes.find is much faster than a regex. The first
    pattern that matches a line counts.
    """

    def __init__(self, clues: Sequence[bytes], *patterns: LogPattern) -> None:
        self.clues, self.patterns = clues, patterns


BOOT = LogPatterns([b"Linux version "], LogPattern("Linux version", r"Linux version [0-9]\S* \(", (), "reset"))


@dataclass
class Event:
    """All occurrences of one fault on one device."""

    #: As its LogPattern names it, such as xid or aer.
    kind: str
    code: int | None
    #: A PCI address, or the driver's name for the device.
    device: str
    #: open; failed or recovered, for a reset; or cleared, by a later reset, driver load or boot.
    state: str
    count: int
    #: Whether any of its lines said Fatal.
    said_fatal: bool
    #: The last line, and its age if the log has time stamps.
    line: str
    age_seconds: int | None = None


@dataclass
class KernelLog:
    """The events in the kernel log."""

    VOLATILE = ("events",)  # those that matter show as findings

    source: str
    saved: bool
    #: Why it could not be read.
    error: str | None
    events: list[Event]


@probe("kernel-log", KernelLog, light=True, absent=lambda log: log.error is not None)
def read_kernel_log(host: Host, facts: Facts) -> KernelLog:
    """Errors and resets of accelerators and PCIe links, from /dev/kmsg or --kernel-log."""
    log = KernelLog(facts.kernel_log or "/dev/kmsg", facts.kernel_log is not None, None, [])
    try:
        host.log(f"read {log.source}")
        descriptor = os.open(facts.kernel_log or host.path("/dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK)
        log.events = find_events(_blocks(descriptor), facts.extensions.of(LogPatterns))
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
    """Yields whole lines, many at a time. One read of /dev/kmsg returns a single record."""
    pending, first = bytearray(), True
    while True:
        try:
            data = os.read(descriptor, _BLOCK // 16)
        except BrokenPipeError:  # records were overwritten while we read
            continue
        except BlockingIOError:
            data = b""
        # A compressed or UTF-16 log would match no pattern, and so look healthy.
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


def _lines_with(clues: set[bytes], blocks: Iterator[bytes]) -> Iterator[str]:
    """Yields the lines that contain any of the clues, in order."""
    for block in blocks:
        spans = set()
        for clue in clues:
            at = block.find(clue)
            while at >= 0:
                end = block.find(b"\n", at) % (len(block) + 1)
                spans.add((max(block.rfind(b"\n", 0, at) + 1, at - _MAX_LINE_BYTES), min(end, at + _MAX_LINE_BYTES)))
                at = block.find(clue, end)
        for start, end in sorted(spans):
            yield block[start:end].decode("utf-8-sig", "replace").replace("\\x0a", " ").rstrip()


def find_events(blocks: Iterator[bytes], subjects: list[LogPatterns]) -> list[Event]:
    """Returns the events in blocks of whole lines, with the latest last."""
    patterns = [pattern for subject in subjects for pattern in subject.patterns]
    events: dict[tuple[str, int | None, str], Event] = {}
    for line in _lines_with({clue for subject in subjects for clue in subject.clues}, blocks):
        for pattern in patterns:
            if pattern.word in line and (match := re.search(pattern.regex, line)):
                _record(events, pattern, match.groupdict(), line)
                break
    return list(events.values())


def _record(
    events: dict[tuple[str, int | None, str], Event], pattern: LogPattern, groups: dict[str, str], line: str
) -> None:
    """Updates `events` with one matching line."""
    device, meaning = sysfs_address(groups.get("at") or "") or groups.get("name") or "", pattern.meaning
    if meaning in ("reset", "recovered"):
        for event in events.values():
            is_meant = (not pattern.kinds or event.kind in pattern.kinds) and device in ("", event.device)
            if is_meant and event.state != "cleared":
                event.state = "cleared" if meaning == "reset" else "recovered"
        return
    kind, code = pattern.kinds[0], int(groups["code"]) if "code" in groups else pattern.code
    earlier = events.pop((kind, code, device), None)
    event = earlier if earlier and earlier.state != "cleared" else Event(kind, code, device, "open", 0, False, line)
    if meaning == "event" or not event.count:
        event.count += 1
    event.state, event.line = "failed" if meaning == "failed" else "open", line
    event.said_fatal |= bool(re.search(r"(?<![Nn]on-)\bFatal\b", line))
    events[kind, code, device] = event
    if len(events) > _MAX_EVENTS:
        raise PreflightError(
            f"the kernel log holds more than {_MAX_EVENTS} different faults; is it from a single machine?"
        )


def _age(line: str, uptime: float | None) -> int | None:
    """Returns the seconds since a line was logged, from the time stamp of /dev/kmsg, dmesg, the journal or syslog."""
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

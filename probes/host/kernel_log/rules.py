"""What all events in the kernel log have in common: which device they are about, and whether they still count."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from preflight import NUMBER, DeviceId, Facts, Fault, Observation, Threshold, Unknown, detects, duration

from ...common.vendor import Vendor
from ..pci import on_bus, seen_on_bus, sysfs_address
from ..vendors import possible_vendors
from .events import UNNAMED_HOSTS, Event, KernelLog

WINDOW = Threshold("kernel_log.window_hours", NUMBER, "24", "Events in /dev/kmsg older than this no longer count.")

UNREADABLE = Fault(
    "kernel-log.not-checked",
    "node",
    "info",
    "The kernel log cannot be read, as is usual in a container or without root, so Xids and resets are not checked.",
    "run as root or with CAP_SYSLOG, with /dev/kmsg passed in; or give a saved log with --kernel-log",
)
_JOINED_FIX = (
    "nothing, if the file is oldest first; if it was joined newest first, as by cat dmesg dmesg.0, the fault is still "
    "open, so check the newest boot's log alone"
)


@detects(UNREADABLE)
def check_log_is_readable(facts: Facts) -> Iterator[Observation]:
    log = facts[KernelLog]
    if log.error and _has_accelerators(facts):
        yield UNREADABLE.seen(f"the kernel log was not checked: {log.source}: {log.error}")


def observe_events(
    facts: Facts,
    kinds: str | tuple[str, ...],
    describe: Callable[[Facts, Event, DeviceId], Observation],
    find_repair: Callable[[Facts, Event], str | None] | None = None,
    wanted: Callable[[Facts, Event], bool] = lambda facts, event: True,
    events: list[Event] | None = None,
) -> Iterator[Observation]:
    """Yields what `describe` returns for each event of these kinds, at a lower severity if it is old or resolved.

    A node with memory holds an event that fails, until a reboot unless `describe` says otherwise.

    find_repair: returns what shows, outside the log, that an event in /dev/kmsg is over.
    wanted: says whether to report an event at all.
    events: those to choose from, if another probe has read them from the same log.
    """
    log = facts[KernelLog]
    log.ensure_read()
    undecided = []
    for event in log.events if events is None else events:
        if event.kind not in ((kinds,) if isinstance(kinds, str) else kinds) or not wanted(facts, event):
            continue
        # By its age, a node's memory would take an event in a saved log for one of its own that has been cleared.
        age = None if log.saved and facts.request.state else event.age_seconds
        seen = _observe(facts, event, describe)._replace(age_seconds=age)
        if not log.saved and (seen.severity == "fail" or seen.hold):
            timeless = describe(facts, replace(event, age_seconds=None), device_of(facts, event)).summary
            until = seen.hold.until if seen.hold else "reboot"
            repaired = event.state in ("cleared", "recovered") or bool(find_repair and find_repair(facts, event))
            key = (seen.hold and seen.hold.key) or event_key(event.kind, event.code)
            seen = seen.held(until, age_seconds=event.age_seconds, key=key, summary=timeless, repaired=repaired)
        over = seen._replace(fix="nothing, unless it returns", action="none")
        if why := _why_it_does_not_count(facts, event, find_repair):
            if seen.severity == "fail":
                yield over._replace(summary=f"{seen.summary}; {why}", severity="info")
        elif event.state == "cleared":
            if seen.severity == "fail":
                summary = f"{seen.summary}; another boot follows in {log.source}, but no date shows which is the later"
                yield seen._replace(summary=summary, severity="warn", fix=_JOINED_FIX, action="inspect")
        elif event.state == "recovered":
            yield over._replace(summary=f"{seen.summary}, and recovered", severity="warn")
        elif event.state == "unsure" and seen.severity == "fail" and (facts.node or not seen.out_of_reach):
            undecided.append(f"{seen.summary}, and {log.source} does not show whether {event.doubtful_end!r} followed")
        else:
            yield seen
    if undecided:
        raise Unknown(f"{undecided[0]}; save one host's log with its dates, oldest first: journalctl -k -o short-iso")


def event_key(kind: str, code: int | None) -> str:
    """Returns the key under which a node remembers an event."""
    return kind if code is None else f"{kind} {code}"


def is_open(facts: Facts, event: Event, find_repair: Callable[[Facts, Event], str | None] | None = None) -> bool:
    """Says whether an event still counts in full."""
    return event.state in ("open", "failed") and not _why_it_does_not_count(facts, event, find_repair)


def device_of(facts: Facts, event: Event, unnamed: str = "the driver") -> DeviceId:
    """Returns the device that an event is about. `unnamed` is what to call it if the line names none."""
    if is_of_another_host(facts, event):
        return DeviceId(f"{event.device or unnamed} of {event.host}")
    return identify(facts, event.device) if event.device else DeviceId(unnamed)


def _observe(facts: Facts, event: Event, describe: Callable[[Facts, Event, DeviceId], Observation]) -> Observation:
    """Describes an event, and adds its device and its lines."""
    device = device_of(facts, event)
    seen = describe(facts, event, device)
    is_local_device = bool(event.device) and not is_of_another_host(facts, event)
    hidden = is_local_device and (seen.out_of_reach or not job_can_see(facts, event.device))
    doubt = [f"not known to have ended it, as it may be older: {event.doubtful_end}"] if event.doubtful_end else []
    evidence = [event.line, *seen.evidence, *doubt]
    return seen._replace(device=device if event.device else None, evidence=evidence, out_of_reach=hidden)


def is_of_another_host(facts: Facts, event: Event) -> bool:
    """Says whether a shared log has this event under a name that is not this machine's."""
    log = facts.partial(KernelLog)
    return log is not None and log.shared and event.host not in (*UNNAMED_HOSTS, *log.own_names)


def _why_it_does_not_count(
    facts: Facts, event: Event, find_repair: Callable[[Facts, Event], str | None] | None
) -> str | None:
    log = facts[KernelLog]
    if event.state == "cleared" and not event.doubtful_end:
        return "a reset, driver load or boot followed"
    old = not (log.saved or event.lasts) and (event.age_seconds or 0) > facts.threshold(WINDOW) * 3600
    if old:
        return "that is too old to count"
    # On a machine without accelerators, such as the log server, the other hosts are what the user asks about.
    if log.own_names and not log.may_be_renamed and is_of_another_host(facts, event) and _has_accelerators(facts):
        return "that is another host"
    return find_repair(facts, event) if find_repair and not log.saved else None


def _has_accelerators(facts: Facts) -> bool:
    return bool(seen_on_bus(facts)) or any(vendor.was_seen(facts) for vendor in possible_vendors(facts))


def observe_resets(facts: Facts, kind: str, fault: Fault) -> Iterator[Observation]:
    """Reports each time that a driver had to reset a device."""

    def describe(_: Facts, event: Event, device: DeviceId) -> Observation:
        ending = {"open": ", and the log does not show that it finished", "failed": ", and that failed"}.get(
            event.state, ""
        )
        return fault.seen(f"{device.title} was reset{when_and_how_often(event)}{ending}")

    return observe_events(facts, kind, describe)


def when_and_how_often(event: Event) -> str:
    """Formats an event's age and count, as the end of a sentence."""
    when = "" if event.age_seconds is None else f" {duration(event.age_seconds)} ago"
    return when + (f", {event.count} times in all" if event.count > 1 else "")


def identify(facts: Facts, name: str) -> DeviceId:
    """Returns the device that the log calls by this name."""
    return _identify(facts, name)[1]


def _identify(facts: Facts, name: str) -> tuple[Vendor | None, DeviceId]:
    """Returns the device that the log calls by this name, and the vendor whose driver lists it, if any."""
    for vendor in possible_vendors(facts):
        if device := vendor.identify(facts, name):
            return vendor, device
    return None, DeviceId(name, sysfs_address(name))


def job_can_see(facts: Facts, name: str) -> bool:
    """Says whether the job would be given a device. If that is not known, it says yes."""
    vendor, device = _identify(facts, name)
    with suppress(Unknown):
        if vendor:
            return vendor.job_can_see(facts, device)
        # The log is the whole host's, so in a container a card that no driver shows belongs to another job.
        if any(card.address == name for card in on_bus(facts)):
            return not any(vendor.count_if_confined(facts)[0] for vendor in possible_vendors(facts))
    return True

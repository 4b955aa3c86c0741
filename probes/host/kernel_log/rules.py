"""What all events in the kernel log have in common: which device they are about, and whether they still count."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from preflight import NUMBER, DeviceId, Facts, Fault, NotVisible, Observation, Threshold, Unknown, detects, duration

from ...common.vendor import Vendor, vendors
from ..pci import on_bus, seen_on_bus, sysfs_address
from .reader import Event, KernelLog

WINDOW = Threshold("kernel_log.window_hours", NUMBER, "24", "Events in /dev/kmsg older than this no longer count.")

UNREADABLE = Fault(
    "kernel-log.not-checked",
    "node",
    "info",
    "The kernel log cannot be read, as is usual in a container or without root, so Xids and resets are not checked.",
    "run as root or with CAP_SYSLOG, with /dev/kmsg passed in; or give a saved log with --kernel-log",
)


@detects(UNREADABLE)
def check_log_is_readable(facts: Facts) -> Iterator[Observation]:
    log = facts[KernelLog]
    if log.error and (seen_on_bus(facts) or any(vendor.was_seen(facts) for vendor in vendors(facts))):
        yield UNREADABLE.seen(f"the kernel log was not checked: {log.source}: {log.error}")


def observe_events(
    facts: Facts, kind: str, describe: Callable[[Facts, Event, DeviceId], Observation]
) -> Iterator[Observation]:
    """Yields what `describe` returns for each event of one kind, at a lower severity if it is old or resolved."""
    log = facts[KernelLog]
    if log.error:
        raise NotVisible(f"the kernel log cannot be read: {log.source}: {log.error}")
    for event in log.events:
        if event.kind != kind:
            continue
        _, device = _identify(facts, event.device)
        seen = describe(facts, event, device)
        hidden = seen.out_of_reach or not job_can_see(facts, event.device)
        seen = seen._replace(device=device, evidence=[event.line], out_of_reach=hidden)
        old = not log.saved and (event.age_seconds or 0) > facts.threshold(WINDOW) * 3600
        over = seen._replace(fix="nothing, unless it returns", action="none")
        if old or event.state == "cleared":
            if seen.severity == "fail":
                why = (
                    "a reset, driver load or boot followed" if event.state == "cleared" else "that is too old to count"
                )
                yield over._replace(summary=f"{seen.summary}; {why}", severity="info")
        elif event.state == "recovered":
            yield over._replace(summary=f"{seen.summary}, and recovered", severity="warn")
        else:
            yield seen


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


def _identify(facts: Facts, name: str) -> tuple[Vendor | None, DeviceId]:
    """Returns the device that the log calls by this name, and the vendor whose driver lists it, if any."""
    for vendor in vendors(facts):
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
            return not any(vendor.count_if_confined(facts)[0] for vendor in vendors(facts))
    return True

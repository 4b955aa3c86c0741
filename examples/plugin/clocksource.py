"""A worked plug-in: how the kernel keeps time. Some VMs fall back on a slow clock, which drags down data loaders.

Name this file under `plugins` in preflight.toml, then: preflight --require clocksource==tsc
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from preflight import TEXT, Facts, Fault, Host, Observation, Reading, Unknown, detects, measure, probe, summary

FOLDER = "/sys/devices/system/clocksource/clocksource0"

SLOW_CLOCK = Fault(
    "clock.slow-source",
    "node",
    "warn",
    "The kernel reads the time from slow hardware, usually after it found the TSC unstable.",
    "read dmesg for 'Marking TSC unstable'; update the firmware, or reboot",
    explains=("clocksource",),
)


@dataclass
class Clock:
    source: str | None


@probe("clock", Clock, absent=lambda clock: clock.source is None)
def read_clock(host: Host, facts: Facts) -> Clock:
    """The kernel's clock source."""
    return Clock(host.read(f"{FOLDER}/current_clocksource"))


@measure("clocksource", TEXT)
def clocksource(facts: Facts, argument: str) -> Reading:
    """The kernel's clock source, such as tsc."""
    if facts[Clock].source is None:
        raise Unknown(f"{FOLDER} cannot be read")
    return Reading(facts[Clock].source, fix="boot with clocksource=NAME")


@detects(SLOW_CLOCK)
def check_clock(facts: Facts) -> Iterator[Observation]:
    if facts[Clock].source in ("hpet", "acpi_pm"):
        yield SLOW_CLOCK.seen(f"the clock source is {facts[Clock].source}")


@summary("clock")
def describe_clock(facts: Facts) -> str:
    return facts[Clock].source or ""

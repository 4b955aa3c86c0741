"""One view of an accelerator, whoever made it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from preflight import NUMBER, SIZE, Facts, Reading, Threshold, Unknown, Value, plural

IDLE_PERCENT = Threshold("idle.max_percent", NUMBER, "5", "A device with less of its memory in use counts as idle.")


class Device(NamedTuple):
    """None stands for what its driver did not tell."""

    label: str
    #: The label with the PCI address and the UUID.
    title: str
    name: str | None
    memory_bytes: int | None
    used_bytes: int | None = None
    free_bytes: int | None = None
    #: Its compute processes, in words.
    holders: list[str] | None = None
    #: A compute capability such as 9.0, or a gfx target.
    architecture: str | None = None
    unified_memory: bool = False
    #: The job sees it, but could not open it.
    closed: bool = False
    throttled: bool | None = None
    nvlinks: int | None = None
    sibling_nvlinks: int = 0
    exclusive: bool = False
    #: What picks it in the job's process: a CUDA or HIP ordinal, or a Gaudi module id.
    number: int | None = None


class Inventory(NamedTuple):
    """The devices that are visible, and what to say if they are too few."""

    devices: list[Device]
    on_bus: int
    cause: str
    fix: str

    def usable(self) -> Reading:
        usable = sum(not device.closed for device in self.devices)
        bus = f" ({self.on_bus} on the PCI bus)" if self.on_bus > usable else ""
        return Reading(usable, "{} usable" + bus, self.cause, self.fix)

    def each(self, counted_by: str, what: str, read: Callable[[Device], Value | None], fix: str = "") -> Reading:
        """A reading that must hold for every visible device, and is unmet when there is none."""
        if not self.devices:
            return Reading(None, "no usable device", self.cause, self.fix, blame=(counted_by,))
        values = {}
        for device in self.devices:
            if (value := read(device)) is None:
                raise Unknown(f"the driver did not tell {what} of {device.label}")
            values[device.label] = value
        return Reading(values, fix=fix)

    def idle(self, counted_by: str, facts: Facts, fix: str) -> Reading:
        reading = self.each(counted_by, "the use", lambda device: is_idle(device, facts), fix)
        busy = [device.label for device in self.devices if not is_idle(device, facts)]
        return reading._replace(detail=f"{', '.join(busy)} busy" if busy else "idle") if self.devices else reading


def title(label: str, *names: str | None) -> str:
    known = ", ".join(filter(None, names))
    return f"{label} ({known})" if known else label


def is_idle(device: Device, facts: Facts) -> bool | None:
    if device.holders:
        return False
    if device.unified_memory or device.used_bytes is None or not device.memory_bytes:
        return True if device.unified_memory and device.holders is not None else None
    return bool(device.used_bytes * 100 < device.memory_bytes * facts.threshold(IDLE_PERCENT))


def is_crowded(device: Device) -> bool:
    """In use by more than a desktop's display."""
    return bool(device.holders) or (device.used_bytes or 0) * 5 > (device.memory_bytes or 0)


def use_in_words(device: Device) -> str:
    memory = f"{SIZE.show(device.used_bytes)} of {SIZE.show(device.memory_bytes)}" if device.used_bytes else ""
    processes = plural(len(device.holders), "compute process") if device.holders else ""
    return ", ".join(filter(None, [memory and f"{memory} in use", processes]))


def overview(devices: Sequence[Device]) -> str:
    def kind(device: Device) -> str:
        memory = f"{'unified ' if device.unified_memory else ''}{SIZE.show(device.memory_bytes or 0)}"
        return (device.name or "unnamed") + (f" ({memory})" if device.memory_bytes else "")

    return ", ".join(f"{count} x {text}" for text, count in Counter(map(kind, devices)).items())

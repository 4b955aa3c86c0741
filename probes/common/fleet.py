"""Helpers for the vendors' parts of the fleet summary."""

from __future__ import annotations

from collections.abc import Iterable

from preflight import SIZE

#: The names of the gauges that all vendors share.
HOTTEST_GAUGE, ERRORS_GAUGE = "Hottest device, °C", "Uncorrectable errors"


def distinct(values: Iterable[object]) -> str | None:
    """Joins the distinct values with commas, leaving out None. Returns None if there are none."""
    return ", ".join(sorted({str(value) for value in values if value is not None})) or None


def highest(values: Iterable[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)


def device_row(name: str, model: str | None, address: str | None, memory: int | None, **more: object) -> dict[str, str]:
    """Returns a device's row for its node's page."""
    cells = {"device": name, "model": model, "address": address, "memory": memory and SIZE.show(memory), **more}
    return {title: "" if value is None else str(value) for title, value in cells.items()}

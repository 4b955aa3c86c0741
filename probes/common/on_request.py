"""Facts that a probe reads only when a requirement asks for them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from preflight import Unknown

T = TypeVar("T")


def look_up(answers: Mapping[str, T], key: str) -> T:
    """Returns one answer. Raises Unknown if there is none, as in a report that was saved with other requirements."""
    if key not in answers:
        raise Unknown(f"{key} was not looked at when these facts were read")
    return answers[key]

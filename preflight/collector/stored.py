"""How a report is stored: as it came, compressed. One probe can be read from it without parsing the rest."""

from __future__ import annotations

import json
import re
import zlib
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from pydantic import ValidationError

from ..facts import Facts
from ..report import ProbeResult, Report
from ..saved import adapter, typed_facts

T = TypeVar("T")
_MOST_CACHED = 2**18
compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def pack(text: str) -> bytes:
    return zlib.compress(text.encode(), 1)


def unpack(body: bytes) -> str:
    return zlib.decompress(body).decode()


def report_of(body: bytes | None) -> Report | None:
    """None for a report that is gone, or of a schema that we cannot read."""
    if not body:
        return None
    with suppress(ValidationError):
        report: Report = adapter(Report).validate_python(json.loads(unpack(body)))
        return report
    return None


class NodeFacts(Facts):
    """The facts in a report's text, each probe's parsed only when something asks for them."""

    def __init__(self, names: dict[type, str], text: str) -> None:
        super().__init__(names, node=True)
        self._text = text
        self._loaded: set[type] = set()

    @cached_property
    def _all_probes(self) -> Any:
        return json.loads(self._text).get("probes")

    def _load(self, kind: type) -> None:
        if kind in self._loaded:
            return
        self._loaded.add(kind)
        name = self._probe_names[kind]
        # Agents write a result's fields in this order. A report that has been through other hands is parsed whole.
        start = re.search(
            rf'"{re.escape(name)}": ?{{"status": ?"(ok|absent)", ?"duration_ms": ?[0-9]+, ?"facts": ?', self._text
        )
        if start:
            end = self._text.find('"duration_ms"', start.end())
            piece = self._text[start.end() : end if end > 0 else None]
            with suppress(ValueError):
                typed = (_typed if len(piece) < _MOST_CACHED else _typed.__wrapped__)(kind, piece)
                self.results[name], self._typed[name] = ProbeResult("ok", 0, None), typed
                return
        with suppress(ValueError, LookupError, TypeError):
            result = self.results[name] = adapter(ProbeResult).validate_python(self._all_probes[name])
            self._typed[name] = typed_facts(kind, result)

    def __getitem__(self, kind: type[T]) -> T:
        self._load(kind)
        return super().__getitem__(kind)

    def partial(self, kind: type[T]) -> T | None:
        self._load(kind)
        return super().partial(kind)


@lru_cache(maxsize=48)
def _typed(kind: type, piece: str) -> object:
    """Like nodes give the same text for most probes, among them PCI, which is most of a report."""
    return adapter(kind).validate_python(json.JSONDecoder().raw_decode(piece)[0])

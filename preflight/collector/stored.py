"""How a report is stored: as compressed JSON with each probe on a line, so that one can be read without the rest."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import ValidationError

from ..facts import Facts
from ..report import ProbeResult, Report
from ..saved import adapter, typed_facts

T = TypeVar("T")
compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def pack(document: dict[str, Any]) -> bytes:
    probes = document.get("probes")
    if not isinstance(probes, dict):
        return zlib.compress(compact(document).encode(), 1)
    head = compact({key: value for key, value in document.items() if key != "probes"})
    lines = "\n,".join(f"{compact(name)}:{compact(result)}" for name, result in probes.items())
    return zlib.compress(f'{head[:-1]},"probes":{{\n {lines}\n}}}}'.encode(), 1)


def unpack(body: bytes) -> bytes:
    return zlib.decompress(body)


def report_of(body: bytes) -> Report | None:
    """None for a report of a schema that we cannot read."""
    with suppress(ValidationError):
        report: Report = adapter(Report).validate_python(json.loads(unpack(body)))
        return report
    return None


class NodeFacts(Facts):
    """A node's facts, each probe's given their type only when something asks for them."""

    def __init__(self, names: dict[type, str], fetch: Callable[[type, str], tuple[ProbeResult, object] | None]) -> None:
        super().__init__(names, node=True)
        self._fetch = fetch
        self._fetched: set[type] = set()

    @classmethod
    def of_report(cls, names: dict[type, str], report: Report) -> NodeFacts:
        probes = report.probes
        return cls(
            names, lambda kind, name: (probes[name], typed_facts(kind, probes[name])) if name in probes else None
        )

    @classmethod
    def of_body(cls, names: dict[type, str], body: bytes) -> NodeFacts:
        lines = unpack(body).split(b"\n")[1:-1]

        def fetch(kind: type, name: str) -> tuple[ProbeResult, object] | None:
            key = f"{compact(name)}:".encode()
            return next((_from_line(kind, line[len(key) + 1 :]) for line in lines if line.startswith(key, 1)), None)

        return cls(names, fetch)

    def _load(self, kind: type) -> None:
        if kind not in self._fetched:
            self._fetched.add(kind)
            name = self._probe_names[kind]
            if found := self._fetch(kind, name):
                self.results[name], self._typed[name] = found

    def __getitem__(self, kind: type[T]) -> T:
        self._load(kind)
        return super().__getitem__(kind)

    def partial(self, kind: type[T]) -> T | None:
        self._load(kind)
        return super().partial(kind)


def _from_line(kind: type, line: bytes) -> tuple[ProbeResult, object] | None:
    # Like nodes give the same line for most probes, but for the time that it took.
    start, _, rest = line.partition(b'"duration_ms":')
    steady = start + b'"duration_ms":0' + rest.lstrip(b"0123456789") if b'"facts"' not in start else line
    return (_parsed if len(steady) < 2**17 else _parsed.__wrapped__)(kind, steady)


@lru_cache(maxsize=32)
def _parsed(kind: type, line: bytes) -> tuple[ProbeResult, object] | None:
    try:
        result = adapter(ProbeResult).validate_python(json.loads(line))
    except ValueError:
        return None
    return result, typed_facts(kind, result)

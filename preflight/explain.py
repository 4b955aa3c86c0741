"""`preflight explain`: finds catalogue entries by id, by number or by a pasted error."""

from __future__ import annotations

import re
import textwrap

from . import engine_faults
from .errors import UsageError, did_you_mean
from .plugin import Fault
from .registry import Registry

_LEAST_QUERY_LENGTH = 6
_WEIGHTS = {
    ("node", "fail"): "a node fault",
    ("node", "warn"): "a warning about the node",
    ("node", "info"): "a note about the node",
    ("job", "warn"): "a flaw in the job's environment",
    ("job", "fail"): "a flaw in the job's environment",
    ("job", "info"): "a note about the job's environment",
}


def catalogue(registry: Registry) -> list[Fault]:
    return sorted([*registry.faults.values(), *engine_faults.ALL], key=lambda fault: fault.id)


def weight(fault: Fault) -> str:
    return _WEIGHTS[fault.scope, fault.severity]


def explain(query: str, registry: Registry) -> str:
    faults = catalogue(registry)
    words = _words(query)
    if not query.strip():
        return "".join(f"{fault.id}\n" for fault in faults)
    entries = [_entry(fault) for fault in faults if _words(fault.id) == words] or _cases(query, faults)
    if not entries:
        scores = [(_score(words, fault), fault) for fault in faults]
        best = max(score for score, _ in scores)
        entries = [_entry(fault) for score, fault in scores if score == best and best]
    if not entries:
        hint = did_you_mean(query, (fault.id for fault in faults)) or "; `preflight explain` lists the ids"
        raise UsageError(f"nothing is known about {textwrap.shorten(query, 80)!r}{hint}")
    return "\n".join(entries)


def _words(text: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', text.lower()))} "


def _score(words: str, fault: Fault) -> int:
    """The length of the longest error that the query holds, or is part of."""
    lengths = [len(error) for error in map(_words, (fault.id, *fault.errors)) if error in words]
    if len(words.strip()) >= _LEAST_QUERY_LENGTH:
        lengths += [len(words) for error in map(_words, fault.errors) if words in error]
    return max(lengths, default=0)


def _cases(query: str, faults: list[Fault]) -> list[str]:
    # A log line has the device between the word and the number: "Xid (PCI:0000:3b:00): 79".
    numbered = re.findall(r"([a-z]+)\s*(?:\([^)]*\))?(?:error|code|[\s:=#-])*([0-9]+)", query.lower())
    wanted = {f"{word} {number}" for word, number in numbered}
    return [
        f"{name}\n" + _rows([("means", meaning), ("fix", fix), ("finding", f"{fault.id}, {weight(fault)}")])
        for fault in faults
        for name, (meaning, fix) in (fault.cases() if fault.cases else {}).items()
        if name.lower() in wanted
    ]


def _entry(fault: Fault) -> str:
    rows = [("means", fault.meaning), *(("job sees", error) for error in fault.errors), ("fix", fault.fix)]
    return f"{fault.id}: {weight(fault)}\n" + _rows(rows)


def _rows(rows: list[tuple[str, str]]) -> str:
    return "".join(
        textwrap.fill(text, 100, initial_indent=f"  {label:10}", subsequent_indent=" " * 12, break_on_hyphens=False)
        + "\n"
        for label, text in rows
    )

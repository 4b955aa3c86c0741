"""Tells the lines that only quote or recount an error, as a test's source or a health check's result does."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from .phrases import as_phrase, words_in


class _Block(NamedTuple):
    """Patterns for a block's first line, for the lines in it that are quoted, and for the line after it."""

    start: str
    quoted: re.Pattern[str]
    end: re.Pattern[str]


_BLOCKS = (
    # pytest's report of a test: its source, its arguments, and the values that an assertion compared.
    _Block(
        r"_{3,} (?:(?:\w+\.)*test|\[doctest\]|ERROR (?:at|collecting) ).* _{3,}$",
        re.compile(r" {4}|> {3}|\w+ += |E {3,}([-+?] |Expected regex: |Regex: )"),
        re.compile(r"-+ Captured |=+ .* =+$"),
    ),
    # git log and git show
    _Block(r"commit [0-9a-f]{40}\b", re.compile(r" {4}"), re.compile(r"(?!\w+: )\S")),
    # git diff
    _Block(r"diff --git a/", re.compile(r"[-+ @]"), re.compile(r"(?!index |(new|deleted) file )[^-+ @]|-\w*sh: ")),
    # sinfo -R, which says why other nodes are drained
    _Block(r"REASON +USER +TIMESTAMP ", re.compile("."), re.compile(r"(?!.* \S+T[0-9:]{8} +\S+$)")),
    # kubectl describe, of a pod that has got over whatever befell it
    _Block(r"Status: +Succeeded$", re.compile(" "), re.compile(r"Name: |(?![\w -]+:)\S")),
)
_START = re.compile("|".join(f"({block.start})" for block in _BLOCKS))
#: A block's end may be among the lines that are not read.
_MAX_LINES = 500
#: A comment, an item of a list, a setting, a Go test's note, a search, or a check that found nothing.
_IN_TEXT = re.compile(
    r"""\s*(#|[-+] (?!\S*[0-9]|GPU [0-9])|Namespace\(|(notes?|comment|description): |\w+_test\.go:[0-9]+: )"""
    r"""|\s+["'].*["'],?$|(\[[\w-]+\] )?(Checking|Looking|Searching|Scanning) (\S+ )?for (?!.*(\.\.\.|: ))"""
    r"|.*\.\.\. ?(OK|PASS(ED)?)$"
    # The name of a failed test, which holds its parameters.
    r"|(FAILED |ERROR )?\S+\.py::[\w:]+\[[^\]]*\]( FAILED| ERROR|$)|\s*(FAIL: |ERROR: )?test\w* \([\w.]+\) [\[(]"
)


def only_names(message: str, texts: Iterable[str]) -> bool:
    """Says whether a line that has one of these texts is no report of that fault."""
    phrase = _phrase(message)
    is_denied = any(_phrase(f"no {text}") in phrase or phrase.endswith(_phrase(f"{text}: 0")) for text in texts)
    return is_denied or bool(_IN_TEXT.match(message))


def _phrase(text: str) -> bytes:
    return as_phrase(words_in(text))


class Quotations:
    """Follows one log."""

    def __init__(self) -> None:
        self._block: _Block | None = None
        self._first_line = 0

    def is_quoted(self, number: int, message: str) -> bool:
        """Notes a line, and says whether it is quoted."""
        if (start := _START.match(message)) and start.lastindex:
            self._block, self._first_line = _BLOCKS[start.lastindex - 1], number
            return True
        if self._block and (self._block.end.match(message) or number - self._first_line > _MAX_LINES):
            self._block = None
        return bool(self._block and self._block.quoted.match(message))

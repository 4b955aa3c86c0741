"""Tells the lines in which a tool only quotes text, such as a test's source, in which any error may be named."""

from __future__ import annotations

import re
from typing import NamedTuple


class _Block(NamedTuple):
    """Patterns for a block's first line, for the lines in it that are quoted, and for the line after it."""

    start: str
    quoted: re.Pattern[str]
    end: re.Pattern[str]


_BLOCKS = (
    # pytest's report of a test: its source, its arguments, and the values that an assertion compared.
    _Block(
        r"_{3,} \S.* _{3,}$",
        re.compile(r" {4}|> {3}|\w+ += |E {3,}[-+?] "),
        re.compile(r"-+ Captured |=+ .* =+$"),
    ),
    # git log and git show
    _Block(r"commit [0-9a-f]{40}\b", re.compile(r" {4}"), re.compile(r"(?!\w+: )\S")),
)
_START = re.compile("|".join(f"({block.start})" for block in _BLOCKS))
#: A block's end may be among the lines that are not read.
_MAX_LINES = 500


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

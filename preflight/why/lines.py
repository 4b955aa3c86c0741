"""Takes the prefixes off a line, and reads from them who wrote it, when, and at what level."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from ..plugin.extensions import Extensions
from ..plugin.job_errors import LineLabels

Level = Literal["", "info", "warning", "error"]

#: By a level's first letter.
_LEVELS: dict[str, Level] = {**dict.fromkeys("VDI", "info"), "W": "warning", **dict.fromkeys("EFC", "error")}
_RANK_GROUPS = ("rank", "task", "local")
_MAX_PREFIXES = 10
#: Terminal codes, and colours whose escape character was lost or spelt out on the way to the file.
_COLOUR = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|(?:\^\[|#033|\\(?:u001b|x1b|033)|\ufffd)\[[0-9;]*m|\[[0-9]{1,2}(?:;[0-9]{1,3})*m(?![a-z\]])"
)
#: The stamps of dmesg, plain, with -T or -H, and in ISO's format, and the journal's label.
_OF_KERNEL = re.compile(
    r"\[( *\+?[0-9]+\.[0-9]{6}|(\w{3} )?\w{3} ?[ 0-9][0-9] [0-9:]{5,8}( [0-9]{4})?)\] (?!\[)"
    r"|:[0-9]{2},[0-9]{6}[+-][0-9:]{5} | kernel: "
)
_MAX_KERNEL_PREFIX = 80


class Line(NamedTuple):
    """One line of a log."""

    number: int
    whole: str
    #: What follows the prefixes.
    message: str
    level: Level
    #: As the prefixes give them.
    rank: int | None
    host: str | None
    #: Those that name one process in the whole job, such as "rank 9" and "task 1".
    labels: tuple[str, ...]
    #: Its process ends after it.
    is_last: bool
    #: It starts a stack that is no Python traceback.
    is_frame: bool = False

    @property
    def is_of_kernel(self) -> bool:
        return bool(_OF_KERNEL.search(self.whole, 0, _MAX_KERNEL_PREFIX))


class Writer(NamedTuple):
    """The process that a line or a file is about, as far as that is known."""

    rank: int | None = None
    host: str | None = None

    def filled_from(self, other: Writer) -> Writer:
        return Writer(other.rank if self.rank is None else self.rank, self.host or other.host)


class LineParser:
    """Applies the `LineLabels` of all subjects."""

    def __init__(self, extensions: Extensions) -> None:
        labels = extensions.of(LineLabels)[::-1]  # those of plug-ins first
        self._prefixes = [re.compile(text) for each in labels for text in each.prefixes]
        # One search finds which prefix a line has. Group names must not repeat in it.
        unnamed = (re.sub(r"\(\?P<\w+>", "(?:", prefix.pattern) for prefix in self._prefixes)
        self._any_prefix = re.compile("|".join(f"(?P<p{place}>{text})" for place, text in enumerate(unnamed)))
        self._mentions = [re.compile(text) for each in labels for text in each.mentions]
        self._headings = [re.compile(text) for each in labels for text in each.headings]
        self._exits = [re.compile(text) for each in labels for text in each.exits]
        self._file_names = [re.compile(text) for each in labels for text in each.file_names]
        self._first_calls = [re.compile(text) for each in labels for text in each.first_calls]
        self._codes = [re.compile(text) for each in labels for text in each.codes]

    def parse(self, number: int, text: str) -> Line:
        whole = message = _COLOUR.sub("", text).strip("\ufeff\0").rstrip()
        found: dict[str, str] = {}
        for _ in range(_MAX_PREFIXES):
            which = self._any_prefix.match(message)
            prefix = self._prefixes[int(which.lastgroup[1:])].match(message) if which and which.lastgroup else None
            if not (prefix and prefix.end()):
                break
            found.update(item for item in prefix.groupdict().items() if item[1])  # the innermost knows best
            message = message[prefix.end() :]
        if "launcher" in found:
            found = {name: value for name, value in found.items() if name not in _RANK_GROUPS}
        labels = tuple(f"{name} {found[name]}" for name in _RANK_GROUPS[:2] if name in found)
        level = _LEVELS.get(found.get("level", "")[:1].upper(), "")
        return Line(number, whole, message, level, *_writer(found), labels, "last" in found)

    def mentioned(self, line: Line) -> Writer:
        return _search(self._mentions, line.whole)

    def heading(self, line: Line) -> Writer:
        return _search(self._headings, line.message)

    def exited(self, line: Line) -> Writer | None:
        """Returns the process whose failure a launcher reports in this line, as far as the line names it."""
        matches = (match for pattern in self._exits if (match := pattern.search(line.whole)))
        return next((_writer(match.groupdict()) for match in matches), None)

    def is_first_call(self, *texts: str) -> bool:
        return any(pattern.search(text) for pattern in self._first_calls for text in texts)

    def spelt_out(self, line: Line) -> str:
        """Returns a line followed by the usual words for an error that it gives in others; or else nothing."""
        match = next(filter(None, (pattern.search(line.message) for pattern in self._codes)), None)
        return f"{line.whole} CUDA error: {match['code']}" if match else ""

    def of_file(self, path: str) -> Writer:
        return _search(self._file_names, path)


def _search(patterns: list[re.Pattern[str]], text: str) -> Writer:
    matches = [match for pattern in reversed(patterns) if (match := pattern.search(text))]
    return _writer({name: value for match in matches for name, value in match.groupdict().items() if value})


def _writer(groups: dict[str, str]) -> Writer:
    rank, host = next(filter(None, map(groups.get, _RANK_GROUPS)), ""), groups.get("host")
    return Writer(int(rank) if rank.isdecimal() and len(rank) < 10 else None, None if host == "localhost" else host)

"""Tells the runs apart in a log that was appended to, as nohup.out is.

nohup may say that it starts one. Else a new run shows in that one script dies twice, each time of a cause. Two ranks of
one run can do that too, so either the launcher must have given up in between, or the log must show no other process at
all. If another script dies, it is the next step of the same run. Nor does an error about a file begin a run: the first
death may have left it so, unless that was of an import.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from .hits import Hit
from .lines import Line
from .phrases import DIGITS

#: Both sentences that join two tracebacks have the first, and torch quotes a worker's under the second.
_CHAINS = ("above exception", "Original Traceback")
#: Other ranks may write between such a line and its traceback.
_CHAIN_LINES = 20
_OF_A_FILE = ("FileNotFoundError", "FileExistsError", "OSError", "EOFError")
#: The script of the processes that multiprocessing spawns.
_SPAWNED = "<string>"
_NOHUP = "nohup: ignoring input"
_MAX_DEATHS = 1000
_RESUMING = re.compile(r"\b(?:[Rr]esuming|[Rr]esumed|Restoring states)\b.{0,30}\b(?:from|checkpoint|training)\b")


class Start(NamedTuple):
    """Where a new run began."""

    line: int
    #: If not, it is a new run only if the rest of the log shows no other process either.
    is_sure: bool


class Runs:
    """Follows one log."""

    def __init__(self) -> None:
        #: It has ranks or process ids, or errors that only another process's end explains.
        self.has_peers = False
        #: The first script that died, and its exceptions in the current run, by their ranks.
        self._script = ""
        self._deaths: dict[int | None, Hit] = {}
        #: The last line of each: an error that ends a process, a launcher's exception, and a link of a chain.
        self._ended = self._reported = self._chained = 0

    def start_at(self, line: Line) -> Start | None:
        """Notes any line, and returns it as a start if nohup wrote it after a failure."""
        if any(words in line.message for words in _CHAINS):
            self._chained = line.number
        if not (self._ended and line.message == _NOHUP):
            return None
        self.has_peers, self._script, self._deaths, self._ended = False, "", {}, 0
        return Start(line.number, True)

    def start_before(self, hit: Hit) -> Start | None:
        """Notes an error, and returns where its run began if it shows that to be a new one."""
        raised, is_symptom = hit.raised, hit.row.role == "symptom" and not hit.is_from_outside
        self.has_peers |= bool(hit.labels) or "pid=" in hit.text or (is_symptom and hit.is_final)
        if not hit.is_final:
            return None
        ended, self._ended = self._ended, hit.line
        if raised and is_symptom and hit.row.gave_up:
            self._reported = hit.line
        if not raised or raised.script in ("", _SPAWNED):
            return None
        self._script = self._script or raised.script
        if raised.script != self._script or (self._chained and raised.first_line - self._chained <= _CHAIN_LINES):
            return None
        rank, start = hit.writer.rank if hit.labels else None, None
        last = self._deaths.get(rank)
        never_started = last is not None and last.raised is not None and last.raised.is_of_import
        is_own_failure = hit.row.role == "cause" and (never_started or not raised.text.startswith(_OF_A_FILE))
        if last and last.line < raised.first_line and is_own_failure:
            is_sure = self._reported > last.line
            if is_sure or (not self.has_peers and _shape(last) != _shape(hit)):
                start = Start(min(ended + 1, raised.first_line), is_sure)
                self._deaths.clear()
        if len(self._deaths) < _MAX_DEATHS:
            self._deaths[rank] = hit
        return start


def is_resuming(line: Line) -> bool:
    """Says whether the job tells that it starts from a checkpoint, which after a requeue begins a new run."""
    return bool(_RESUMING.search(line.message))


def _shape(hit: Hit) -> bytes:
    return hit.text.encode(errors="replace").translate(None, DIGITS)

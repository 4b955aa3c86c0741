"""Keeps what would count if a log ended here: the warnings and complaints since the job last showed work."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from .hits import Hit
from .lines import Line

#: How plainly a line that no row knows speaks of a failure.
#:   report  it is laid out as an error's report, as in "solver: fatal error: ..."
#:   error   it has a word such as "failed"
#:   doubt   it has a word such as "invalid", which also comes in a job's ordinary output
Complaint = Literal["", "report", "error", "doubt"]

#: Neither a part of a name or a path, nor a count of none, nor a measure such as "error: 0.03".
_BEFORE = r"(?<![\w=/.-])(?<!\b0 )(?<!no )"
_AFTER = (
    r"(?![\w=/-]| (?:rate|estimate|bar|bound|norm|tolerance)|(?: (?:for|of|on) \w+:)?\W*(0\b|[0-9]*\.[0-9]|[0-9]e-))"
)
_REPORT = re.compile(
    r"(?:^\W{0,6}|[:\])] +)(?:[Ff]atal[ :]|[Ee]rror(?:: +[^\s0-9]|:$| (?:in|at|while|loading|code) ))"
    r"|(?<![\w=/.|-])(?:ERROR|FATAL|PANIC)(?![\w=/|-]|\W*[0-9.]+\s*$)"
)
_ERROR = re.compile(
    rf"(?i){_BEFORE}(error|failed|failure|fatal|abort|aborted|aborting|timed out|unable to|cannot find"
    rf"|no such file|out of memory|panic"
    rf"|crashed|lost communication|unrecoverable|timeout$|exited with (?:code|status) (?!143)-?[1-9][0-9]*){_AFTER}"
)
_DOUBT = re.compile(
    rf"(?i){_BEFORE}(cannot|can't|could ?n[o']t|fail|fails|invalid|illegal|unsupported|incompatible|mismatch|denied"
    r"|not (?:found|supported|available|installed|enabled|enough|compatible|compiled|built)"
    r"|does not (?:exist|match|support)|unrecogni[sz]ed|no (?:\w+ )?devices? (?:found|available)"
    rf"|insufficient|exceeds|out of (?:range|bounds)|too (?:old|large|many)|but got|exception){_AFTER}"
)
#: A notice of what a later version will do.
_OF_THE_FUTURE = re.compile(
    r"(?i)(?:deprecat|future|version).*\bwill (?:be|become|raise|result|throw)\b.{0,80}\berror\b"
)
#: A row of a report such as nvidia-smi's, which says that there is none.
_REPORTS_NONE = re.compile(r"  : +(?:No|None|N/A|0)$")
#: A table's heading has several columns, and neither a number nor a sentence. In it, "error" only names a column.
_HEADING = re.compile(r"(?!.*(?:\b[0-9]|[:.] ))[\s#|]*(?:[\w%/()]{1,20}(?: [\w%/()]{1,20})?(?: {2,}|\t| +\| +)){3}")
#: How many lines may follow each, such as a report's stack and advice.
_LINES_AFTER = {"report": 40, "error": 3, "doubt": 0}
#: Python prints a line of source below a warning.
WARNING_LINES = 1


def complaint_in(line: Line) -> Complaint:
    if line.is_last or _REPORT.search(line.message):
        return "report"
    if _OF_THE_FUTURE.search(line.message) or _REPORTS_NONE.search(line.message):
        return ""
    words = {match[1].lower() for match in _ERROR.finditer(line.message)}
    if words and not (words == {"error"} and _HEADING.match(line.message)):
        return "error"
    return "doubt" if _DOUBT.search(line.message) else ""


class Ending:
    """The end of one log, as it is read."""

    def __init__(self) -> None:
        #: Each hit, how many lines may follow it, and whether it counts in a log that has shown work.
        self._words: deque[tuple[Hit, int, bool]] = deque(maxlen=_LINES_AFTER["report"] + 1)

    def add_warning(self, hit: Hit) -> None:
        self._words.append((hit, _LINES_AFTER["report"] if hit.row.role == "cause" else WARNING_LINES, False))

    def add_complaint(self, hit: Hit, complaint: Complaint) -> None:
        self._words.append((hit, _LINES_AFTER[complaint], complaint != "doubt"))

    def clear(self) -> None:
        self._words.clear()

    def last_words(self, last_line: int, has_worked: bool) -> Iterator[Hit]:
        """Yields the hits that the log ends on."""
        for hit, max_lines, counts_after_work in self._words:
            if (after := last_line - hit.line) <= max_lines and (counts_after_work or not has_worked):
                yield replace(hit, is_warning=True, is_last_word=True, lines_after=after)

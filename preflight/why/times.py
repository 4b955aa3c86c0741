"""Reads the time stamps in a log's lines."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime

_CLOCK = r"(?P<clock>[0-9]{2}:[0-9]{2}:[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?"
_DATED = re.compile(
    rf"(?P<year>20[0-9]{{2}})[-/](?P<month>[01][0-9])[-/](?P<day>[0-3][0-9])[T _]{_CLOCK}"
    r"(?P<zone>Z|[+-][01][0-9]:?[0-5][0-9])?"
)
#: glog's E1231, c10's E131 for January 31, and vLLM's 12-31.
_WITHOUT_YEAR = re.compile(rf"(?:\b[IWEF]|[A-Z] )(?P<month>[01]?[0-9])-?(?P<day>[0-3][0-9]) {_CLOCK}")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
#: As date prints it, and as dmesg -T and the journal give the kernel's lines.
_SPELT_OUT = re.compile(
    rf"(?P<month>{'|'.join(_MONTHS)}) +(?P<day>[0-3]?[0-9]) {_CLOCK} "
    r"(?:(?:[A-Z]{3,5} )?(?P<year>20[0-9]{2})(?:\]|$)|\S+ kernel: )"
)
#: Before a line's own stamp stand at most a rank and a level, or the day of the week.
_STAMP_FIRST = re.compile(r"(?:\[\w+\]:? ?)?\W*(?:[A-Z]+\W*)?[0-9]{2}|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) ")
#: A stamp further into the line is a part of its message.
_MAX_START = 140
#: The most that a time zone explains. A file that is newer than its last lines by more is a copy.
_ZONES_SECONDS = 14 * 3600
_SAME_MOMENT_SECONDS = 90
#: Neither a time zone nor the longest usual timeout explains that two stamps lie so far apart.
LONG_AGO_SECONDS = _ZONES_SECONDS + 3600


def time_of(line: str, not_after: float) -> float | None:
    """Returns when a line was written. A stamp without a zone is local, and one without a year is of the latest."""
    start = line[:_MAX_START]
    if not (match := _DATED.search(start) or _WITHOUT_YEAR.search(start) or _SPELT_OUT.search(start)):
        return None
    parts = {name: value for name, value in match.groupdict().items() if value}
    month = _MONTHS.index(parts["month"]) + 1 if parts["month"] in _MONTHS else parts["month"]
    zone = re.sub(r"(?<=[0-9]{2}):?(?=[0-9]{2})", ":", parts.get("zone", "").replace("Z", "+0000"))
    this_year = datetime.fromtimestamp(not_after).year
    for year in [parts["year"]] if "year" in parts else [this_year, this_year - 1]:
        with suppress(ValueError):
            stamp = f"{year}-{month:0>2}-{parts['day']:0>2}T{parts['clock']}{zone}"
            seconds = datetime.fromisoformat(stamp).timestamp() + float(f"0.{parts.get('fraction', 0)}")
            if "year" in parts or seconds < not_after + 86400:
                return seconds
    return None


def starts_with_a_stamp(line: str) -> bool:
    """Says whether a line's date is when it was written, and not one that it speaks of, such as a deadline."""
    return bool(_STAMP_FIRST.match(line))


class Times:
    """What a job's logs tell of when it ran. 0 stands for unknown."""

    def __init__(self) -> None:
        #: When they were last written, and the last stamp on a line of progress.
        self.ended = self.worked = 0.0
        #: The last moment at which the job wrote progress, or any line before its first error.
        self.alive = 0.0

    def note_end(self, modified: float | None, last_stamp: float) -> None:
        is_copy = last_stamp and (modified is None or modified - last_stamp > _ZONES_SECONDS)
        self.ended = max(self.ended, last_stamp if is_copy else modified or 0)

    def failed(self, stamp: float | None) -> float:
        """Returns when the job failed, given the stamp of its error."""
        if stamp and self.ended:
            # A container may log in UTC while its host does not, and the two then differ by whole hours.
            later = self.ended - stamp
            if later < 0 or (3600 <= later < _ZONES_SECONDS and later % 3600 < _SAME_MOMENT_SECONDS):
                return self.ended
        return stamp or self.ended

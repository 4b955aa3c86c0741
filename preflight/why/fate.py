"""Judges whether a job went on after each error in its logs.

That rests on two things: whether the error is one that ends a process, and what the logs show after it.

    what follows it                             an error that ends a process      any other error
    no work                                     STOPPED                           STOPPED
    a little work                               STOPPED, as output is buffered    LIKELY_WENT_ON
    as much as a buffer holds, or a restart     OPEN                              WENT_ON
    work that cannot have been in a buffer      WENT_ON                           WENT_ON

Three kinds of line say less than others. A warning has stopped nothing, unless the log ends on it. A traceback that the
program printed itself does not tell whether it then exited. And a node's fault may be what a tool printed in passing,
so that it takes less to show that the job went on.

Many programs work without a line of progress. So output of any kind also counts, after an error that ends no process
and names no cause.
"""

from __future__ import annotations

from enum import IntEnum

from .endings import WARNING_LINES
from .hits import BUFFERED_LINES, UNLISTED, Hit
from .scan import Scan
from .times import LONG_AGO_SECONDS

#: The most that Python's buffer of 128 KiB holds, of short lines; and that a tool's message goes on for.
_MAX_BUFFERED_LINES, _MESSAGE_LINES = 8000, 2
#: The most that a program and its scheduler print after an error as they end.
_ENDING_LINES = 100
#: So many lines of a logger show that a script has started its program.
_STARTED_LINES = 2
#: A job that hangs is ended within this time, as few queues allow more.
_LONGEST_JOB_SECONDS = 14 * 86400


class Fate(IntEnum):
    """What became of the job after an error."""

    #: The error is no cause of a failure.
    WENT_ON = 0
    #: It can be the cause only of a failure that something else shows.
    LIKELY_WENT_ON = 1
    #: The logs leave it open.
    OPEN = 2
    #: Nothing shows that the job went on, so it has failed.
    STOPPED = 3


def fate_after(hit: Hit, found: Scan) -> Fate:
    if is_history(hit, found):
        return Fate.WENT_ON
    if hit.is_warning:
        return _after_last_word(hit) if hit.is_last_word else Fate.WENT_ON
    if hit.is_outlived:
        return _after_work(hit)
    if hit.row.process == "continues" and (hit.logged_after >= _STARTED_LINES or hit.lines_after > _ENDING_LINES):
        return Fate.LIKELY_WENT_ON
    if hit.is_final:
        return Fate.STOPPED
    if hit.may_be_in_passing and any(_is_unrelated(other, hit) for other in found.hits if other.stands):
        return Fate.WENT_ON
    if found.with_success - {hit.file}:  # stdout may show what became of an error on stderr
        return Fate.LIKELY_WENT_ON
    if hit.row.role != "cause" and hit.lines_after > _ENDING_LINES:
        is_of_setup = hit.row.role == "vague" and {cause.blame for cause in hit.row.causes} == {"environment"}
        is_slight = not hit.raised and (hit.row is UNLISTED or is_of_setup)
        return Fate.LIKELY_WENT_ON if is_slight else Fate.OPEN
    has_more_lines = hit.row.process == "unaffected" and hit.lines_after > _MESSAGE_LINES
    is_open = hit.may_be_in_passing and (has_more_lines or found.with_progress - {hit.file})
    return Fate.OPEN if is_open else Fate.STOPPED


def is_history(hit: Hit, found: Scan) -> bool:
    """Says whether it is a line of the kernel's log from long before the job was last seen to be alive."""
    if not (hit.is_of_kernel and hit.time):
        return False
    ends = [other for other in found.hits if other.stands and other.is_final and not other.is_of_kernel]
    longest_wait = _LONGEST_JOB_SECONDS if any(end.is_from_outside for end in ends) else 0
    alive = found.times.alive or max((end.time - longest_wait for end in ends if end.time), default=0)
    return hit.time < alive - LONG_AGO_SECONDS


def _after_last_word(hit: Hit) -> Fate:
    """A program that goes on may log an exception or a node's fault as a warning, and may work without showing it."""
    could_not_start = hit.is_of_first_call and hit.lines_after <= WARNING_LINES + _MESSAGE_LINES
    if hit.row is UNLISTED or hit.row.role == "warning" or could_not_start:
        return Fate.STOPPED
    return Fate.OPEN if hit.raised or hit.may_be_in_passing or hit.lines_after > WARNING_LINES else Fate.STOPPED


def _after_work(hit: Hit) -> Fate:
    could_be_buffered = hit.may_be_last and hit.lines_after < _MAX_BUFFERED_LINES
    is_traceback = hit.raised is not None and hit.raised.innermost is not None and not hit.raised.is_of_import
    if could_be_buffered and (is_traceback or (hit.is_final and not hit.raised)):
        # A program that had been at work, and printed a traceback itself, mostly has dealt with it.
        return Fate.OPEN if hit.is_final or not hit.had_progress else Fate.LIKELY_WENT_ON
    return Fate.LIKELY_WENT_ON if hit.row.role == "cause" and hit.progress < BUFFERED_LINES else Fate.WENT_ON


def _is_unrelated(error: Hit, fault: Hit) -> bool:
    """Says whether the job got as far as an error that a node's fault does not lead to."""
    row = error.row
    is_own_mistake = (
        error.is_final and row.exception and (row.raised_in or (error.raised and error.raised.is_of_import))
    )
    has_other_causes = row.causes and row.role != "symptom" and not row.leaves_reason
    if row.blames_node or row.id in fault.row.explains:
        return False
    return bool(is_own_mistake or (fault.row.process == "unaffected" and has_other_causes))

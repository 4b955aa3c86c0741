"""Chooses, among the errors in a job's logs, the one that the others followed from."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import reduce

from ..plugin.job_errors import JobError
from .fate import Fate, fate_after, is_history
from .hits import BUFFERED_LINES, REASON_LINES, REASON_LINES_AFTER, UNLISTED, Hit
from .scan import Scan

#: An error that a row knows speaks for an exception that no row knows, if it follows within this many lines.
_NEAR_LINES = 60
#: From the lightest. Beside the roles, these are errors that little speaks for:
#:   remote     much work followed it
#:   last word  it is no plain error, but the log ends on it
#:   outlived   a cause that some work followed
#:   doubtful   a cause that the program may have dealt with
_WEIGHTS = ("last word", "remote", "symptom", "unlisted", "outlived", "stop", "death", "vague", "doubtful", "cause")
_MAY_HAVE_GONE_ON = JobError(
    "may-have-gone-on",
    (),
    meaning="the log has an error, and does not show whether the job went on after it",
    tell_apart="give the job's exit status with --exit-code",
)


def choose(found: Scan, exit_code: int | None) -> Hit | None:
    """Returns the first real error, or None if the logs show no failure."""
    fates = [(hit, fate_after(hit, found)) for hit in found.hits]
    surest = max((fate for _, fate in fates), default=Fate.WENT_ON)
    if exit_code == 0 or surest < (Fate.LIKELY_WENT_ON if exit_code else Fate.OPEN):
        return None
    if surest == Fate.OPEN and not exit_code:
        return replace(_heaviest([hit for hit, fate in fates if fate == surest]), row=_MAY_HAVE_GONE_ON)
    possible = [hit for hit, fate in fates if fate > Fate.WENT_ON]
    ends = [hit for hit in possible if hit.stands and hit.is_final and hit.is_from_outside]
    possible = [hit for hit in possible if not any(_is_beside(hit, end) for end in ends)]
    first = _in_full(_heaviest(possible), possible)
    first = _before_buffered_output(first, fates) or first
    if faults := [hit for hit in found.hits if "*" in hit.row.explains and _was_met(hit, first)]:
        return _earliest(faults)
    first = _reason_for(first, found.hits) or first
    # An old fault may still keep a job from starting.
    current = [hit for hit in found.hits if not (first.had_progress and is_history(hit, found))]
    first = _explained(first, [hit for hit in current if hit.row.explains and (hit.is_warning or hit.stands)])
    return _unless_a_peer_ended(first, possible)


def _before_buffered_output(first: Hit, fates: list[tuple[Hit, Fate]]) -> Hit | None:
    """Returns the exception that may have ended the job, where nothing else tells why a launcher reports a failure."""
    is_bare_report = first.row.role == "symptom" and first.row.gave_up and not first.row.causes
    open_ = [hit for hit, fate in fates if fate == Fate.OPEN and hit.is_final and hit.row.role == "cause"]
    return max(open_, key=lambda hit: hit.line, default=None) if is_bare_report else None


def _was_met(fault: Hit, first: Hit) -> bool:
    """Says whether the job itself met a fault, and did no work after it: it raised it, or logged it and then failed."""
    if fault.is_outlived or fault.is_of_kernel or fault.level == "info" or fault.row is first.row:
        return False
    return bool(fault.raised and fault.stands) or (fault.had_progress and fault.is_before(first))


def _is_beside(hit: Hit, end: Hit) -> bool:
    """Says whether an error that names no cause has had no part in an end that somebody else made."""
    if end.file != hit.file:
        return False
    if end.line < hit.line:  # much fails in a process that is being ended
        is_in_library = hit.raised is not None and hit.raised.places == ["library"]
        may_be_of_ending = not hit.is_final or (is_in_library and end.row.role == "stop")
        is_of_ending = bool(hit.row.exception) and may_be_of_ending and hit.line - end.line <= _NEAR_LINES
        return hit.row is UNLISTED or hit.is_unexplained or is_of_ending
    if hit.row.process == "continues" and end.row.role == "stop":  # the job ran on until it was stopped
        return True
    return hit.row is UNLISTED and not hit.raised and hit.writer.rank is None and end.writer.rank is None


def _heaviest(hits: list[Hit]) -> Hit:
    weights = [_WEIGHTS.index(_weight(hit)) for hit in hits]
    heaviest = max(weights)
    chosen = [hit for hit, weight in zip(hits, weights) if weight == heaviest]
    return _earliest([hit for hit in chosen if hit.row.causes or not hit.is_last_word] or chosen)


def _weight(hit: Hit) -> str:
    if hit.is_last_word:
        return "last word"
    if hit.is_outlived:
        if hit.row.role != "cause" or hit.progress >= BUFFERED_LINES:
            return "remote"
        return "doubtful" if hit.is_final and hit.raised and hit.raised.innermost else "outlived"
    could_be_routine = hit.raised is not None and (hit.row.exception or hit.raised.is_of_import)
    if hit.row.role == "cause" and not hit.is_final and (hit.progress or could_be_routine):
        return "doubtful"
    return "unlisted" if hit.row is UNLISTED else hit.row.role


def _earliest(hits: Iterable[Hit]) -> Hit:
    return reduce(lambda first, hit: hit if hit.is_before(first) else first, hits)


def _in_full(hit: Hit, others: list[Hit]) -> Hit:
    """Returns, for an exception that no row knows, a known error further on in its message or its chain."""
    known = [
        other
        for other in others
        if other.stands and not other.row.exception
        if other.row.role == "cause" or (other.row.role == "vague" and hit.row.meaning and not other.row.meaning)
        if other.file == hit.file and 0 <= other.line - hit.line <= _NEAR_LINES
        if other.writer.rank in (None, hit.writer.rank)
    ]
    return _earliest(known) if known and hit.row.exception else hit


def _reason_for(hit: Hit, others: list[Hit]) -> Hit | None:
    """Returns what a process said as it gave up, if that names a cause other than the node."""
    end = min(max(hit.line, hit.last_line), hit.line + REASON_LINES) + REASON_LINES_AFTER
    reasons = [
        other
        for other in others
        if other.is_warning and not other.is_outlived and other.row.role == "cause" and not other.row.meaning
        if other.file == hit.file and hit.line - other.reach <= other.last_line <= end
        if not (other.raised or other.may_be_in_passing)
    ]
    return max(reasons, key=lambda reason: reason.last_line) if reasons and hit.row.leaves_reason else None


def _explained(hit: Hit, others: list[Hit]) -> Hit:
    """Follows the rows that explain other rows back to the first."""
    explaining = [
        other
        for other in others
        if hit.row.id in other.row.explains
        # A job that got to work was not ended for a wait before that.
        if not (hit.is_from_outside and other.is_outlived and not other.had_progress)
        # Nor did it wait for a link or a device with which it has worked since.
        if not (hit.row.role in ("stop", "symptom") and other.row.blames_node and other.is_surely_outlived)
    ]
    if not explaining:
        return hit
    first = _earliest(explaining)
    return _explained(first, [other for other in others if other.row is not first.row])


def _unless_a_peer_ended(hit: Hit, others: list[Hit]) -> Hit:
    """Takes the blame off the network for a peer's silence, if a process had ended before it."""
    is_silence = hit.row.role == "stop" and hit.row.blames_node
    if not (is_silence and any(other.stands and other.is_final and other.is_before(hit) for other in others)):
        return hit
    row = copy(hit.row)
    row.meaning = "a peer stopped answering, after a part of the job had hung or ended"
    return replace(hit, row=row)

"""Reads a job's logs, and keeps each kind of error once."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from ..model.records import field, record
from ..plugin.extensions import Extensions
from ..plugin.job_errors import ERROR_ROLES, JobError, Phase
from .endings import Ending, complaint_in
from .hits import BUFFERED_LINES, REASON_LINES, REASON_LINES_AFTER, SILENT_EXIT, UNLISTED, Hit, Hits, keep
from .lines import Line, LineParser
from .logs import Damaged, Log, blocks_of
from .quotations import Quotations, only_names
from .runs import Runs, Start, is_resuming
from .sieve import Sieve
from .stacks import Stack, place_in, with_stacks
from .table import Table
from .times import LONG_AGO_SECONDS, Times, starts_with_a_stamp, time_of
from .tracebacks import DIRECT_CAUSE, Announcement, Raised, Tracebacks, unpacked
from .writers import Hosts, Writers

#: A line that only may be a complaint is the reason for a crash only this close before it.
_DOUBT_LINES = 2
#: So much of a line that no row knows is read for its wording. What follows is mostly data, in which any word comes.
_MAX_WORDING = 600
_MAX_RANKS = 100_000


@record
class Scan:
    """All that was found in a job's logs."""

    hits: list[Hit] = field(default_factory=list)
    hosts: Hosts = field(default_factory=Hosts)
    times: Times = field(default_factory=Times)
    is_empty: bool = True
    #: The logs that show progress, and those that show success after it.
    with_progress: set[str] = field(default_factory=set)
    with_success: set[str] = field(default_factory=set)
    #: For each log that holds several runs, the line at which the last of them began.
    last_runs: dict[str, int] = field(default_factory=dict)
    #: Why a log was not read to its end.
    damage: list[str] = field(default_factory=list)


def scan(logs: Iterable[Log], table: Table, extensions: Extensions) -> Scan:
    """Reads the logs of one job. Raises UsageError for one that cannot be opened."""
    found, parser = Scan(), LineParser(extensions)
    sieve = Sieve(text for row in table.rows for text in row.texts)
    kept: dict[tuple[object, ...], Hit] = {}
    for log in logs:
        reader = _Reader(log, table, parser, found)
        for line, stack in with_stacks(_chosen_lines(log, sieve, parser, found)):
            reader.read(line, stack)
        for hit in reader.finish():
            keep(kept, hit)
    found.hits = list(kept.values())
    return found


def _chosen_lines(log: Log, sieve: Sieve, parser: LineParser, found: Scan) -> Iterator[Line]:
    try:
        for number, text in sieve.lines(blocks_of(log.chunks), log.first_line):
            yield from unpacked(parser.parse(number, text))
    except Damaged as error:
        found.damage.append(f"{log.name} could not be read to its end: {error}")


class _Reader:
    """Reads the chosen lines of one log."""

    def __init__(self, log: Log, table: Table, parser: LineParser, found: Scan) -> None:
        self._log, self._table, self._parser, self._found = log, table, parser, found
        self._now = log.modified or time.time()
        self._tracebacks, self._writers, self._hits = Tracebacks(), Writers(parser, log.name, found.hosts), Hits()
        self._runs, self._quotations = Runs(), Quotations()
        self._last_exception: Hit | None = None
        self._last_error: Hit | None = None
        self._announced: dict[int | None, Announcement] = {}
        self._ending = Ending()
        self._last_number = 0
        #: A line of success has followed the last progress, and no error has.
        self._has_finished = False
        #: The last line, such as "Fatal error:", whose message stands below it.
        self._heading = 0
        self._last_stamp = (0, 0.0)
        self._last_worked = 0.0

    def read(self, line: Line, stack: Stack) -> None:
        rank, self._found.is_empty, self._last_number = line.rank, False, line.number
        if line.is_frame:
            if len(stack) > 1:  # a single line may only look like a frame
                self._ending.add_complaint(self._hit(UNLISTED, line, None, None, False), "error")
            return
        if start := self._runs.start_at(line):
            self._start_run(start)
        elif self._last_error and is_resuming(line) and self._hits.requeues():
            self._start_run(Start(line.number, True))
        before = self._announced.pop(rank, "")
        if self._tracebacks.is_inside(line, before) or self._quotations.is_quoted(line.number, line.message):
            return
        if line.message.lstrip().startswith(DIRECT_CAUSE) and self._last_exception:
            self._hits.add(replace(self._last_exception, is_warning=False, is_final=True))
            return
        self._writers.note(line)
        if line.level in ("info", "warning"):
            self._hits.note_logging()

        raised = self._tracebacks.exception_in(line)
        is_uncaught = raised is not None and not raised.is_caught
        rows = self._matching(line, _with_stack(raised, line, stack))
        is_handled = not is_uncaught and any(row.role == "handled" for row in rows)
        is_end = any(row.ends_job for row in rows)
        # A library may log an error as a warning, and then raise it.
        is_warning = line.level == "warning" and not any(row.role == "cause" for row in rows)
        # An exception that ends a process may quote the traceback of a worker.
        has_ended = is_end or bool(raised and raised.innermost and is_uncaught)
        if (is_handled or has_ended or is_warning) and len(self._announced) < _MAX_RANKS:
            self._announced[rank] = "end" if has_ended else "handled" if is_handled else "warning"

        row = self._row_for(line, raised, rows)
        if stamp := time_of(line.whole, self._now):
            self._note_stamp(stamp, line, row)
        if row is None:
            if not (rows or line.level):
                self._read_plain(line, stamp)
        elif row.role in ("progress", "success"):
            self._note_progress(row, line, stamp)
        elif row.role == "harmless":
            self._hits.undo(row.undoes)
        elif raised or not (row.blames_node and only_names(line.message, row.texts)):
            is_handled |= raised.is_handled if raised and raised.innermost else before == "handled" and not is_end
            self._read_error(row, line, stamp, raised, stack, is_handled)

    def _read_error(
        self, row: JobError, line: Line, stamp: float | None, raised: Raised | None, stack: Stack, is_handled: bool
    ) -> None:
        """Keeps a line that matches an error or a warning. `is_handled` says that the program goes on after it."""
        is_uncaught = raised is not None and not raised.is_caught
        is_quiet = line.level == "warning" or (line.level == "info" and not (is_uncaught or line.is_last))
        is_handled |= not raised and self._is_of_node_after_success(line, row)
        hit = self._hit(row, line, stamp, raised, row.role == "warning" or is_quiet or is_handled)
        hit.place = place_in(stack)
        if (start := self._runs.start_before(hit)) and not self._hits.bear_on(hit):
            self._start_run(start)
        elif raised and hit.is_final and row.role == "cause" and self._hits.was_requeued(self._last_stamp[1]):
            self._start_run(Start(raised.first_line or line.number, True))
        kept, self._last_error = self._hits.add(hit), hit
        self._has_finished &= hit.is_warning
        is_routine = line.level == "info" or (is_handled and (not raised or raised.is_of_import))
        if raised:
            self._note_exception(kept, raised)
        if row.leaves_reason and not hit.is_warning and (not raised or row.role == "vague"):
            self._add_clue(line, stamp)
        if hit.is_warning and row.causes and not is_routine:
            is_of_first_call = self._is_in(line, _with_stack(raised, line, stack), "start")
            self._ending.add_warning(replace(hit, is_of_first_call=is_of_first_call))

    def _note_stamp(self, stamp: float, line: Line, row: JobError | None) -> None:
        """Learns from a line's time stamp when the log ended, and until when the job was alive."""
        if not (stamp < self._last_stamp[1] - LONG_AGO_SECONDS and line.is_of_kernel):
            self._last_stamp = line.number, stamp
        is_at_work = row.role == "progress" if row else not self._last_error
        if is_at_work and starts_with_a_stamp(line.whole) and not line.is_of_kernel:
            self._found.times.alive = max(self._found.times.alive, stamp)

    def _note_exception(self, hit: Hit, raised: Raised) -> None:
        """Remembers an exception. If it is a slip in the handler of a failed import, that import ended nothing."""
        last, self._last_exception = self._last_exception, hit
        if last and last.raised and last.raised.is_of_import and raised.is_slip_in_handler and not raised.is_of_import:
            last.is_final = False

    def _start_run(self, start: Start) -> None:
        self._hits.start_run(*start)
        self._found.last_runs[self._log.name] = start.line

    def _matching(self, line: Line, raised: Raised | None) -> list[JobError]:
        """Returns the rows for a line as it stands, or if that names no cause, for its error in the usual words."""
        is_in = partial(self._is_in, line, raised)
        rows = self._table.matching(line.whole, is_in, raised)
        spelt_out = "" if rows and rows[0].role == "cause" else self._parser.spelt_out(line)
        return self._table.matching(spelt_out, is_in, raised) if spelt_out else rows

    def _is_in(self, line: Line, raised: Raised | None, phase: Phase) -> bool:
        if phase == "start":
            return self._parser.is_first_call(line.message, *(raised.failed_calls if raised else ()))
        return bool(self._found.with_progress) == (phase == "running")

    def _row_for(self, line: Line, raised: Raised | None, rows: list[JobError]) -> JobError | None:
        """Returns the row that counts for a line: by its text, else by a general rule."""
        row = rows[0] if rows else None
        if row and row.role == "warning" and raised and not raised.is_caught:
            row = next((other for other in rows if other.role in ERROR_ROLES), row)
        if row and row.role not in ("handled", "progress", "success"):
            return row
        if raised:
            return self._table.for_exception(raised) or UNLISTED
        return UNLISTED if line.level == "error" else next((row for row in rows if row.role != "handled"), None)

    def _read_plain(self, line: Line, stamp: float | None) -> None:
        """Reads a line that matches nothing by itself."""
        if wrapped := self._wrapped(line):
            self._hits.add(wrapped)
            return
        wording = line._replace(message=line.message[:_MAX_WORDING])
        complaint = "" if self._is_of_node_after_success(line) else complaint_in(wording)
        if complaint == "report" and line.message.endswith(":"):
            self._heading = line.number
        if complaint:
            self._ending.add_complaint(self._hit(UNLISTED, line, stamp, None, False), complaint)
            self._add_clue(line, stamp, _DOUBT_LINES if complaint == "doubt" else REASON_LINES)
        elif self._heading and line.number - self._heading <= REASON_LINES_AFTER:
            self._add_clue(line, stamp)

    def _is_of_node_after_success(self, line: Line, row: JobError | None = None) -> bool:
        """Says whether the kernel or a tool tells of the node, after the job has finished."""
        return self._has_finished and (line.is_of_kernel or (row is not None and row.process == "unaffected"))

    def _wrapped(self, line: Line) -> Hit | None:
        """Returns the error of the line before, if it goes on in this one, and only the whole names its cause."""
        last = self._last_error
        if not last or last.is_warning or last.line != line.number - 1 or last.writer.rank not in (line.rank, None):
            return None
        if last.row.role == "cause" and not last.row.exception:
            return None
        whole = f"{last.text} {line.message}"
        rows = self._table.matching(whole)
        if not rows and last.raised and last.is_unexplained:
            rows = list(filter(None, [self._table.for_message(line.message[:_MAX_WORDING])]))
        return replace(last, row=rows[0], text=whole) if rows and rows[0].role == "cause" else None

    def _add_clue(self, line: Line, stamp: float | None, reach: int = REASON_LINES) -> None:
        """Keeps what the general rules make of an error's words. It counts only if the process then gives up."""
        if row := self._table.for_message(line.message[:_MAX_WORDING]):
            self._hits.add(replace(self._hit(row, line, stamp, None, True), reach=reach))

    def _note_progress(self, row: JobError, line: Line, stamp: float | None) -> None:
        found, name = self._found, self._log.name
        self._ending.clear()
        if row.role == "success":
            self._hits.note_success(line.number)
            found.with_success |= found.with_progress & {name}
        else:
            self._hits.note_progress(line.rank, stamp)
            found.with_progress.add(name)
            self._last_worked = stamp or self._last_worked
            found.times.worked = max(found.times.worked, stamp or 0)
        self._has_finished = row.role == "success" and name in found.with_progress and not self._hits.has_ended
        if self._hits.was_requeued():
            self._start_run(Start(line.number, True))

    def _hit(self, row: JobError, line: Line, stamp: float | None, raised: Raised | None, is_warning: bool) -> Hit:
        writer, labels = self._writers.of(line)
        ends = not raised.is_caught if raised else line.is_last or row.ends_job or row.role in ("death", "stop")
        hit = Hit(
            row, line.whole, self._log.name, line.number, writer, stamp, raised, is_warning, ends and not is_warning
        )
        hit.labels, hit.ranks = labels, set() if writer.rank is None else {writer.rank}
        hit.is_of_kernel, hit.level = bool(row.causes) and line.is_of_kernel, line.level
        hit.had_progress = self._log.name in self._found.with_progress
        hit.has_jobs_clock = bool(stamp and 0 < self._last_worked <= stamp)
        return hit

    def finish(self) -> list[Hit]:
        """Notes when the log ended, and returns its hits."""
        number, stamp = self._last_stamp
        self._found.times.note_end(self._log.modified, stamp if self._last_number - number < BUFFERED_LINES else 0)
        if (cut_off := self._tracebacks.last_frame_line) and cut_off.level != "warning":
            self._ending.add_complaint(self._hit(UNLISTED, cut_off, None, None, False), "error")
        if self._runs.has_peers and self._hits.take_back():
            del self._found.last_runs[self._log.name]
        hits = self._hits.at_end(self._last_number)
        if silent := self._writers.silent_exit(hits):
            line, writer = silent
            hits.append(replace(self._hit(SILENT_EXIT, line, None, None, False), writer=writer, ranks=set()))
        for hit in hits:
            self._writers.complete(hit)
        return [*hits, *self._ending.last_words(self._last_number, self._log.name in self._found.with_progress)]


def _with_stack(raised: Raised | None, line: Line, stack: Stack) -> Raised | None:
    """Returns a line's exception with its traceback, or else the line with the stack that was printed after it."""
    return raised if (raised and raised.innermost) or not stack else Raised(line.message, frames=stack)

"""The errors that were found in a log, and what followed them."""

from __future__ import annotations

from collections.abc import Container

from ..model.records import field, record
from ..plugin.job_errors import JobError
from .lines import Level, Writer
from .times import LONG_AGO_SECONDS
from .tracebacks import Frame, Raised

#: An error is outlived once this many lines of progress have followed it.
_PROGRESS_AFTER_ERROR = 3
#: A program that exits prints its buffered output after its last error, so an error that would end it takes this many.
BUFFERED_LINES = 200
#: An error that would not end a program is also outlived after this many lines of any kind, without another error.
_QUIET_LINES = 2000
#: A script may print a line of success right after its command has failed.
_ECHO_LINES = 3
#: A job that is told to end may work on for this long. Slurm's KillWait is 30 s unless a site has raised it.
_GRACE_SECONDS = 300
#: How far before and after the line in which a process gives up its reason may stand.
REASON_LINES, REASON_LINES_AFTER = 30, 3

#: Stands for an error that no row matches.
UNLISTED = JobError("unlisted", (), role="symptom", meaning="the log has an error that preflight does not know")
#: Stands for a launcher's report of a rank that has failed without an error, while others have one.
SILENT_EXIT = JobError(
    "silent-exit",
    (),
    role="death",
    meaning="a rank ended without an error in this log, as after sys.exit(), and the others then lost it",
    tell_apart="read the last lines that this rank printed, or its own log if it has one",
)


@record
class Hit:
    """The first line that matched a row, since the job last outlived that row."""

    row: JobError
    text: str
    file: str
    line: int
    writer: Writer
    time: float | None
    raised: Raised | None
    #: By itself it is no failure: it is logged as a warning, or the program says that it goes on.
    is_warning: bool
    #: It ends a process, as an exception that was not caught does.
    is_final: bool
    #: The labels of its line, by which its host may be found.
    labels: tuple[str, ...] = ()
    level: Level = ""
    #: Its line is from the kernel's log.
    is_of_kernel: bool = False
    #: Where it arose, by the stack that was printed after it.
    place: Frame | None = None
    ranks: set[int] = field(default_factory=set)
    #: The last line of its kind.
    last_line: int = 0
    #: The lines of progress that have followed it.
    progress: int = 0
    #: All of those may have been waiting in a buffer: none has a time stamp, and no success has followed.
    may_be_last: bool = True
    had_progress: bool = False
    #: The first time stamp on those, which may be of another zone than its own.
    first_worked: float | None = None
    #: Its stamp is not before that of the last progress, so the job's zone is not ahead of its own.
    has_jobs_clock: bool = False
    #: The lines of information or warning that a logger has written after it.
    logged_after: int = 0
    #: The lines of any kind from the last of its kind to the log's end.
    lines_after: int = 0
    is_outlived: bool = False
    #: It is no plain error, but the log ends on it.
    is_last_word: bool = False
    #: How many lines later a process may give up, for this to be its reason.
    reach: int = REASON_LINES
    #: It is a warning that a device could not be started.
    is_of_first_call: bool = False

    @property
    def kind(self) -> tuple[object, ...]:
        return self.row, self.is_warning, self.is_final, self.is_outlived, self.is_last_word, self.reach

    @property
    def stands(self) -> bool:
        """Whether it is an error that no work has followed."""
        return not (self.is_warning or self.is_outlived)

    @property
    def is_surely_outlived(self) -> bool:
        """Whether work has followed it that cannot have been waiting in a buffer."""
        return self.is_outlived and (self.progress >= BUFFERED_LINES or not self.may_be_last)

    @property
    def may_be_in_passing(self) -> bool:
        """Whether it is a node's fault that a tool may have printed, as a job's script has nvidia-smi do."""
        return not (self.is_final or self.raised) and self.row.blames_node

    @property
    def is_from_outside(self) -> bool:
        """Whether it says that somebody else ended the job."""
        return self.row.process == "killed"

    @property
    def grace_ends(self) -> float:
        """For a job that somebody ended: the latest stamp that its own lines can have."""
        return max(0 if self.has_jobs_clock else self.first_worked or 0, self.time or 0) + _GRACE_SECONDS

    @property
    def may_be_requeued(self) -> bool:
        """Whether the scheduler ended the job for a reason for which it starts it again."""
        is_to_rerun = any(cause.action == "rerun" for cause in self.row.causes)
        return self.is_from_outside and self.row.role == "cause" and is_to_rerun

    @property
    def is_unexplained(self) -> bool:
        """Whether it is an exception for which the general rules know no cause."""
        return self.row.role == "vague" and bool(self.row.exception)

    @property
    def closes_an_attempt(self) -> bool:
        """Whether work after it is a new attempt, as a launcher reports a failure only after its ranks' last output."""
        may_work_on = self.is_from_outside and self.may_be_last
        return self.is_final and self.row.ends_job and self.row.role == "symptom" and not may_work_on

    def is_before(self, other: Hit) -> bool:
        """Says whether it is known to be the earlier: by the time stamps, or else by the place in one file."""
        if self.time is not None and other.time is not None and self.time != other.time:
            return self.time < other.time
        return self.file == other.file and self.line < other.line


def keep(kept: dict[tuple[object, ...], Hit], hit: Hit) -> Hit:
    """Keeps the earlier of two hits of one kind, with the ranks of both, and returns it.

    Of two faults that lie far apart in a copy of the kernel's log, it keeps the later.
    """
    known = kept.setdefault(hit.kind, hit)
    known.ranks |= hit.ranks
    known.last_line = hit.last_line = max(known.last_line, hit.last_line, hit.line)
    are_far_apart = hit.is_of_kernel and hit.time and known.time and abs(hit.time - known.time) > LONG_AGO_SECONDS
    replaces_known = known.is_before(hit) if are_far_apart else hit.is_before(known)
    if replaces_known:
        hit.ranks, kept[hit.kind] = known.ranks, hit
    elif known.file == hit.file and known.writer.rank is None and known.row.role != "cause":
        known.writer = known.writer.filled_from(hit.writer)  # a launcher names the rank only in its summary
    return kept[hit.kind]


class Hits:
    """The hits of one log, as it is read."""

    def __init__(self) -> None:
        self._standing: dict[tuple[object, ...], Hit] = {}
        self._outlived: dict[tuple[object, ...], Hit] = {}
        #: Those of what may be earlier runs.
        self._earlier: dict[tuple[object, ...], Hit] = {}

    def add(self, hit: Hit) -> Hit:
        return keep(self._standing, hit)

    @property
    def has_ended(self) -> bool:
        """Whether an error stands that ends a process."""
        return any(hit.is_final for hit in self._standing.values())

    def requeues(self) -> list[Hit]:
        """Returns the ends after which the scheduler may have started the job again."""
        hits = (*self._standing.values(), *self._outlived.values())
        return [hit for hit in hits if hit.is_final and hit.may_be_requeued]

    def was_requeued(self, stamp: float = 0) -> bool:
        """Says whether, since such an end, the job has worked or logged for longer than one that is ending can."""
        return any(
            hit.progress >= (BUFFERED_LINES if hit.may_be_last else _PROGRESS_AFTER_ERROR)
            or (hit.has_jobs_clock and stamp > hit.grace_ends)
            for hit in self.requeues()
        )

    def bear_on(self, hit: Hit) -> bool:
        """Says whether an error leads to this one, or a process has died of the node, which no new run mends."""
        return any(
            hit.row.id in other.row.explains or (other.is_final and other.row.blames_node and other.row.role == "cause")
            for other in self._standing.values()
            if not other.is_warning
        )

    def start_run(self, line: int, is_sure: bool) -> None:
        """Puts aside the errors before a line, or forgets them if they surely are of an earlier run."""
        for hits in (self._standing, self._outlived):
            for key in [key for key, hit in hits.items() if hit.last_line < line]:
                keep(self._earlier, hits.pop(key))
        if is_sure:
            self._earlier.clear()

    def take_back(self) -> bool:
        """Counts the errors that were put aside again, and says whether there were any."""
        for hit in self._earlier.values():
            keep(self._outlived if hit.is_outlived else self._standing, hit)
        return bool(self._earlier)

    def note_progress(self, rank: int | None, stamp: float | None) -> None:
        """Counts a line of progress against the errors before it."""
        for hit in (*self._standing.values(), *self._outlived.values()):
            hit.first_worked = hit.first_worked or stamp
            if hit.is_from_outside and stamp and stamp < hit.grace_ends:
                continue
            if rank is None or not hit.ranks or rank in hit.ranks or not hit.is_final:
                hit.progress += 1
            hit.may_be_last &= not stamp
        ends = (hit for hit in self._standing.values() if hit.progress >= _PROGRESS_AFTER_ERROR)
        restart = max((hit.last_line for hit in ends if hit.closes_an_attempt), default=0)
        for key, hit in list(self._standing.items()):
            is_printed = hit.raised is not None and not hit.raised.innermost  # by the program, without a traceback
            needed = BUFFERED_LINES if hit.is_final and not is_printed else _PROGRESS_AFTER_ERROR
            is_of_new_attempt = hit.line > restart and hit.row.role == "cause" and needed == BUFFERED_LINES
            if (restart and not is_of_new_attempt) or hit.progress >= needed:
                self._outlive(key)

    def undo(self, ids: Container[str]) -> None:
        """Forgets the errors of these rows."""
        if ids:
            self._standing = {key: hit for key, hit in self._standing.items() if hit.row.id not in ids}

    def note_logging(self) -> None:
        for hit in self._standing.values():
            hit.logged_after += 1

    def note_success(self, line: int) -> None:
        for key, hit in list(self._standing.items()):
            is_apart = hit.progress or line - hit.last_line > _ECHO_LINES or hit.row is UNLISTED
            if is_apart and not hit.is_final:
                self._outlive(key)
        for hit in self._outlived.values():
            hit.may_be_last = False

    def _outlive(self, key: tuple[object, ...]) -> None:
        hit = self._outlived[key] = self._standing.pop(key)
        hit.is_outlived = True

    def at_end(self, last_line: int) -> list[Hit]:
        """Returns all the hits, once the log has ended."""
        errors = [hit for hit in self._standing.values() if not hit.is_warning]
        for key, hit in list(self._standing.items()):
            later = [other.line for other in errors if other is not hit and other.last_line > hit.last_line]
            if not hit.is_final and min([*later, last_line]) - hit.last_line > _QUIET_LINES:
                hit.may_be_last = False
                self._outlive(key)
        hits = [*self._outlived.values(), *self._standing.values()]
        for hit in hits:
            hit.lines_after = last_line - hit.last_line
        return hits

"""Works out which rank on which host wrote a line."""

from __future__ import annotations

from .hits import Hit
from .lines import Line, LineParser, Writer

_HEADING_LINES = 3
#: The label of a number that may be a rank's or a task's.
_ANY_NUMBER = "process"
_MAX_NAMES = 100_000


class Hosts:
    """The hosts that a job's logs name."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        #: By a label, such as "task 3". It changes if the job was requeued.
        self.latest: dict[str, str] = {}
        self._changed: set[str] = set()

    def note(self, host: str | None, labels: tuple[str, ...]) -> None:
        if host and max(len(self.names), len(self.latest)) < _MAX_NAMES:
            self.names.add(host)
            self._changed.update(label for label in labels if self.latest.get(label, host) != host)
            self.latest.update(dict.fromkeys(labels, host))

    def of(self, hit: Hit) -> str | None:
        """Returns the host that has had one of a hit's labels all along. With one host, a file's number will do."""
        labels = hit.labels
        if not labels and len(self.names) == 1:
            labels = (*_labels_of(hit.writer), *_labels_of(hit.writer, _ANY_NUMBER))
        return next((self.latest[name] for name in labels if name in self.latest and name not in self._changed), None)


class Writers:
    """Follows one log."""

    def __init__(self, parser: LineParser, file: str, hosts: Hosts) -> None:
        self._parser, self._hosts = parser, hosts
        self._of_file = parser.of_file(file)
        self._heading, self._heading_line = Writer(), 0
        self._exited: set[Writer] = set()
        #: The lines in which a launcher reports the failure of the rank that their heading names.
        self._reports: dict[Writer, Line] = {}

    def note(self, line: Line) -> None:
        """Learns from any line."""
        if (heading := self._parser.heading(line)) != Writer():
            is_next = line.number - self._heading_line <= 1
            self._heading, self._heading_line = heading.filled_from(self._heading) if is_next else heading, line.number
            self._hosts.note(self._heading.host, _labels_of(self._heading))
        if (exited := self._parser.exited(line)) is not None and len(self._exited) < _MAX_NAMES:
            self._exited.add(exited.filled_from(heading := self._heading_of(line)))
            if heading.rank is not None:
                self._reports.setdefault(heading, line)
        # Such lines as NCCL's name the host of each task.
        self._hosts.note(
            line.host or (self._parser.mentioned(line).host if line.level == "info" else None), line.labels
        )

    def of(self, line: Line) -> tuple[Writer, tuple[str, ...]]:
        """Returns the writer of an error's line, and its labels."""
        writer = Writer(line.rank, line.host).filled_from(self._parser.mentioned(line))
        writer = writer.filled_from(self._heading_of(line))
        self._hosts.note(writer.host, line.labels or _labels_of(writer, _ANY_NUMBER))
        labels = line.labels if line.rank is not None else _labels_of(writer)
        host = next((self._hosts.latest[label] for label in labels if label in self._hosts.latest), None)
        return writer.filled_from(Writer(None, host)).filled_from(self._of_file), labels

    def complete(self, hit: Hit) -> None:
        """Takes a hit for that of the one process whose failure the launcher reported, unless it is another's."""
        if len(self._exited) == 1 and hit.row.role != "stop":
            (only,) = self._exited
            if None in (hit.writer.rank, only.rank) or hit.writer.rank == only.rank:
                hit.writer = hit.writer.filled_from(only)

    def silent_exit(self, hits: list[Hit]) -> tuple[Line, Writer] | None:
        """Returns a launcher's report of a failed rank that shows no error, if the ranks' exceptions are labelled."""
        errors = [hit for hit in hits if hit.stands]
        if not any(hit.raised and set(_labels_of(hit.writer)).intersection(hit.labels) for hit in errors):
            return None
        with_error = {rank for hit in errors for rank in hit.ranks}
        first = min(hit.line for hit in errors if hit.raised)  # a report before that is of an earlier attempt
        silent = (item for item in self._reports.items() if item[0].rank not in with_error and item[1].number > first)
        return next(((line, writer) for writer, line in silent), None)

    def _heading_of(self, line: Line) -> Writer:
        return self._heading if line.number - self._heading_line <= _HEADING_LINES else Writer()


def _labels_of(writer: Writer, kind: str = "rank") -> tuple[str, ...]:
    return () if writer.rank is None else (f"{kind} {writer.rank}",)

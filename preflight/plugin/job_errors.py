"""What subjects declare for `preflight why`: the errors that jobs print, and the labels on their lines."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from ..model.report import Action
from .extensions import Extension

#: What a line means for the search of the cause. The first five are errors, and each outranks those after it.
#:   cause     what went wrong, on the rank where it did
#:   vague     an error that only wraps or follows the real one
#:   death     a signal ended a process
#:   stop      a timeout or a limit ended the job
#:   symptom   another process had failed
#:   warning   no failure by itself, but it may explain one
#:   harmless  it only looks like an error
#:   handled   the program goes on after the error in this line, the next one, or the traceback that follows
#:   progress  the job is at work
#:   success   the job has finished
Role = Literal["cause", "vague", "death", "stop", "symptom", "warning", "harmless", "handled", "progress", "success"]
ERROR_ROLES = ("cause", "vague", "death", "stop", "symptom")
#: How far the job had come.
#:   start    the error is in one of the `first_calls` of `LineLabels`
#:   early    the log has shown no progress yet
#:   running  the log has shown progress
Phase = Literal["", "start", "early", "running"]
#: What became of a process. An end is not undone by the little that a buffer or the job's script prints after it.
#:   quit        it ended by itself, so what it said just before tells why
#:   killed      somebody else ended it
#:   unaffected  any tool prints the line while the node is in that state, also in a job that needs no GPU. So it yields
#:               to an error that it does not explain, and a healthy machine refutes it
#:   continues   a script goes on after it, and mostly to no harm. So it counts only if no program is then seen to run
Process = Literal["", "quit", "killed", "unaffected", "continues"]
Party = Literal["node", "environment", "job"]


class Cause(NamedTuple):
    """One possible cause of an error."""

    blame: Party
    text: str
    fix: str
    #: What on the machine would confirm it: ids of findings, `counters.NAME`, or ids of a `Sign`. A requirement's name,
    #: such as gpus, stands for every node fault that would fail it.
    signs: tuple[str, ...] = ()
    #: By default it is fix-node for a node, and else fix-job.
    action: Action | None = None

    @property
    def default_action(self) -> Action:
        return self.action or ("fix-node" if self.blame == "node" else "fix-job")


class JobError:
    """One row of the table of errors.

    texts: what the line contains, any one of them. They match whole words, whatever the case and the punctuation.
    causes: the most likely first. That one is the answer, unless the row has a `meaning`.
    meaning: makes the answer `unknown`, and says all that the line does show.
    tell_apart: the one command or experiment that tells the causes apart. By default, that is a look at the node.
    when: a regular expression that the line must also match, or a function of the line.
    phase: it applies only in this phase of the job, and then wins over other rows for its texts.
    process: what the line tells of the process that it is about.
    explains: ids of other rows. If one of those would be the answer, this one is. "*" stands for all rows, for a fault
        that no job can cause, and applies where the job itself has met it.
    undoes: for a harmless row, the ids of rows whose errors are over once its line has come.
    exit_codes: it also applies to a job that ended with one of these.
    exception: makes it a general rule for Python exceptions that no text matches. This regular expression must match
        the exception's name and message, which a failed `assert` statement follows. Such rules are tried in order. One
        with a cause, for any place, is also tried on other errors.
    raised_in: for such a rule, where the innermost frame must be: in the job's own code, in an installed library, or
        in a library that was being imported.
    through: it applies only to an error whose traceback, or the stack printed after it, matches this regular
        expression, and then wins as with `phase`. That is given the frames as lines of FILE:FUNCTION, the innermost
        last.
    in_functions: likewise, it applies only if the innermost frame is one of these functions.
    once_running, is_state: other ways to give the phase "running" and the process "unaffected".
    ends_job, gave_up: each is one half of the process "quit": that nothing undoes the end, and that the reason stands
        just before it.
    """

    def __init__(
        self,
        id: str,
        texts: str | Sequence[str],
        *causes: Cause,
        role: Role = "cause",
        meaning: str = "",
        tell_apart: str = "",
        when: str | Callable[[str], bool] = "",
        phase: Phase = "",
        process: Process = "",
        explains: Sequence[str] = (),
        exit_codes: Sequence[int] = (),
        exception: str = "",
        raised_in: Literal["", "job", "library", "import"] = "",
        through: str = "",
        in_functions: Sequence[str] = (),
        once_running: bool = False,
        is_state: bool = False,
        ends_job: bool = False,
        gave_up: bool = False,
        undoes: Sequence[str] = (),
    ) -> None:
        self.id, self.causes, self.role, self.meaning, self.tell_apart = id, causes, role, meaning, tell_apart
        self.texts = (texts,) if isinstance(texts, str) else tuple(texts)
        self.when, self.explains, self.undoes, self.exit_codes = when, explains, undoes, exit_codes
        self.exception, self.raised_in, self.through, self.in_functions = exception, raised_in, through, in_functions
        self.phase: Phase = "running" if once_running else phase
        self.process: Process = "unaffected" if is_state else process
        self.once_running, self.is_state = self.phase == "running", self.process == "unaffected"
        self.ends_job, self.gave_up = ends_job or process in ("quit", "killed"), gave_up or process == "quit"

    @property
    def leaves_reason(self) -> bool:
        """Whether what the program said just before this line tells why it failed."""
        is_mute = bool(self.meaning) and self.role in ("vague", "symptom")
        return self.gave_up or (is_mute and not (self.process or self.ends_job))

    @property
    def blames_node(self) -> bool:
        """Whether its likeliest cause is the node."""
        return bool(self.causes) and self.causes[0].blame == "node"


class JobErrors(Extension):
    """A part of the table of errors. `source` says which programs print these lines."""

    def __init__(self, source: str, *errors: JobError) -> None:
        self.source, self.errors = source, errors


class LineLabels(Extension):
    """Regular expressions for what launchers and loggers add to a line.

    Their groups `rank`, `host` and `level` tell who wrote it and how serious it is. In a prefix, `task` and `local`
    stand in for a rank that is not given, `launcher` marks a line that is no rank's, and `last` one after which the
    process ends.

    prefixes: match at the start of a line, and are taken off it. They may be stacked.
    mentions: match anywhere in a line.
    headings: match a line that names the rank or the host of the few lines that follow it.
    exits: match a line in which a launcher says that ranks failed. If only one did, an unlabelled error is its own.
    file_names: match in the path of a log that one rank wrote.
    first_calls: match the name of a function with which a process starts to use a device, in a line or a frame.
    codes: match a CUDA error that a program gives in words of its own. The group `code` is its number or its
        text, and the line is looked up as if it ended in "CUDA error: CODE".
    """

    def __init__(
        self,
        prefixes: Sequence[str] = (),
        mentions: Sequence[str] = (),
        headings: Sequence[str] = (),
        exits: Sequence[str] = (),
        file_names: Sequence[str] = (),
        first_calls: Sequence[str] = (),
        codes: Sequence[str] = (),
    ) -> None:
        self.prefixes, self.mentions, self.headings = prefixes, mentions, headings
        self.exits, self.file_names, self.first_calls, self.codes = exits, file_names, first_calls, codes


def problems_in(declarations: Iterable[object]) -> Iterator[str]:
    """Yields what makes these declarations unusable."""
    for item in declarations:
        if isinstance(item, JobErrors):
            if not (isinstance(item.source, str) and all(isinstance(row, JobError) for row in item.errors)):
                yield 'JobErrors takes a source and rows: JobErrors("my library", JobError(...), JobError(...))'
                continue
            yield from (f"the error {row.id} {problem}" for row in item.errors for problem in _row_problems(row))
        elif isinstance(item, LineLabels):
            for patterns in vars(item).values():
                if isinstance(patterns, str):
                    yield f"LineLabels takes tuples of patterns: ({patterns!r},)"
                else:  # they are joined into one, in which a flag must be for its own group
                    yield from (f"LineLabels {problem}" for problem in _pattern_problems(f"x|{p}" for p in patterns))


def _row_problems(row: JobError) -> Iterator[str]:
    for name, kind in (("role", Role), ("phase", Phase), ("process", Process)):
        if (value := getattr(row, name)) not in get_args(kind):
            yield f"has the {name} {value!r}, which is none of {', '.join(filter(None, get_args(kind)))}"
    if not all(isinstance(text, str) and re.search("[A-Za-z]", text) for text in row.texts):
        yield "has a text without a Latin letter"
    if not (
        row.texts or row.exception or row.exit_codes or (row.when and row.role in ("progress", "success", "harmless"))
    ):
        yield "needs a text"
    if not all(isinstance(cause, Cause) and cause.blame in get_args(Party) for cause in row.causes):
        yield "has a cause that is no Cause with the blame node, environment or job"
    elif any(isinstance(cause.signs, str) or cause.default_action not in get_args(Action) for cause in row.causes):
        yield f"has a cause whose signs are no tuple, or whose action is none of {', '.join(get_args(Action))}"
    if row.role in (*ERROR_ROLES, "warning") and not (row.causes or row.meaning):
        yield "needs a cause or a meaning"
    yield from _pattern_problems(pattern for pattern in (row.when, row.exception, row.through) if not callable(pattern))


def _pattern_problems(patterns: Iterable[str]) -> Iterator[str]:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except (re.error, TypeError) as error:
            yield f"has a bad regular expression: {error}"

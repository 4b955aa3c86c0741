"""Follows Python's tracebacks through lines of several ranks, as Python, IPython, rich and pytest print them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from .lines import Line

#: What a rank's line says of the error that follows it: that the program goes on, only warns, or ends.
Announcement = Literal["", "handled", "warning", "end"]

HEADER = "Traceback (most recent call last)"
DIRECT_CAUSE = "The above exception was the direct cause"
_IN_HANDLER = "During handling of the above exception"
_FRAME = re.compile(
    r'File "(?P<file>[^"]+)", line (?P<line>[0-9]+)(?:,? in (?P<function>\S+))?'
    r"|^[\s│|]*(?:File )?(?P<file2>[^\s:\"]+\.py):(?P<line2>[0-9]+)(?:,|:)? in (?P<function2>[\w.<>]+)"
    r"|^(?P<file3>[~/]\S+\.py) in (?P<function3>[\w<>]+)(?:\(|$)"
    r"|^(?P<cell>Cell In ?\[[0-9]+\]), line (?P<line3>[0-9]+)"
)
_FILE_GROUPS, _LINE_GROUPS = ("file", "file2", "file3", "cell"), ("line", "line2", "line3")
_MODULE = r"(?:[A-Za-z_][\w<>]{0,60}\.){0,12}"
_END = r"(?:\(\w+\))?(?::(?: |$)|$)"
#: A name that is an exception's wherever it stands, and one that is only at the end of a traceback.
_PLAIN_NAME = (
    rf"{_MODULE}(?:[A-Z]\w{{0,60}}(?:Error|Exception)|Exception|KeyboardInterrupt"
    r"|(?<=\.)(?:Invalid|Unsupported|Missing|NotFound|NotImplemented|Fail)\w{0,60}(?<!Warning)(?=: ))"
)
_AT_START = re.compile(rf"[\s|]*(?:E {{3,}})?({_PLAIN_NAME}{_END}.*)")
_ANYWHERE = re.compile(rf"(?<![\w.])({_PLAIN_NAME}: .*)")
_ANY_NAME = re.compile(rf"[\s|]*((?:{_MODULE}[A-Z]+[a-z]+[A-Z]\w*|[a-z_]\w*\.{_MODULE}(?:[A-Z]\w+|\w*error)){_END}.*)")
_ONE_WORD = re.compile(r"([A-Z][a-z]+(?:: .*|$))")
_STATEMENT = re.compile(r"[\s│|>❱-]*(?:[0-9]+ [\s│]*)?(?:raise|assert|return|if|elif|except) ")
_ESCAPED_BREAK = re.compile(r"\\n|#012")
#: A traceback in a request to a language model is data.
_PROMPT = re.compile(r"""\bprompt['"]?[:=] ?['"]|['"]role['"]: ?['"]user""")
_LOST_BREAK = re.compile(rf'(?<! ) +(?=File "|{_PLAIN_NAME}: |Traceback \()')
#: A traceback that starts anywhere else was caught there, and printed by the program.
_OUTERMOST = ("<module>", "_run_module_as_main", "_bootstrap", "_wrap", "spawn_main", "wrapper", "")
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\]|[/\\]lib(?:64)?[/\\]python[0-9.]+[/\\]|^<frozen ")
#: A traceback that has had no frame for this many lines of its rank has been cut off.
_MAX_GAP = 40
#: The source line of a frame, the marks below it, and the exception.
_MAX_SOURCE_LINES = 3
#: Frames that only pass a call on, so that a mistake which shows there is the caller's.
_PASSING_ON = ("__getattr__", "_call_impl", "_wrapped_call_impl", "decorate_context", "_run_ddp_forward")
#: So do the assertions of unittest, NumPy and torch.
_OF_ASSERTIONS = re.compile(r"unittest/case\.py$|(?:numpy|torch)/testing/")
_MAX_OPEN, _MAX_FRAMES = 20_000, 30


class Frame(NamedTuple):
    """One call in a traceback or a stack."""

    file: str
    line: str
    function: str

    def __str__(self) -> str:
        return " in ".join(filter(None, [":".join(filter(None, [self.file, self.line])), self.function]))

    @property
    def is_installed(self) -> bool:
        return bool(_INSTALLED.search(self.file))

    @property
    def only_passes_on(self) -> bool:
        return self.is_installed and (self.function in _PASSING_ON or bool(_OF_ASSERTIONS.search(self.file)))


class Raised(NamedTuple):
    """An exception, with what its traceback showed; or another error, with only the frames of its stack."""

    #: Its name and its message.
    text: str
    innermost: Frame | None = None
    #: The innermost frame of the job's own code.
    own: Frame | None = None
    in_import: bool = False
    is_caught: bool = False
    #: The program has said that it goes on.
    is_handled: bool = False
    #: The last frames, the innermost last.
    frames: tuple[Frame, ...] = ()
    #: The file of the outermost frame that is not Python's runpy, and the line on which the traceback began.
    script: str = ""
    first_line: int = 0
    #: The source line of the innermost frame.
    statement: str = ""
    #: It was raised while another was handled.
    in_handler: bool = False

    @property
    def wording(self) -> str:
        """Its text, and for an assertion also what was asserted."""
        return f"{self.text} {self.statement}" if self.statement.startswith("assert") else self.text

    @property
    def is_slip_in_handler(self) -> bool:
        """Whether the job's own code met it while handling another, and did not raise it on purpose."""
        is_on_purpose = not self.statement or self.statement.startswith(("raise", "assert"))
        return self.in_handler and self.places == ["job"] and not is_on_purpose

    @property
    def function(self) -> str:
        return self.innermost.function if self.innermost else ""

    @property
    def failed_calls(self) -> list[str]:
        """The innermost function of a traceback; or all of a stack, which also has those that report the error."""
        return [self.function] if self.innermost else [frame.function for frame in self.frames]

    @property
    def calls(self) -> str:
        """Its frames, as `JobError.through` is given them."""
        return "\n".join(f"{frame.file}:{frame.function}" for frame in self.frames).replace("\\", "/")

    @property
    def is_of_import(self) -> bool:
        return self.in_import or self.text.startswith(("ImportError", "ModuleNotFoundError"))

    @property
    def places(self) -> list[str]:
        """Where it was raised, as `JobError.raised_in` names that."""
        if not self.innermost:
            return []
        return ["library", *["import"] * self.in_import] if self.innermost.is_installed else ["job"]


class _Open:
    """A traceback whose exception is still to come."""

    def __init__(self, line: Line, indent: int, has_header: bool, before: Announcement = "") -> None:
        self.raised = Raised("", first_line=line.number)
        self.indent, self.has_header, self.before = indent, has_header, before
        self.gap = 0
        #: How many there are, if the lines of several processes cannot be told apart.
        self.count = 1

    def add(self, frame: Frame) -> None:
        raised, self.gap = self.raised, 0
        if raised.innermost and frame.only_passes_on:
            return
        if self.has_header and not raised.innermost:
            is_thread = frame.file.endswith("threading.py")  # the process goes on without it
            is_caught = (is_thread or frame.function not in _OUTERMOST) and self.before != "end"
            raised = raised._replace(is_caught=is_caught, is_handled=is_caught and bool(self.before))
        if self.has_header and not raised.script and "runpy" not in frame.file:
            raised = raised._replace(script=frame.file)
        if frame.is_installed:
            # A command's own module is the first frame, and runpy's follows _run_code: neither is an import.
            is_run = not raised.innermost or raised.innermost.function == "_run_code"
            raised = raised._replace(in_import=raised.in_import or (frame.function == "<module>" and not is_run))
        else:
            raised = raised._replace(own=frame, in_import=False)
        self.raised = raised._replace(innermost=frame, frames=(*raised.frames[-_MAX_FRAMES:], frame), statement="")


class Tracebacks:
    """The tracebacks of one log."""

    def __init__(self) -> None:
        self._open: dict[int | None, _Open] = {}
        #: The last header or frame that no exception has followed.
        self.last_frame_line: Line | None = None
        #: The ranks whose next traceback is of an exception in a handler.
        self._handling: set[int | None] = set()

    def is_inside(self, line: Line, before: Announcement) -> bool:
        """Notes a line, and says whether it is a traceback's header, frame or source code, and so no message."""
        current, message = self._open.get(line.rank), line.message
        indent = len(message) - len(message.lstrip())
        if len(self._open) > _MAX_OPEN:
            self._open.clear()
        if message.startswith(_IN_HANDLER) and len(self._handling) < _MAX_OPEN:
            self._handling.add(line.rank)
        if HEADER in message:
            new = _Open(line, indent if message.lstrip().startswith(HEADER) else 0, True, before)
            new.count += current.count if current else 0
            new.raised = new.raised._replace(in_handler=line.rank in self._handling)
            self._handling.discard(line.rank)
            self._open[line.rank] = new
            self.last_frame_line = line
            return True
        if frame := _frame(message):
            self._open.setdefault(line.rank, _Open(line, max(indent - 2, 0), False)).add(frame)
            self.last_frame_line = line
            return not _ANYWHERE.search(message)
        if current:
            current.gap += 1
            if current.gap > _MAX_GAP:
                del self._open[line.rank]
            elif not _AT_START.match(message) and (indent > current.indent + 2 or message.startswith("│")):
                if current.gap == 1 and not current.raised.statement:
                    current.raised = current.raised._replace(statement=message.strip())
                return True
        return bool(_STATEMENT.match(message)) and bool(current or "raise " in message)

    def exception_in(self, line: Line) -> Raised | None:
        """Returns the exception that a line names, if any, and ends its traceback."""
        current = self._open.get(line.rank)
        match = _AT_START.match(line.message) or (_ANY_NAME.match(line.message) if current else None)
        if current and current.has_header and current.raised.innermost and current.gap <= _MAX_SOURCE_LINES:
            match = match or _ONE_WORD.match(line.message)
        if not (found := match or _ANYWHERE.search(line.message)):
            return None
        self.last_frame_line = None
        if not current:
            return Raised(found[1], is_caught=not match)
        if not current.has_header and len(line.message) - len(line.message.lstrip()) > current.indent + 2:
            return Raised(found[1], is_caught=True)  # a message quotes it, below the places that it names
        current.count -= 1
        if not current.count:
            del self._open[line.rank]
        return current.raised._replace(text=found[1])


def unpacked(line: Line) -> Iterator[Line]:
    """Yields the line, or the lines of a whole traceback that it holds, as in JSON logs and syslog."""
    start, header, rest = line.message.partition(HEADER)
    if "File " not in rest or _PROMPT.search(start):
        yield line
        return
    rest = rest.replace('\\"', '"')
    for text in (_ESCAPED_BREAK if _ESCAPED_BREAK.match(rest, 1) else _LOST_BREAK).split(header + rest):
        yield line._replace(whole=text, message=text)


def _frame(message: str) -> Frame | None:
    if not (match := _FRAME.search(message)):
        return None
    file, number = (next(filter(None, match.group(*names)), "") for names in (_FILE_GROUPS, _LINE_GROUPS))
    return Frame(file, number, match["function"] or match["function2"] or match["function3"] or "")

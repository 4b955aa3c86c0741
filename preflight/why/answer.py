"""Words the answer from the error that was chosen, and from what the machine adds."""

from __future__ import annotations

from collections.abc import Sequence

from ..model.diagnosis import Diagnosis, FirstError
from ..model.redaction import redact
from ..model.text import truncate
from ..model.values import plural
from ..plugin.job_errors import Cause, JobError
from .choose import choose
from .confirm import Machine, Weighed, weigh_machines
from .hits import Hit
from .scan import Scan
from .signs import Span
from .table import Table

_MAX_TEXT_BYTES, _MAX_EVIDENCE_BYTES = 1000, 300
_MAX_OTHER_ERRORS = 4
_MAX_RANKS = 4
ASK_THE_NODE = "run preflight why --here with this log on that node, as root, so that the kernel's log is read"
_READ_THE_REST = "a part of the node could not be read, so look again as root on the host"
_RERUN = "run the job once on another node: if it fails there in the same way, it is not the node"
_NO_TRACE = (
    "look at how it ended, since a kill or a node's crash leaves no line: sacct -j JOB -o State,ExitCode,MaxRSS, or "
    "kubectl describe pod POD"
)
_SILENT = JobError(
    "silent", (), role="death", meaning="the job failed, and its log shows no error", tell_apart=_NO_TRACE
)
_EMPTY = JobError("empty", (), role="death", meaning="the log is empty", tell_apart=f"give its stderr too; {_NO_TRACE}")
_DAMAGED = JobError(
    "damaged", (), role="death", meaning="the part that could be read shows no failure", tell_apart="get the whole log"
)


def diagnose(
    found: Scan, table: Table, machines: Sequence[Machine] = (), exit_code: int | None = None, span: Span | None = None
) -> Diagnosis:
    """Returns the answer. `span` is when the job ran, if that is known better than the logs tell."""
    hit = choose(found, exit_code)
    row = hit.row if hit else _without_a_line(found, exit_code)
    by_exit_code = table.for_exit_code(exit_code) if exit_code else None
    if by_exit_code and (hit is None or hit.row.role == "symptom" or _says_more(by_exit_code, hit)):
        row = by_exit_code
    first_error = _first_error(hit, found) if hit else None
    evidence = [*_place(hit), *_other_errors(found.hits, hit), *found.damage]
    evidence += [
        f"{file} holds several runs; the errors before line {start} are of earlier ones"
        for file, start in list(found.last_runs.items())[:_MAX_OTHER_ERRORS]
    ]
    evidence += [f"the job's exit status was {exit_code}"] if exit_code else []
    host = first_error.host if first_error else None
    weighed = weigh_machines(
        None if row is _EMPTY else row, machines, span or Span.of_logs(found, hit), host, found.hosts.names
    )
    evidence = [truncate(redact(line), _MAX_EVIDENCE_BYTES) for line in (*weighed.evidence, *evidence)]

    if row is None and weighed.has_crashed and exit_code is None and not found.with_success:
        text = "the log stops without an error, and at about that time its node had a fault or was rebooted"
        return Diagnosis("unknown", text, _NO_TRACE, "inspect", None, evidence)
    if row is None:
        return Diagnosis(
            "none", "the log shows no failure", f"if the job did fail, {_NO_TRACE}", "none", None, evidence
        )
    if cause := weighed.confirmed:
        return Diagnosis(cause.blame, redact(cause.text), cause.fix, cause.default_action, first_error, evidence)
    causes = [cause for cause in row.causes if cause not in weighed.refuted]
    is_settled = row.role == "cause" and weighed.refuted and len({cause.blame for cause in causes}) == 1
    # Beside the job we see one node's output, and its peer may have died of anything.
    only_waited = row.role == "stop" and row.blames_node and any(machine.before for machine in machines)
    is_open = (row.meaning or only_waited) and not is_settled
    if is_open or (not row.meaning and causes[:1] != list(row.causes[:1])):
        text = row.meaning or "the error points to the node or its network, but the node shows no fault"
        likely = f". Likely causes, in order: {_numbered(causes)}" if causes else ""
        fix = row.tell_apart or _next_step(causes, weighed)
        return Diagnosis("unknown", text + likely, fix, "inspect", first_error, evidence)
    cause, *others = causes
    text = cause.text + (f". Less often: {_numbered(others, 2)}" if others else "")
    fix = cause.fix + (f". To be sure, {row.tell_apart}" if others and row.tell_apart else "")
    return Diagnosis(cause.blame, text, fix, cause.default_action, first_error, evidence)


def _says_more(by_exit_code: JobError, hit: Hit) -> bool:
    """Says whether an exit status names a cause, while the log has only the words of a line that no row knows."""
    return bool(hit.row.exception) and not (hit.raised or by_exit_code.meaning)


def _next_step(causes: Sequence[Cause], weighed: Weighed) -> str:
    """Returns what tells the causes apart, without asking for a look that has been taken."""
    if not weighed.was_seen:
        return ASK_THE_NODE
    step = _RERUN if not causes or any(cause.blame == "node" for cause in causes) else _NO_TRACE
    return f"{_READ_THE_REST}; or {step}" if weighed.is_partial else step


def _numbered(causes: Sequence[Cause], start: int = 1) -> str:
    return "; ".join(f"({number}) {cause.text} [{cause.blame}]" for number, cause in enumerate(causes, start))


def _without_a_line(found: Scan, exit_code: int | None) -> JobError | None:
    if exit_code is not None:
        return _SILENT if exit_code else None
    return _DAMAGED if found.damage else _EMPTY if found.is_empty else None


def _first_error(hit: Hit, found: Scan) -> FirstError:
    rank, host = hit.writer
    host = host or found.hosts.of(hit)
    return FirstError(_shortened(hit, _MAX_TEXT_BYTES), hit.file, hit.line, rank, host)


def _shortened(hit: Hit, max_bytes: int) -> str:
    """Returns a hit's line without secrets. A long one starts near the words that matched."""
    text = redact(hit.text).strip()
    starts = (
        text.lower().find(known.lower()) for known in (*hit.row.texts, *([hit.raised.text] if hit.raised else ()))
    )
    start = min((start for start in starts if start >= 0), default=0)
    return truncate(f"...{text[start - max_bytes // 10 :]}" if start > max_bytes * 0.6 else text, max_bytes)


def _place(hit: Hit | None) -> list[str]:
    """Returns where an exception was raised, and on how many ranks the error was seen."""
    raised, lines = hit.raised if hit else None, []
    if raised and raised.innermost:
        caller = f", below {raised.own}" if raised.own and raised.own != raised.innermost else ""
        lines.append(f"raised at {raised.innermost}{caller}")
    elif hit and hit.place:
        lines.append(f"raised at {hit.place}")
    if hit and len(hit.ranks) > 1:
        lines.append(f"the same kind of error is on {_ranks(hit)}")
    return lines


def _other_errors(hits: list[Hit], chosen: Hit | None) -> list[str]:
    """Returns the other errors that stand, or without a failure, those that the job outlived and its warnings."""
    if chosen:
        others = [hit for hit in hits if hit.stands and hit.row is not chosen.row]
    else:
        others = [hit for hit in hits if hit.row.role in ("cause", "vague", "warning")]
    lines = []
    for hit in list({hit.row: hit for hit in reversed(others)}.values())[::-1][:_MAX_OTHER_ERRORS]:
        what = "also" if chosen else "a warning" if hit.is_warning else "the job went on after"
        ranks = f" ({_ranks(hit)})" if hit.ranks else ""
        lines.append(f"{what}, at {hit.file}:{hit.line}{ranks}: {_shortened(hit, _MAX_EVIDENCE_BYTES // 2)}")
    return lines


def _ranks(hit: Hit) -> str:
    if len(hit.ranks) > _MAX_RANKS:
        return plural(len(hit.ranks), "rank")
    return f"rank{'s' * (len(hit.ranks) > 1)} {', '.join(map(str, sorted(hit.ranks)))}"

"""preflight from Python. A fresh interpreter does the work: forking a program with threads or CUDA would deadlock."""

from __future__ import annotations

import _thread
import os
import sys
from collections.abc import Sequence

from .errors import PreflightError, UsageError
from .report import Report

#: Names the calling process, whose own use of a GPU makes it neither busy nor taken.
CALLER_VARIABLE = "PREFLIGHT_CALLER"

_START = "import sys; sys.path[:] = {!r}; from preflight.cli import run; run()"
_PARSING = _thread.allocate_lock()  # the report's classes are completed at their first use


class NotFit(PreflightError):
    """The machine is not fit, or preflight could not tell. `report.verdict` says which."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        from .outputs.problems import decisive, problems

        return "\n".join(problem.with_fix() for problem in decisive(problems(self.report)))


def check(
    *requirements: str,
    python: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    node: bool = False,
    deep: bool = False,
    strict: bool = False,
    keep_going: bool = False,
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    root: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    profile: str | None = None,
    saved_report: str | os.PathLike[str] | None = None,
) -> Report:
    """Run preflight and return its report, whatever the verdict. Raises UsageError for a bad requirement.

    The arguments are the command's options. The job's Python is this one unless `python` names another, and no
    config is read unless `config` or `profile` asks for one.
    """
    import subprocess

    from .saved import parse

    if not all(isinstance(text, str) for text in requirements):
        raise UsageError("give each requirement as a string of its own, as in check('gpus>=2', 'shm>=1G')")
    values = {
        "python": python or (None if saved_report else sys.executable),
        "timeout": timeout,
        "only": only if isinstance(only, str) else ",".join(only) or None,
        "skip": skip if isinstance(skip, str) else ",".join(skip) or None,
        "root": root,
        "config": config or (None if profile else os.devnull),
        "profile": profile,
        "from": saved_report,
    }
    flags = {"json": True, "node": node, "deep": deep, "strict": strict, "keep-going": keep_going}
    search_path = [str(folder) for folder in sys.path if folder]
    finished = subprocess.run(
        [
            *(sys.executable, "-c", _START.format(search_path)),
            *(f"--require={text}" for text in requirements),
            *(f"--{name}={value}" for name, value in values.items() if value is not None),
            *(f"--{name}" for name, wanted in flags.items() if wanted),
        ],
        input="",
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, CALLER_VARIABLE: str(os.getpid())},
    )
    if not finished.stdout:
        message = finished.stderr.replace("preflight: ", "").strip() or f"preflight ended with {finished.returncode}"
        raise (UsageError if finished.returncode == 2 else PreflightError)(message)
    with _PARSING:
        return parse(finished.stdout, "the report")


def require(*requirements: str, **options: object) -> Report:
    """As `check`, with its options, but raises NotFit unless the run passed."""
    report = check(*requirements, **options)  # type: ignore[arg-type]
    if report.verdict not in ("pass", "warn"):
        raise NotFit(report)
    return report

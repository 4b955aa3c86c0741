"""Asks why a job failed: through the installed command, or for the many logs of a table, in this process."""

import json
from functools import cache
from textwrap import dedent

from preflight.plugin.extensions import Extensions
from preflight.plugin.loading import load
from preflight.why.answer import diagnose
from preflight.why.logs import Log
from preflight.why.scan import scan
from preflight.why.table import Table

from .command import PREFLIGHT, run


@cache
def subjects():
    registry = load(with_job_errors=True)
    return registry, Table(registry.extensions)


def answer_to(*texts, exit_code=None, more=()):
    """Returns the answer for one log, or for several that are named 0.log, 1.log and so on, with `more` rows."""
    registry, table = subjects()
    table = Table(Extensions([*registry.extensions.of(object), *more])) if more else table
    logs = [Log(f"{number}.log", [dedent(text).lstrip("\n").encode()]) for number, text in enumerate(texts)]
    return diagnose(scan(logs, table, registry.extensions), table, exit_code=exit_code)


def ask(*arguments, **options):
    """Runs `preflight why --json`, and returns its answer with the exit code."""
    result = run([PREFLIGHT, "why", "--json", *arguments], **options)
    assert result.stdout, result
    return {**json.loads(result.stdout), "code": result.code}


def traceback(exception, *frames, prefix="", first="train.py:40:<module>"):
    """Returns a traceback through frames such as "train.py:12:step". `first` is the outermost."""
    lines = ["Traceback (most recent call last):"]
    for frame in (first, *frames):
        file, line, function = frame.split(":")
        lines += [f'  File "{file}", line {line}, in {function}', "    result = work(batch)"]
    return "".join(f"{prefix}{line}\n" for line in [*lines, *exception.splitlines()])


def steps(count, prefix=""):
    return "".join(f"{prefix}step {number} loss 2.{number}\n" for number in range(count))


WATCHDOG = (
    "[rank{0}]:[E301 10:30:00.000000000 ProcessGroupNCCL.cpp:629] [Rank {0}] Watchdog caught collective operation "
    "timeout: WorkNCCL(SeqNum=812, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600013 milliseconds before timing "
    "out.\n"
)
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
LIBRARY = "/opt/venv/lib/python3.12/site-packages"

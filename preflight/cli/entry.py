"""The entry point: runs the chosen command, and turns its result, error or signal into an exit code."""

from __future__ import annotations

import os
import re
import signal
import sys
import time
from contextlib import nullcontext, suppress
from typing import NoReturn

from ..model.errors import LockTimeout, UsageError, error_message
from ..process import debug
from ..process.signals import Interrupted, signals_raised
from ..process.streams import say, stdout_to_stderr, write
from ..publish.formats import FORMATS, exit_codes, load_format
from .parser import Parser, command_names, load_command


def main(arguments: list[str] | None = None) -> int:
    """Runs preflight with these arguments, or those of the process, and returns the exit code."""
    started = time.monotonic()
    arguments = sys.argv[1:] if arguments is None else arguments
    _open_standard_descriptors()
    try:
        if arguments and arguments[0] in command_names():
            return _run_command(arguments[0], arguments[1:])
        from .gate import run_gate

        with signals_raised():
            code, job = run_gate(arguments, started)
        return _exec_job(job) if job else code
    except UsageError as error:
        return _fail_without_report(arguments, str(error), "usage")
    except LockTimeout as error:
        return _fail_without_report(arguments, str(error), "unknown")
    except Interrupted as interrupt:
        # Re-raising the signal makes a calling shell stop too. PID 1 is immune to it, and reaches the return.
        if interrupt.number != signal.SIGQUIT:
            signal.signal(interrupt.number, signal.SIG_DFL)
            os.kill(os.getpid(), interrupt.number)
        return 128 + interrupt.number
    except SystemExit:
        raise
    except BaseException as error:
        # Python's own exit code for this is 1, which would mean "not fit".
        debug.log_traceback("internal error")
        hint = "" if debug.is_enabled() else " (--debug shows the traceback)"
        message = f"could not tell, after an internal error: {error_message(error)}{hint}"
        return _fail_without_report(arguments, message, "unknown")


def run() -> NoReturn:
    """Runs `main` and exits at once, which saves the time of shutting the interpreter down."""
    code = main()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(code)


def _run_command(name: str, arguments: list[str]) -> int:
    command = load_command(name)
    parser = Parser(f"preflight {name}", str(command.__doc__))
    command.add_arguments(parser)
    options = parser.parse(arguments)
    with nullcontext() if getattr(command, "HANDLES_SIGNALS", False) else signals_raised():
        with stdout_to_stderr():
            text, code = command.run(options)
        with suppress(BrokenPipeError):
            write(1, text)
    return int(code)


def _fail_without_report(arguments: list[str], message: str, outcome: str) -> int:
    """Prints the message, also on stdout for a monitor that reads only that, and returns the format's exit code."""
    say(message)
    # Parsing the arguments may be what failed, so --format is found by a text search.
    named = re.search(r"--format[= ](\w+)", " ".join(arguments).lower().partition(" -- ")[0])
    format_name = named[1] if named and named[1] in FORMATS else "text"
    if render_error := getattr(load_format(format_name), "render_error", None):
        with suppress(OSError):
            write(1, render_error(message))
    return exit_codes(format_name if render_error else "text")[outcome]


def _exec_job(command: list[str]) -> int:
    """Replaces this process with the job. Returns the shell's exit code if that fails."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the job would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        say(f"cannot run {command[0]!r}: {getattr(error, 'strerror', error)}")
        return 127 if isinstance(error, FileNotFoundError) else 126


def _open_standard_descriptors() -> None:
    """Opens /dev/null on stdin, stdout or stderr if it is closed, so that no pipe takes its number."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)

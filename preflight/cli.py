"""The `preflight` command."""

from __future__ import annotations

import gc
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from . import options, redirect, registry
from .errors import Overlap, UsageError, describe
from .gate import PASSIVE_SECONDS, Gate, Progress
from .outputs import OWN_EXIT_CODES, exit_code
from .outputs.text import printable
from .publish import Publisher, is_terminal, say, show, write
from .report import EXIT_CODES, EXIT_USAGE
from .runner import Interrupted, signals_raised


def main(arguments: list[str] | None = None) -> int:
    started = time.monotonic()
    arguments = sys.argv[1:] if arguments is None else arguments
    _fill_standard_descriptors()
    try:
        if arguments[:1] == ["collector"]:  # it handles signals itself, and lives long enough to need collecting
            from .collector.command import serve

            gc.enable()
            return serve(arguments[1:])
        with signals_raised():
            if arguments and arguments[0] in options.COMMANDS:
                return _run_command(arguments[0], arguments[1:])
            code, command = _run_gate(arguments, started)
        return _become(command) if command else code
    except UsageError as error:
        return _give_up(arguments, str(error), "usage")
    except Overlap as error:
        return _give_up(arguments, str(error), "unknown")
    except Interrupted as interrupt:
        # Dying of the signal tells a calling shell to stop too. PID 1 cannot, and returns.
        if interrupt.number != signal.SIGQUIT:
            signal.signal(interrupt.number, signal.SIG_DFL)
            os.kill(os.getpid(), interrupt.number)
        return 128 + interrupt.number
    except SystemExit:
        raise
    except BaseException as error:
        # Python's own status for this is 1, which would blame the machine.
        return _give_up(arguments, f"could not tell, after an internal error: {describe(error)}", "unknown")


def _give_up(arguments: list[str], message: str, why: str) -> int:
    """There is no report. Nagios would take exit 2 for critical, and monitors read nothing but stdout."""
    say(message)
    monitor = re.search(r"(?i)--format[= ](nagios|npd)\b", " ".join(arguments).partition(" -- ")[0])
    if monitor:
        with suppress(OSError):
            write(1, f"PREFLIGHT UNKNOWN - {printable(message).replace('|', '/')}\n")
        return OWN_EXIT_CODES[monitor[1].lower()][why]
    return EXIT_USAGE if why == "usage" else EXIT_CODES["unknown"]


def run() -> NoReturn:
    """As `main`, without tearing the interpreter down at the end."""
    code = main()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(code)


def _run_command(name: str, arguments: list[str]) -> int:
    from . import commands

    if {"-h", "--help"}.intersection(arguments):
        commands.parser(name).parse_args(["--help"])
    with _stdout_kept_clean():
        text, code = commands.run(name, arguments)
    with suppress(BrokenPipeError):
        write(1, text)
    return code


def _run_gate(arguments: list[str], started: float) -> tuple[int, list[str]]:
    command: list[str] = []
    if "--" in arguments:
        split = arguments.index("--")
        arguments, command = arguments[:split], arguments[split + 1 :]
        if not command:
            raise UsageError("a command must follow --")
    parsed = options.parse(arguments)
    if unquoted := redirect.recover(parsed.require or []):
        parsed.require = [unquoted]
        say(f"read this as --require '{unquoted}'; quote it, or the shell sends the output to a file")
    settings = options.settings(parsed)
    publisher = Publisher(settings)
    progress: Progress | None = None
    if is_terminal(2):
        from .outputs import terminal

        progress = terminal.progress
    with _stdout_kept_clean():
        gate = Gate(settings, registry.load(settings.plugins, settings.timeout or PASSIVE_SECONDS), started)
        report = gate.run(progress)
    if unquoted:
        with suppress(OSError):
            show(report, "text", 2)
    written = publisher.publish(report, gate.deadline)
    if unquoted:
        os.dup2(2, 1)  # nobody meant the command's output for that file
    code, passed = exit_code(publisher.format, report, settings.node_fault_exit), not EXIT_CODES[report.verdict]
    if not written and (passed or not code):
        return OWN_EXIT_CODES.get(publisher.format, {}).get("usage", EXIT_USAGE), []
    if command and not passed:  # whatever the format, a job that did not run is no success
        return code or EXIT_CODES[report.verdict], []
    return code, command


def _become(command: list[str]) -> int:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        say(f"cannot run {command[0]!r}: {getattr(error, 'strerror', error)}")
        return 127 if isinstance(error, FileNotFoundError) else 126


def _fill_standard_descriptors() -> None:
    """Were 0, 1 or 2 closed, a worker's pipe would take its number."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)


@contextmanager
def _stdout_kept_clean() -> Iterator[None]:
    """Whatever a plug-in prints goes to stderr."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        with suppress(OSError, AttributeError):
            sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)

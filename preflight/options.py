"""The gate's command line, laid over the config file."""

from __future__ import annotations

import argparse
import os
from typing import NoReturn

from . import __version__, config
from .config import Settings
from .errors import UsageError, did_you_mean
from .host import Host
from .outputs import FORMATS, OWN_EXIT_CODES
from .requirements import QUOTING_HINT

_EPILOG = """\
other commands:
  preflight list             probes, requirement names and thresholds
  preflight explain TEXT     what a finding id, an Xid or an error message means
  preflight diff OLD NEW     what changed between two reports
  preflight init             write a preflight.toml from this machine
  preflight completion SHELL a completion script for bash, zsh or fish
  preflight schema           the report's JSON Schema
  preflight collector        the server that a fleet posts to
  preflight fleet URL        what that server knows

exit status: 0 fit, 1 not fit, 2 wrong usage, 3 could not tell"""
COMMANDS = ("list", "explain", "diff", "init", "completion", "schema", "collector", "fleet")


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, usage: str | None = None, epilog: str | None = None) -> None:
        # A fixed width spares argparse the import of shutil. Abbreviations would break as options are added.
        super().__init__(
            prog,
            usage,
            description,
            epilog,
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=28, width=110),
            allow_abbrev=False,
        )

    @property
    def flags(self) -> list[str]:
        return list(self._option_string_actions)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text.removesuffix("s"))) <= 86400:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected seconds, above 0 and at most a day, not {text!r}")


def _exit_code(text: str) -> int:
    if text.isascii() and text.isdecimal() and 4 <= int(text) <= 125:
        return int(text)
    raise argparse.ArgumentTypeError(f"expected a code from 4 to 125, as the others have meanings, not {text!r}")


def gate_parser() -> Parser:
    parser = Parser(
        "preflight",
        "Says whether a job can run on this machine, and if not, why and how to fix it.\n"
        "With a COMMAND, it becomes that command if the run passed.",
        "preflight [--require REQ]... [options] [-- COMMAND...]",
        _EPILOG,
    )
    add = parser.add_argument
    add("-r", "--require", action="append", metavar="REQ", help="such as 'gpus>=2,shm>=1G'; repeatable")
    add("--deep", action="store_true", help="require every exercise that fits this machine")
    add("--node", action="store_true", help="judge the node, not a job: ignore masks and the job's Python")
    add("--python", metavar="PATH", help="the job's interpreter (default: python, else python3, on PATH)")
    add("--timeout", type=_seconds, metavar="S", help="deadline for the whole run (default: 45; 300 with slow work)")
    add("--keep-going", action="store_true", help="do slow work even after a cheap check has failed")
    policy = parser.add_mutually_exclusive_group().add_argument
    policy("--strict", action="store_true", help="warnings fail")
    policy("--warn-only", action="store_true", help="nothing fails")
    add("--only", action="append", metavar="PROBES", help="run only these probes, and those that they need")
    add("--skip", action="append", metavar="PROBES", help="leave these probes out")
    add("--root", metavar="DIR", help="read /sys, /proc and /dev under DIR")
    add("--kernel-log", metavar="FILE", help="read a saved kernel log in place of /dev/kmsg")
    add("--from", dest="saved_report", metavar="REPORT", help="judge a saved report's facts")
    shown = parser.add_mutually_exclusive_group().add_argument
    shown("--json", action="store_const", dest="format", const="json", help="the report on stdout, and nothing else")
    shown("--format", metavar="F", help=f"what stdout gets: {', '.join(FORMATS)}")
    add("--output", action="append", metavar="F=PATH", help="also write format F to a file; repeatable")
    add("-q", "--quiet", action="store_true", help="print only when something is wrong")
    add("--node-fault-exit", type=_exit_code, metavar="N", help="exit with N, not 1, when the node is at fault")
    add("--host-name", metavar="NAME", help="the machine's name in the report, as for a pod's node")
    add("--lock", metavar="FILE", help="wait for other runs with this lock (--node: /run/preflight.lock)")
    add("--label", action="append", metavar="KEY=VALUE", help="add a label to the report; repeatable")
    add("--post", metavar="URL", help="send the report; a failed post only warns")
    add("--no-post", action="store_true", help="do not send it, whatever the config says")
    add("--token-file", metavar="FILE", help="the bearer token for --post (default: $PREFLIGHT_TOKEN)")
    add("--ca-file", metavar="FILE", help="the certificate authorities to trust for --post")
    add("--spool", metavar="DIR", help="where unsent reports wait (default: ~/.local/state/preflight/spool)")
    add("--config", metavar="FILE", help="default: preflight.toml, else pyproject.toml; /etc/preflight.toml for --node")
    add("--profile", metavar="NAME", help="lay the config's [profiles.NAME] over its other settings")
    add("--version", action="version", version=f"preflight {__version__}")
    return parser


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = gate_parser()
    options, extra = parser.parse_known_args(arguments)
    if extra and extra[0].startswith("-"):
        flag = extra[0].partition("=")[0]
        parser.error(f"there is no option {flag}{did_you_mean(flag, parser.flags)}")
    if extra:
        hint = did_you_mean(extra[0], COMMANDS) or f"; each requirement follows a --require; {QUOTING_HINT}"
        parser.error(f"unexpected argument {extra[0]!r}{hint}")
    return options


def settings(options: argparse.Namespace) -> Settings:
    merged = config.load(options.config, options.node, options.profile)
    if options.strict or options.warn_only:
        merged.strict = merged.warn_only = False
    for name, value in vars(options).items():
        if name not in ("require", "only", "skip", "output", "label", "config", "profile", "no_post") and value not in (
            None,
            False,
        ):
            setattr(merged, name, value)
    merged.require += [(text, "--require") for text in options.require or []]
    merged.post = None if options.no_post else merged.post
    if options.node_fault_exit and (options.format or "").lower() in OWN_EXIT_CODES:
        raise UsageError(f"--format {options.format} has exit codes of its own, so --node-fault-exit cannot apply")
    merged.output += options.output or []
    merged.only = _probe_names("--only", options.only or merged.only)
    merged.skip = _probe_names("--skip", merged.skip + (options.skip or []))
    for label in options.label or []:
        key, separator, value = label.partition("=")
        if not (key and separator):
            raise UsageError(f"--label: expected KEY=VALUE, not {label!r}")
        merged.labels[key] = value
    if merged.saved_report is not None:
        for name in ("python", "root", "kernel_log", "only", "skip", "lock"):
            if getattr(options, name) is not None:
                raise UsageError(f"--from reads no machine, so --{name.replace('_', '-')} would have no effect")
    check_settings(merged)
    return merged


def _probe_names(option: str, lists: list[str]) -> list[str]:
    names = [name.strip() for text in lists for name in text.split(",") if name.strip()]
    if lists and not names:
        raise UsageError(f"{option}: the list of probes is empty")
    return names


def check_settings(merged: Settings) -> None:
    if merged.strict and merged.warn_only:
        raise UsageError(f"{merged.config_path}: strict and warn_only contradict each other")
    if merged.host_name is not None and not merged.host_name.strip():
        raise UsageError("--host-name: the name is empty")
    if merged.saved_report is not None:
        return
    if merged.python is not None and not Host().which(merged.python):
        raise UsageError(f"--python: {merged.python!r} is not an executable file")
    if not any(os.path.isdir(f"{merged.root}/{name}") for name in ("sys", "proc", "dev")) or not merged.root:
        raise UsageError(f"--root: {merged.root!r} holds no sys, proc or dev folder")
    merged.root = os.path.abspath(merged.root)
    if merged.kernel_log is not None and not (
        os.path.isfile(merged.kernel_log) and os.access(merged.kernel_log, os.R_OK)
    ):
        raise UsageError(f"--kernel-log: {merged.kernel_log!r} is not a readable file")

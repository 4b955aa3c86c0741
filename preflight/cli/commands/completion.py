"""Print a completion script for bash, zsh or fish.

Use it as in: eval "$(preflight completion bash)"
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable

from ...plugin.loading import load
from ...plugin.registry import Registry
from ...publish.formats import FORMATS
from ..options import gate_parser
from ..parser import Parser, command_names

SHELLS = ("bash", "zsh", "fish")

_BASH = """\
_preflight() {{
  local words="" current=${{COMP_WORDS[COMP_CWORD]}}
  case ${{COMP_WORDS[COMP_CWORD - 1]}} in
{cases}
    *) if [[ $current == -* ]]; then words="{flags}"; elif ((COMP_CWORD == 1)); then words="{commands}"; fi ;;
  esac
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}}
complete -o default -F _preflight preflight
"""


def add_arguments(parser: Parser) -> None:
    parser.add_argument("shell", choices=SHELLS)


def run(options: argparse.Namespace) -> tuple[str, int]:
    return _script(options.shell, load()), 0


def _words(words: Iterable[str]) -> str:
    """Joins words for the script. A plug-in's name that a shell would interpret is left out."""
    return " ".join(sorted(word for word in words if re.fullmatch(r"[\w.:=-]+", word)))


def _script(shell: str, registry: Registry) -> str:
    names = _words(
        item.usage.partition("[")[0].rstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ") for item in registry.measures.values()
    )
    probes = _words(registry.probes)
    values = {"-r": names, "--require": names, "--only": probes, "--skip": probes, "--format": _words(FORMATS)}
    values |= {"--output": _words(f"{name}=" for name in FORMATS), "explain": _words(registry.faults)}
    values["completion"] = _words(SHELLS)
    flags = _words(flag for flag in gate_parser().flags if flag.startswith("--"))
    if shell == "fish":
        lines = [
            f"-n __fish_use_subcommand -a '{_words(command_names())}'",
            *(f"-l {flag[2:]}" for flag in flags.split()),
        ]
        for word, choices in values.items():
            where = f"-l {word[2:]}" if word[:2] == "--" else f"-s {word[1:]}"
            lines.append(f"{where if word[0] == '-' else f'-n {_fish_after(word)}'} -x -a '{choices}'")
        return "".join(f"complete -c preflight {line}\n" for line in lines)
    cases = "\n".join(f'    {word}) words="{choices}" ;;' for word, choices in values.items())
    bash = _BASH.format(cases=cases, flags=flags, commands=_words(command_names()))
    return bash if shell == "bash" else f"autoload -U +X bashcompinit && bashcompinit\n{bash}"


def _fish_after(command: str) -> str:
    """Returns the fish condition that is true once this subcommand has been typed."""
    return f"'__fish_seen_subcommand_from {command}'"

"""Show the probes, the requirement names and the thresholds."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

from ...model.text import table
from ...plugin.declarations import first_line
from ..parser import Parser
from ._plugins import add_config_option, load_plugins


def add_arguments(parser: Parser) -> None:
    add_config_option(parser)


def run(options: argparse.Namespace) -> tuple[str, int]:
    registry = load_plugins(options.config)
    probes = [
        (name, first_line(probe.read) + (" Runs only when required." if probe.slow else ""))
        for name, probe in sorted(registry.probes.items())
    ]
    names = [(item.usage, item.kind.name, first_line(item.read)) for _, item in sorted(registry.measures.items())]
    thresholds = [(name, item.default, str(item.help or "")) for name, item in sorted(registry.thresholds.items())]
    sections: dict[str, Iterable[tuple[str, ...]]] = {"Probes": probes, "Requirements": names, "Thresholds": thresholds}
    return "\n".join(f"{title}\n{table(rows, '  ')}" for title, rows in sections.items()), 0

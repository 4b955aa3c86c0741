"""The commands beside the gate. Each returns its text and its exit status."""

from __future__ import annotations

import json
from collections.abc import Iterable

from . import config, fleet_client, registry
from .baseline import write_config
from .completion import SHELLS, script
from .diff import changes
from .explain import explain
from .options import Parser, check_settings
from .outputs.text import printable, table
from .plugin import first_line
from .publish import say

_DESCRIPTIONS = {
    "list": "Show the probes, the requirement names and the thresholds.",
    "explain": "Tell what a finding id, an Xid or an error message means. Alone, list every finding id.",
    "diff": "Show what changed between two reports. Exit status: 0 nothing, 1 something.",
    "schema": "Print the JSON Schema of the report.",
    "init": "Write a commented config that asks for what this machine has. It never overwrites a file.",
    "completion": 'Print a completion script, as for: eval "$(preflight completion bash)"',
}


def parser(name: str) -> Parser:
    if name == "fleet":
        return fleet_client.parser()
    result = Parser(f"preflight {name}", _DESCRIPTIONS[name])
    if name == "explain":
        result.add_argument("text", nargs="*", metavar="TEXT")
    if name == "diff":
        result.add_argument("old", metavar="OLD")
        result.add_argument("new", metavar="NEW")
        result.add_argument("--json", action="store_true", help="the changes as a JSON list")
    if name == "init":
        result.add_argument("file", nargs="?", default="preflight.toml", metavar="FILE", help="- prints it")
        result.add_argument("--node", action="store_true", help="describe the node, without the job's Python")
        result.add_argument("--python", metavar="PATH", help="the job's interpreter")
        result.add_argument("--root", metavar="DIR", default="/", help="read /sys, /proc and /dev under DIR")
    if name == "completion":
        result.add_argument("shell", choices=SHELLS)
    if name not in ("schema", "init", "completion"):
        result.add_argument("--config", metavar="FILE", help="the config that names your plug-ins")
    return result


def run(name: str, arguments: list[str]) -> tuple[str, int]:
    options = parser(name).parse_args(arguments)
    if name == "fleet":
        return fleet_client.run(options)
    if name == "schema":
        from .saved import schema

        return json.dumps(schema(), indent=2) + "\n", 0
    if name == "init":
        settings = config.Settings(node=options.node, python=options.python, root=options.root)
        check_settings(settings)
        return write_config(options.file, settings, registry.load())
    if name == "completion":
        return script(options.shell, registry.load()), 0
    known = registry.load(config.load(options.config, node=False).plugins)
    for plugin, problem in known.broken.items():
        say(f"warning: the plug-in {plugin} {problem}")
    if name == "list":
        return _listing(known), 0
    if name == "explain":
        return explain(" ".join(options.text), known), 0

    from .saved import load

    found = changes(load(options.old), load(options.new), known)
    if options.json:
        return json.dumps([change._asdict() for change in found], indent=2) + "\n", int(bool(found))
    return table((change.what, printable(str(change))) for change in found) or "nothing changed\n", int(bool(found))


def _listing(known: registry.Registry) -> str:
    probes = [
        (name, first_line(probe.read) + (" Runs only when required." if probe.slow else ""))
        for name, probe in sorted(known.probes.items())
    ]
    names = [(item.usage, item.kind.name, first_line(item.read)) for _, item in sorted(known.measures.items())]
    thresholds = [(name, item.default, item.help) for name, item in sorted(known.thresholds.items())]
    sections: dict[str, Iterable[tuple[str, ...]]] = {"Probes": probes, "Requirements": names, "Thresholds": thresholds}
    return "\n".join(f"{title}\n{table(rows, '  ')}" for title, rows in sections.items())

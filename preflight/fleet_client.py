"""`preflight fleet URL`: what a collector knows, in a terminal. It needs none of the collector's packages."""

from __future__ import annotations

import argparse
import json
import re
import time
from typing import Any

from .config import Settings
from .errors import PreflightError, UsageError
from .options import Parser
from .outputs.text import table
from .publish import say
from .report import EXIT_CODES
from .values import duration, plural

_PAGE = 5000
_SECONDS = 60.0
_MOST_NAMES = 5


def parser() -> Parser:
    result = Parser("preflight fleet", "Show a collector's nodes, worst first, with the causes and the odd ones out.")
    add = result.add_argument
    add("url", metavar="URL")
    add("-r", "--require", action="append", metavar="REQ", help="ask it of every node's latest facts; repeatable")
    add("--state", help="only nodes that are pass, warn, fail, unknown or stale")
    add("--name", metavar="TEXT", help="only nodes whose name holds this")
    add("--label", metavar="KEY=VALUE", help="only nodes with this label")
    add("--finding", metavar="ID", help="only nodes with this finding")
    shown = result.add_mutually_exclusive_group().add_argument
    shown("--json", action="store_true", help="as JSON")
    shown("--hosts", choices=("fit", "unfit"), help="only those names, with commas: sbatch --exclude=$(...)")
    add("--token-file", metavar="FILE", help="a read token (default: $PREFLIGHT_TOKEN)")
    add("--ca-file", metavar="FILE", help="the certificate authorities to trust")
    return result


def run(options: argparse.Namespace) -> tuple[str, int]:
    try:
        answer = _ask(options)
    except UsageError:
        raise
    except PreflightError as error:
        say(str(error))
        return "", EXIT_CODES["unknown"]
    if options.json:
        return json.dumps(answer, indent=2) + "\n", 0
    if options.hosts:
        return _host_list(answer[options.hosts]), 0
    return (_qualified if options.require else _overview)(answer), 0


def _ask(options: argparse.Namespace) -> dict[str, Any]:
    import httpx

    from .post import client_for, destination

    to = destination(Settings(post=options.url, token_file=options.token_file, ca_file=options.ca_file), "URL")
    base = to.url.removesuffix("/v1/reports").rstrip("/")
    filters = {name: value for name in ("state", "name", "label", "finding") if (value := getattr(options, name))}

    def get(path: str, **more: Any) -> Any:
        try:
            response = client.get(f"{base}/v1/{path}", params={**filters, **more}, timeout=_SECONDS)
            if response.status_code == 422:
                raise UsageError(response.json()["detail"])
            if not response.is_success:
                hint = "; give a read token in PREFLIGHT_TOKEN" if response.status_code in (401, 403) else ""
                raise PreflightError(f"{to.shown} answered {response.status_code} {response.reason_phrase}{hint}")
            return response.json()
        except (httpx.HTTPError, ValueError) as error:
            raise PreflightError(f"no collector answers at {to.shown}: {error}") from None

    with client_for(to) as client:
        if options.require or options.hosts:
            return dict(get("fleet/qualify", require=options.require or []))
        nodes: dict[str, Any] = {}
        while page := get("nodes", limit=_PAGE, after=next(reversed(nodes), ""))["nodes"]:
            nodes.update({node["name"]: node for node in page})
        worst_first = sorted(
            nodes.values(), key=lambda node: ("fail", "unknown", "stale", "warn", "pass").index(node["state"])
        )
        return {"nodes": worst_first, "causes": get("fleet/causes"), "odd": get("fleet/odd")}


def _host_list(nodes: list[dict[str, Any]]) -> str:
    """It goes into a command line, so a name that is no host name stays out."""
    names = [node["name"] for node in nodes if re.fullmatch(r"\w[\w.-]*", node["name"], re.ASCII)]
    if len(names) < len(nodes):
        say(f"warning: left out {plural(len(nodes) - len(names), 'node')} whose name is no host name; see --json")
    return ",".join(names) + "\n"


def _some(names: list[str], total: int) -> str:
    return ", ".join(names[:_MOST_NAMES]) + (f" and {total - _MOST_NAMES} more" if total > _MOST_NAMES else "")


def _qualified(answer: dict[str, Any]) -> str:
    fit, unfit = answer["fit"], answer["unfit"]
    rows = [("ok", node["name"], "") for node in fit] + [("NO", node["name"], "; ".join(node["why"])) for node in unfit]
    return f"{table(rows)}\n{len(fit)} of {plural(len(rows), 'node')} qualify\n"


def _overview(answer: dict[str, Any]) -> str:
    nodes, now = answer["nodes"], time.time()
    states = [node["state"] for node in nodes]
    sections: dict[str, list[tuple[str, ...]]] = {
        "Nodes that are not well": [
            (node["state"].upper(), node["name"], f"for {duration(now - node['since'])}", node["problem"])
            for node in nodes
            if node["state"] != "pass"
        ],
        "Causes": [(item["severity"], item["id"], _some(item["nodes"], item["count"])) for item in answer["causes"]],
        "Odd ones out": [
            (
                f"{item['trait']} {item['value']}",
                f"{item['usual_count']} peers have {item['usual']}",
                _some(item["nodes"], len(item["nodes"])),
            )
            for item in answer["odd"]
        ],
    }
    counts = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
    text = "".join(f"{title}\n{table(rows, '  ')}\n" for title, rows in sections.items() if rows)
    return f"{text}{plural(len(nodes), 'node')}{counts and ': '}{counts}\n"

"""Finds the config file and reads it. pydantic and the TOML parser load only if there is one."""

from __future__ import annotations

import os
import sys
from typing import Any

from .errors import UsageError
from .records import field, record
from .waivers import Waiver

NODE_CONFIG = "/etc/preflight.toml"


@record
class Settings:
    """What the config file and the command line say together."""

    #: Each requirement list, with the place that it came from.
    require: list[tuple[str, str]] = field(default_factory=list)
    timeout: float | None = None
    python: str | None = None
    strict: bool = False
    warn_only: bool = False
    keep_going: bool = False
    deep: bool = False
    node: bool = False
    only: list[str] = field(default_factory=list)
    skip: list[str] = field(default_factory=list)
    root: str = "/"
    saved_report: str | None = None
    kernel_log: str | None = None
    format: str | None = None
    quiet: bool = False
    node_fault_exit: int | None = None
    host_name: str | None = None
    lock: str | None = None
    output: list[str] = field(default_factory=list)
    post: str | None = None
    token_file: str | None = None
    ca_file: str | None = None
    spool: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    plugins: list[str] = field(default_factory=list)
    thresholds: dict[str, str] = field(default_factory=dict)
    waivers: list[Waiver] = field(default_factory=list)
    config_path: str = ""


def read_text(path: str) -> str:
    """A file that a user names, with or without a byte-order mark or CRLF."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def load(named: str | None, node: bool, profile: str | None = None) -> Settings:
    path, text, table = _find(named, node)
    if not table and profile is None:
        return Settings()
    if not table:
        raise UsageError(f"--profile {profile}: " + (f"{path} has no profiles" if path else "there is no config file"))

    from .config_schema import validate

    return validate(table, path, text, profile)


def _find(named: str | None, node: bool) -> tuple[str, str, dict[str, Any]]:
    """The file's path, its text, and our table in it."""
    # --node often runs as root, and a config can name plug-ins: the current folder is not to be trusted.
    candidates = [NODE_CONFIG] if node else ["preflight.toml", "pyproject.toml"]
    path = named if named is not None else next(filter(os.path.lexists, candidates), None)
    if path is None:
        return "", "", {}
    text = read_text(path)
    shared = os.path.basename(path) == "pyproject.toml"
    if shared and named is None and "preflight" not in text:
        return path, text, {}
    table = _parse(path, text)
    if shared or "tool" in table:
        tools = table.get("tool")
        table = tools.get("preflight") if isinstance(tools, dict) else None
        if table is None and shared and named is None:
            return path, text, {}
        if not isinstance(table, dict):
            raise UsageError(f"{path}: there is no [tool.preflight] table")
    return path, text, table


def _parse(path: str, text: str) -> Any:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None

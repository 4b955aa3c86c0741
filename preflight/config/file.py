"""Finds the config file and reads it. pydantic and the TOML parser load only if there is one."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..model.errors import UsageError
from ..model.text import read_text
from .settings import Settings

NODE_CONFIG = "/etc/preflight.toml"


def load_config(given_path: str | None, node: bool, profile: str | None = None) -> Settings:
    """Reads the given config, or else the default one. Returns default settings if there is none."""
    path, text, table = _find(given_path, node)
    if not table and profile is None:
        return Settings()
    if not table:
        raise UsageError(f"--profile {profile}: " + (f"{path} has no profiles" if path else "there is no config file"))

    from .schema import validate

    return validate(table, path, text, profile)


def _find(given_path: str | None, node: bool) -> tuple[str, str, dict[str, Any]]:
    """Returns the config file's path, its text, and preflight's table in it."""
    # --node often runs as root, and a config can name plug-ins: the current folder is not to be trusted.
    candidates = [NODE_CONFIG] if node else ["preflight.toml", "pyproject.toml"]
    path = given_path if given_path is not None else next(filter(os.path.lexists, candidates), None)
    if path is None:
        return "", "", {}
    text = read_text(path)
    is_pyproject = os.path.basename(path) == "pyproject.toml"
    if is_pyproject and given_path is None and "preflight" not in text:
        return path, text, {}
    table = _parse(path, text)
    if is_pyproject or "tool" in table:
        tools = table.get("tool")
        table = tools.get("preflight") if isinstance(tools, dict) else None
        if table is None and is_pyproject and given_path is None:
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

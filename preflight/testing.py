"""Stages a machine for a plug-in's own tests. See docs/plugins.md."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path
from textwrap import dedent

from .api import run_command
from .model.report import Report

__all__ = ["StagedMachine"]


class StagedMachine:
    """A machine made of files in `folder`: a tree that is read in place of /, and a PATH with only staged commands.

    `plugins` are files to load beside the installed plug-ins. Driver libraries are not staged, so on a machine with
    accelerators the built-in probes see the real ones; pass `only` to `check` to leave those probes out.
    """

    def __init__(self, folder: str | os.PathLike[str], *plugins: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        self.root, self.bin, self.work = (self.folder / name for name in ("root", "bin", "work"))
        for path in (self.root / "dev/shm", self.bin, self.work):
            path.mkdir(parents=True, exist_ok=True)
        #: The whole environment of a run.
        self.env = {"PATH": str(self.bin)}
        self._plugins = [os.path.abspath(plugin) for plugin in plugins]

    def path(self, path: str) -> Path:
        """Returns where a path of the staged machine really is."""
        return self.root / path.lstrip("/")

    def write(self, path: str, text: object = "") -> None:
        """Writes a file and its folders. It ends with a newline, as files in /sys and /proc do."""
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(f"{text}\n", encoding="utf-8")

    def remove(self, *paths: str) -> None:
        """Removes files and folders."""
        for path in map(self.path, paths):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def add_command(self, name: str, script: str) -> None:
        """Puts a shell script on the machine's PATH. The script itself can use the real /usr/bin."""
        (self.bin / name).write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{dedent(script)}\n", encoding="utf-8")
        (self.bin / name).chmod(0o755)

    def check(self, *requirements: str, settings: str = "", **options: object) -> Report:
        """Runs preflight on this machine, and returns the report.

        `options` are the command's, such as node=True or only="clock". `settings` is TOML to add to the config. The
        output of --debug goes to sys.stderr, where pytest shows it if the test fails.
        """
        config = self.folder / "staged.toml"
        plugins = json.dumps(self._plugins, ensure_ascii=False)
        config.write_text(f"plugins = {plugins}\n{dedent(settings)}\n", encoding="utf-8")
        options = {"root": self.root, "config": config, "debug": True, **options}
        report, debug_output = run_command(requirements, options, self.env, self.work)
        sys.stderr.write(debug_output)
        return report

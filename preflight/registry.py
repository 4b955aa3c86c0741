"""Finds plug-ins, the built-in subjects among them, and gathers what they offer."""

from __future__ import annotations

import importlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import TypeVar

from .errors import UsageError, describe
from .facts import Threshold
from .host import Host
from .plugin import Check, Fault, Measure, Portrayer, Probe, Summary
from .runner import Interrupted, run_one

ENTRY_POINT_GROUP = "preflight.plugins"
_OWN_DISTRIBUTION = "preflight_agent"
_MOST_LOAD_SECONDS = 10.0

Piece = TypeVar("Piece")
_Loader = Callable[[], list[ModuleType]]


class Registry:
    def __init__(self) -> None:
        self.probes: dict[str, Probe] = {}
        self.measures: dict[str, Measure] = {}
        self.faults: dict[str, Fault] = {}
        self.thresholds: dict[str, Threshold] = {}
        self.checks: list[Check] = []
        self.summaries: list[Summary] = []
        self.portrayers: list[Portrayer] = []
        #: Plug-ins that could not be loaded, and why.
        self.broken: dict[str, str] = {}

    @property
    def probe_names(self) -> dict[type, str]:
        return {probe.facts: name for name, probe in self.probes.items()}

    def add(self, modules: Sequence[ModuleType]) -> None:
        """Take all that the modules offer, or nothing of it."""
        offered = {id(value): value for module in modules for value in vars(module).values()}.values()
        pieces = [value for value in offered if isinstance(value, tuple)]

        def of(kind: type[Piece]) -> list[Piece]:
            return [piece for piece in pieces if isinstance(piece, kind)]

        probes = _merged(self.probes, [(probe.name, probe) for probe in of(Probe)])
        measures = _merged(self.measures, [(measure.name.lower(), measure) for measure in of(Measure)])
        checked = [fault for check in of(Check) for fault in check.faults]
        faults = _merged(self.faults, [(fault.id, fault) for fault in of(Fault) + checked])
        thresholds = _merged(self.thresholds, [(threshold.name, threshold) for threshold in of(Threshold)])
        for threshold in of(Threshold):
            if not isinstance(threshold.default, str):
                raise TypeError(f"the default of the threshold {threshold.name} must be text, as a user would type it")
            threshold.kind.parse(threshold.default)
        provided = {probe.facts for probe in probes.values()}
        if len(provided) < len(probes):
            raise ValueError("two probes share one facts class")
        for probe in of(Probe):
            if not provided.issuperset(probe.needs):
                raise ValueError(f"the probe {probe.name} needs facts that no probe reads")
        self.probes, self.measures, self.faults, self.thresholds = probes, measures, faults, thresholds
        self.checks += [check for check in of(Check) if check not in self.checks]
        self.summaries += [summary for summary in of(Summary) if summary not in self.summaries]
        self.portrayers += [portrayer for portrayer in of(Portrayer) if portrayer not in self.portrayers]


def _merged(known: dict[str, Piece], offered: list[tuple[str, Piece]]) -> dict[str, Piece]:
    merged = dict(known)
    for name, piece in offered:
        if merged.setdefault(name, piece) is not piece:
            raise ValueError(f"the name {name} is already taken")
    return merged


def load(files: Sequence[str] = (), seconds: float = 45.0) -> Registry:
    registry = Registry()
    foreign: dict[str, _Loader] = {}
    for distribution, target in _entry_points():
        if distribution == _OWN_DISTRIBUTION:
            registry.add(_import_tree(target))
        else:
            foreign[target] = partial(_import_tree, target)
    if not registry.probes:
        raise UsageError("the built-in probes are not registered; install preflight with pip, pipx or uv")
    foreign.update({path: partial(_import_file, path, number) for number, path in enumerate(files)})
    for name, loader in foreign.items():
        problem = _add_foreign(registry, loader, min(seconds / (2 * len(foreign) + 2), _MOST_LOAD_SECONDS))
        if problem:
            registry.broken[name] = problem
    return registry


def _add_foreign(registry: Registry, loader: _Loader, seconds: float) -> str:
    # An import can hang or crash, so a worker tries it first.
    trial = run_one("plug-in", lambda: [len(loader())], time.monotonic() + seconds)
    if trial.status != "ok":
        return trial.error
    try:
        registry.add(loader())
    except Interrupted:
        raise
    except BaseException as error:
        return f"failed: {describe(error)}"
    return ""


def _entry_points() -> Iterator[tuple[str, str]]:
    # Importing importlib.metadata takes longer than starting Python does, so the files are read directly.
    host, seen = Host(), set()
    for folder in sys.path:
        for entry in host.entries(folder):
            distribution = re.split(r"[-.]", entry)[0].lower() if entry.endswith("-info") else ""
            text = host.read(f"{folder}/{entry}/entry_points.txt") if distribution else None
            section = (text or "").partition(f"[{ENTRY_POINT_GROUP}]")[2].partition("\n[")[0]
            for target in re.findall(r"=\s*([\w.]+)", section):
                if target not in seen:
                    seen.add(target)
                    yield distribution, target


def _import_tree(name: str) -> list[ModuleType]:
    """A module, or a package with all its public modules."""
    modules, host = [importlib.import_module(name)], Host()
    for folder in getattr(modules[0], "__path__", []):  # pkgutil would import inspect, at the cost of a probe
        for entry in host.entries(folder):
            child = entry.removesuffix(".py")
            if (
                child.isidentifier()
                and child[0] != "_"
                and (child != entry or host.exists(f"{folder}/{entry}/__init__.py"))
            ):
                modules += _import_tree(f"{name}.{child}")
    return modules


def _import_file(path: str, number: int) -> list[ModuleType]:
    # Compiled by hand so that no __pycache__ appears beside the user's file.
    module = ModuleType(f"preflight_plugin_{number}")
    module.__file__ = os.path.abspath(path)
    sys.modules[module.__name__] = module
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec", dont_inherit=True), vars(module))
    return [module]

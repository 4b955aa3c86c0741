"""Keeps the module paths of earlier releases importable after their code has moved."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType


def keep_released_paths(package: str, moved: Mapping[str, Sequence[str]]) -> None:
    """Makes each old module of `package` forward to the modules that now define its names."""
    sys.meta_path.append(_MovedModules(package, moved))


class _MovedModules:
    """An import finder and loader. It comes last, so Python asks it only for modules that have no file."""

    def __init__(self, package: str, moved: Mapping[str, Sequence[str]]) -> None:
        self._moved = {f"{package}.{old}": [f"{package}.{name}" for name in new] for old, new in moved.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in self._moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for new in map(import_module, self._moved[module.__name__]):
            vars(module).update({name: value for name, value in vars(new).items() if not name.startswith("_")})

"""The job's interpreter and its packages. The packages are read from disk, so any version will do."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from preflight import VERSION, Argument, Facts, Host, PreflightError, Reading, measure, probe, summary

from .framework import frameworks

#: The job's interpreter must leave no trace on the machine.
NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}

#: Starts the line that holds the answer of a script in the job's Python, among whatever its libraries print.
RESULT_MARKER = "preflight-says:"
#: The packages, besides the frameworks, whose folders other probes read.
_LOCATED = ("mpi4py", "nvidia")
# Runs from Python 2.7 on, and imports nothing that a file in the working folder could shadow.
_DESCRIBE = f"""
import sys
if sys.path and sys.path[0] == "":
    del sys.path[0]
folders = {{}}
for name in sys.argv[1].split():
    for finder in sys.meta_path:
        try:
            folders[name] = list(finder.find_spec(name, None).submodule_search_locations)[0]
            break
        except Exception:
            pass
sys.stdout.write("\\n{RESULT_MARKER}%r\\n" % ((tuple(sys.version_info[:3]), sys.prefix, sys.path, folders),))
"""


@dataclass
class Interpreter:
    """The job's Python. Everything is None or empty where there is none."""

    executable: str | None
    version: str | None
    packages: dict[str, str]
    prefix: str | None = None
    search_path: list[str] = field(default_factory=list)
    #: Where the packages that other probes read would be imported from.
    folders: dict[str, str] = field(default_factory=dict)
    #: Why it does not work as Python, if it ran and gave no answer.
    startup_error: str | None = None


def canonical(name: str) -> str:
    """Normalises a package's name, as PyPI does."""
    return re.sub(r"[-_.]+", "-", name).lower()


def _find(host: Host, named: str | None) -> str | None:
    """Returns the path of the Python that the user named, or else of the one that the job would find."""
    if named:
        return host.which(named)
    # uvx puts our own environment first on PATH. The pipeline's next step will not have it there.
    if "UV" in host.env and host.env.get("VIRTUAL_ENV") != sys.prefix and sys.prefix != sys.base_prefix:
        folders = [folder for folder in os.get_exec_path(host.env) if os.path.dirname(folder) != sys.prefix]
        host = host.with_env({"PATH": os.pathsep.join(folders)})
    return host.which("python") or host.which("python3")


@probe("python", Interpreter, absent=lambda python: python.executable is None, job_only=True)
def read_interpreter(host: Host, facts: Facts) -> Iterator[Interpreter]:
    """The job's interpreter and its installed packages."""
    import ast

    command = _find(host, facts.request.python)
    if command is None:
        yield Interpreter(None, None, {})
        return
    located = [*(framework.name for framework in frameworks(facts)), *_LOCATED]
    result = host.run([command, "-c", _DESCRIBE, " ".join(located)], env=NO_BYTECODE)
    answer = re.search(f"^{RESULT_MARKER}(.*)", result.stdout, re.MULTILINE)
    if not answer:
        error = f"{command} {result.ending}, and does not work as Python: {result.last_line}"
        if (result.code or 0) >= 0:  # if a signal killed it, it may still work for the job
            yield Interpreter(command, None, {}, startup_error=error)
        raise PreflightError(error)
    version, prefix, path, folders = ast.literal_eval(answer[1])
    # Later probes run `command`, not sys.executable: a wrapper script may set up the environment.
    yield Interpreter(command, ".".join(map(str, version)), _packages(host.local, path), prefix, path, folders)


def _packages(host: Host, search_path: list[str]) -> dict[str, str]:
    """Returns each installed package's version, from the names of its metadata folders where that is enough."""
    installed: dict[str, str] = {}
    for folder in reversed(search_path):  # the first on the path wins
        here: dict[str, list[tuple[str, str]]] = {}
        for entry in [folder] if folder.endswith(".egg") else host.entries(folder):
            stem, suffix = os.path.splitext(os.path.basename(entry))
            # pip's leftovers start with ~.
            if suffix in (".dist-info", ".egg-info", ".egg") and not stem.startswith("~"):
                name, version = [*stem.split("-"), ""][:2]
                path = os.path.join(folder, entry)
                if not version[:1].isdigit():  # a development install, or an old name with hyphens
                    metadata = host.read(f"{path}/PKG-INFO") or host.read(f"{path}/METADATA") or host.read(path) or ""
                    name, version = (_header(metadata, header) for header in ("Name", "Version"))
                if name and version:
                    here.setdefault(canonical(name), []).append((path, version))
        for name, copies in here.items():
            # An interrupted upgrade leaves two metadata folders. The newer one matches the installed files.
            installed[name] = (copies[0] if len(copies) == 1 else max(copies, key=_modified_at))[1]
    return dict(sorted(installed.items()))


def _header(metadata: str, name: str) -> str:
    match = re.search(f"^{name}: *(\\S+)", metadata, re.MULTILINE)
    return match[1] if match else ""


def _modified_at(copy: tuple[str, str]) -> float:
    return os.lstat(copy[0]).st_mtime


def metadata_folders(host: Host, python: Interpreter, pattern: str) -> list[str]:
    """Returns the dist-info folders whose names match, in the order of the search path."""
    wanted = re.compile(f"{pattern}-[0-9].*\\.dist-info", re.IGNORECASE)
    return [
        f"{folder}/{entry}"
        for folder in python.search_path
        for entry in host.entries(folder)
        if wanted.fullmatch(entry)
    ]


def packages(facts: Facts) -> dict[str, str]:
    """Returns the job's packages with their versions. Raises Unknown if the probe failed."""
    python = facts.optional(Interpreter)
    return python.packages if python else {}


NO_PYTHON = Reading(None, "no Python", "neither python nor python3 is on PATH", "name the job's Python with --python")


def not_installed(python: Interpreter, name: str) -> Reading:
    """Returns the reading of a requirement that is unmet because a package is missing."""
    if python.executable is None:
        return NO_PYTHON
    fix = f"{python.executable} -m pip install {name}, or name the job's own Python with --python"
    return Reading(None, "not installed", f"{name} is not installed for {python.executable}", fix)


def _package_name(typed: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", typed):
        raise ValueError("write the package's name alone, as pip list shows it")
    return canonical(typed)


@measure("python", VERSION, job_only=True, baseline=True)
def python(facts: Facts, _: str) -> Reading:
    """The version of the job's Python."""
    found = facts[Interpreter]
    if found.version is None:
        return NO_PYTHON
    return Reading(
        found.version, f"{{}} at {found.executable}", fix="put another first on PATH, or name it with --python"
    )


@measure("pkg", VERSION, argument=Argument("NAME", _package_name), job_only=True)
def package(facts: Facts, name: str) -> Reading:
    """A package in the job's Python, by its name on PyPI."""
    found = facts[Interpreter]
    if name not in found.packages:
        return not_installed(found, name)
    return Reading(found.packages[name], fix=f"install a matching {name} for {found.executable}")


@summary("python", 50)
def describe_python(facts: Facts) -> str:
    found = facts[Interpreter]
    return f"{found.version} at {found.executable}" if found.version else "none on PATH"

"""Asks the real dynamic loader which file a library name leads to."""

from __future__ import annotations

import os
import re

from preflight import Host


def mapped(host: Host, stem: str) -> list[str]:
    """Returns the files that this process has loaded whose names start with `stem`."""
    paths = re.findall(r" (/.*)$", host.local.read("/proc/self/maps") or "", re.MULTILINE)
    return list(dict.fromkeys(path for path in paths if os.path.basename(path).startswith(stem)))


def file_version(path: str | None) -> str | None:
    """Returns the version in a file name such as libcuda.so.570.148.08. The 1 of libcuda.so.1 is no version."""
    match = re.search(r"\.so\.([0-9]+(?:\.[0-9]+)+)$", path or "")
    return match[1] if match else None


def dependencies(host: Host, library: str) -> dict[str, str | None] | None:
    """Returns each library that `library` needs, with the file that would be loaded. None of its code runs."""
    loaders = mapped(host, "ld-")
    if not loaders:
        return None
    traced = host.run([loaders[0], library], env={"LD_TRACE_LOADED_OBJECTS": "1"})
    if traced.code != 0:
        return None
    needed: dict[str, str | None] = {}
    for name, path in re.findall(r"^\t(\S+)(?: => (.*?))?(?: \(0x[0-9a-f]+\))?$", traced.stdout, re.MULTILINE):
        # A preloaded library is listed by its path alone.
        found = path or name
        needed.setdefault(os.path.basename(name), os.path.normpath(found) if "/" in found else None)
    return needed

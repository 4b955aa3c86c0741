"""Compiles the C libraries that stand in for drivers, and caches them by source."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
_CACHE = Path(tempfile.gettempdir()) / f"preflight-test-builds-{os.getuid()}"


def shared_library(source, *flags):
    """Compiles C source into a shared library, and returns its path."""
    digest = hashlib.sha256(repr((source, flags, (HERE / "staged.h").read_text())).encode()).hexdigest()[:20]
    target = _CACHE / f"{digest}.so"
    if not target.exists():
        _CACHE.mkdir(exist_ok=True)
        temporary = target.with_suffix(f".{os.getpid()}")
        command = ["cc", "-shared", "-fPIC", "-O1", "-w", f"-I{HERE}", "-o", temporary, "-xc", "-", "-xnone", *flags]
        subprocess.run(command, input=source, text=True, check=True)
        temporary.replace(target)
    return target


def driver_library(name):
    return shared_library((HERE / f"{name}.c").read_text())

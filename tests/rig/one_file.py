"""Builds the one-file executable, and caches it until the source changes."""

import fcntl
import hashlib
import os
import subprocess

from .components import FOLDER, REPOSITORY, python_of


def one_file():
    """Returns the path of the one-file build of the current source, building it if necessary."""
    python = python_of("packer")
    sources = [
        path
        for name in ("preflight", "preflight_start", "probes", "packaging")
        for path in sorted((REPOSITORY / name).rglob("*"))
    ]
    sources = [path for path in [*sources, REPOSITORY / "pyproject.toml"] if path.is_file() and path.suffix != ".pyc"]
    target = FOLDER / "one-file" / hashlib.sha256(b"".join(map(type(FOLDER).read_bytes, sources))).hexdigest()[:16]
    target.parent.mkdir(exist_ok=True)
    with open(FOLDER / "one-file.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            for stale in target.parent.iterdir():
                stale.unlink()
            env = {**os.environ, "PACKER_PYTHON": str(python)}
            built = subprocess.run([REPOSITORY / "packaging/build-one-file", target], env=env, capture_output=True)
            assert built.returncode == 0, built.stderr.decode()[-3000:]
    return target

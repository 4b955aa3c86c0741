"""The entry point of the one-file build. It undoes PyInstaller's changes to the environment, which preflight checks."""

import os

from preflight_start import run

os.environ.pop("LD_LIBRARY_PATH", None)
if "LD_LIBRARY_PATH_ORIG" in os.environ:
    os.environ["LD_LIBRARY_PATH"] = os.environ.pop("LD_LIBRARY_PATH_ORIG")
for name in [name for name in os.environ if name.startswith("_PYI_")]:
    del os.environ[name]

run()

"""Where the one-file build starts. It takes the packer's traces out of the environment, since preflight judges that."""

import os
import sys

_ORIGINAL = "LD_LIBRARY_PATH_ORIG"
_OURS = "LD_LIBRARY_PATH"

if os.environ.get(_OURS, "").startswith(sys._MEIPASS):
    # The loader reads the variable only as a process starts, so changing it takes a new start.
    del os.environ[_OURS]
    if _ORIGINAL in os.environ:
        os.environ[_OURS] = os.environ.pop(_ORIGINAL)
    os.execv(sys.executable, sys.argv)

for name in [name for name in os.environ if name.startswith("_PYI_")]:
    del os.environ[name]

from preflight.cli import run  # noqa: E402

run()

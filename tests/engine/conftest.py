from textwrap import dedent

import pytest

IMPORTS = "import os, sys, time\nfrom preflight import *\n"


@pytest.fixture
def plugin(machine):
    """Returns a function that gives the machine a plug-in, joined from pieces of source, and further settings."""

    def install(*pieces, settings=""):
        (machine.work / "mine.py").write_text(IMPORTS + "\n".join(map(dedent, pieces)))
        machine.configure(f'plugins = ["mine.py"]\n{dedent(settings)}')

    return install

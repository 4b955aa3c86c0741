"""Times commands side by side."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # for the rig


def medians(commands, runs, **options):
    """Seconds for each command. They take turns, so that a busy moment hits all alike; the first turn is not counted."""
    samples = {name: [] for name in commands}
    for _ in range(runs + 1):
        for name, command in commands.items():
            started = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True, **options)
            samples[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds[1:]) for name, seconds in samples.items()}


def peak_megabytes(command, **options):
    """The largest resident set of the command or of any process that it waited for."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    return os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e6

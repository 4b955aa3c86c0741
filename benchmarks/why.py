"""Measures `preflight why` on large logs of several kinds. Each ends with the same traceback, which it must find.

Usage: python benchmarks/why.py [MEGABYTES]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PREFLIGHT = Path(sys.executable).parent / "preflight"
END = b"""[rank3]: Traceback (most recent call last):
[rank3]:   File "train.py", line 9, in <module>
[rank3]: KeyError: 7
"""
WORDS = Path(os.__file__).with_name("pydoc_data").joinpath("topics.py").read_text().lower().split()
WORDS = [word for word in WORDS if word.isalpha() and word not in ("error", "exception", "traceback")]

KINDS = {
    "training steps": lambda n: (
        f"[rank{n % 64}]: 2026-03-01 10:{n % 60:02}:07 INFO step {n} loss {n % 97 / 7:.4f} lr 3e-4\n"
    ),
    "coloured progress bars": lambda n: (
        f"\r\x1b[32m{n % 100}%|{'#' * (n % 40):40}| {n}/9000 [01:02<03:04, 1.5it/s]\x1b[0m"
    ),
    "prose, no line twice": lambda n: " ".join(random.choices(WORDS, k=18)) + "\n",
    "an error in every line": lambda n: f"[rank{n % 64}]: RuntimeError: Connection reset by peer, at request {n}\n",
    "errors of 4 KB, all different": lambda n: (
        f"[rank{n % 64}]: Warning: request {n} failed with an error: {' '.join(random.choices(WORDS, k=650))}\n"
        * (n < 2000)
    ),
    "exceptions of 4 KB, all different": lambda n: (
        f"[rank{n % 64}]: Warning: request {n} raised RuntimeError: {' '.join(random.choices(WORDS, k=650))}\n"
        * (n < 2000)
    ),
    "one line": lambda n: f"{n}, ",
}


def measure(path):
    began = time.perf_counter()
    with subprocess.Popen([PREFLIGHT, "why", "--json", path], stdout=subprocess.PIPE) as why:
        answer = json.load(why.stdout)
        usage = os.wait4(why.pid, 0)[2]
    assert answer["first_error"]["text"].endswith("KeyError: 7"), answer
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(megabytes=1024):
    for name, line in KINDS.items():
        with tempfile.NamedTemporaryFile() as log:
            # The lines repeat after several megabytes, which is further than `why` remembers.
            piece = "".join(map(line, range(60_000))).encode()
            while log.tell() < megabytes * 2**20:
                log.write(piece)
            log.write(b"\n" + END)
            log.flush()
            print("{:24} {:5.1f} s, {:5.1f} s of CPU, {:4.0f} MiB".format(name, *measure(log.name)), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

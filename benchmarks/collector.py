"""Benchmarks the collector on loopback, with generated 8-GPU nodes.

Usage: .venv/bin/python benchmarks/collector.py [postgresql]
"""

import http.client
import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from passive import staged

# isort: split
from rig.fleet import as_node, node_reports
from rig.servers import Collector, Postgres

AGENTS = 8
QUERIES = {
    "fleet page": "/",
    "gpus>=8,driver>=570": "/v1/fleet/qualify?require=gpus>=8,driver>=570",
    "module:nvidia_uvm": "/v1/fleet/qualify?require=module:nvidia_uvm",
}


def post_all(collector, templates, numbers):
    """Posts a report for each node, on a new connection as an agent would, and returns the reports per second.

    Up to one node in twenty is unhealthy or an outlier.
    """

    def post(number):
        template = templates[number // 20 % len(templates) if number % 20 == 0 else 0]
        body = template.replace(b"NAME", b"gpu%05d" % number).replace(b"ID?", os.urandom(16).hex().encode())
        connection = http.client.HTTPConnection(collector.url.removeprefix("http://"))
        connection.request("POST", "/v1/reports", body.replace(b"-1111-", b"-%04x-" % number))
        assert connection.getresponse().status == 201
        connection.close()

    started = time.perf_counter()
    with ThreadPoolExecutor(AGENTS) as pool:
        list(pool.map(post, numbers))
    return len(numbers) / (time.perf_counter() - started)


def seconds_for(collector, path):
    return statistics.median(collector.client.get(path).raise_for_status().elapsed.total_seconds() for _ in range(3))


def peak_kibibytes(pid):
    """Returns the summed peak RSS of a process and its descendants. Shared memory is counted once for each."""
    own = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return own + sum(map(peak_kibibytes, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def measure(folder, *arguments):
    texts = node_reports(folder, staged).values()
    templates = [json.dumps(as_node(text, "NAME", id="ID?")).encode() for text in texts]
    print(f"a report is {len(templates[0]) / 1000:.0f} KB")
    collector, done = Collector(folder, *arguments), 0
    try:
        for size in (1000, 3000, 10000):
            rate, done = post_all(collector, templates, range(done, size)), size
            times = ", ".join(f"{name} {seconds_for(collector, path):.2f} s" for name, path in QUERIES.items())
            peak = peak_kibibytes(collector.process.pid)
            disk = sum(path.stat().st_size for path in folder.glob("preflight.db*"))
            print(f"{size} nodes: {rate:.0f} reports/s, {times}, peak {peak / 976.6:.0f} MB, file {disk / 1e6:.0f} MB")
    finally:
        collector.kill()


with tempfile.TemporaryDirectory() as temporary:
    postgres = Postgres() if sys.argv[1:] == ["postgresql"] else None
    try:
        measure(Path(temporary), *(["--db", postgres.new_database()] if postgres else []))
    finally:
        if postgres:
            postgres.remove()

"""The tasks that use torch.distributed. They run in the job's interpreter, after _job_device.py."""

import json
import socket
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional

if TYPE_CHECKING:
    from ._job_device import ACCELERATORS, torch

Begin = Callable[[str], None]

# torch's own timeouts would only race the session's, which tells a hang from an error.
NO_TIMEOUT = timedelta(days=1)
SLOW_STEP_SECONDS = 0.1
TIMED_SECONDS = 0.25
PERIOD = 251
MEETINGS = "preflight/meetings"
hosted: List[Any] = []


def host_store(begin: Begin, address: str, port: int) -> None:
    hosted.append(torch.distributed.TCPStore(address, port, 1, True, NO_TIMEOUT))


def connect(address: str, port: int) -> Any:
    while True:  # torch's own retries back off for many seconds
        try:
            socket.create_connection((address, port), timeout=2).close()
            return torch.distributed.TCPStore(address, port, 1, False, NO_TIMEOUT)
        except OSError:
            time.sleep(0.1)


def find_meeting(begin: Begin, address: str, port: int, node: int) -> int:
    """Returns this run's number. The launcher's store may have served earlier runs, so node 0 numbers them."""
    store = connect(address, port)
    while True:
        meeting = int(store.add(MEETINGS, int(node == 0)))
        if meeting and not torch.distributed.PrefixStore("preflight/{}/1".format(meeting), store).add("closed", 0):
            return meeting
        time.sleep(0.05)


def gather(
    begin: Begin,
    address: str,
    port: int,
    meeting: int,
    number: int,
    node: int,
    nodes: List[int],
    value: Any,
    seconds: float,
    left: float,
) -> Any:
    """Shares a value with the other nodes. Returns each node's value, and the time left.

    All nodes get the same answer, because the first to stop waiting publishes it.
    """
    started = time.monotonic()
    whole_store = connect(address, port)
    store = torch.distributed.PrefixStore("preflight/{}/{}".format(meeting, number), whole_store)

    def await_count(name: str, count: int, until: float) -> None:
        while store.add(name, 0) < count and time.monotonic() < until:
            if name == "given" and (store.add("closed", 0) or whole_store.add(MEETINGS, 0) != meeting):
                return
            time.sleep(0.01 + len(nodes) / 2000)

    store.set("value/{}".format(node), json.dumps([value, left]))
    store.add("gave/{}".format(node), 1)
    store.add("given", 1)
    await_count("given", len(nodes), started + seconds)
    if whole_store.add(MEETINGS, 0) != meeting and not store.add("closed", 0):
        return None
    if store.add("closed", 1) == 1:
        present = [other for other in nodes if store.add("gave/{}".format(other), 0)]
        given = {other: json.loads(store.get("value/{}".format(other))) for other in present}
        left = min([left - (time.monotonic() - started)] + [theirs for _, theirs in given.values()])
        store.set("all", json.dumps([{other: theirs for other, (theirs, _) in given.items()}, max(left, 0)]))
    published = json.loads(store.get("all"))
    store.add("read", 1)
    if node == 0:  # the store ends with this node
        await_count("read", len(published[0]), time.monotonic() + 1)
    return published


def allreduce(
    begin: Begin,
    backend: str,
    kind: str,
    number: Optional[int],
    rank: int,
    world: int,
    meeting: Dict[str, Any],
    sizes: List[int],
) -> Dict[str, Any]:
    distributed = torch.distributed
    begin("device start-up")
    accelerator = ACCELERATORS[kind](number)
    accelerator.load_backend()
    begin("the start of the group")
    if "file" in meeting:
        store = distributed.FileStore(meeting["file"], world)
    else:
        store = distributed.PrefixStore(meeting["key"], connect(meeting["address"], meeting["port"]))
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world, timeout=NO_TIMEOUT)

    def reduced(tensor: Any, calls: int = 1) -> float:
        accelerator.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            distributed.all_reduce(tensor)
            accelerator.launch()
        accelerator.synchronize()
        return (time.perf_counter() - started) / calls

    def slowest(seconds: float) -> float:
        shared = torch.tensor([seconds], device=accelerator.device)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return float(shared)

    begin("the first all-reduce")
    ones = torch.ones(1, device=accelerator.device)
    reduced(ones)
    found = {"counted": float(ones), "wrong_elements": 0, "size_bytes": 0, "step_seconds": 0.0}
    for size in sizes:
        begin("an all-reduce of {} MiB".format(size >> 20))
        pattern = (torch.arange(size // 4, dtype=torch.int32, device=accelerator.device) % PERIOD).float()
        tensor = pattern + rank % PERIOD  # small whole numbers, so that float32 sums are exact in any order
        reduced(tensor)
        found["wrong_elements"] += int((tensor != pattern * world + sum(at % PERIOD for at in range(world))).sum())
        # The ranks must agree on what comes next, so they go by the slowest.
        seconds = slowest(reduced(tensor.zero_()))
        found["size_bytes"] = size
        if seconds > SLOW_STEP_SECONDS:
            break
    found["step_seconds"] = reduced(tensor, max(2, min(20, int(TIMED_SECONDS / max(seconds, 1e-6)))))
    return found

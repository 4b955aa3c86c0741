"""The compute task. It runs in the job's interpreter, after _job_device.py."""

import time
from typing import TYPE_CHECKING, Any, Callable, Dict, Optional, Tuple

if TYPE_CHECKING:
    from ._job_device import ACCELERATORS, Accelerator, torch

BLOCKS = 4
TILE = 128
SAMPLES = 3
SAMPLE_SECONDS = 0.03


def seconds_per_call(accelerator: "Accelerator", call: Callable[[], object]) -> float:
    """Times a call, as the best of a few samples. Finding the number of calls per sample also warms up."""

    def sample(calls: int) -> float:
        accelerator.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            call()
            accelerator.launch()
        accelerator.synchronize()
        return time.perf_counter() - started

    sample(1)
    calls = 1
    while sample(calls) < SAMPLE_SECONDS:
        calls *= 2
    return min(sample(calls) for _ in range(SAMPLES)) / calls


def check_memory(accelerator: "Accelerator", block_bytes: int) -> Dict[str, Any]:
    """Tests and times the device's memory.

    Each word is written with its own value and then with the complement, to catch stuck bits and address faults.
    """
    on_host = accelerator.pinned(torch.empty(block_bytes // 4 // 8, dtype=torch.int32).random_())
    part = on_host.to(accelerator.device, copy=True)
    wrong = int((part.cpu() != on_host).sum())
    pattern = torch.cat([part ^ (number * 0x10204081) for number in range(8)])
    blocks = [torch.empty_like(pattern) for _ in range(BLOCKS)]
    for flip in (0, -1):
        for number, block in enumerate(blocks):
            block.copy_(pattern ^ (flip ^ number))
        accelerator.synchronize()
        wrong += sum(int(((block ^ (flip ^ number)) != pattern).sum()) for number, block in enumerate(blocks))
    copy_seconds = seconds_per_call(accelerator, lambda: blocks[0].copy_(blocks[1]))
    upload_seconds = seconds_per_call(accelerator, lambda: part.copy_(on_host, non_blocking=True))
    return {
        "tested_bytes": block_bytes * BLOCKS,
        "wrong_words": wrong,
        "memory_bytes_per_second": round(2 * block_bytes / copy_seconds),  # read once and written once
        "host_bytes_per_second": round(on_host.numel() * 4 / upload_seconds),
    }


def check_matmul(accelerator: "Accelerator", precision: str, side: int) -> Tuple[int, int]:
    """Multiplies two matrices. Returns the FLOP/s, and how many elements were wrong.

    Entries are 1 or -1, so every sum is a small even number that even bfloat16 holds exactly, and no tolerance is
    needed. The factors repeat one tile, so the host can cheaply work out every element.
    """
    dtype, tiles = accelerator.use(precision), side // TILE
    rows, columns = ((torch.randint(2, shape) * 2 - 1).double() for shape in ((TILE, side), (side, TILE)))
    left, right, expected = (
        tile.to(dtype).to(accelerator.device).repeat(*times)
        for tile, times in ((rows, (tiles, 1)), (columns, (1, tiles)), (rows @ columns, (tiles, tiles)))
    )
    product = torch.zeros_like(expected)
    seconds = seconds_per_call(accelerator, lambda: torch.mm(left, right, out=product))
    return round(2 * side**3 / seconds), int((product != expected).sum())


def compute(
    begin: Callable[[str], None], kind: str, number: Optional[int], block_bytes: int, side: int
) -> Dict[str, Any]:
    """Runs the memory test and a matrix product in each precision. Returns the fields of compute.Measured."""
    begin("device start-up")
    accelerator = ACCELERATORS[kind](number)
    torch.default_generator.manual_seed(0)
    begin("the memory test")
    found: Dict[str, Any] = dict(check_memory(accelerator, block_bytes), flops={}, wrong_elements={})
    for precision in accelerator.precisions():
        begin("a {} matrix product".format(precision))
        # Most cards are 32 to 64 times slower in float64.
        results = check_matmul(accelerator, precision, side // 2 if precision == "float64" else side)
        found["flops"][precision], found["wrong_elements"][precision] = results
    return found

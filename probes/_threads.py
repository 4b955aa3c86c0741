"""Lets a probe look at several things at once, so that one that hangs hides no other.

It uses the cores of threading and queue, which load at once.
"""

from __future__ import annotations

import _thread
import time
from _queue import Empty, SimpleQueue
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(
    work: Callable[[Item], Result], items: Sequence[Item], *, at_once: int = 16, timeout: float | None = None
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, as they finish. After `timeout`, the rest are left behind."""
    return (pair for batch in in_batches(work, items, 0, at_once=at_once, timeout=timeout) for pair in batch)


def in_batches(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    lull: float,
    *,
    at_once: int = 16,
    timeout: float | None = None,
) -> Iterator[list[tuple[Item, Result]]]:
    """As `side_by_side`, but results that follow each other within `lull` seconds come together."""
    waiting: SimpleQueue[Item] = SimpleQueue()
    finished: SimpleQueue[tuple[Item, Any, BaseException | None]] = SimpleQueue()
    for item in items:
        waiting.put(item)

    def drain() -> None:
        while True:
            try:
                item = waiting.get_nowait()
            except Empty:
                return
            try:
                finished.put((item, work(item), None))
            except BaseException as error:
                finished.put((item, None, error))

    for _ in range(min(at_once, len(items))):
        try:
            _thread.start_new_thread(drain, ())
        except RuntimeError:  # at the pids limit
            drain()
    until = None if timeout is None else time.monotonic() + timeout
    batch: list[tuple[Item, Result]] = []
    left = len(items)
    while left:
        patience = lull if batch else None if until is None else max(until - time.monotonic(), 0)
        try:
            item, result, error = finished.get(timeout=patience)
        except Empty:
            if not batch:
                return
            yield batch
            batch = []
            continue
        if error:
            yield batch
            raise error
        batch.append((item, result))
        left -= 1
    yield batch

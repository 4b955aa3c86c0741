"""Lets a probe read several things at once, so that one that hangs does not hide the others."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], *, at_once: int = 16, timeout: float | None = None
) -> Iterator[tuple[Item, Result]]:
    """Calls `work` on each item in threads, and yields (item, result) as they finish, until `timeout` is over."""
    return (pair for batch in in_batches(work, items, 0, at_once=at_once, timeout=timeout) for pair in batch)


def in_batches(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    gap: float,
    *,
    at_once: int = 16,
    timeout: float | None = None,
) -> Iterator[list[tuple[Item, Result]]]:
    """Works like `in_parallel`, but yields together the results that come within `gap` seconds of each other."""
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
            threading.Thread(target=drain, daemon=True).start()
        except RuntimeError:  # at the pids limit
            drain()
    until = None if timeout is None else time.monotonic() + timeout
    batch: list[tuple[Item, Result]] = []
    left = len(items)
    while left:
        seconds = gap if batch else None if until is None else max(until - time.monotonic(), 0)
        try:
            item, result, error = finished.get(timeout=seconds)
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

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
    for _ in items:
        try:
            item, result, error = finished.get(timeout=None if until is None else max(until - time.monotonic(), 0))
        except Empty:
            return
        if error:
            raise error
        yield item, result

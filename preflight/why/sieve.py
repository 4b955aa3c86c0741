"""Picks the lines of a log that are worth a close look, at a cost that does not grow with the table.

A line's shape is the line in small letters and without its digits. Most logs have few shapes, and each is tested only
once in a block. All further work has a budget, which an ordinary log does not use up. Beyond it lines are sampled, so
that a log of prose, or of nothing but errors, takes little longer than another. The end of a log is always read
closely.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress, count, islice
from operator import not_
from statistics import median_low

from .phrases import DIGITS, Phrases, normalised

#: Words that mark an error which may be in no table.
_GENERAL = ("error", "exception", "traceback", "fatal", "critical")
_COLOUR = rb"\x1b\[[;?]*[a-z]"
_SMALL_LETTERS = bytes(range(256)).lower()

#: How many shapes may be tested for all texts: at first, and further for each block and for the end of each log.
_FIRST_SHAPES, _BLOCK_SHAPES, _END_SHAPES = 25_000, 50, 25_000
_SAMPLE_STEP = 8
#: Beyond that, a shape is tested only if it contains one of these.
_ALARMS, _MAX_PER_ALARM = (b"error", b"traceback", b"fail", b"kill", b"warn"), 15
#: Lines with one text are all read up to this number. After that, it is the last of each block, and a few new shapes.
_MAX_PER_TEXT, _MAX_NEW_SHAPES = 1500, 4
#: How many lines around them are read too, for a traceback's frames and for signs that the job went on.
_BEFORE, _AFTER = 60, 1500
#: The number of such lines that is allowed at first, and is added for each block and for the end of each log.
_FIRST_BUDGET, _BLOCK_BUDGET, _END_BUDGET = 10_000, 5, 3000
#: These are read at the end of each block in any case, long ones counting as several.
_TAIL, _END_TAIL = 3, 200
_MAX_LINE_BYTES = 4000
#: In a block of longer lines than this, each counts as several against all these limits.
_USUAL_LINE_BYTES = 200
#: In such a block, a longer line than this is not taken as a sample.
_SAMPLE_BYTES = 600
_OVERLAP_BYTES, _MAX_PIECES = 400, 10


class Sieve:
    """Serves all the logs of one job, one after the other."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._phrases = Phrases(normalised(text.encode(), DIGITS).split() for text in {*texts, *_GENERAL})
        self._times_read: Counter[bytes] = Counter()
        self._recent_shapes: set[bytes] = set()
        self._budget, self._shape_budget = _FIRST_BUDGET, _FIRST_SHAPES
        #: As how many lines each of the current block counts.
        self._weight = 1

    def lines(self, blocks: Iterable[tuple[bytes, bool]], first_number: int) -> Iterator[tuple[int, str]]:
        """Yields the chosen lines of one log with their numbers, in order. A progress bar's updates share a number."""
        carried = 0
        for block, is_last in blocks:
            has_updates = b"\r" in block
            if has_updates:
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\r\n")
            block = block.removesuffix(b"\n")
            joined = block.translate(_SMALL_LETTERS, DIGITS)
            shapes = joined.split(b"\n")
            usual_bytes = median_low(map(len, shapes[:: len(shapes) // _SAMPLE_STEP + 1]))
            self._weight = 1 if is_last else max(min(usual_bytes, _MAX_LINE_BYTES) // _USUAL_LINE_BYTES, 1)
            self._budget += _END_BUDGET if is_last else _BLOCK_BUDGET
            found = self._with_a_text(shapes, self._texts_by_shape(shapes, joined, is_last))
            chosen = self._surround(found, carried, len(shapes))
            chosen.update(range(max(len(shapes) - (_END_TAIL if is_last else _TAIL // self._weight), 0), len(shapes)))
            for index, line, updates in _picked(block, shapes, sorted(chosen), has_updates):
                for piece in self._pieces(line, len(line) > _MAX_LINE_BYTES and index in found):
                    yield first_number + index - updates, piece.decode(errors="replace")
            first_number += len(shapes) - (block.count(b"\r") if has_updates else 0)
            carried = max(found[-1] + _AFTER - len(shapes), 0) if found else 0

    def _few(self, lines: int) -> int:
        """Returns how many of the current block's lines make up so many usual ones, and at least one."""
        return max(lines // self._weight, 1)

    def _with_a_text(self, shapes: list[bytes], texts: dict[bytes, list[bytes]]) -> list[int]:
        """Returns the indices of the lines with a text that is still rare, and of a sample of those with any text."""
        if not texts:
            return []
        last_index = _last_indices(shapes, set(texts))
        wanted = {
            shape for shape, found in texts.items() if any(self._times_read[text] < _MAX_PER_TEXT for text in found)
        }
        chosen = {
            text: last_index[shape] for shape in sorted(texts, key=last_index.__getitem__) for text in texts[shape]
        }
        samples = set(chosen.values())
        samples.update(
            islice(
                (last_index[shape] for shape in texts if shape not in self._recent_shapes), self._few(_MAX_NEW_SHAPES)
            )
        )
        self._recent_shapes = set(texts)
        indices = {index for index in samples if self._weight == 1 or len(shapes[index]) <= _SAMPLE_BYTES}
        for index in compress(count(), map(wanted.__contains__, shapes)) if wanted else ():
            found = texts[shapes[index]]
            if any(self._times_read[text] < _MAX_PER_TEXT for text in found):
                indices.add(index)
                self._times_read.update(dict.fromkeys(found, self._weight))
        return sorted(indices)

    def _texts_by_shape(self, shapes: list[bytes], joined: bytes, is_last: bool) -> dict[bytes, list[bytes]]:
        """Returns the texts in each shape that has some. If there are too many shapes, only the alarming are tested."""
        self._shape_budget += _END_SHAPES if is_last else _BLOCK_SHAPES
        is_varied = len(set(shapes[::_SAMPLE_STEP])) > self._shape_budget  # this much is quick to tell
        shapes = shapes if is_varied else list(set(shapes))
        if len(shapes) * self._weight > self._shape_budget:
            shapes = self._alarming(shapes, joined if is_varied else b"\n".join(shapes))
            self._shape_budget = 0
        else:
            self._shape_budget -= len(shapes) * self._weight
        plain = normalised(re.sub(_COLOUR, b"", b"\n".join(shapes))).split(b"\n")
        has_a_word = map(not_, map(self._phrases.keys.isdisjoint, map(bytes.split, plain)))
        candidates = compress(zip(shapes, plain), has_a_word)
        return {shape: found for shape, words in candidates if (found := self._phrases.among(words.split()))}

    def _alarming(self, shapes: list[bytes], joined: bytes) -> list[bytes]:
        """Returns some of the shapes that contain an alarm. Of long lines it returns fewer."""
        found = _with_an_alarm(joined, self._few(_MAX_PER_ALARM))
        if self._weight > 1:
            found += _with_an_alarm(
                b"\n".join(shape for shape in shapes if len(shape) <= _SAMPLE_BYTES), _MAX_PER_ALARM
            )
        return found

    def _surround(self, found: list[int], carried: int, end: int) -> set[int]:
        """Adds the lines around those that were found, from the block's end backwards, while the budget lasts."""
        chosen = set(found)
        for start, stop in [*((index - _BEFORE, index + _AFTER) for index in reversed(found)), (0, carried)]:
            start = max(start, 0)
            lines = range(start, min(stop, end, start + self._budget // self._weight))
            chosen.update(lines)
            self._budget -= len(lines) * self._weight
            end = min(start, end)
        return chosen

    def _pieces(self, line: bytes, has_text: bool) -> list[bytes]:
        """Returns the line. Of a very long one it returns the start, the end, and a few pieces that have a text."""
        if len(line) <= _MAX_LINE_BYTES:
            return [line]
        starts = range(_MAX_LINE_BYTES - _OVERLAP_BYTES, len(line) - _MAX_LINE_BYTES, _MAX_LINE_BYTES - _OVERLAP_BYTES)
        pieces = (line[start : start + _MAX_LINE_BYTES] for start in starts if has_text)
        by_texts = {frozenset(self._phrases.among(normalised(piece, DIGITS).split())): piece for piece in pieces}
        middle = [piece for texts, piece in by_texts.items() if texts]
        return [line[:_MAX_LINE_BYTES], *middle[:_MAX_PIECES], line[-_MAX_LINE_BYTES:]]


def _with_an_alarm(joined: bytes, limit: int) -> list[bytes]:
    """Returns the lines that contain an alarm, up to a limit for each."""
    found = {}
    for alarm in _ALARMS:
        at = joined.find(alarm)
        for _ in range(limit):
            if at < 0:
                break
            start, end = joined.rfind(b"\n", 0, at) + 1, joined.find(b"\n", at) % (len(joined) + 1)
            found[start] = joined[start:end]
            at = joined.find(alarm, end)
    return [*found.values()]


def _picked(
    block: bytes, shapes: list[bytes], indices: list[int], has_updates: bool
) -> Iterator[tuple[int, bytes, int]]:
    """Yields the lines at these indices, each with its index and the number of carriage returns before it."""
    if not indices:
        return
    lines = block.rsplit(b"\n", len(shapes) - indices[0])  # mostly, only the last few are wanted
    skipped = len(shapes) - len(lines)
    updates, counted = lines[0].count(b"\r") if has_updates and indices[0] else 0, min(indices[0], 1)
    for index in indices:
        if has_updates:
            updates += b"".join(lines[counted : index - skipped]).count(b"\r")
            counted = index - skipped
        yield index, lines[index - skipped], updates


def _last_indices(shapes: list[bytes], wanted: set[bytes]) -> dict[bytes, int]:
    """Returns where each of the wanted shapes is for the last time. The search ends once all are found."""
    found = {}
    for index in compress(count(len(shapes) - 1, -1), map(wanted.__contains__, reversed(shapes))):
        found[shapes[index]] = index
        wanted.remove(shapes[index])
        if not wanted:
            break
    return found

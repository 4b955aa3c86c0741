"""Finds many phrases in a line at once, whatever its case and its punctuation."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

DIGITS = b"0123456789"
#: Makes letters small, and a space of anything else but digits and line feeds.
_LETTERS = bytes(byte if chr(byte).isalnum() or byte == 10 else 32 for byte in range(128)).lower() + b" " * 128


def normalised(text: bytes, without: bytes = b"") -> bytes:
    """Returns text as small words between spaces. "Error" is a word of its own, even at the end of ValueError."""
    spaced = text.replace(b"\\n", b" ").translate(_LETTERS, without)
    return spaced.replace(b"error", b" error").replace(b"exception", b" exception")


def words_in(text: str) -> list[bytes]:
    return re.findall(rb"[a-z]+|[0-9]+", normalised(text.encode(errors="replace")))


def as_phrase(words: Iterable[bytes]) -> bytes:
    """Joins words with a space at each end, so that `in` matches only whole words."""
    return b" %b " % b" ".join(words)


class Phrases:
    """Phrases to look for, each given as its words."""

    def __init__(self, phrases: Iterable[Sequence[bytes]]) -> None:
        self._by_key: dict[bytes, dict[bytes, frozenset[bytes]]] = {}
        for words in filter(None, phrases):
            self._by_key.setdefault(max(words, key=len), {})[as_phrase(words)] = frozenset(words)
        #: The longest word of each. A line without any of these has no phrase.
        self.keys = frozenset(self._by_key)

    def among(self, words: Sequence[bytes]) -> list[bytes]:
        """Returns the phrases that a line's words contain, as `as_phrase` joins them."""
        line, present = as_phrase(words), set(words)
        candidates = (item for key in self.keys & present for item in self._by_key[key].items())
        return [phrase for phrase, needed in candidates if needed <= present and phrase in line]

"""A parsed requirement."""

from __future__ import annotations

from typing import Any, NamedTuple

NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_.-]*"


class Requirement(NamedTuple):
    """`NAME[:ARGUMENT] [OP VALUE]`. `typed` is the value as the user wrote it, and `wanted` is that value parsed."""

    name: str
    argument: str = ""
    op: str = ""
    typed: str = ""
    wanted: Any = None

    @property
    def subject(self) -> str:
        """The part before the comparison."""
        return f"{self.name}:{self.argument}" if self.argument else self.name

    @property
    def lower_bound(self) -> float:
        """The smallest number that could meet it, or 0."""
        has_minimum = self.op in (">=", "==", ">") and isinstance(self.wanted, (int, float))
        return self.wanted + (self.op == ">") if has_minimum else 0

    def __str__(self) -> str:
        return self.subject + self.op + self.typed

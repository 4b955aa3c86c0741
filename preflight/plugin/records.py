"""`@record` and `field`, for facts classes."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

__all__ = ["field", "record"]

if TYPE_CHECKING:
    from dataclasses import dataclass as record
else:

    def record(cls):
        """Makes a class a dataclass. Unlike `@dataclass` it allows a default such as `[]`, and copies it each time."""
        for name, annotation in cls.__annotations__.items() if hasattr(cls, "__annotations__") else ():
            default = vars(cls).get(name)
            if type(default).__hash__ is None and "ClassVar" not in str(annotation):  # how dataclasses tell mutables
                setattr(cls, name, field(default_factory=partial(deepcopy, default)))
        return dataclass(cls)

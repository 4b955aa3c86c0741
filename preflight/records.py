"""`@record` declares a dataclass that is completed only when something asks for its fields, as pydantic does.

Importing dataclasses and generating sixty classes would take a sixth of a run, and a run needs only `__init__`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

_GENERATED = ("__init__", "__eq__", "__repr__", "__hash__", "__dataclass_fields__")


class _Factory:
    def __init__(self, make: Callable[[], object]) -> None:
        self.make = make


def _field(**options: Any) -> object:
    if options.keys() == {"default_factory"}:
        return _Factory(options["default_factory"])
    import dataclasses

    return dataclasses.field(**options)


def _complete(cls: Any) -> Any:
    import dataclasses

    for name, default in list(vars(cls).items()):
        if isinstance(default, _Factory):
            setattr(cls, name, dataclasses.field(default_factory=default.make))
    return dataclasses.dataclass(cls)


class _CompleteOnRequest:
    def __get__(self, _instance: object, cls: Any) -> object:
        cls = next(base for base in cls.__mro__ if vars(base).get("__dataclass_fields__") is self)
        for name in _GENERATED:
            delattr(cls, name)
        return vars(_complete(cls))["__dataclass_fields__"]


def _is_plain(cls: Any) -> bool:
    """Whether it is fields and simple defaults alone. Anything else is left to dataclasses at once."""
    special = hasattr(cls, "__post_init__") or any(name in vars(cls) for name in _GENERATED)
    inherited = [vars(base).get("__dataclass_fields__") for base in cls.__mro__[1:]]
    own_fields = any(type(value).__module__ == "dataclasses" for value in vars(cls).values())
    pseudo_fields = "Var" in str(getattr(cls, "__annotations__", ""))  # ClassVar and InitVar
    return not (special or own_fields or pseudo_fields or any(isinstance(fields, dict) for fields in inherited))


def _record(cls: Any) -> Any:
    if not _is_plain(cls):
        return _complete(cls)
    names = list(dict.fromkeys(name for base in cls.__mro__[::-1] for name in getattr(base, "__annotations__", ())))
    defaults = {name: getattr(cls, name) for name in names if hasattr(cls, name)}

    def fill(self: object, *values: object, **named: object) -> None:
        given = {**defaults, **dict(zip(names, values)), **named}
        if len(values) > len(names) or given.keys() != set(names):
            raise TypeError(f"{cls.__name__} takes {', '.join(names)}")
        for name in names:
            setattr(self, name, value.make() if isinstance(value := given[name], _Factory) else value)

    cls.__init__, cls.__dataclass_fields__, cls.__hash__ = fill, _CompleteOnRequest(), None
    cls.__eq__ = lambda self, other: type(other) is type(self) and vars(other) == vars(self)
    cls.__repr__ = lambda self: f"{cls.__name__}({', '.join(f'{name}={vars(self)[name]!r}' for name in names)})"
    return cls


if TYPE_CHECKING:
    from dataclasses import dataclass as record
    from dataclasses import field
else:
    record, field = _record, _field

__all__ = ["field", "record"]

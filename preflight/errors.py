from __future__ import annotations

from collections.abc import Iterable


class PreflightError(Exception):
    """The root of every exception that preflight raises."""


class UsageError(PreflightError):
    """A bad requirement, option or file. The message names the place and the cause."""


class Overlap(PreflightError):
    """Another run held the lock for as long as this one could wait."""


class Unknown(PreflightError):
    """The facts at hand cannot answer. Raise it from a measure or a check rather than guess."""


class ProbeFailed(Unknown):
    """A probe timed out, crashed or raised."""


class ProbeSkipped(Unknown):
    """A probe was left out on purpose."""


class ProbeMissing(Unknown):
    """A saved report holds nothing usable from a probe."""


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A clause to end an error message with, or nothing where no name is close."""
    import difflib

    close = difflib.get_close_matches(typed, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def explain_error(error: BaseException) -> str:
    """Our own errors are worded for the user already."""
    return (str(error) if isinstance(error, PreflightError) else describe(error))[:1000]

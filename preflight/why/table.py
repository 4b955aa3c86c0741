"""Looks a line up in the table of errors."""

from __future__ import annotations

import re
from collections.abc import Callable

from ..plugin.extensions import Extensions
from ..plugin.job_errors import ERROR_ROLES, JobError, JobErrors, Phase
from ..process import debug
from .phrases import Phrases, as_phrase, words_in
from .tracebacks import Raised

#: If a line matches several rows, the first of these roles counts.
_PRECEDENCE = ("harmless", "warning", *ERROR_ROLES, "success", "progress")
#: So much of an exception is read by the general rules. What follows is mostly data, in which any word comes.
_MAX_EXCEPTION = 1000


class Table:
    """The rows of all subjects. Those of plug-ins come last, and win a tie."""

    def __init__(self, extensions: Extensions) -> None:
        self.rows = [row for part in extensions.of(JobErrors) for row in part.errors]
        self._by_text: dict[bytes, list[JobError]] = {}
        for row in self.rows:
            for words in map(words_in, row.texts):
                self._by_text.setdefault(as_phrase(words), []).append(row)
        self._phrases = Phrases(map(bytes.split, self._by_text))
        self._order = {row: place for place, row in enumerate(self.rows)}
        latest_first = extensions.of(JobErrors)[::-1]
        # A part that has a rule for any exception goes last.
        parts = sorted(latest_first, key=lambda part: any(row.exception == "." for row in part.errors))
        self._general = [row for part in parts for row in part.errors if row.exception]
        self._without_text = [row for row in self.rows if row.when and not (row.texts or row.exception)]

    def matching(
        self, line: str, is_in: Callable[[Phase], bool] = lambda _: False, raised: Raised | None = None
    ) -> list[JobError]:
        """Returns the rows that match a line, the one that counts first. `is_in` tells the job's phase."""
        lengths = dict.fromkeys(self._without_text, 0)
        for text in self._phrases.among(words_in(line)):
            for row in self._by_text[text]:
                lengths[row] = max(len(text), lengths.get(row, 0))

        def precedence(row: JobError) -> tuple[int, bool, bool, int, int]:
            role = _PRECEDENCE.index(row.role) if row.role in _PRECEDENCE else len(_PRECEDENCE)
            return (
                role,
                not (row.phase or row.through or row.in_functions),
                not (row.when and row.texts),
                -lengths[row],
                -self._order[row],
            )

        def applies(row: JobError) -> bool:
            return _is_in_place(row, raised) and (not row.phase or is_in(row.phase)) and _holds(row, line)

        return sorted(filter(applies, lengths), key=precedence)

    def for_exception(self, raised: Raised) -> JobError | None:
        """Returns the first general rule for an exception."""
        rules = (row for row in self._general if _is_in_place(row, raised))
        return next((row for row in rules if re.search(row.exception, raised.wording[:_MAX_EXCEPTION])), None)

    def for_message(self, text: str) -> JobError | None:
        """Returns the first general rule that knows a cause from an error's words alone."""
        rules = (row for row in self._general if row.exception != "." and not row.meaning and _is_in_place(row, None))
        return next((row for row in rules if re.search(row.exception, text)), None)

    def for_exit_code(self, code: int) -> JobError | None:
        return next((row for row in reversed(self.rows) if code in row.exit_codes), None)

    def containing(self, fragment: str) -> list[JobError]:
        """Returns the rows that have a text of which this is a part."""
        phrase = as_phrase(words_in(fragment))
        return [row for row in self.rows if any(phrase in as_phrase(words_in(text)) for text in row.texts)]


def _is_in_place(row: JobError, raised: Raised | None) -> bool:
    """Says whether an exception was raised where a row asks for, if it does."""
    if raised is None:
        return not ((row.exception and row.raised_in) or row.through or row.in_functions)
    return (
        (not row.exception or row.raised_in in ("", *raised.places))
        and (not row.in_functions or raised.function in row.in_functions)
        and (not row.through or bool(re.search(row.through, raised.calls)))
    )


def _holds(row: JobError, line: str) -> bool:
    try:
        return bool(row.when(line) if callable(row.when) else re.search(row.when, line))
    except Exception:  # one row of a plug-in must not cost the answer
        debug.log_traceback(f"the condition of {row.id} failed")
        return False

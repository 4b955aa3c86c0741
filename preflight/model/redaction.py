"""Hides secrets in messages and in facts, in time that is linear in their length.

A message is only for people, so every known secret is hidden in it. A fact is judged, so a secret that reads like an
ordinary value, such as a word, a number or a path, is left in it: hiding it could change the verdict, and would point
the secret out.
"""

from __future__ import annotations

import copy
import operator
import re
from collections.abc import Container, Iterator
from os.path import commonprefix
from typing import Any

from .secrets import COMMON, DISTINCTIVE, NAME_LIKE, distinctness, is_secret_name, known_secrets

_HIDDEN = "(hidden)"
#: This much of either end of a secret is recognised where the rest has been cut off.
_MIN_PIECE = 8
#: A name with a value: `name=`, `name: `, `"name": `, `--name ` or `'--name', `. Two equals signs pin a package.
_NAME = r"""(?<![\w-])(?:([\w-]+)(?:=(?!=)| = |(: +)|["']: *)|(--[\w-]+)(?: +(?!-)|["'], *(?=["'][^-])))"""
_VALUE = r"""(?i:(?:Basic|Bearer|Token) +)?('[^']*'|"[^"]*"|[^\s'"]+)"""
_TRIVIAL_VALUE = r"(?i:true|false|none|null|[0-9]{1,4})\W*"
#: How the tokens of Hugging Face, NGC, GitHub and GitLab start. They are often read from a file, and so not known.
_TOKEN_STARTS = ("hf_", "nvapi-", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-")
_MIN_TOKEN_LENGTH = 26
#: What parts a command's arguments, as they are typed or as Python lists them; and the command's other arguments.
_GAP, _OTHERS = r"""['"]?,? +['"]?""", r"""\b[^;&|]{0,300}?[ '"]"""
#: An argument in quotes, or else one word.
_ARGUMENT = r"""((?<=['"])[^'"]+(?=['"])|[^\s'"]+)"""
#: Commands and URLs that hold a secret under no name. Each pattern is tried only on a text that has its clue.
_UNNAMED = {
    "wandb": rf"\bwandb{_GAP}login{_OTHERS}(\w[\w-]{{19,}})",
    "login": rf"\b(?:docker|podman|registry){_GAP}login{_OTHERS}-p(?:{_GAP}|=)?{_ARGUMENT}",
    "sshpass": rf"\bsshpass{_GAP}-p(?:{_GAP})?{_ARGUMENT}",
    "curl": rf"\bcurl{_OTHERS}(?:-u|--user\b(?!-))(?:{_GAP}|=)?[^\s:]{{0,100}}:{_ARGUMENT}",
    "hooks": r"(?:hooks\.slack\.com/\w+|/api/webhooks)/([\w/-]+)",
    "/bot": r"/bot([0-9]{6,}:[\w-]+)",
}

_WITHOUT_TEXT = {type(None), bool, int, float}

Span = tuple[int, int]


def redact(message: str) -> str:
    """Hides the known secrets, and whatever stands where a URL, a header or an option would hold one."""
    return _hide(message, [*_known(message, COMMON), *_by_position(message)])


def redact_facts(value: Any, public: Container[str] = ()) -> Any:
    """Returns facts with their secrets hidden. What holds one is copied, and anything else is returned as it is.

    public: texts that the report shows in any case, such as the arguments of requirements.
    """
    if isinstance(value, str):
        return value if value in public else _redact_fact(value)
    if isinstance(value, dict):
        # A key is what a measure looks up, so only a secret beyond doubt is hidden in it.
        items = {key if key in public else _redact_key(key): redact_facts(item, public) for key, item in value.items()}
        return value if all(key in items and items[key] is item for key, item in value.items()) else items
    if isinstance(value, (list, tuple)):
        elements = [redact_facts(item, public) for item in value]
        if all(map(operator.is_, elements, value)):
            return value
        return getattr(value, "_make", type(value))(elements)
    changed = {
        name: cleaned
        for name, item in getattr(value, "__dict__", {}).items()
        if type(item) not in _WITHOUT_TEXT and (cleaned := redact_facts(item, public)) is not item
    }
    if changed:
        value = copy.copy(value)
        vars(value).update(changed)
    return value


def redact_labels(labels: dict[str, str]) -> dict[str, str]:
    """Hides what is a secret by its place or its form. A label may be a link, so the rest of a URL's query stays."""
    return {name: _hide(value, list(_by_position(value, whole_query=False))) for name, value in labels.items()}


def _redact_fact(text: str) -> str:
    return _hide(text, [*_known_in_fact(text), *_by_position(text)])


def _redact_key(key: object) -> object:
    return _hide(key, _known_in_fact(key)) if isinstance(key, str) else key


def _known_in_fact(text: str) -> list[Span]:
    """Finds the known secrets that can be hidden in a fact. Prose is seldom compared; a path must stay usable."""
    if not known_secrets():
        return []
    if " " in text or "\n" in text:
        return list(_known(text, NAME_LIKE))
    return [span for span in _known(text, DISTINCTIVE) if not text.startswith("/") or span == (0, len(text))]


def _hide(text: str, spans: list[Span]) -> str:
    if not spans:
        return text
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += text[position:start], _HIDDEN
        position = max(position, end)
    return "".join(parts) + text[position:]


def _known(text: str, least: int) -> Iterator[Span]:
    """Finds each known secret that is at least this distinct, whole or with an end cut off."""
    for secret in known_secrets():
        if secret[:_MIN_PIECE] in text:
            yield from (span for span in _starts_of(secret, text) if _counts(text[slice(*span)], secret, least))
        if len(secret) > _MIN_PIECE and secret[-_MIN_PIECE:] in text:
            ends = ((len(text) - end, len(text) - start) for start, end in _starts_of(secret[::-1], text[::-1]))
            yield from (span for span in ends if _counts(text[slice(*span)], secret, least))


def _starts_of(secret: str, text: str) -> Iterator[Span]:
    """Finds each place where the text has the start of the secret, and how far it goes on."""
    end = 0
    while (start := text.find(secret[:_MIN_PIECE], end)) >= 0:
        end = start + len(commonprefix([secret, text[start : start + len(secret)]]))  # noqa: RUF071
        yield start, end
        if end - start < len(secret):  # the whole secret may begin inside this piece
            inside = text.find(secret, start + 1, end + len(secret) - 1)
            end = end if inside < 0 else inside


def _counts(piece: str, secret: str, least: int) -> bool:
    if piece == secret:
        return least == COMMON or distinctness(secret) >= least
    return min(distinctness(secret), distinctness(piece)) >= max(least, NAME_LIKE)


def _by_position(text: str, *, whole_query: bool = True) -> Iterator[Span]:
    """Finds what is a secret by its place or its form. Each search is skipped, uncompiled, if it cannot match."""
    if "@" in text or "?" in text:
        for word in re.finditer(r"\S+", text):
            spans = _in_address(word[0], whole_query)
            yield from ((word.start() + start, word.start() + end) for start, end in spans)
    if "=" in text or ": " in text or '":' in text or "':" in text or "--" in text:
        yield from _named_values(text)
    for clue, pattern in _UNNAMED.items():
        if clue in text:
            yield from (match.span(1) for match in re.finditer(pattern, text))
    if "earer " in text:
        yield from (match.span(1) for match in re.finditer(r"""\b[Bb]earer +([^\s'"]+)""", text))
    if len(text) >= _MIN_TOKEN_LENGTH and any(start in text for start in _TOKEN_STARTS):
        words = (word for word in re.finditer(r"[\w-]+", text) if word[0].startswith(_TOKEN_STARTS))
        yield from (word.span() for word in words if len(word[0]) >= _MIN_TOKEN_LENGTH and not word[0].islower())


def _in_address(word: str, whole_query: bool) -> Iterator[Span]:
    """Finds the query of a URL, and the credentials before a host. A password may hold any character, even / and @."""
    scheme = word.find("://")
    if (
        whole_query
        and scheme >= 0
        and 0 < (query := word.find("?", scheme) + 1) < (end := len(word.rstrip("'\"),.;:>]")))
    ):
        yield query, end
    before, _, host = word.rpartition("@")
    if not before or host.startswith("sha256:"):  # an image's digest
        return
    if in_url := re.search(r"://(?=[^/:]*(:|$))", before):
        yield in_url.end(), len(before)
    elif scheme < 0 and not word.startswith("/") and ":/" not in before.partition("@")[0]:  # a list of paths
        user = re.search(r"""(?:^|[=,'"(<\[])([\w.%+@\\-]+):.""", before)
        if user and re.match(r"[A-Za-z\[]|[0-9]+\.[0-9]", host):
            yield user.start(1), len(before)


def _named_values(text: str) -> Iterator[Span]:
    end = 0
    for name in re.finditer(_NAME, text):
        if name.end() < end or not is_secret_name(name[1] or name[3]):
            continue
        if value := re.compile(_VALUE).match(text, name.end()):
            end = value.end()
            is_prose = name[2] and re.fullmatch(r"[A-Za-z][a-z]{0,12}\W?", value[0])  # as in "token: expired"
            if not is_prose and not re.fullmatch(_TRIVIAL_VALUE, value[1]):
                yield value.span(1)

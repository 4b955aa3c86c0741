"""Removes secrets from the output of --debug, which people paste into bug reports and CI logs."""

from __future__ import annotations

import re
from collections.abc import Mapping

_HIDDEN = "(hidden)"
#: The end of the name counts, so that TOKENIZERS_PARALLELISM, SSH_AUTH_SOCK and InfiniBand's PKEY are no secrets.
_SECRET_VARIABLE = r"(?i)SECRET|(TOKEN|PASS(WORD|WD|PHRASE)?|(?<!P)KEY|CREDENTIAL|AUTH)S?$"
#: Hiding a value such as `1` or `true` wherever it occurs would garble the output.
_MIN_VARIABLE_LENGTH = 5
_SECRET_WORD = r"(?:token|secret|passw(?:or)?d|(?:api|access|secret)[_-]?key)"
#: In each of these, what follows the first group is a secret.
_PATTERNS = (
    r"(://)[^/\s]*(?=@)",
    r"(\bhttps?://[^\s?]*\?)[^\s'\"]+",
    r"(\bBearer +|\bAuthorization: *Basic +)[^\s'\"]+",
    rf"({_SECRET_WORD}=|--[\w-]*{_SECRET_WORD} +)(?:'[^']*'|\"[^\"]*\"|[^\s'\"]+)",
)

_secrets: set[str] = set()


def add_secret(secret: str) -> None:
    """Has `redact` hide this text from now on, in this process and in those that it forks."""
    _secrets.update(filter(None, (secret.strip(), repr(secret.strip())[1:-1])))


def add_secret_variables(env: Mapping[str, str]) -> None:
    """Adds the value of each variable whose name says that it is a secret."""
    for name, value in env.items():
        if re.search(_SECRET_VARIABLE, name) and len(value.strip()) >= _MIN_VARIABLE_LENGTH:
            add_secret(value)


def redact(text: str) -> str:
    """Hides the known secrets, and whatever stands where a URL, a header or an option would hold one."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
    for pattern in _PATTERNS:
        text = re.sub(pattern, rf"\1{_HIDDEN}", text, flags=re.IGNORECASE)
    return text

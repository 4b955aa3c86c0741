"""Who may post, and who may read. Neither kind of token can do the other's work."""

from __future__ import annotations

import base64
import hmac
from collections.abc import Sequence
from typing import NamedTuple

from fastapi import HTTPException, Request


class Access(NamedTuple):
    """With no tokens, all are let in."""

    post_tokens: Sequence[str]
    read_tokens: Sequence[str]

    async def to_post(self, request: Request) -> None:
        if "origin" in request.headers:  # any web page could otherwise post to a collector on loopback
            raise HTTPException(403, "browsers may not post reports")
        _admit(request, self.post_tokens, self.read_tokens, "post")

    async def to_read(self, request: Request) -> None:
        _admit(request, self.read_tokens, self.post_tokens, "read")


def _admit(request: Request, right: Sequence[str], others: Sequence[str], verb: str) -> None:
    given = _token(request)
    if not right or _is_among(given, right):
        return
    if _is_among(given, others):
        raise HTTPException(403, f"this token may not {verb}")
    raise HTTPException(401, f"a token is needed to {verb}", {"WWW-Authenticate": 'Basic realm="preflight"'})


def _token(request: Request) -> bytes:
    """A bearer token, or from a browser the password of any user name."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else value.strip().encode()
    except ValueError:
        return b""


def _is_among(given: bytes, tokens: Sequence[str]) -> bool:
    return any(hmac.compare_digest(given, token.encode()) for token in tokens)

"""Token authentication. A post token cannot read, and a read token cannot post."""

from __future__ import annotations

import base64
import hmac
from collections.abc import Sequence
from typing import NamedTuple

from fastapi import HTTPException, Request


class Access(NamedTuple):
    """The accepted tokens. If there are none, no request needs one."""

    post_tokens: Sequence[str]
    read_tokens: Sequence[str]

    async def check_post(self, request: Request) -> None:
        if "origin" in request.headers:  # any web page could otherwise post to a collector on loopback
            raise HTTPException(403, "browsers may not post reports")
        _authorize(request, self.post_tokens, self.read_tokens, "post")

    async def check_read(self, request: Request) -> None:
        _authorize(request, self.read_tokens, self.post_tokens, "read")


def _authorize(request: Request, accepted: Sequence[str], other_kind: Sequence[str], verb: str) -> None:
    given = _token(request)
    if not accepted or _is_among(given, accepted):
        return
    if _is_among(given, other_kind):
        raise HTTPException(403, f"this token may not {verb}")
    raise HTTPException(401, f"a token is needed to {verb}", {"WWW-Authenticate": 'Basic realm="preflight"'})


def _token(request: Request) -> bytes:
    """Returns the bearer token, or the Basic auth password that a browser sends. The user name is ignored."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else value.strip().encode()
    except ValueError:
        return b""


def _is_among(given: bytes, tokens: Sequence[str]) -> bool:
    return any(hmac.compare_digest(given, token.encode()) for token in tokens)

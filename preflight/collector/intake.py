"""Parses and validates the body of a posted report. Raises HTTPException with the reason if it is rejected."""

from __future__ import annotations

import json
import zlib
from typing import Annotated, NamedTuple

from fastapi import HTTPException, Request
from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, ValidationError

from ..model.report import SCHEMA_VERSION, Report
from ..model.saved import report_from, why_not_a_report
from ..model.values import version_numbers
from ..version import __version__

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32

_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def _printable(name: str) -> str:
    if not name.isprintable() or name.strip(". ") == "":
        raise ValueError("it must be printable, and not only dots and spaces")
    return name


_Name = Annotated[str, Field(max_length=255), AfterValidator(_printable)]


class _Host(BaseModel):
    name: _Name


class Envelope(BaseModel):
    """The fields that every schema version of the report must have."""

    schema_version: int = Field(ge=1)
    id: _Name
    created: AwareDatetime
    host: _Host
    verdict: str
    mode: str = "job"
    version: str = ""

    @property
    def is_newer(self) -> bool:
        return self.schema_version > SCHEMA_VERSION or version_numbers(self.version) > version_numbers(__version__)


class Submission(NamedTuple):
    envelope: Envelope
    text: str
    #: None if the report has a newer schema that we cannot read. Its text is stored anyway.
    report: Report | None


def _too_large() -> HTTPException:
    return HTTPException(413, f"a report is at most {MAX_BYTES >> 20} MB, compressed or not", {"Connection": "close"})


async def read_body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise _too_large()
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BYTES:
            raise _too_large()
    return bytes(body)


def parse(body: bytes, encoding: str) -> Submission:
    body = _decompressed(body, encoding.strip().lower())
    if _is_too_deep(body):
        raise HTTPException(422, f"a report may be nested at most {MAX_DEPTH} levels deep")
    try:
        text = body.decode("utf-8-sig")
        document = json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise HTTPException(422, f"the body is not JSON: {error}") from None
    envelope = None
    try:
        envelope = Envelope.model_validate(document)
        return Submission(envelope, text, report_from(document))
    except ValidationError as error:
        if envelope and envelope.is_newer:
            return Submission(envelope, text, None)
        raise HTTPException(422, why_not_a_report(error)) from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def _decompressed(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "deflate"):
        raise HTTPException(415, "the supported encodings are gzip and deflate")
    try:
        body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_BYTES + 1)
    except zlib.error as error:
        raise HTTPException(422, f"the body is not {encoding}: {error}") from None
    if len(body) > MAX_BYTES:
        raise _too_large()
    return body


def _is_too_deep(body: bytes) -> bool:
    """Says whether the JSON is nested deeper than MAX_DEPTH, without parsing it."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = b"".join(unescaped.translate(_AS_SQUARE, _NOT_STRUCTURE).split(b'"')[::2])
    for _ in range(MAX_DEPTH):  # only the brackets outside strings are left; each pass removes the innermost level
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets or b"[" * MAX_DEPTH in brackets

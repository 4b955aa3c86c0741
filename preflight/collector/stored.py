"""The storage format of a report: its JSON as it was posted, compressed with zlib."""

from __future__ import annotations

import json
import zlib

from pydantic import ValidationError

from ..model.report import Report
from ..model.saved import report_from

compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def pack(text: str) -> bytes:
    return zlib.compress(text.encode(), 1)


def unpack(body: bytes) -> str:
    return zlib.decompress(body).decode()


def report_of(body: bytes | None) -> Report | None:
    """Parses a stored report. Returns None if it is gone, or has a schema that we cannot read."""
    try:
        return report_from(json.loads(unpack(body))) if body else None
    except ValidationError:
        return None

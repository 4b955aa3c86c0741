"""Sends a report to an HTTP endpoint. It runs in a worker, since httpx times each read, not the request."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from . import __version__
from .config import Settings, read_text
from .errors import PreflightError, UsageError
from .runner import run_one

_ATTEMPTS = 4
_MOST_SECONDS = 20.0
_FIRST_PAUSE = 0.25
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}


class Destination(NamedTuple):
    url: str
    #: The URL without its password, path or query, any of which may be a secret.
    shown: str
    token: str
    ca_file: str | None


def destination(settings: Settings) -> Destination:
    try:
        parts = urlsplit((settings.post or "").strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError("--post: expected a URL such as https://collector.example:8443")
    if settings.ca_file and not os.path.isfile(settings.ca_file):
        raise UsageError(f"--ca-file: there is no file {settings.ca_file}")
    token = (read_text(settings.token_file) if settings.token_file else os.environ.get("PREFLIGHT_TOKEN", "")).strip()
    if settings.token_file and not token:
        raise UsageError(f"{settings.token_file}: the token file is empty")
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{settings.token_file or 'PREFLIGHT_TOKEN'}: a token is one line of ASCII text")
    url = parts._replace(path="/v1/reports") if parts.path in ("", "/") else parts
    return Destination(url.geturl(), f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", token, settings.ca_file)


def send(body: bytes, to: Destination, deadline: float) -> str:
    """Why the report was not delivered, or nothing if it was."""
    deadline = min(deadline, time.monotonic() + _MOST_SECONDS)
    task = run_one("post", lambda: _attempts(body, to, deadline), deadline)
    if task.status == "ok":
        return ""
    return task.values[-1] if task.values and task.status == "timeout" else task.error.removeprefix("failed: ")


def _attempts(body: bytes, to: Destination, deadline: float) -> Iterator[str]:
    import random
    import ssl

    import httpx

    headers = {"Content-Type": "application/json", "User-Agent": f"preflight/{__version__}"}
    if to.token:
        headers["Authorization"] = f"Bearer {to.token}"
    with httpx.Client(verify=ssl.create_default_context(cafile=to.ca_file), headers=headers) as client:
        for attempt in range(_ATTEMPTS):
            pause = _FIRST_PAUSE * 2**attempt * random.uniform(1, 1.5)  # a fleet's crons all fire at once
            patience = max((deadline - time.monotonic()) / 2, 1)
            try:
                # Streamed, so that an endless answer is never read.
                with client.stream("POST", to.url, content=body, timeout=patience) as response:
                    if response.is_success:
                        return
                    problem = f"it answered {response.status_code} {response.reason_phrase}"
                    retry = response.status_code in _WORTH_RETRYING
                    if (asked := response.headers.get("Retry-After", "")).isdecimal():
                        pause = max(pause, int(asked))
            except httpx.TransportError as error:
                problem = str(error) or type(error).__name__
                retry = "CERTIFICATE_VERIFY_FAILED" not in problem
            yield problem
            if not retry or attempt == _ATTEMPTS - 1 or time.monotonic() + pause > deadline:
                raise PreflightError(problem)
            time.sleep(pause)

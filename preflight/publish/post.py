"""Sends a report to an HTTP endpoint. It runs in a worker, since httpx's timeout is per read, not per request."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from ..config.settings import Settings
from ..model.errors import PreflightError, UsageError
from ..model.text import read_text
from ..model.values import plural
from ..process.redaction import add_secret
from ..process.signals import Interrupted, uninterrupted
from ..process.supervisor import Task, run_one
from ..version import __version__
from . import spool

if TYPE_CHECKING:
    import httpx

_MAX_ATTEMPTS = 4
_MAX_SECONDS = 20.0
_FIRST_BACKOFF_SECONDS = 0.25
_RETRY_STATUSES = {408, 425, 429, 500, 502, 503, 504}
#: The server will never accept such a report, so it is not kept in the spool.
_PERMANENT_STATUSES = {413, 422}
_SPOOL_SECONDS = 0.5
_MAX_REJECTED = 3


class _ReportRejected(PreflightError):
    """The server is up but rejected this report. It may accept others."""


class _Failure(NamedTuple):
    """A failure in posting. A final one is shown to the user; any other is one attempt, which may be retried."""

    is_final: bool
    message: str


class Destination(NamedTuple):
    """Where reports are posted, and how."""

    url: str
    #: The URL without its password, path or query, any of which may be a secret.
    shown: str
    token: str
    ca_file: str | None
    spool: str


def destination(settings: Settings, place: str = "--post") -> Destination:
    """Checks the settings for posting, and reads the token. Raises UsageError."""
    try:
        parts = urlsplit((settings.post or "").strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(f"{place}: expected a URL such as https://collector.example:8443")
    if settings.ca_file and not os.path.isfile(settings.ca_file):
        raise UsageError(f"--ca-file: there is no file {settings.ca_file}")
    token = (read_text(settings.token_file) if settings.token_file else os.environ.get("PREFLIGHT_TOKEN", "")).strip()
    if settings.token_file and not token:
        raise UsageError(f"{settings.token_file}: the token file is empty")
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{settings.token_file or 'PREFLIGHT_TOKEN'}: a token is one line of ASCII text")
    url = parts._replace(path="/v1/reports") if parts.path in ("", "/") else parts
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    add_secret(token)
    return Destination(url.geturl(), shown, token, settings.ca_file, spool.folder_for(shown + url.path, settings.spool))


def send(body: bytes, to: Destination, deadline: float) -> list[str]:
    """Posts the spooled reports and then this one, which is spooled if that fails. Returns warnings."""
    deadline = min(deadline, time.monotonic() + _MAX_SECONDS)
    # The spool may be on a mount that has hung, which must not keep this report from going out.
    backlog = list(run_one("spool", partial(spool.pending, to.spool), time.monotonic() + _SPOOL_SECONDS).values)
    try:
        task = run_one("post", partial(_deliver, backlog, body, to, deadline), deadline)
    except Interrupted:
        _add_to_spool(body, to)
        raise
    warnings = [text for final, text in task.values if final]
    if task.status == "ok":
        return warnings
    attempts = [text for final, text in task.values if not final]
    why = attempts[-1] if attempts and task.status == "timeout" else task.error
    spooled = _add_to_spool(body, to)
    outcome = f"it waits in {to.spool}" if spooled.values else f"it is lost, as the spool {spooled.failure}"
    dropped = (
        f"; the spool is full, and dropped {plural(spooled.values[0], 'old report')}" if any(spooled.values) else ""
    )
    return [*warnings, f"the report was not posted to {to.shown}: {why}; {outcome}{dropped}"]


def _add_to_spool(body: bytes, to: Destination) -> Task:
    with uninterrupted():
        return run_one("spool", partial(spool.add, to.spool, body), time.monotonic() + _SPOOL_SECONDS)


def client_for(to: Destination) -> httpx.Client:
    import ssl

    import httpx

    headers = {"Content-Type": "application/json", "User-Agent": f"preflight/{__version__}"}
    if to.token:
        headers["Authorization"] = f"Bearer {to.token}"
    return httpx.Client(verify=ssl.create_default_context(cafile=to.ca_file), headers=headers)


def _deliver(backlog: list[str], body: bytes, to: Destination, deadline: float) -> Iterator[_Failure]:
    """Sends the spooled reports in order and then the new one, and yields each failure."""
    with client_for(to) as client:
        rejected = 0
        for path in backlog:
            try:
                yield from _post_with_retries(client, spool.read(path), to, deadline)
            except FileNotFoundError:
                continue
            except _ReportRejected as error:  # it stays in the spool, and must not hold back newer reports
                yield _Failure(True, f"an older report was not posted to {to.shown}: {error}")
                if (rejected := rejected + 1) == _MAX_REJECTED:
                    break
                continue
            except (OSError, EOFError, zlib.error) as error:
                yield _Failure(True, f"{path} cannot be read, and was set aside: {error}")
                os.replace(path, f"{path}.damaged")
            spool.remove(path)
        yield from _post_with_retries(client, body, to, deadline)


def _post_with_retries(client: httpx.Client, body: bytes, to: Destination, deadline: float) -> Iterator[_Failure]:
    """Posts one report, and yields each failure. Raises PreflightError if it should stay in the spool."""
    import random

    import httpx

    for attempt in range(_MAX_ATTEMPTS):
        # The jitter spreads out the retries of a fleet whose cron jobs all start at once.
        pause = _FIRST_BACKOFF_SECONDS * 2**attempt * random.uniform(1, 1.5)
        status = 0
        timeout = max((deadline - time.monotonic()) / 2, 1)
        try:
            # Streamed, so that an endless response is never read.
            with client.stream("POST", to.url, content=body, timeout=timeout) as response:
                if response.is_success:
                    return
                problem = f"it answered {response.status_code} {response.reason_phrase}"
                if response.status_code in _PERMANENT_STATUSES:
                    yield _Failure(True, f"a report was not posted to {to.shown}, and never can be: {problem}")
                    return
                status, retry = response.status_code, response.status_code in _RETRY_STATUSES
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, int(asked))
        except httpx.TransportError as error:
            problem = str(error) or type(error).__name__
            retry = "CERTIFICATE_VERIFY_FAILED" not in problem
        yield _Failure(False, problem)
        if not retry or attempt == _MAX_ATTEMPTS - 1 or time.monotonic() + pause > deadline:
            raise (_ReportRejected if status in (400, 500) else PreflightError)(problem)
        time.sleep(pause)

"""`@pytest.mark.preflight("gpus>=2")`. It lives outside the preflight package, so that unused it imports nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pytest

Needs = tuple[str, ...]

#: For each set of needs: the kind of trouble (unfit or error) and its reason, or None.
_VERDICTS = pytest.StashKey["dict[Needs, tuple[str, str] | None]"]()
_SHARED_REPORT = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("preflight")
    group.addoption("--preflight-fail", action="store_true", help="fail, not skip, a test whose machine is not fit")
    group.addoption("--preflight-config", metavar="FILE", help="the config with plug-ins, thresholds and waivers")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "preflight(*requirements): skip unless the machine meets them, as 'gpus>=2'")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Under xdist, the first worker to get there probes for all."""
    node.workerinput["preflight_report"] = _report_path(node.config)


def _report_path(config: pytest.Config) -> str:
    import tempfile

    own = os.path.join(tempfile.gettempdir(), f"preflight-{os.urandom(12).hex()}.json")
    return getattr(config, "workerinput", {}).get("preflight_report") or config.stash.setdefault(_SHARED_REPORT, own)


def pytest_unconfigure(config: pytest.Config) -> None:
    with suppress(KeyError, OSError):
        os.unlink(config.stash[_SHARED_REPORT])


def _needs(item: pytest.Item) -> Needs | None:
    marks = list(item.iter_markers("preflight"))
    # A keyword is a mistake, and must not pass as a mark that needs nothing.
    texts = [text for mark in marks for text in (*map(str, mark.args), *(f"{key}=..." for key in mark.kwargs))]
    return tuple(dict.fromkeys(texts)) if marks else None


def pytest_collection_finish(session: pytest.Session) -> None:
    """Before any test has had the chance to take a GPU."""
    wanted = list(dict.fromkeys(needs for item in session.items if (needs := _needs(item)) is not None))
    if wanted and not session.config.option.collectonly:
        session.config.stash[_VERDICTS] = dict(_judge(session.config, wanted))


def _judge(config: pytest.Config, wanted: list[Needs]) -> Iterator[tuple[Needs, tuple[str, str] | None]]:
    import fcntl

    import preflight
    from preflight.outputs import render

    path, named = _report_path(config), config.getoption("preflight_config")
    with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as shared:
        fcntl.flock(shared, fcntl.LOCK_EX)
        try:
            if not os.path.getsize(path):
                everything = dict.fromkeys(text for needs in wanted for text in needs)
                shared.write(render("json", preflight.check(*everything, keep_going=True, config=named)))
        except preflight.PreflightError as error:
            yield from ((needs, ("error", str(error))) for needs in wanted)
            return
    for needs in wanted:
        try:
            preflight.require(*needs, saved_report=path, config=named)
            yield needs, None
        except preflight.PreflightError as error:
            yield needs, ("unfit" if isinstance(error, preflight.NotFit) else "error", str(error))


def pytest_runtest_setup(item: pytest.Item) -> None:
    needs = _needs(item)
    if needs is not None and (trouble := item.config.stash[_VERDICTS][needs]):
        kind, reason = trouble
        if kind == "error" or item.config.getoption("preflight_fail"):
            pytest.fail(f"preflight: {reason}", pytrace=False)
        raise pytest.skip.Exception(f"preflight: {reason}", _use_item_location=True)

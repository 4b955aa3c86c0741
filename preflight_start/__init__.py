"""The installed command. It lies outside the preflight package, so that it runs before any of that is imported."""

import _signal  # type: ignore[import-not-found]
import gc


def run() -> None:
    gc.disable()  # nothing lives long enough to need collecting
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # or Ctrl-C during the imports would print a traceback

    from preflight import cli

    cli.run()

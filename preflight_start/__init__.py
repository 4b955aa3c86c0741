"""The installed command. It lies outside the preflight package, so that it runs before any of that is imported."""

import gc
import signal


def run() -> None:
    gc.disable()  # nothing lives long enough to need collecting
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # or Ctrl-C during the imports would print a traceback

    from preflight import cli

    cli.run()

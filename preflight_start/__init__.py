"""The entry point of the command. It is outside the preflight package, so that it runs before that is imported."""

import gc
import signal


def run() -> None:
    gc.disable()  # a run is too short to need garbage collection
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # or Ctrl-C during the imports would print a traceback

    from preflight import cli

    cli.run()

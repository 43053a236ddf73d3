"""The entry point of the `fanshot` command."""

import os
import signal


def main() -> None:
    # The import takes a moment. A signal during it ends the process at once, since there is nothing to save yet.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: os._exit(128 + number))

    from .app import run_app

    run_app()

"""The entry point of the `fanshot` command."""

import os
import signal


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # The import takes a moment, and there is nothing to save yet.
        signal.signal(number, lambda number, frame: os._exit(128 + number))
    from .app import run_app

    run_app()

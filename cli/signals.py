"""Ctrl-C and SIGTERM: stop soon, and keep what is finished."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from ..engine.store.disk import remove_temporary_files
from ..engine.threads import interrupt
from .terminal import say

_ECHO_SECONDS = 3
"""Job schedulers signal both a process and its group. Only a later signal means "leave at once"."""
_received: list[tuple[int, float]] = []
"""The first signal, and its time."""


def handle_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _on_signal)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup, a closed terminal stops nothing.
        signal.signal(signal.SIGHUP, lambda number, frame: _exit(number))


@contextmanager
def exit_after_signal(farewell: Callable[[], str]) -> Iterator[None]:
    """Whatever the block then raises is no news, such as the death of a backend that the same signal killed."""
    try:
        yield
    finally:
        for number, _ in _received:
            say(farewell())
            _exit(number)


def _on_signal(number: int, frame: object) -> None:
    """Outside a run there is nothing to save. It never raises, since a library could swallow the exception."""
    if _received:
        if time.monotonic() - _received[0][1] > _ECHO_SECONDS:
            _exit(number)
    elif interrupt():
        _received.append((number, time.monotonic()))
    else:
        _exit(number)


def _exit(number: int) -> NoReturn:
    """Leave without waiting for a thread that may still be loading weights, or for a reader of standard output."""
    remove_temporary_files()
    os._exit(128 + number)

"""Ctrl-C and SIGTERM: stop soon, and keep what is finished."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from ..engine.store.disk import remove_temporary_files
from ..engine.threads import interrupt
from .terminal import say

_DUPLICATE_SECONDS = 3
"""Job schedulers signal both a process and its group. So only a signal this long after the first means "leave now"."""


@dataclass(frozen=True)
class _Signal:
    number: int
    received_at: float


_first_signal: _Signal | None = None
"""The signal that interrupted the run, once one has."""


def handle_signals() -> None:
    """Make SIGINT and SIGTERM stop a run in good order, and SIGHUP end the process."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _on_signal)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup, a closed terminal stops nothing.
        signal.signal(signal.SIGHUP, lambda number, frame: _exit(number))


@contextmanager
def exit_after_signal(last_words: Callable[[], str]) -> Iterator[None]:
    """If a signal came during the block, print `last_words()` when the block ends, and exit with the signal's code.

    Any error of the block is then dropped, since it may only report that the same signal killed a backend.
    """
    try:
        yield
    finally:
        if _first_signal:
            say(last_words())
            _exit(_first_signal.number)


def _on_signal(number: int, frame: object) -> None:
    """Interrupt the run, or exit if there is none. This never raises, since a library could swallow the exception."""
    global _first_signal
    if _first_signal:
        if time.monotonic() - _first_signal.received_at > _DUPLICATE_SECONDS:
            _exit(number)
    elif interrupt():
        _first_signal = _Signal(number, time.monotonic())
    else:
        _exit(number)


def _exit(number: int) -> NoReturn:
    """Exit without waiting for a thread that may still be loading weights, or for a reader of standard output."""
    remove_temporary_files()
    os._exit(128 + number)

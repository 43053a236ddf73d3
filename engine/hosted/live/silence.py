"""Tells the progress display when calls are in flight and the server answers none of them."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...events import Listener, Quiet

QUIET_SECONDS = 15
"""A silence is reported once it has lasted this long."""
_TICK_SECONDS = 1


class Silence:
    """Measures the time since the last reply, for as long as any call is in flight."""

    def __init__(self, emit: Listener) -> None:
        self._emit = emit
        self._calls_in_flight = 0
        self._silent_since = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._is_reported = False

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Count one attempt as in flight during the block. A failure ends no silence while other calls are out."""
        if self._calls_in_flight == 0:
            self._silent_since = time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(QUIET_SECONDS, self._report)
        self._calls_in_flight += 1

        try:
            yield
            self._end_silence()
        finally:
            self._calls_in_flight -= 1
            if self._timer is not None and self._calls_in_flight == 0:
                self._timer.cancel()
                self._end_silence()

    def _end_silence(self) -> None:
        self._silent_since = time.monotonic()
        if self._is_reported:
            self._is_reported = False
            self._emit(Quiet(0))

    def _report(self) -> None:
        seconds = time.monotonic() - self._silent_since
        if seconds >= QUIET_SECONDS:
            self._is_reported = True
            self._emit(Quiet(seconds))
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._report)

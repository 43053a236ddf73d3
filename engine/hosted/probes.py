"""Tells rows that always fail from a provider that is failing, by asking it a trivial request: a probe."""

import asyncio
from collections.abc import Awaitable, Callable

from ..message import Piece
from ..request import Request

PROBE_TEXT = "Say OK."
_PROBE_TOKENS = 256
"""The output limit of a probe whose request sets none."""
_FAILURES_BEFORE_FIRST_PROBE = 20
_FAILURES_BETWEEN_PROBES = 2
"""Once a probe has been answered, the failing rows are probably at fault, and more probes confirm that quickly."""


def probe_like(request: Request, *, same_messages: bool, same_settings: bool) -> Request:
    """A request without this one's text. It keeps what all rows have in common, since a fault there hits them all."""
    if same_messages:
        pieces = tuple(Piece(message.header, PROBE_TEXT) for message in request.messages)
    else:
        pieces = (Piece("user", PROBE_TEXT),)
    settings = {"max_tokens": _PROBE_TOKENS, "endpoint": request.endpoint}
    if same_settings:
        settings.update(request.settings)
    return Request.from_spans([pieces], settings)


class FailureStreak:
    """Counts the calls that have failed since the provider last answered, and decides when to probe it."""

    def __init__(self) -> None:
        self.failures = 0
        self.answered_probes = 0
        self._next_probe_at = _FAILURES_BEFORE_FIRST_PROBE
        self._probing = asyncio.Lock()

    def end(self) -> None:
        """A row's own call was answered."""
        self.failures = 0
        self._next_probe_at = _FAILURES_BEFORE_FIRST_PROBE

    async def probe_if_due(self, probe: Callable[[], Awaitable[bool]]) -> None:
        """`probe` returns whether it was answered. A probe that is out is waited for, so that its result counts."""
        async with self._probing:
            if self.failures < self._next_probe_at:
                return
            if await probe():
                self.failures = 0
                self.answered_probes += 1
                self._next_probe_at = _FAILURES_BETWEEN_PROBES
            else:
                self._next_probe_at = self.failures + _FAILURES_BEFORE_FIRST_PROBE

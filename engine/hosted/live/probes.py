"""Probes: trivial requests that show whether the provider is failing, or only some rows."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import chain

from ...message import Piece
from ...request import Request

PROBE_TEXT = "Say OK."
_PROBE_TOKENS = 256
"""The output limit of a probe whose request sets none."""
_FAILURES_BEFORE_FIRST_PROBE = 20
_FAILURES_BETWEEN_PROBES = 2
"""Once a probe has been answered, the failing rows are probably at fault, and more probes confirm that quickly."""

Probe = Callable[[], Awaitable[bool]]
"""Sends a probe, and returns whether it was answered."""


def probe_like(request: Request, *, shared_pieces: int | None, same_settings: bool) -> Request:
    """Return a request without this one's own text, but with what all rows share, since a fault there hits them all.

    Args:
        request: The request that failed.
        shared_pieces: How many pieces of text begin every request. The probe keeps those, and the roles of all the
            messages. With None, it is a single user message.
        same_settings: Whether all rows have this request's settings, in which case the probe has them too.
    """
    settings = {"max_tokens": _PROBE_TOKENS, "endpoint": request.endpoint}
    if same_settings:
        settings.update(request.settings)
    if shared_pieces is None:
        return Request.from_spans([(Piece("user", PROBE_TEXT),)], settings)

    spans = []
    position = 0
    for span in request.spans:
        kept = span[: max(0, shared_pieces - position)]
        replaced = [Piece(piece.role, PROBE_TEXT) for piece in span[len(kept) :]]
        spans.append((*kept, *replaced))
        position += len(span)
    return Request.from_spans(spans, settings)


class SharedOpening:
    """Finds how many pieces, such as a system message or a prefix, begin every request of a job."""

    def __init__(self) -> None:
        self._pieces: list[Piece] | None = None

    def __len__(self) -> int:
        return len(self._pieces or ())

    def add(self, request: Request) -> None:
        """Shorten the shared opening to what this request has too. Its last piece never counts as shared."""
        if self._pieces == []:
            return
        opening = list(chain.from_iterable(request.spans))[:-1]
        if self._pieces is None:
            self._pieces = opening
        while self._pieces != opening[: len(self._pieces)]:
            self._pieces.pop()


class FailureStreak:
    """Follows the calls that have failed since the provider last answered, and decides when to probe it."""

    def __init__(self) -> None:
        self.failures = 0
        self.answered_rows = 0
        self.answered_probes = 0
        self.has_cost_a_row = False
        """Some row has used up its attempts during this streak."""
        self.only_probes_pass = False
        """Every row has been throttled for minutes, and a probe was not. Waiting will not let those rows through."""
        self._next_probe_at = _FAILURES_BEFORE_FIRST_PROBE
        """The number of failures at which the next probe is sent."""
        self._began_at: float | None = None
        self._stalls_probed = 0
        self._probing = asyncio.Lock()

    def end(self) -> None:
        """End the streak, because a row's own call was answered."""
        self.answered_rows += 1
        self.only_probes_pass = False
        self._start_over(_FAILURES_BEFORE_FIRST_PROBE)

    def trouble_seconds(self) -> float:
        """Return how long calls have been failing. The first call of this method in a streak starts the clock."""
        now = time.monotonic()
        if self._began_at is None:
            self._began_at = now
        return now - self._began_at

    async def record_failure(self, probe: Probe) -> None:
        """Count a failure, and probe if that is due. A probe that is out is waited for, so that its result counts."""
        self.failures += 1
        async with self._probing:
            if self.failures < self._next_probe_at:
                return
            if await probe():
                self.answered_probes += 1
                self._start_over(_FAILURES_BETWEEN_PROBES)
            else:
                self._next_probe_at = self.failures + _FAILURES_BEFORE_FIRST_PROBE

    async def record_throttle(self, probe: Probe, stall_seconds: float) -> None:
        """Take note of a 429, and probe once for every `stall_seconds` in which nothing is answered."""
        stalls = int(self.trouble_seconds() / stall_seconds)
        if stalls > self._stalls_probed and not self.only_probes_pass:
            self._stalls_probed = stalls
            self.only_probes_pass = await probe()

    def _start_over(self, next_probe_at: int) -> None:
        self.failures = 0
        self.has_cost_a_row = False
        self._next_probe_at = next_probe_at
        self._began_at = None
        self._stalls_probed = 0

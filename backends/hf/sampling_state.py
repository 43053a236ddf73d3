"""What the sampler keeps for one sequence: its settings, read once, and the log-probabilities of its output."""

from array import array

from ...engine.backend import Call
from ..local.output import TokenLogprobs
from .drawing import DrawSettings
from .penalties import PENALTY_SETTINGS, Penalties
from .transfers import HostCopy


class SamplingState:
    """A request's settings as plain attributes, since the sampler reads them for every sequence at every step."""

    __slots__ = ("draw", "has_stop_strings", "logprobs", "max_tokens", "penalties")

    def __init__(self, call: Call) -> None:
        request = call.request
        self.max_tokens = call.max_tokens
        self.has_stop_strings = bool(request.stop)
        self.draw = DrawSettings.of(call)

        self.penalties: Penalties | None = None
        if not request.settings.keys().isdisjoint(PENALTY_SETTINGS):
            self.penalties = Penalties(call)

        self.logprobs: KeptLogprobs | None = None
        if request.top_logprobs is not None:
            self.logprobs = KeptLogprobs(request.top_logprobs)


class KeptLogprobs:
    """For each token of an output, its own log-probability and those of the likeliest tokens."""

    def __init__(self, top_count: int) -> None:
        self.top_count = top_count
        self._positions: list[tuple[array[int], array[float]]] = []
        """The ids and the log-probabilities at each position. The sampled token comes first."""
        self._unread: tuple[HostCopy, HostCopy, int] | None = None

    def expect(self, ids: HostCopy, logprobs: HostCopy, row: int) -> None:
        """Note which row of two copies from the device has the next position. A step that is repeated replaces it."""
        self._unread = (ids, logprobs, row)

    def read(self) -> None:
        """Keep the expected position, now that its token is part of the output."""
        assert self._unread
        ids, logprobs, row = self._unread
        self._unread = None
        count = 1 + self.top_count
        self._positions.append((array("i", ids()[row][:count]), array("f", logprobs()[row][:count])))

    def positions(self) -> list[TokenLogprobs]:
        positions = []
        for ids, logprobs in self._positions:
            top = list(zip(ids[1:], logprobs[1:], strict=True))
            positions.append(TokenLogprobs(logprobs[0], top))
        return positions

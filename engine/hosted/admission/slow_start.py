"""The rule that, under a budget, calls start slowly until replies show that the reservations cover the bills."""

import logging
from collections.abc import Callable

from ...reply import Reply
from ...wording import dollars

log = logging.getLogger(__name__)

_EXCESS_MARGIN = 2
"""A bill that exceeded its worst case may be higher still next time, so this multiple of the excess is reserved."""
_ROUNDING = 1e-9


class SlowStartRule:
    """Lets one call go alone, and two more go at once after each reply. Without a budget it sets no limit."""

    def __init__(self, budget_left_usd: Callable[[], float | None], *, enforces_output_limit: bool) -> None:
        """`enforces_output_limit` says whether the server is known to end a reply at its output limit."""
        self._budget_left_usd = budget_left_usd
        self._keeps_limits = enforces_output_limit
        self._max_in_flight = 1
        self.excess_usd = 0.0
        """What to reserve for each call on top of its worst case."""

    def has_room(self, in_flight: int, runaway_usd: Callable[[], float]) -> bool:
        """Return whether one more call may be sent.

        Args:
            in_flight: How many calls are being sent now.
            runaway_usd: Returns what the call costs if the server ignores its output limit. Until the server is
                seen to keep a limit, the budget must be able to pay that for every call in flight.
        """
        left_usd = self._budget_left_usd()
        if left_usd is None or in_flight == 0:
            return True
        if in_flight >= self._max_in_flight:
            return False
        return self._keeps_limits or (in_flight + 1) * runaway_usd() <= left_usd

    def record_bill(self, reply: Reply, worst_usd: float) -> None:
        """Compare a reply's cost with the worst case of its call."""
        self._max_in_flight += 2
        cost_usd = reply.cost_usd or 0
        if cost_usd <= worst_usd * (1 + _ROUNDING):
            if reply.finish_reason == "length" and not self.excess_usd:
                self._keeps_limits = True
            return

        if not self.excess_usd:
            log.warning(
                "A reply cost %s, where its limits allow %s at most. The provider does not keep to them, so more "
                "is reserved from now on, and the budget can be passed only by replies far longer than those seen.",
                dollars(cost_usd),
                dollars(worst_usd),
            )
        self._keeps_limits = False
        self.excess_usd = max(self.excess_usd, _EXCESS_MARGIN * (cost_usd - worst_usd))

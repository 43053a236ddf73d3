"""Holds a job to its first plan: a new plan that costs more needs the user's word, or a budget that covers it."""

from ..errors import BudgetError
from ..plan import Plan, RouteQuote
from ..request import Reply
from ..wording import dollar_range, dollars
from .estimate import TOLERANCE


class OverrunGuard:
    def __init__(self) -> None:
        self._first: RouteQuote | None = None
        self._replies = self._output_tokens = 0
        self._spent_usd = 0.0

    def replied(self, reply: Reply) -> None:
        self._replies += 1
        self._output_tokens += reply.output_tokens or 0
        self._spent_usd += reply.cost_usd or 0

    def start_over(self) -> None:
        """Hold the job to its next plan, since the first was for a route that it cannot use."""
        self._first = None
        self._spent_usd = 0.0

    def check(self, plan: Plan, news: str, budget_left_usd: float) -> None:
        """`news` says why the job was planned again. The first plan with a price sets the range."""
        if not (plan.quote and plan.requests and (new := plan.quote.chosen).low_usd is not None):
            return
        first = self._first = self._first or new
        if first is new:
            return
        # Where in its range the rest will end, by the length of the replies so far.
        room = plan.max_output_tokens / plan.requests - 1
        share = min(1, max(0, self._output_tokens / max(1, self._replies) - 1) / room) if room > 0 else 0
        rest_usd = new.low_usd + share * ((new.high_usd or 0) - new.low_usd)
        if self._spent_usd + rest_usd > (1 + TOLERANCE) * (first.high_usd or 0) and rest_usd > budget_left_usd:
            raise BudgetError(
                f"{news} The rest would cost about {dollars(rest_usd)} by the {new.route} route. That makes "
                f"{dollars(self._spent_usd + rest_usd)} in all, where the plan said "
                f"{dollar_range(first.low_usd or 0, first.high_usd or 0)}. Give a budget that covers it."
            )

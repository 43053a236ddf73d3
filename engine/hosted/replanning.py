"""Planning the rest of a job again, and stopping it if the new plan costs too much more than the first.

`HostedModel.needs_another_round` asks for a new plan in three cases:

- A part has reported a reason to `Replanning`: a refused route (`model.py`), too few cache hits
  (`caching/observations.py`), or an explicit cache that failed or expired (`caching/explicit.py`).
- A trial batch has ended, so its hit rate is known (`batch/queue.py`).
- A reply has shown that the name stands for another model, with other prices.
"""

from dataclasses import dataclass, field

from ..errors import BudgetError
from ..plan import Plan, RouteQuote
from ..reply import Reply
from ..wording import dollar_range, dollars
from .pricing import Route

TOLERANCE = 0.1
"""The share by which a bill may exceed its plan."""


@dataclass
class Replanning:
    """What a job has learned that proves its plan wrong."""

    reason: str | None = None
    """A sentence for the user on what was learned. While it is set, nothing more is sent. A new plan clears it."""
    refused_routes: set[Route] = field(default_factory=set)
    """The routes that later plans must leave out."""


class OverrunGuard:
    """Stops a job whose new plan costs more than its first one said, unless a budget covers the new cost."""

    def __init__(self) -> None:
        self._first_quote: RouteQuote | None = None
        self._replies = 0
        self._output_tokens = 0
        self._spent_usd = 0.0

    def record_reply(self, reply: Reply) -> None:
        self._replies += 1
        self._output_tokens += reply.output_tokens or 0
        self._spent_usd += reply.cost_usd or 0

    def start_over(self) -> None:
        """Treat the next plan as the first, because the job cannot use the route that the first plan chose."""
        self._first_quote = None
        self._spent_usd = 0.0

    def check(self, plan: Plan, reason: str, budget_left_usd: float) -> None:
        """Compare a plan with the first one that had a price.

        Args:
            plan: The plan for the rest of the job.
            reason: Why the job was planned again. The error begins with it.
            budget_left_usd: How much the user has explicitly allowed the rest to cost.

        Raises:
            BudgetError: The bill would exceed the first plan's range, and the rest would exceed `budget_left_usd`.
        """
        if plan.quote is None or not plan.requests:
            return
        quote = plan.quote.chosen
        if quote.low_usd is None or quote.high_usd is None:
            return
        if self._first_quote is None:
            self._first_quote = quote
            return

        first_low_usd = self._first_quote.low_usd or 0
        first_high_usd = self._first_quote.high_usd or 0
        rest_usd = quote.low_usd + self._share_of_output_limit(plan) * (quote.high_usd - quote.low_usd)
        total_usd = self._spent_usd + rest_usd
        if total_usd > (1 + TOLERANCE) * first_high_usd and rest_usd > budget_left_usd:
            raise BudgetError(
                f"{reason} The rest would cost about {dollars(rest_usd)} by the {quote.route} route. That makes "
                f"{dollars(total_usd)} in all, where the plan said {dollar_range(first_low_usd, first_high_usd)}. "
                "Give a budget that covers it."
            )

    def _share_of_output_limit(self, plan: Plan) -> float:
        """Return how long the replies so far were on average, from 0 for one token to 1 for the whole limit."""
        mean_limit = plan.max_output_tokens / plan.requests
        if mean_limit <= 1:
            return 0
        mean_tokens = self._output_tokens / max(1, self._replies)
        return min(1, max(0, mean_tokens - 1) / (mean_limit - 1))

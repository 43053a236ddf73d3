"""A request that is ready to be sent, and the most that sending it can cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ..request import TYPICAL_TOKENS, Request
from .pricing import Route
from .prompts import EMPTY_PREFIX, Prefix, Prompt
from .protocol import HostedBackend, HostedCall

_BOUNDARY_TOKENS = 16
"""An allowance for a tokenizer splitting the text differently where a prefix meets the rest of the prompt."""


@dataclass(frozen=True, slots=True)
class PreparedRequest:
    """All that is decided about a request before it is sent. It holds no text, so that many can wait in memory."""

    key: str
    prompt: Prompt
    breakpoints: tuple[Prefix, ...]
    """The prefixes that the provider is asked to cache."""
    max_tokens: int
    open_ended: bool = False
    """The request sets no output limit, so `max_tokens` is our ceiling, which a small budget may lower."""
    lowered: bool = False
    """A budget lowered the ceiling. A reply that reaches it is not kept, since a higher budget would let it finish."""
    shape: str = ""
    """The result of `shape_of`."""
    named_prefix: Prefix | None = None
    """A prefix that the cache strategy stores, so that the call names it instead of sending it with breakpoints."""
    endpoint: str | None = None
    """The endpoint that serves the request in a batch."""

    @property
    def batch_kind(self) -> tuple[str, str]:
        """A value that all the requests of one batch must share."""
        return self.endpoint or "", self.prompt.terms.batch_group

    @property
    def prefix_group(self) -> str:
        """A name for the requests that share this one's first prefix, and so should go in the same batch."""
        prefixes = self.breakpoints or self.prompt.prefixes
        if prefixes:
            return prefixes[0].id
        return self.key

    def worst_usd(self, backend: HostedBackend, route: Route, counted_tokens: Callable[[str], float]) -> float:
        """Return the most that the request can cost, or 0 if the model has no price.

        Args:
            backend: The source of the prices.
            route: How the request is sent.
            counted_tokens: Given a prefix's id, returns the provider's count of some whole prompt with that prefix,
                or infinity. Such a count bounds the prefix far more tightly than its bytes do.
        """
        prompt_tokens = self._prompt_token_bound(counted_tokens)
        rates = backend.max_rates(route, prompt_tokens)
        if rates is None:
            return 0

        terms = self.prompt.terms
        output_tokens = max(self.max_tokens, backend.min_output_tokens)
        if route is Route.LIVE:
            rates = rates.times(terms.live_price_factor)
        if route is Route.BATCH:
            # Live calls start slowly, and so find out about uncapped reasoning in time. A batch cannot.
            output_tokens = max(output_tokens, terms.uncapped_tokens)
        return rates.worst_usd(prompt_tokens, output_tokens) + terms.search_fees_usd

    def fitted_to(self, room_usd: float, worst_usd: Callable[["PreparedRequest"], float]) -> "PreparedRequest":
        """Return the request with the highest ceiling whose worst case fits in `room_usd`.

        The ceiling never goes below the length of a typical reply, so the result may still not fit. A limit that the
        user set is never lowered.
        """
        if not self.open_ended:
            return self

        lowest = replace(self, max_tokens=min(self.max_tokens, TYPICAL_TOKENS))
        lowest_usd = worst_usd(lowest)
        full_usd = worst_usd(self)
        if full_usd <= room_usd or full_usd == lowest_usd:
            return self

        affordable_share = max(0, room_usd - lowest_usd) / (full_usd - lowest_usd)
        extra_tokens = int(affordable_share * (self.max_tokens - lowest.max_tokens))
        return replace(self, max_tokens=lowest.max_tokens + extra_tokens, lowered=True)

    def call(self, request: Request, route: Route, cache_name: str | None = None) -> HostedCall:
        """Return the call for the backend. `cache_name` is the provider's name for the `named_prefix`."""
        breakpoints = self.breakpoints
        if cache_name and self.named_prefix:
            breakpoints = (self.named_prefix,)

        first = last = EMPTY_PREFIX
        if breakpoints:
            first = breakpoints[0]
            last = breakpoints[-1]

        return HostedCall(
            request.with_max_tokens(self.max_tokens),
            self.key,
            tokens=[],
            open_ended=self.open_ended,
            route=route,
            breakpoints=tuple(prefix.spans for prefix in breakpoints),
            group=first.id,
            prompt_tokens=self.prompt.tokens,
            breakpoint_tokens=last.tokens,
            cache=cache_name,
        )

    def _prompt_token_bound(self, counted_tokens: Callable[[str], float]) -> int:
        bound: float = self.prompt.token_bound
        for prefix in self.breakpoints:
            after_prefix = self.prompt.token_bound - prefix.token_bound
            bound = min(bound, counted_tokens(prefix.id) + _BOUNDARY_TOKENS + after_prefix)
        return int(bound)

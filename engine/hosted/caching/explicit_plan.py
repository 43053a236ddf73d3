"""Decides which prefixes get an explicit cache, and works out what those caches cost."""

from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass

from ...message import SYSTEM_ROLES
from ...request import Request
from ...wording import counted
from ..pricing import HOUR_SECONDS, CostRange, Offer, Rates, Route, explicit_cache_usd
from ..prompts import Prefix, Prompt
from ..protocol import HostedBackend
from .plan import CacheForecast, CachePlan, PrefixDemand

_LIVE_LIFETIME_SECONDS = 600
"""A cache for live calls is extended while they go on, so this is how long it outlives a crash."""
_LIVE_TYPICAL_SECONDS = 60
_BATCH_TYPICAL_SECONDS = HOUR_SECONDS
_BATCH_MIN_SECONDS = 2 * HOUR_SECONDS
"""A batch's cache is kept until its storage has used up its saving. If that happens sooner than this, none is made."""
_BATCH_MAX_SECONDS = 24 * HOUR_SECONDS
_GUARANTEE_PREMIUM = 0.05
"""An implicit cache promises no hit, so an explicit one is chosen even if the plan has it cost this share more."""

Chains = Mapping[tuple[Prefix, ...], int]
"""How many requests have each chain of nested prefixes."""


@dataclass(frozen=True, slots=True)
class PlannedCache:
    """One explicit cache that a job will create."""

    uses: int
    lifetime_seconds: float
    """How long the provider is to keep it after its last live use, or after its batch is sent."""
    cost: CostRange


@dataclass(frozen=True)
class ExplicitPlan(CachePlan):
    """Serves some prefixes from explicit caches, and leaves the others to the implicit cache."""

    route: Route
    caches: Mapping[str, PlannedCache]
    """The caches to create, by the id of their prefix."""

    @property
    def own_cost(self) -> CostRange:
        return sum((cache.cost for cache in self.caches.values()), start=CostRange())

    @property
    def assumptions(self) -> Sequence[str]:
        caches = counted(len(self.caches), "explicit cache")
        return [f"The cost includes making and storing {caches}, whose hits are certain."]

    def named_prefix(self, request: Request, prompt: Prompt) -> Prefix | None:
        return _longest_among(detachable_prefixes(request, prompt), self.caches)

    def forecast(
        self, prefixes: tuple[Prefix, ...], nameable: tuple[Prefix, ...], requests: int, earlier_uses: Counter[str]
    ) -> CacheForecast:
        prefix = _longest_among(nameable, self.caches)
        if prefix is None:
            return super().forecast(prefixes, nameable, requests, earlier_uses)
        tokens = prefix.tokens * requests
        return CacheForecast(cached_tokens=tokens, guaranteed_tokens=tokens)


def detachable_prefixes(request: Request, prompt: Prompt) -> tuple[Prefix, ...]:
    """Return the prefixes that an explicit cache could hold.

    Such a prefix must contain all of the system text, and must leave some other text for the request itself.
    """
    if request.tools or any(message.extras_json for message in request.messages):
        return ()

    role = ""
    last_system_span = 0
    last_other_span = 0
    for number, span in enumerate(request.spans):
        for piece in span:
            role = piece.role or role
            if role in SYSTEM_ROLES and (piece.text or piece.role):
                last_system_span = number
            elif piece.text and not piece.text.isspace():
                last_other_span = number
    return prompt.prefixes[last_system_span:last_other_span]


class ExplicitPlanner:
    """Compares explicit caches with the implicit cache on one route. The route must have a price and offer them."""

    def __init__(self, backend: HostedBackend, route: Route, offer: Offer) -> None:
        assert offer.explicit is not None
        self._backend = backend
        self._route = route
        self._implicit = offer.caching
        self._explicit = offer.explicit

    def choose_caches(self, demand: PrefixDemand) -> dict[str, PlannedCache]:
        """Return the caches that save money, by the id of their prefix."""
        chains = self._eligible_chains(demand)

        possible_uses: Counter[Prefix] = Counter()
        for chain, requests in chains.items():
            for prefix in chain:
                possible_uses[prefix] += requests
        gains = {prefix: self._gain_per_use(prefix, uses) for prefix, uses in possible_uses.items()}

        # A request can name only one cache, so of its nested prefixes it gets the one that gains most for each use.
        best = {max(chain, key=lambda prefix: gains[prefix]) for chain in chains if chain}

        # A longer prefix takes uses away from a shorter one, which may then no longer pay.
        actual_uses = _count_uses(best, chains)
        paying = [prefix for prefix, uses in actual_uses.items() if self._gain_per_use(prefix, uses) > 0]
        return {prefix.id: self._plan_cache(prefix, uses) for prefix, uses in _count_uses(paying, chains).items()}

    def _eligible_chains(self, demand: PrefixDemand) -> Chains:
        chains: Counter[tuple[Prefix, ...]] = Counter()
        for chain, requests in demand.nameable.items():
            eligible = [prefix for prefix in chain if prefix.tokens >= self._explicit.min_tokens]
            if demand.is_conversational:  # The later prefixes hold replies, which are not known yet.
                eligible = [prefix for prefix in eligible if prefix.spans == 1]
            chains[tuple(eligible)] += requests
        return chains

    def _break_even_seconds(self, prefix: Prefix, uses: int) -> float:
        """Return how long a cache can be stored before its storage has used up its saving."""
        rates = self._rates(self._route, prefix)
        implicit_hits = 0.0
        if self._implicit and prefix.tokens >= self._implicit.min_tokens:
            implicit_hits = (uses - 1) * self._implicit.hit_rate

        # These are prices per million tokens of the prefix, like the price of storage.
        without_cache = (uses - implicit_hits) * rates.input + implicit_hits * rates.cached * (1 + _GUARANTEE_PREMIUM)
        with_cache = self._rates(Route.LIVE, prefix).input + uses * rates.cached
        return (without_cache - with_cache) / self._explicit.storage_usd * HOUR_SECONDS

    def _gain_per_use(self, prefix: Prefix, uses: int) -> float:
        """Return what a cache saves for each use after paying for its storage, in token-seconds of storage."""
        needed_seconds = _BATCH_MIN_SECONDS if self._route is Route.BATCH else _LIVE_TYPICAL_SECONDS
        spare_seconds = self._break_even_seconds(prefix, uses) - needed_seconds
        return spare_seconds * prefix.tokens / uses

    def _plan_cache(self, prefix: Prefix, uses: int) -> PlannedCache:
        if self._route is Route.BATCH:
            lifetime_seconds = min(self._break_even_seconds(prefix, uses), _BATCH_MAX_SECONDS)
            typical_seconds = _BATCH_TYPICAL_SECONDS
            longest_seconds = lifetime_seconds
        else:
            lifetime_seconds = _LIVE_LIFETIME_SECONDS
            typical_seconds = _LIVE_TYPICAL_SECONDS
            longest_seconds = typical_seconds

        input_usd = self._rates(Route.LIVE, prefix).input

        def cost_usd(tokens: int, seconds: float) -> float:
            return explicit_cache_usd(tokens, seconds, input_usd=input_usd, storage_usd=self._explicit.storage_usd)

        cost = CostRange(
            low_usd=cost_usd(prefix.tokens, 0),
            expected_usd=cost_usd(prefix.tokens, typical_seconds),
            high_usd=cost_usd(prefix.tokens, longest_seconds),
            no_hits_usd=cost_usd(prefix.tokens, longest_seconds),
            headroom_usd=cost_usd(prefix.token_bound, lifetime_seconds),
        )
        return PlannedCache(uses, lifetime_seconds, cost)

    def _rates(self, route: Route, prefix: Prefix) -> Rates:
        rates = self._backend.rates(route, prefix.tokens)
        assert rates is not None
        return rates


def _count_uses(cached: Collection[Prefix], chains: Chains) -> Counter[Prefix]:
    """Return how many requests would name each of these caches, if each names the longest that it can."""
    cached_ids = {prefix.id for prefix in cached}
    uses: Counter[Prefix] = Counter()
    for chain, requests in chains.items():
        prefix = _longest_among(chain, cached_ids)
        if prefix is not None:
            uses[prefix] += requests
    return uses


def _longest_among(prefixes: tuple[Prefix, ...], ids: Container[str]) -> Prefix | None:
    for prefix in reversed(prefixes):
        if prefix.id in ids:
            return prefix
    return None

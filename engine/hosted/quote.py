"""Works out what a job would cost by each route, and from that how its requests are sent."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from ..parsing.estimates import estimated_tokens
from ..plan import Quote, RouteQuote
from ..request import TYPICAL_TOKENS, Request
from .batch.history import TRIAL_REQUESTS, BatchHistory
from .caching.plan import CacheForecast, CachePlan, PrefixDemand
from .caching.strategy import CacheStrategy
from .live.probes import SharedOpening
from .pricing import CostRange, ImplicitCaching, Offer, Route
from .prompts import Prefix, PromptSizer, shape_of
from .protocol import HostedBackend
from .replanning import TOLERANCE, Replanning
from .routing import Routing, cheapest

_FIRST_CALLS_COST_SHARE = 0.05
"""The share of a batch job's cost that may be spent on sending its first requests live."""


class _PriceClass(NamedTuple):
    """What requests must have in common to be priced together."""

    prefixes: tuple[Prefix, ...]
    nameable_prefixes: tuple[Prefix, ...]
    """Those of the prefixes that the cache strategy could store under a name."""
    max_tokens: int | None
    prompt_kilotokens: int
    """The prompt's length in units of 1,000 tokens, because long prompts can have higher prices."""
    live_price_factor: float
    needs_live: bool
    """No batch can hold these requests, so they are sent live even on the batch route."""


@dataclass(slots=True)
class _Totals:
    """Sums over the requests of one price class."""

    requests: int = 0
    tokens: int = 0
    token_bound: int = 0
    template_tokens: int = 0
    """The tokens in variables for the chat template, which may or may not put them in the prompt."""
    search_fees_usd: float = 0


class CostEstimate:
    """Counts the requests that a job will make, and then prices them by each route."""

    def __init__(self, backend: HostedBackend, sizer: PromptSizer, cache: CacheStrategy) -> None:
        self._backend = backend
        self._sizer = sizer
        self._cache = cache
        self._classes: defaultdict[_PriceClass, _Totals] = defaultdict(_Totals)
        self._prefix_uses: Counter[str] = Counter()
        self._shapes: set[str] = set()
        self._opening = SharedOpening()
        self._batch_obstacle: str | None = None
        """Why the first request that cannot go in a batch cannot."""

    def add(self, request: Request) -> int:
        """Count a request, and return its prompt tokens."""
        prompt = self._sizer.measure(request)
        terms = prompt.terms
        self._prefix_uses.update(prefix.id for prefix in prompt.prefixes)
        self._shapes.add(shape_of(request, prompt))
        self._opening.add(request)
        self._batch_obstacle = self._batch_obstacle or terms.batch_obstacle

        price_class = _PriceClass(
            prefixes=prompt.prefixes,
            nameable_prefixes=self._cache.nameable_prefixes(request, prompt),
            max_tokens=request.max_tokens,
            prompt_kilotokens=prompt.tokens // 1000,
            live_price_factor=terms.live_price_factor,
            needs_live=terms.batch_obstacle is not None,
        )
        totals = self._classes[price_class]
        totals.requests += 1
        totals.tokens += prompt.tokens
        totals.token_bound += prompt.token_bound
        totals.template_tokens += estimated_tokens(request.chat_template_kwargs or "")
        totals.search_fees_usd += terms.search_fees_usd
        return prompt.tokens

    def decide(self, depth: int, history: BatchHistory, replanning: Replanning) -> tuple[Quote, Routing]:
        """Price the requests that were added by every usable route, and choose one.

        Args:
            depth: The length of the longest chain of requests in which each needs the reply to the one before.
            history: The model's earlier batches, which show how well the cache works in a batch.
            replanning: Has the routes that turned out to be unusable.

        Returns:
            The quote to show to the user, and the routing that the job follows.
        """
        offers = self._usable_offers(history, replanning)
        demand = self._prefix_demand(is_conversational=depth > 1)
        cache_plans = {route: self._cache.plan(route, offer, demand) for route, offer in offers.items()}
        quotes = [self._quote_route(route, cache_plan, history) for route, cache_plan in cache_plans.items()]

        route = self._backend.route
        reason = "as asked"
        if route is None:
            route, reason = cheapest(quotes, depth)
        quote = Quote(route, reason, quotes, self._backend.tokens_estimated, self._assumptions(offers, replanning))
        cache_plan = cache_plans[route]

        needs_trial_batch = not history.trial_ended and self._needs_trial_batch(quote, cache_plan)
        if needs_trial_batch:
            quote.assumptions.append(f"A trial batch of {TRIAL_REQUESTS} measures that, and the rest is planned again.")
        quote.assumptions.extend(cache_plan.assumptions)

        min_hit_rate = self._min_hit_rate(quote, offers[Route.LIVE], history)
        prompt_tokens = sum(totals.tokens for totals in self._classes.values())
        routing = Routing(
            route,
            offers,
            cache_plan,
            hit_share=quote.chosen.cached_tokens / max(prompt_tokens, 1),
            min_hit_rate=min_hit_rate,
            is_conversational=demand.is_conversational,
            first_call_route=self._first_call_route(quote, offers[route], tests_cache=min_hit_rate > 0),
            needs_trial_batch=needs_trial_batch,
            rows_vary=len(self._shapes) > 1,
            shared_pieces=len(self._opening),
        )
        return quote, routing

    # The routes and their costs

    def _offered_routes(self, replanning: Replanning) -> list[Route]:
        """Return the routes that are confirmed or asked for, and that the provider has not refused."""
        routes = []
        for route, offer in self._backend.offers.items():
            is_eligible = offer.confirmed or route is self._backend.route
            if is_eligible and route not in replanning.refused_routes:
                routes.append(route)
        return routes

    def _usable_offers(self, history: BatchHistory, replanning: Replanning) -> dict[Route, Offer]:
        """Return the routes that this job can take, with their cache rules corrected by what was observed."""
        routes = self._offered_routes(replanning)
        offers = {route: self._cache.corrected(self._backend.offers[route]) for route in routes}

        if self._batch_obstacle and all(price_class.needs_live for price_class in self._classes):
            offers.pop(Route.BATCH, None)

        batch = offers.get(Route.BATCH)
        if batch and batch.caching:
            offers[Route.BATCH] = replace(batch, caching=history.corrected(batch.caching))
        return offers

    def _prefix_demand(self, *, is_conversational: bool) -> PrefixDemand:
        nameable: Counter[tuple[Prefix, ...]] = Counter()
        for price_class, totals in self._classes.items():
            nameable[price_class.nameable_prefixes] += totals.requests
        return PrefixDemand(self._prefix_uses, nameable, is_conversational)

    def _quote_route(self, route: Route, cache_plan: CachePlan, history: BatchHistory) -> RouteQuote:
        earlier_uses: Counter[str] = Counter()
        if route is Route.BATCH and cache_plan.rules:
            earlier_uses.update(history.warm_prefixes(cache_plan.rules))

        cached_tokens = 0.0
        written_tokens = 0.0
        cost = CostRange()
        for price_class, totals in self._classes.items():
            forecast = cache_plan.forecast(
                price_class.prefixes, price_class.nameable_prefixes, totals.requests, earlier_uses
            )
            cached_tokens += forecast.cached_tokens
            written_tokens += forecast.written_tokens
            cost += self._cost_of(price_class, totals, route, forecast)
        cost += cache_plan.own_cost

        quote = RouteQuote(route, round(cached_tokens), round(written_tokens))
        if self._backend.rates(route, 0) is None:
            return quote
        return replace(quote, **asdict(cost))

    def _cost_of(self, price_class: _PriceClass, totals: _Totals, route: Route, cache: CacheForecast) -> CostRange:
        """Return what the requests of one price class cost by a route."""
        backend = self._backend
        if route is Route.BATCH and price_class.needs_live:
            route = Route.LIVE

        rates = backend.rates(route, totals.tokens // totals.requests)
        max_rates = backend.max_rates(route, totals.token_bound // totals.requests)
        if rates is None or max_rates is None:
            return CostRange()
        if route is Route.LIVE:
            rates = rates.times(price_class.live_price_factor)
            max_rates = max_rates.times(price_class.live_price_factor)

        if price_class.max_tokens:
            max_output = totals.requests * max(price_class.max_tokens, backend.min_output_tokens)
            typical_output = max_output
        else:
            max_output = totals.requests * backend.ceiling_tokens
            typical_output = totals.requests * TYPICAL_TOKENS
        max_prompt = totals.tokens + totals.template_tokens

        def cost_usd(prompt: int, output: int) -> float:
            return rates.cost_usd(prompt, output, cached=cache.cached_tokens, written=cache.written_tokens)

        low_usd = cost_usd(totals.tokens, totals.requests)
        typical_usd = cost_usd(totals.tokens, typical_output)
        no_hits_usd = rates.cost_usd(
            max_prompt, max_output, cached=cache.guaranteed_tokens, written=cache.written_tokens_if_no_hits
        )
        # A tight budget lowers the ceiling of a request with no limit, but not below a typical reply.
        min_reserved_usd = max_rates.worst_usd(totals.token_bound, typical_output) + totals.search_fees_usd
        return CostRange(
            low_usd=low_usd,
            expected_usd=(low_usd + typical_usd) / 2,
            high_usd=cost_usd(max_prompt, max_output),
            no_hits_usd=no_hits_usd,
            reserved_usd=max_rates.worst_usd(totals.token_bound, max_output) + totals.search_fees_usd,
            headroom_usd=min_reserved_usd / totals.requests,
        )

    def _assumptions(self, offers: Mapping[Route, Offer], replanning: Replanning) -> list[str]:
        sentences = list(self._backend.assumptions)
        for route, offer in offers.items():
            if route is not Route.FLEX:  # Flex shares the live route's cache.
                sentences.append(_describe_caching(route, offer.caching))
        if self._batch_obstacle and Route.BATCH in self._offered_routes(replanning):
            sentences.append(f"{self._batch_obstacle} Such requests go in no batch.")
        return sentences

    # How the job checks its assumptions

    def _needs_trial_batch(self, quote: Quote, cache_plan: CachePlan) -> bool:
        """Return whether batches are cheapest only if the cache hits, with enough at stake to justify one more wait."""
        if quote.route != Route.BATCH or cache_plan.rules is None or not cache_plan.rules.warmups:
            return False

        cached_requests = 0
        for price_class, totals in self._classes.items():
            if cache_plan.breakpoints(price_class.prefixes):
                cached_requests += totals.requests

        if cached_requests < 4 * TRIAL_REQUESTS:
            return False

        next_best_usd = min(other.expected_usd or 0 for other in quote.routes if other is not quote.chosen)
        return _expected_without_hits_usd(quote.chosen) > next_best_usd

    def _min_hit_rate(self, quote: Quote, live: Offer, history: BatchHistory) -> float:
        """Return the hit rate below which the job is planned again, or 0 if live calls need not test the cache."""
        if quote.route == Route.BATCH and any(batch.samples for batch in history.batches):
            return 0
        if _saved_by_hits_usd(quote.chosen) <= TOLERANCE * (quote.chosen.low_usd or 0):
            return 0
        return self._cache.min_hit_rate(live)

    def _first_call_route(self, quote: Quote, offer: Offer, *, tests_cache: bool) -> Route | None:
        """Return how a batch job sends the first request of each shape, or None if it sends all at once.

        A live call shows a mistake within seconds, but at the live price, which a small job cannot absorb.
        """
        requests = sum(totals.requests for totals in self._classes.values())
        allowance = requests * _FIRST_CALLS_COST_SHARE  # In units of one request's cost in a batch.
        if quote.route != Route.BATCH or allowance < 1:
            return None
        if offer.exclusive:
            return Route.BATCH

        live_calls = len(self._shapes)
        if tests_cache:
            live_calls += 1

        surcharge = 1.0
        if quote.chosen.expected_usd:
            [live] = [other for other in quote.routes if other.route == Route.LIVE]
            surcharge = _expected_without_hits_usd(live) / quote.chosen.expected_usd - 1

        if live_calls * surcharge <= allowance:
            return Route.LIVE
        return None


def _saved_by_hits_usd(quote: RouteQuote) -> float:
    return (quote.no_hits_usd or 0) - (quote.high_usd or 0)


def _expected_without_hits_usd(quote: RouteQuote) -> float:
    return (quote.expected_usd or 0) + _saved_by_hits_usd(quote)


def _describe_caching(route: Route, caching: ImplicitCaching | None) -> str:
    """Return the plan's sentence on what it assumes about a route's cache."""
    where = "in a batch" if route is Route.BATCH else "outside batches"
    if caching is None:
        return f"Nothing is cached {where}."

    hits = f"{caching.hit_rate:.0%} hits"
    if caching.warmups == 1:
        hits += " after one warm-up"
    elif caching.warmups > 1:
        hits += f" after {caching.warmups} warm-ups"
    return f"Assumed {where}: {hits}, on prefixes from {caching.min_tokens:,} tokens."

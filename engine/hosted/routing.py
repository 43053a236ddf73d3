"""What a run would cost by each route, given what earlier batches showed of the cache, and which route to take."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..backend import ceiling_tokens
from ..plan import Quote, RouteQuote
from ..request import TYPICAL_TOKENS, Request
from .batch_store import Batch, Purpose
from .pricing import Caching, Route
from .prompts import Prefix, PromptSizer, choose_breakpoints
from .provider import HostedBackend

MOST_BATCH_DEPTH = 2
"""Each request that needs an earlier reply waits for one more batch."""


TRIAL_REQUESTS = 100
"""A warmed batch is cheapest only if it hits as often as assumed, and a miss costs double. So many go first, to see."""

_FEWEST_TRIES = 20


@dataclass(frozen=True)
class CacheHistory:
    batches: Sequence[Batch] = ()

    @property
    def trial(self) -> Batch | None:
        """The trial batch, unless it never ran."""
        ran = (batch for batch in self.batches if batch.is_open or (batch.remote_id and not batch.queue_full))
        return next((batch for batch in ran if batch.purpose is Purpose.TRIAL), None)

    @property
    def trial_ended(self) -> bool:
        return self.trial is not None and not self.trial.is_open

    def warm_prefixes(self, caching: Caching) -> set[str]:
        since = time.time() - caching.lifetime_seconds
        return {prefix for batch in self.batches if (batch.ended_at or 0) > since for prefix in batch.samples}

    def corrected(self, caching: Caching) -> Caching:
        """The cache rules with the measured hit rate, if that is lower than chance explains."""
        tries = sum(batch.cache_tries for batch in self.batches if not batch.warmup)
        hits = sum(batch.cache_hits for batch in self.batches if not batch.warmup)
        expected, spread = tries * caching.hit_rate, math.sqrt(tries * caching.hit_rate * (1 - caching.hit_rate))
        if caching.write_factor > 1 and tries >= _FEWEST_TRIES and hits < expected - 2 * spread:
            return replace(caching, hit_rate=hits / tries)
        return caching


@dataclass(frozen=True)
class Routing:
    """How a job's requests are sent, as its plan decides."""

    route: Route
    caching: Caching | None
    uses: Mapping[str, int] = field(default_factory=dict)
    """How many requests share each prefix."""
    hit_share: float = 0
    """The share of prompt tokens that should come from the cache."""
    conversational: bool = False
    on_trial: bool = False
    """The route holds only until a trial batch has measured the cache. Then the rest is planned again."""


@dataclass(slots=True)
class _Bucket:
    """Requests that are priced alike."""

    requests: int = 0
    tokens: int = 0
    most_tokens: int = 0


class CostEstimate:
    """Counts the requests that a job will make, and then prices them by each route."""

    def __init__(self, backend: HostedBackend) -> None:
        self._backend, self._sizer = backend, PromptSizer(backend)
        self._buckets: defaultdict[tuple[tuple[Prefix, ...], int | None, int], _Bucket] = defaultdict(_Bucket)
        self._uses: Counter[str] = Counter()

    def add(self, request: Request) -> int:
        """Count a request, and return its prompt tokens."""
        prompt = self._sizer.measure(request)
        self._uses.update(prefix.id for prefix in prompt.prefixes)
        bucket = self._buckets[
            prompt.prefixes, request.max_tokens, prompt.tokens // 1000
        ]  # Long prompts can cost more.
        bucket.requests += 1
        bucket.tokens += prompt.tokens
        bucket.most_tokens += prompt.most_tokens
        return prompt.tokens

    def decide(self, depth: int, history: CacheHistory) -> tuple[Quote, Routing]:
        backend, warm = self._backend, set[str]()
        cachings = {r: offer.caching for r, offer in backend.offers.items() if offer.confirmed or r is backend.route}
        if assumed := cachings.get(Route.BATCH):
            cachings[Route.BATCH], warm = history.corrected(assumed), history.warm_prefixes(assumed)
        quotes = [self._quote(r, caching, warm if r is Route.BATCH else ()) for r, caching in cachings.items()]
        route, reason = (backend.route, "as asked") if backend.route else cheapest(quotes, depth)
        notes = [note for option in cachings.items() if (note := _describe(*option))]
        quote = Quote(route, reason, quotes, backend.tokens_estimated, [*backend.assumptions, *notes])
        on_trial = backend.route is None and not history.trial_ended and self._is_a_bet(quote, cachings[route])
        if on_trial:
            quote.assumptions.append(f"A trial batch of {TRIAL_REQUESTS} measures that, and the rest is planned again.")
        hit_share = quote.chosen.cached_tokens / (sum(bucket.tokens for bucket in self._buckets.values()) or 1)
        return quote, Routing(route, cachings[route], self._uses, hit_share, depth > 1, on_trial)

    def _is_a_bet(self, quote: Quote, caching: Caching | None) -> bool:
        """Whether a warmed batch wins only by its hits, with enough at stake to be worth one more wait."""
        if quote.route != Route.BATCH or not (caching and caching.warmups):
            return False
        buckets = self._buckets.items()
        cached = sum(
            bucket.requests for (prefixes, *_), bucket in buckets if choose_breakpoints(prefixes, caching, self._uses)
        )
        chosen = quote.chosen
        others_usd = min(other.expected_usd or 0 for other in quote.routes if other is not chosen)
        missed_usd = (chosen.expected_usd or 0) + (chosen.no_hits_usd or 0) - (chosen.high_usd or 0)
        return cached >= 4 * TRIAL_REQUESTS and missed_usd > others_usd

    def _quote(self, route: Route, caching: Caching | None, warm: Iterable[str]) -> RouteQuote:
        seen = Counter(warm)
        all_cached = all_written = low = high = typical = no_hits = reserved = headroom = 0.0
        for (prefixes, max_tokens, _), bucket in self._buckets.items():
            breakpoints = choose_breakpoints(prefixes, caching, self._uses)
            cached, missed = _cache_use(breakpoints, bucket.requests, caching, seen) if caching else (0, 0)
            written, never_read = (missed, cached + missed) if caching and caching.write_factor > 1 else (0, 0)
            all_cached, all_written = all_cached + cached, all_written + written
            rates = self._backend.rates(route, bucket.tokens // bucket.requests)
            top = self._backend.top_rates(route, bucket.most_tokens // bucket.requests)
            if rates and top:
                limit = max_tokens and max(max_tokens, self._backend.least_output_tokens)
                output = bucket.requests * (limit or ceiling_tokens(self._backend))
                usual = bucket.requests * (limit or TYPICAL_TOKENS)
                low += rates.cost_usd(bucket.tokens, bucket.requests, cached=cached, written=written)
                high += rates.cost_usd(bucket.tokens, output, cached=cached, written=written)
                typical += rates.cost_usd(bucket.tokens, usual, cached=cached, written=written)
                no_hits += rates.cost_usd(bucket.tokens, output, written=never_read)
                reserved += top.worst_usd(bucket.most_tokens, output)
                headroom = max(headroom, top.worst_usd(bucket.most_tokens, usual) / bucket.requests)
        dollars = (low, high, (low + typical) / 2, no_hits, reserved, headroom) if self._backend.rates(route, 0) else ()
        return RouteQuote(route, round(all_cached), round(all_written), *dollars)


def default_routing(backend: HostedBackend) -> Routing:
    """For direct calls, whose number is unknown: the user's route, or else the cheapest that needs no batch."""
    flex = backend.offers.get(Route.FLEX)
    cheaper = flex and flex.confirmed and backend.rates(Route.FLEX, 0)
    route = backend.route or (Route.FLEX if cheaper else Route.LIVE)
    return Routing(route, backend.offers[route].caching)


def cheapest(quotes: list[RouteQuote], depth: int) -> tuple[Route, str]:
    """The route to take, and why. Of routes that cost the same, the quicker wins."""
    costs = {Route(quote.route): quote.expected_usd for quote in quotes if quote.expected_usd is not None}
    if len(quotes) == 1:
        return Route(quotes[0].route), "the only one"
    if not costs:
        return Route.LIVE, "since no price is known"
    ranked = sorted(costs, key=lambda route: round(costs[route], 12))
    if ranked[0] is Route.BATCH and depth > MOST_BATCH_DEPTH:
        return ranked[1], f"the cheapest that does not wait for {depth} batches in a row"
    return ranked[0], "the cheapest"


def _cache_use(
    breakpoints: tuple[Prefix, ...], requests: int, caching: Caching, seen: Counter[str]
) -> tuple[float, float]:
    """The tokens before a breakpoint that these requests will hit, and those that they will miss."""
    cached, covered = 0.0, 0
    for prefix in breakpoints:
        if prefix.tokens >= caching.min_tokens:
            first = min(requests, max(0, max(1, caching.warmups) - seen[prefix.id]))
            added = prefix.tokens - prefix.tokens % caching.block_tokens - covered
            cached += added * (requests - first) * caching.hit_rate
            covered += added
            seen[prefix.id] += requests
    return cached, covered * requests - cached


def _describe(route: Route, caching: Caching | None) -> str | None:
    if route is Route.FLEX:  # It shares the live route's cache.
        return None
    where = "in a batch" if route is Route.BATCH else "outside batches"
    if caching is None:
        return f"Nothing is cached {where}."
    warmed = {0: "", 1: " after one warm-up"}.get(caching.warmups, f" after {caching.warmups} warm-ups")
    return f"Assumed {where}: {caching.hit_rate:.0%} hits{warmed}, on prefixes from {caching.min_tokens:,} tokens."

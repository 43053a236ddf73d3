"""What a job would cost by each route, and so how it is sent."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..backend import ceiling_tokens
from ..parsing.estimates import estimated_tokens
from ..plan import Quote, RouteQuote
from ..request import TYPICAL_TOKENS, Request
from ..wording import counted
from .cache_plans import explicit_usd, plan_caches
from .findings import Findings
from .pricing import Caching, Offer, Route
from .probes import SharedOpening
from .prompts import Prefix, PromptSizer, choose_breakpoints, detachable, longest_among, shape_of
from .provider import HostedBackend
from .routing import TRIAL_REQUESTS, BatchHistory, CachePlan, Routing, cheapest

TOLERANCE = 0.1
"""The share by which a bill may pass its plan."""
_MOST_FOR_FIRST_CALLS = 0.05
"""The share of a batch job's cost that may go to sending its first requests live."""


class _Kind(NamedTuple):
    """Requests of one kind are priced alike."""

    prefixes: tuple[Prefix, ...]
    detachable: tuple[Prefix, ...]
    max_tokens: int | None
    thousands: int
    """Of tokens, since long prompts can cost more."""
    live_price_factor: float
    needs_live: bool
    """No batch can hold these requests, so on the batch route they go live."""


@dataclass(slots=True)
class _Bucket:
    requests: int = 0
    tokens: int = 0
    most_tokens: int = 0
    template_tokens: int = 0
    """In variables for the chat template, which it may or may not put in the prompt."""
    search_fees_usd: float = 0


class CostEstimate:
    """Counts the requests that a job will make, and then prices them by each route."""

    def __init__(self, backend: HostedBackend, sizer: PromptSizer) -> None:
        self._backend, self._sizer = backend, sizer
        self._buckets: defaultdict[_Kind, _Bucket] = defaultdict(_Bucket)
        self._uses: Counter[str] = Counter()
        self._shapes: set[str] = set()
        self._opening = SharedOpening()
        self._batch_obstacle: str | None = None

    def add(self, request: Request) -> int:
        """Count a request, and return its prompt tokens."""
        prompt = self._sizer.measure(request)
        self._uses.update(prefix.id for prefix in prompt.prefixes)
        self._shapes.add(shape_of(request, prompt))
        self._opening.add(request)
        loose = detachable(request, prompt) if self._backend.caches else ()
        terms = prompt.terms
        self._batch_obstacle = self._batch_obstacle or terms.batch_obstacle
        needs_live = terms.batch_obstacle is not None
        thousands = prompt.tokens // 1000
        kind = _Kind(prompt.prefixes, loose, request.max_tokens, thousands, terms.live_price_factor, needs_live)
        bucket = self._buckets[kind]
        bucket.template_tokens += estimated_tokens(request.chat_template_kwargs or "")
        bucket.search_fees_usd += terms.search_fees_usd
        bucket.requests += 1
        bucket.tokens += prompt.tokens
        bucket.most_tokens += prompt.most_tokens
        return prompt.tokens

    def decide(self, depth: int, history: BatchHistory, findings: Findings) -> tuple[Quote, Routing]:
        backend, warm = self._backend, set[str]()
        offers = {r: o for r, o in findings.corrected(backend.offers).items() if o.confirmed or r is backend.route}
        obstacle = self._batch_obstacle if Route.BATCH in offers else None
        if obstacle and all(kind.needs_live for kind in self._buckets):
            del offers[Route.BATCH]
        if (batch := offers.get(Route.BATCH)) and batch.caching:
            offers[Route.BATCH] = replace(batch, caching=history.corrected(batch.caching))
            warm = history.warm_prefixes(batch.caching)
        caches = {route: plan_caches(self._chains(depth), backend, route, offer) for route, offer in offers.items()}
        quotes = [self._quote(r, offer, caches[r], warm if r is Route.BATCH else ()) for r, offer in offers.items()]
        route, reason = (backend.route, "as asked") if backend.route else cheapest(quotes, depth)
        notes = [note for r, offer in offers.items() if (note := _describe(r, offer.caching))]
        quote = Quote(route, reason, quotes, backend.tokens_estimated, [*backend.assumptions, *notes])
        if obstacle:
            quote.assumptions.append(f"{obstacle} Such requests go in no batch.")
        on_trial = not history.trial_ended and self._is_a_bet(quote, offers[route].caching)
        if on_trial:
            quote.assumptions.append(f"A trial batch of {TRIAL_REQUESTS} measures that, and the rest is planned again.")
        if caches[route]:
            made = counted(len(caches[route]), "explicit cache")
            quote.assumptions.append(f"The cost includes making and storing {made}, whose hits are certain.")
        is_cache_tried = route is Route.BATCH and any(batch.samples for batch in history.batches)
        least_hit_rate = 0 if is_cache_tried else _least_hit_rate(quote.chosen, offers)
        return quote, Routing(
            route,
            offers,
            self._uses,
            caches[route],
            hit_share=quote.chosen.cached_tokens / (sum(bucket.tokens for bucket in self._buckets.values()) or 1),
            least_hit_rate=least_hit_rate,
            conversational=depth > 1,
            first_calls=self._first_calls(quote, offers[route], len(self._shapes) + bool(least_hit_rate)),
            on_trial=on_trial,
            rows_vary=len(self._shapes) > 1,
            shared_pieces=len(self._opening),
        )

    def _chains(self, depth: int) -> Counter[tuple[Prefix, ...]]:
        """A conversation's later prefixes hold replies, for which a plan has only placeholders."""
        chains: Counter[tuple[Prefix, ...]] = Counter()
        for kind, bucket in self._buckets.items():
            chains[tuple(prefix for prefix in kind.detachable if depth <= 1 or prefix.spans == 1)] += bucket.requests
        return chains

    def _first_calls(self, quote: Quote, offer: Offer, calls: int) -> Route | None:
        """A live call shows a mistake in seconds, but at the live price. A job too small for it is its own trial."""
        requests = sum(bucket.requests for bucket in self._buckets.values())
        if quote.route != Route.BATCH or requests * _MOST_FOR_FIRST_CALLS < 1:
            return None
        if offer.exclusive:
            return Route.BATCH
        live, batch = next(each for each in quote.routes if each.route == Route.LIVE), quote.chosen
        extra = _missed_usd(live) / batch.expected_usd - 1 if batch.expected_usd else 1
        return Route.LIVE if calls * extra <= requests * _MOST_FOR_FIRST_CALLS else None

    def _is_a_bet(self, quote: Quote, caching: Caching | None) -> bool:
        """Whether a warmed batch pays only by its hits, with enough at stake to be worth one more wait."""
        if quote.route != Route.BATCH or not (caching and caching.warmups):
            return False
        buckets = self._buckets.items()
        cached = sum(each.requests for kind, each in buckets if choose_breakpoints(kind.prefixes, caching, self._uses))
        others_usd = min(other.expected_usd or 0 for other in quote.routes if other is not quote.chosen)
        return cached >= 4 * TRIAL_REQUESTS and _missed_usd(quote.chosen) > others_usd

    def _quote(self, route: Route, offer: Offer, caches: Mapping[str, CachePlan], warm: Iterable[str]) -> RouteQuote:
        backend, caching, seen, made = self._backend, offer.caching, Counter(warm), set[Prefix]()
        all_cached = all_written = low = high = typical = no_hits = reserved = headroom = 0.0
        for kind, bucket in self._buckets.items():
            cached = written = never_read = sure = 0.0
            if explicit := longest_among(kind.detachable, caches):
                made.add(explicit)
                cached = sure = explicit.tokens * bucket.requests
            elif caching:
                breakpoints = choose_breakpoints(kind.prefixes, caching, self._uses)
                cached, missed = _cache_use(breakpoints, bucket.requests, caching, seen)
                written, never_read = (missed, cached + missed) if caching.write_factor > 1 else (0, 0)
            all_cached, all_written = all_cached + cached, all_written + written
            billed_as = Route.LIVE if route is Route.BATCH and kind.needs_live else route
            rates = backend.rates(billed_as, bucket.tokens // bucket.requests)
            top = backend.top_rates(billed_as, bucket.most_tokens // bucket.requests)
            if rates and top:
                if billed_as is Route.LIVE:
                    rates = rates.times(kind.live_price_factor)
                    top = top.times(kind.live_price_factor)
                longest = bucket.tokens + bucket.template_tokens
                limit = kind.max_tokens and max(kind.max_tokens, backend.least_output_tokens)
                output = bucket.requests * (limit or ceiling_tokens(backend))
                usual = bucket.requests * (limit or TYPICAL_TOKENS)
                low += rates.cost_usd(bucket.tokens, bucket.requests, cached=cached, written=written)
                high += rates.cost_usd(longest, output, cached=cached, written=written)
                typical += rates.cost_usd(bucket.tokens, usual, cached=cached, written=written)
                no_hits += rates.cost_usd(longest, output, cached=sure, written=never_read)
                reserved += top.worst_usd(bucket.most_tokens, output) + bucket.search_fees_usd
                least_reserved = top.worst_usd(bucket.most_tokens, usual) + bucket.search_fees_usd
                headroom = max(headroom, least_reserved / bucket.requests)
        for prefix in made:
            least, likely, most = explicit_usd(prefix, caches[prefix.id], backend, route, offer)
            low, typical, high, no_hits = low + least, typical + 2 * likely - least, high + most, no_hits + most
            storage_usd = offer.explicit.storage_usd * caches[prefix.id].seconds / 3600 if offer.explicit else 0
            live = backend.rates(Route.LIVE, prefix.tokens)
            headroom = max(headroom, prefix.most_tokens * ((live.input if live else 0) + storage_usd) / 1e6)
        dollars = (low, high, (low + typical) / 2, no_hits, reserved, headroom) if backend.rates(route, 0) else ()
        return RouteQuote(route, round(all_cached), round(all_written), *dollars)


def _missed_usd(quote: RouteQuote) -> float:
    """The expected cost if the cache never hits."""
    return (quote.expected_usd or 0) + (quote.no_hits_usd or 0) - (quote.high_usd or 0)


def _least_hit_rate(quote: RouteQuote, offers: Mapping[Route, Offer]) -> float:
    """0 if the cost hardly rests on hits. Where an explicit cache could take over, a small shortfall is enough."""
    live = offers[Route.LIVE]
    if not live.caching or (quote.no_hits_usd or 0) - (quote.high_usd or 0) <= TOLERANCE * (quote.low_usd or 0):
        return 0
    return live.caching.hit_rate * (0.9 if live.explicit else 0.5)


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

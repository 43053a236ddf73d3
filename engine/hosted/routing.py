"""How a job's requests are sent, and what earlier batches showed of the provider's cache."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..plan import RouteQuote
from .batch_store import Batch, Purpose
from .pricing import Caching, Offer, Route
from .provider import HostedBackend

MOST_BATCH_DEPTH = 2
"""Each request that needs an earlier reply waits for one more batch."""
TRIAL_REQUESTS = 100
"""A warmed batch is cheapest only if it hits as often as assumed, and a miss costs double. So many go first, to see."""
_FEWEST_TRIES = 20


@dataclass(frozen=True)
class BatchHistory:
    batches: Sequence[Batch] = ()

    @property
    def trial(self) -> Batch | None:
        """The trial batch, unless it never ran."""
        ran = (batch for batch in self.batches if batch.is_open or batch.has_run)
        return next((batch for batch in ran if batch.purpose is Purpose.TRIAL), None)

    @property
    def trial_ended(self) -> bool:
        return self.trial is not None and not self.trial.is_open

    @property
    def accepted_shapes(self) -> set[str]:
        """Those of the batches that have brought a reply, or that were sent after a first call had."""
        sound = (b for b in self.batches if b.has_replies or (b.is_open and b.purpose is not Purpose.FIRST))
        return {shape for batch in sound for shape in batch.shapes}

    def warm_prefixes(self, caching: Caching) -> set[str]:
        since = time.time() - caching.lifetime_seconds
        return {prefix for batch in self.batches if (batch.ended_at or 0) > since for prefix in batch.samples}

    def corrected(self, caching: Caching) -> Caching:
        """The cache rules with the measured hit rate, if that is lower than chance explains."""
        tries = sum(batch.cache_tries for batch in self.batches if not batch.is_warmup)
        hits = sum(batch.cache_hits for batch in self.batches if not batch.is_warmup)
        expected, spread = tries * caching.hit_rate, math.sqrt(tries * caching.hit_rate * (1 - caching.hit_rate))
        if caching.write_factor > 1 and tries >= _FEWEST_TRIES and hits < expected - 3 * spread:
            return replace(caching, hit_rate=hits / tries)
        return caching


@dataclass(frozen=True)
class Routing:
    """How a job's requests are sent, as its plan decides."""

    route: Route
    offers: Mapping[Route, Offer]
    """As the plan took them to be."""
    uses: Mapping[str, int] = field(default_factory=dict)
    """How many requests share each prefix."""
    explicit: Mapping[str, "CachePlan"] = field(default_factory=dict)
    """By the id of each prefix that gets an explicit cache."""
    hit_share: float = 0
    """The share of prompt tokens that should come from the cache."""
    least_hit_rate: float = 0
    """With fewer hits on live calls than this, the job is planned again."""
    conversational: bool = False
    first_calls: Route | None = None
    """On the batch route: how the first request of each shape goes, unless the job is too small for that."""
    on_trial: bool = False
    """The route holds only until a trial batch has measured the cache. Then the rest is planned again."""
    rows_vary: bool = False
    """The requests have several shapes, or some are finished. So a fault of one shape is not a fault of them all."""
    shared_pieces: int = 0
    """How many pieces of text every request begins with."""

    @property
    def caching(self) -> Caching | None:
        return self.offers[self.route].caching

    @property
    def live_route(self) -> Route:
        """That of a call which goes in no batch."""
        return Route.LIVE if self.route is Route.BATCH else self.route


@dataclass(frozen=True, slots=True)
class CachePlan:
    uses: int
    seconds: float
    """How long the provider is to keep it after its last use, or for a batch after that is sent."""


def default_routing(backend: HostedBackend) -> Routing:
    """For direct calls, whose number is unknown: the user's route, or else the cheapest that needs no batch."""
    flex = backend.offers.get(Route.FLEX)
    cheaper = flex and flex.confirmed and backend.rates(Route.FLEX, 0)
    route = backend.route or (Route.FLEX if cheaper else Route.LIVE)
    return Routing(route, backend.offers)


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

"""How a job's requests are sent, and the choice of the cheapest route."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..plan import RouteQuote
from .caching.plan import CachePlan
from .pricing import ImplicitCaching, Offer, Route
from .protocol import HostedBackend

MAX_BATCH_DEPTH = 2
"""`auto` avoids batches for longer chains of requests, because each link of a chain waits for one more batch."""


@dataclass(frozen=True)
class Routing:
    """The decisions of a job's plan that say how its requests are sent."""

    route: Route
    offers: Mapping[Route, Offer]
    """The routes as the plan assumed them to be, after correcting them by what replies have shown."""
    cache_plan: CachePlan
    hit_share: float = 0
    """The share of prompt tokens that should come from the cache."""
    min_hit_rate: float = 0
    """If live calls hit the cache less often than this, the job is planned again. 0 turns the check off."""
    is_conversational: bool = False
    """Some requests need the reply to an earlier one."""
    first_call_route: Route | None = None
    """On the batch route, how the first request of each shape is sent ahead of the others. None for a small job."""
    needs_trial_batch: bool = False
    """The plan holds only until a trial batch has measured the cache's hit rate. The rest is then planned again."""
    rows_vary: bool = False
    """The requests have several shapes, or some are finished. So one shape's fault is not a fault of every row."""
    shared_pieces: int = 0
    """How many pieces of text are the same at the start of every request."""

    @property
    def caching(self) -> ImplicitCaching | None:
        """The rules of the cache on the chosen route."""
        return self.offers[self.route].caching

    @property
    def live_route(self) -> Route:
        """The route of the calls that do not go in a batch."""
        if self.route is Route.BATCH:
            return Route.LIVE
        return self.route


def unplanned_routing(backend: HostedBackend, route: Route | None = None) -> Routing:
    """Return the routing for direct calls, which cannot be planned because their number is unknown.

    Without a `route`, it is the one that the user chose, or else the cheapest that needs no batch.
    """
    route = route or backend.route or _cheapest_without_batches(backend)
    return Routing(route, backend.offers, CachePlan(backend.offers[route].caching, uses={}))


def _cheapest_without_batches(backend: HostedBackend) -> Route:
    flex = backend.offers.get(Route.FLEX)
    if flex and flex.confirmed and backend.rates(Route.FLEX, 0):
        return Route.FLEX
    return Route.LIVE


def cheapest(quotes: list[RouteQuote], depth: int) -> tuple[Route, str]:
    """Return the route to take, and the reason as the plan words it.

    Args:
        quotes: One for each route, fastest first. Of routes that cost the same, the faster one wins.
        depth: The length of the longest chain of requests in which each needs the reply to the one before.
    """
    if len(quotes) == 1:
        return Route(quotes[0].route), "the only one"

    costs_usd = {Route(quote.route): quote.expected_usd for quote in quotes if quote.expected_usd is not None}
    if not costs_usd:
        return Route.LIVE, "since no price is known"

    ranked = sorted(costs_usd, key=lambda route: round(costs_usd[route], 12))
    if ranked[0] is Route.BATCH and depth > MAX_BATCH_DEPTH:
        return ranked[1], f"the cheapest that does not wait for {depth} batches in a row"
    return ranked[0], "the cheapest"

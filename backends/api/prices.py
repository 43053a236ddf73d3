"""A model's routes and what each costs: its list prices, with the surcharges that apply to this run."""

import logging
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from ...engine.errors import UsageError, unknown
from ...engine.hosted.pricing import Offer, Rates, Route
from ...engine.reply import Reply, replace_reply
from .price_list import FAST_TIER_FACTOR, ListPrices, nearest_listed_name
from .provider import Provider
from .surcharges import LocationSurcharge, always_searches, fast_tier_in, region_at, web_searches_in

log = logging.getLogger(__name__)

_PEAK_MARGIN = timedelta(minutes=10)
"""A call that is sent this close to peak hours may end in them."""
_RETIRED = {
    "gpt-4o-mini": "shuts down on 2027-01-14; its successor is gpt-6-luna",
    **dict.fromkeys(["gpt-5-mini", "gpt-5-nano", "o4-mini"], "is past its shutdown date"),
    **dict.fromkeys(["deepseek-chat", "deepseek-reasoner"], "was due to retire on 2026-07-24; try deepseek-flash"),
}
"""What a plan says of these models. The price list keeps its prices for models that are gone."""


class Prices:
    """Gives the engine one model's routes and rates, and learns from responses what else is charged."""

    def __init__(
        self,
        provider: Provider,
        users_price: Sequence[float] | None,
        batch_hit_rate: float | None,
        *,
        off_peak: bool,
        extra_body: Mapping[str, Any],
    ) -> None:
        """Find the model's prices, and warn if it has none. The other arguments are the backend's options."""
        if users_price is not None and (len(users_price) != 3 or not all(0 <= usd < math.inf for usd in users_price)):
            raise UsageError("--price takes three figures in USD a million tokens, such as 0.1,0.01,0.5.")
        self._provider = provider
        self._list = ListPrices(provider, users_price)
        self._list_rates = lru_cache(maxsize=16_384)(self._list.rates)
        self.listed = self._list.entry
        """The model's entry in the price list, if it has one."""
        self._warn_if_unpriced()

        self._waits_for_off_peak = off_peak
        if off_peak and not provider.is_peak:
            log.warning("%s costs the same at all hours, so --off-peak does nothing for it.", provider.model)

        self._location = LocationSurcharge(provider.url, provider.listed_name, provider.price_list, extra_body)
        self._always_searches = always_searches(extra_body, provider.model)
        self._served_tier: str | None = None
        """The faster tier that a reply has shown, if any. The next call may be served by it too."""
        self.offers = self._offers(batch_hit_rate)

    def _warn_if_unpriced(self) -> None:
        provider = self._provider
        if self.listed is not None or self._list.users_price is not None:
            return
        if not provider.is_known or provider.has_deployments or provider.description_url:
            return

        hint = ""
        nearest = nearest_listed_name(provider)
        if nearest:
            hint = f" (the nearest is {nearest})"
        log.warning("%s is not in the price list; check the name%s, or give --price.", provider.model, hint)

    # Rates

    def rates(self, route: Route, prompt_tokens: int, at: float | None = None) -> Rates | None:
        """Return the rates at this Unix time, or else at the time when the next call can be made."""
        moment = at or datetime.now(UTC).timestamp() + self.seconds_until_open()
        rates = self._list_rates(route, route, prompt_tokens, int(moment // 60))
        return self._with_location(rates, self._location.factor)

    def max_rates(self, route: Route, prompt_tokens: int) -> Rates | None:
        """Return the highest rates that a call on this route can be charged. A flex call may be billed as live."""
        billed_route = Route.LIVE
        if route is Route.BATCH and self.offers[route].confirmed:
            billed_route = Route.BATCH

        rates = self._peak_rates(billed_route, route, prompt_tokens)
        if rates and billed_route is Route.LIVE:
            rates = rates.times(self.tier_factor(self._served_tier))
        return self._with_location(rates, self._location.max_factor)

    def peak_live_rates(self, prompt_tokens: int) -> Rates | None:
        """Return the live rates at peak hours, against which savings are measured."""
        rates = self._peak_rates(Route.LIVE, Route.LIVE, prompt_tokens)
        return self._with_location(rates, self._location.factor)

    def tier_factor(self, tier: str | None) -> float:
        """Return the highest multiple of the live price that a faster tier costs. An unknown server adds nothing."""
        if tier is None or not (self._provider.is_known or self.listed):
            return 1
        live = self._peak_rates(Route.LIVE, Route.LIVE, prompt_tokens=0)
        fast = self._peak_rates(Route.LIVE, Route.LIVE, prompt_tokens=0, tier=tier)
        if not (live and fast and live.input and live.output):
            return FAST_TIER_FACTOR
        return max(fast.input / live.input, fast.output / live.output)

    def search_fees_usd(self, searches: int) -> float:
        return self._list.search_fees_usd(searches)

    def seconds_until_open(self) -> float:
        """Return how long `--off-peak` holds calls back from now."""
        is_peak = self._provider.is_peak
        if not self._waits_for_off_peak or is_peak is None:
            return 0
        now = datetime.now(UTC)
        opening = now
        while is_peak(opening) or is_peak(opening + _PEAK_MARGIN):
            opening = opening.replace(second=0, microsecond=0) + timedelta(minutes=1)
        return (opening - now).total_seconds()

    def _peak_rates(
        self, billed_route: Route, sent_route: Route, prompt_tokens: int, tier: str | None = None
    ) -> Rates | None:
        minute = int(time.time() // 60)  # It is part of the cache's key, so that a change of price is noticed.
        return self._list_rates(billed_route, sent_route, prompt_tokens, minute, at_peak=True, tier=tier)

    def _with_location(self, rates: Rates | None, factor: float) -> Rates | None:
        """Add the surcharge for where the model runs. The user's own figures already include it."""
        if rates is None or self._list.users_price is not None:
            return rates
        return rates.times(factor)

    # What a response shows

    def with_surcharges(self, reply: Reply, document: Any, *, in_batch: bool) -> Reply:
        """Learn from a response where and by which tier it was served, and return its reply.

        A reply that costs more than its route's rates show, for its tier or for web searches, gets its cost here.
        """
        self._location.learn(document)
        tier = self._learn_tier(document)
        searches = web_searches_in(document)
        if self._always_searches:
            searches = max(searches, 1)
        fees_usd = self.search_fees_usd(searches)
        if not (tier or fees_usd) or reply.cost_usd is not None:
            return reply
        if reply.prompt_tokens is None or reply.output_tokens is None:
            return reply

        route = Route.BATCH
        if not in_batch:
            route = Route(reply.route or Route.LIVE)
        rates = self._peak_rates(route, route, reply.prompt_tokens, tier)
        rates = self._with_location(rates, self._location.factor)
        if rates is None:
            return reply
        return replace_reply(reply, cost_usd=tokens_cost_usd(reply, rates) + fees_usd)

    def _learn_tier(self, document: Any) -> str | None:
        """Return and remember the tier that served a reply, if it costs more than the usual one."""
        tier = fast_tier_in(document)
        factor = self.tier_factor(tier)
        if factor == 1:
            return None
        if self._served_tier is None:
            log.warning("The provider serves calls by its %s tier, at up to %.3g times the price.", tier, factor)
        self._served_tier = max(tier, self._served_tier, key=self.tier_factor)
        return tier

    # Routes

    def route_named(self, name: str) -> Route | None:
        """Return the route that `--route` names, or None for `auto`. Raise UsageError if the model lacks it."""
        if name == "auto":
            return None
        if name not in list(Route):
            raise unknown("route", name, ["auto", *map(str, Route)])

        route = Route(name)
        if route not in self.offers or (route is Route.FLEX and self._surely_lacks_flex()):
            confirmed = " or ".join(other for other, offer in self.offers.items() if offer.confirmed)
            raise UsageError(f"{self._provider.model} has no {route} route; use --route {confirmed}.")
        return route

    def _surely_lacks_flex(self) -> bool:
        provider = self._provider
        if not (provider.first_party and self.listed) or self._list.users_price or provider.has_deployments:
            return False
        return not self._has_route(Route.FLEX)

    def _offers(self, batch_hit_rate: float | None) -> dict[Route, Offer]:
        if batch_hit_rate is not None and not 0 <= batch_hit_rate <= 1:
            raise UsageError(f"--batch-hit-rate is a share from 0 to 1, not {batch_hit_rate}.")

        provider = self._provider
        offers = {}
        for route, caching in provider.routes.items():
            if route is Route.BATCH and caching and batch_hit_rate is not None:
                caching = replace(caching, hit_rate=batch_hit_rate)
            if self._cache_saves_nothing(route):
                caching = None
            is_exclusive = route is Route.BATCH and provider.has_deployments
            offers[route] = Offer(caching, self._is_confirmed(route), provider.explicit_caching, is_exclusive)
        return offers

    def _cache_saves_nothing(self, route: Route) -> bool:
        """Return whether the list shows that cached tokens cost as much as others on this route."""
        if not self._provider.is_known or self._list.users_price is not None:
            return False
        rates = self.rates(route, 0)
        return rates is not None and rates.cached >= rates.input

    def _is_confirmed(self, route: Route) -> bool:
        """Return whether the model surely has this route at this address, so that `auto` may take it."""
        provider = self._provider
        if route is Route.LIVE:
            return True
        if not provider.is_known or provider.has_deployments:
            return False
        region = region_at(provider.url)
        if route is Route.BATCH and region and not region.has_batches:
            return False
        return self._has_route(route)

    def _has_route(self, route: Route) -> bool:
        provider = self._provider
        if route in provider.unlisted_routes and re.search(provider.unlisted_routes[route], provider.listed_name):
            return True
        if self._list.has_price_for(route):
            return True
        # A maker's new model, which the list lacks, is taken to have batches like its others.
        return route is Route.BATCH and self.listed is None and provider.first_party

    # The plan

    def notes(self, asked_route: Route | None) -> list[str]:
        """Return sentences for the plan on where the prices come from."""
        provider = self._provider
        discount = self._list.discount
        if self._list.users_price is not None:
            return [f"Prices are from --price, and {discount:.0%} of that on flex and batch."]
        if self.listed is None:
            return [_why_unpriced(provider)]

        notes = [f"Prices are those of {self.listed.id} in genai-prices {version('genai-prices')}."]
        if self._location.factor != 1:
            notes.append(f"They include the {self._location.factor - 1:.0%} that inference in one region costs extra.")
        for route, offer in self.offers.items():
            may_be_taken = offer.confirmed or route is asked_route
            if route is not Route.LIVE and may_be_taken and not self._list.has_price_for(route):
                notes.append(f"It lists no {route} price, so {discount:.0%} of the live one is taken.")

        if provider.has_deployments and asked_route is None:
            notes.append("If the deployment is one for batches, or has flex, give --route: both cost half.")
        if provider.is_peak:
            notes.append("Weekday peak hours, 01-04 and 06-10 UTC, cost double; --off-peak waits them out.")
        if self.listed.id in _RETIRED:
            notes.append(f"{self.listed.id} {_RETIRED[self.listed.id]}.")
        elif self.listed.deprecated:
            notes.append(f"{self.listed.id} is deprecated.")
        return notes


def tokens_cost_usd(reply: Reply, rates: Rates) -> float:
    """Return what the reply's counted tokens cost at these rates."""
    return rates.cost_usd(
        reply.prompt_tokens or 0,
        reply.output_tokens or 0,
        cached=reply.cached_tokens or 0,
        written=reply.cache_write_tokens or 0,
    )


def _why_unpriced(provider: Provider) -> str:
    if provider.has_deployments:
        return "The model behind this deployment, and so its price, is known from the first reply on."
    if provider.description_url:
        return "The model behind this profile, and so its price, is known once the run starts."
    return "No price is known for this model; --price gives one."

"""A model's routes and their prices: the user's figures, or else those in genai-prices."""

import logging
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices

from ...engine.errors import UsageError, unknown
from ...engine.hosted.pricing import Offer, Rates, Route
from ...engine.request import Reply, replace_reply
from .provider import Provider
from .surcharges import LocationSurcharge, always_searches, batch_share_at, fast_tier_in, region_at, web_searches_in

log = logging.getLogger(__name__)

_CONTEXTS = {Route.FLEX: {"service_tier": "flex"}, Route.BATCH: {"processing": "batch"}}
_FAST_TIER_FACTOR = 2
"""What a faster tier is taken to cost where the list has no price for it."""
_OPENAI_USD_A_THOUSAND_SEARCHES = 10
"""The fee of OpenAI's search tool. The list has it for other models, but not for those that are made to search."""
_PEAK_HOUR, _OFF_PEAK_HOUR = 2, 12
_PEAK_MARGIN = timedelta(minutes=10)
"""A call sent this close to peak hours may end in them."""
# The list keeps prices for models that are gone.
_RETIRED = {
    "gpt-4o-mini": "shuts down on 2027-01-14; its successor is gpt-6-luna",
    **dict.fromkeys(["gpt-5-mini", "gpt-5-nano", "o4-mini"], "is past its shutdown date"),
    **dict.fromkeys(["deepseek-chat", "deepseek-reasoner"], "was due to retire on 2026-07-24; try deepseek-flash"),
}


def provider_at(url: str) -> str | None:
    """The id in genai-prices of the provider at this address."""
    region = region_at(url)
    if region:
        return region.price_list
    return next((provider.id for provider in get_snapshot().providers if re.match(provider.api_pattern, url)), None)


def listed_model(provider: str | None, name: str) -> ModelInfo | None:
    try:
        return get_snapshot().find_provider_model(name, None, provider, None)[1] if provider else None
    except LookupError:
        return None


class Prices:
    def __init__(
        self,
        provider: Provider,
        given: Sequence[float] | None,
        batch_hit_rate: float | None,
        *,
        off_peak: bool,
        extra_body: Mapping[str, Any],
    ) -> None:
        if given is not None and (len(given) != 3 or not all(0 <= usd < math.inf for usd in given)):
            raise UsageError("--price takes three figures in USD a million tokens, such as 0.1,0.01,0.5.")
        self.listed, self._given = listed_model(provider.price_list, provider.listed_name), given
        self._batch_listing = _batch_listing(provider)
        is_named = not (provider.has_deployments or provider.description_url)
        if provider.is_known and is_named and self.listed is None and given is None:
            log.warning(
                "%s is not in the price list; check the name%s, or give --price.", provider.model, _nearest(provider)
            )
        if off_peak and not provider.is_peak:
            log.warning("%s costs the same at all hours, so --off-peak does nothing for it.", provider.model)
        self._provider, self._is_peak, self._off_peak = provider, provider.is_peak, off_peak
        self._discount = provider.discount if provider.is_known else batch_share_at(provider.url)
        self._location = LocationSurcharge(provider.url, provider.listed_name, provider.price_list, extra_body)
        self._always_searches = always_searches(extra_body, provider.model)
        self._served_tier: str | None = None
        """The faster tier that a reply has shown, if any. The next call may be served by it too."""
        self._rates = lru_cache(maxsize=16_384)(self._look_up)
        self.offers = self._offers(batch_hit_rate)

    def rates(self, route: Route, prompt_tokens: int, at: float | None = None) -> Rates | None:
        moment = at or datetime.now(UTC).timestamp() + self.closed_seconds()
        return self._located(self._rates(route, route, prompt_tokens, int(moment // 60)), self._location.factor)

    def top_rates(self, route: Route, prompt_tokens: int) -> Rates | None:
        """A flex call may be served, and billed, as a live one."""
        billed = route if route is Route.BATCH and self.offers[route].confirmed else Route.LIVE
        rates = self._rates(billed, route, prompt_tokens, int(time.time() // 60), peak=True)
        if rates and billed is Route.LIVE:
            rates = rates.times(self.tier_factor(self._served_tier))
        return self._located(rates, self._location.max_factor)

    def full_rates(self, prompt_tokens: int) -> Rates | None:
        rates = self._rates(Route.LIVE, Route.LIVE, prompt_tokens, int(time.time() // 60), peak=True)
        return self._located(rates, self._location.factor)

    def tier_factor(self, tier: str | None) -> float:
        """The multiple of the live price that a faster tier costs at most. An unknown server's tiers are free."""
        if tier is None or not (self._provider.is_known or self.listed):
            return 1
        live = self._look_up(Route.LIVE, Route.LIVE, 0, 0, peak=True)
        fast = self._look_up(Route.LIVE, Route.LIVE, 0, 0, peak=True, tier=tier)
        if not (live and fast and live.input and live.output):
            return _FAST_TIER_FACTOR
        return max(fast.input / live.input, fast.output / live.output)

    def with_surcharges(self, reply: Reply, document: Any, *, in_batch: bool) -> Reply:
        """Learn from a response where and by which tier it was served.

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

        route = Route.BATCH if in_batch else Route(reply.route or Route.LIVE)
        rates = self._look_up(route, route, reply.prompt_tokens, 0, peak=True, tier=tier)
        rates = self._located(rates, self._location.factor)
        if rates is None:
            return reply
        tokens_usd = rates.cost_usd(
            reply.prompt_tokens,
            reply.output_tokens,
            cached=reply.cached_tokens or 0,
            written=reply.cache_write_tokens or 0,
        )
        return replace_reply(reply, cost_usd=tokens_usd + fees_usd)

    def _learn_tier(self, document: Any) -> str | None:
        """The tier that served a reply, if it costs more than the usual one."""
        tier = fast_tier_in(document)
        factor = self.tier_factor(tier)
        if factor == 1:
            return None
        if self._served_tier is None:
            log.warning("The provider serves calls by its %s tier, at up to %.3g times the price.", tier, factor)
        self._served_tier = max(tier, self._served_tier, key=self.tier_factor)
        return tier

    def search_fees_usd(self, searches: int) -> float:
        if not (searches and self.listed):
            return 0
        usd_a_thousand = self.listed.get_prices(datetime.now(UTC)).web_searches_kcount
        if usd_a_thousand is None and self._provider.price_list == "openai":
            usd_a_thousand = Decimal(_OPENAI_USD_A_THOUSAND_SEARCHES)
        return searches * _at_length(usd_a_thousand or 0, 0) / 1000

    def lists(self, route: Route) -> bool:
        """Whether the list has a price for this route. Asked for one that it lacks, it gives the live price."""
        is_apart = route is Route.BATCH and self._batch_listing is not None
        return is_apart or self._context(route, datetime.now(UTC)) is not None

    def closed_seconds(self) -> float:
        """How long `--off-peak` holds calls back."""
        if not self._off_peak:
            return 0
        moment = now = datetime.now(UTC)
        while self._is_peak and (self._is_peak(moment) or self._is_peak(moment + _PEAK_MARGIN)):
            moment = moment.replace(second=0, microsecond=0) + timedelta(minutes=1)
        return (moment - now).total_seconds()

    def route_named(self, name: str) -> Route | None:
        """The route that `--route` names, which the model must have. None leaves it to the plan."""
        if name == "auto":
            return None
        if name not in list(Route):
            raise unknown("route", name, ["auto", *map(str, Route)])
        route = Route(name)
        is_told = self._provider.first_party and self.listed and not (self._given or self._provider.has_deployments)
        unlisted = is_told and not self._has(route)
        if route not in self.offers or (route is Route.FLEX and unlisted):
            others = " or ".join(route for route, offer in self.offers.items() if offer.confirmed)
            raise UsageError(f"{self._provider.model} has no {route} route; use --route {others}.")
        return route

    def notes(self, asked: Route | None) -> list[str]:
        if self._given is not None:
            return [f"Prices are from --price, and {self._discount:.0%} of that on flex and batch."]
        if self.listed is None and self._provider.has_deployments:
            return ["The model behind this deployment, and so its price, is known from the first reply on."]
        if self.listed is None and self._provider.description_url:
            return ["The model behind this profile, and so its price, is known once the run starts."]
        if self.listed is None:
            return ["No price is known for this model; --price gives one."]
        notes = [f"Prices are those of {self.listed.id} in genai-prices {version('genai-prices')}."]
        if self._location.factor != 1:
            notes.append(f"They include the {self._location.factor - 1:.0%} that inference in one region costs extra.")
        for route, offer in self.offers.items():
            if route is not Route.LIVE and (offer.confirmed or route is asked) and not self.lists(route):
                notes.append(f"It lists no {route} price, so {self._discount:.0%} of the live one is taken.")
        if self._provider.has_deployments and asked is None:
            notes.append("If the deployment is one for batches, or has flex, give --route: both cost half.")
        if self._is_peak:
            notes.append("Weekday peak hours, 01-04 and 06-10 UTC, cost double; --off-peak waits them out.")
        if fate := _RETIRED.get(self.listed.id, "is deprecated" if self.listed.deprecated else None):
            notes.append(f"{self.listed.id} {fate}.")
        return notes

    def _located(self, rates: Rates | None, factor: float) -> Rates | None:
        """The user's own figures are those of the place where the model runs."""
        if rates is None or self._given is not None:
            return rates
        return rates.times(factor)

    def _look_up(
        self, route: Route, sent: Route, prompt_tokens: int, minute: int, peak: bool = False, tier: str | None = None
    ) -> Rates | None:
        """The rates of a call that is billed as `route` or by a faster tier, in that minute or else at peak hours."""
        caching = self._provider.routes.get(sent)
        write_factor = caching.write_factor if caching else 1
        factor = 1 if route is Route.LIVE else self._discount
        if tier:
            factor = _FAST_TIER_FACTOR
        if self._given is not None:
            plain, cached, output = (usd * factor for usd in self._given)
            return Rates(plain, cached, plain * write_factor, output)
        if self.listed is None:
            return None
        moment = datetime.now(UTC) if peak else datetime.fromtimestamp(60 * minute, UTC)
        if self._is_peak:  # The list knows hours but not weekends, so it is shown an hour of the right kind.
            moment = moment.replace(hour=_PEAK_HOUR if peak or self._is_peak(moment) else _OFF_PEAK_HOUR)
        context, apart = self._context(route, moment), self._batch_listing if route is Route.BATCH else None
        if tier and {"service_tier": tier} in self._contexts_at(moment):
            context = {"service_tier": tier}
        prices = apart.get_prices(moment) if apart else self.listed.get_prices(moment, context)

        def usd(name: str) -> float | None:
            price = getattr(prices, f"{name}_mtok")
            return None if price is None else _at_length(price, prompt_tokens) * (1 if context or apart else factor)

        listed_plain, listed_output = usd("input"), usd("output") if self._provider.bills_output else 0
        if listed_plain is None or listed_output is None:
            return None
        written = usd("cache_write_1h" if write_factor >= 2 else "cache_write") or listed_plain * write_factor
        read = usd("cache_read")
        return Rates(listed_plain, listed_plain if read is None else read, written, listed_output)

    def _offers(self, batch_hit_rate: float | None) -> dict[Route, Offer]:
        if batch_hit_rate is not None and not 0 <= batch_hit_rate <= 1:
            raise UsageError(f"--batch-hit-rate is a share from 0 to 1, not {batch_hit_rate}.")
        provider, offers = self._provider, {}
        region = region_at(provider.url)
        for route, caching in provider.routes.items():
            if route is Route.BATCH and caching and batch_hit_rate is not None:
                caching = replace(caching, hit_rate=batch_hit_rate)
            rates = self.rates(route, 0) if provider.is_known and self._given is None else None
            if rates and rates.cached >= rates.input:  # It sells no cached tokens there.
                caching = None
            is_sure = self._has(route) and provider.is_known and not provider.has_deployments
            if route is Route.BATCH and region and not region.has_batches:
                is_sure = False
            exclusive = route is Route.BATCH and provider.has_deployments
            offers[route] = Offer(caching, route is Route.LIVE or is_sure, provider.explicit_caching, exclusive)
        return offers

    def _has(self, route: Route) -> bool:
        """A maker's new model, which the list lacks, is taken to have batches like its others."""
        provider = self._provider
        if route in provider.unlisted_routes and re.search(provider.unlisted_routes[route], provider.listed_name):
            return True
        return self.lists(route) or (route is Route.BATCH and self.listed is None and provider.first_party)

    def _contexts_at(self, when: datetime) -> list[Any]:
        """The conditions, such as a route or a tier, for which the list has a price of their own."""
        variants = (self.listed and self.listed.price_variants) or ()
        return [variant.when for variant in variants if not variant.constraint or variant.constraint.active(when)]

    def _context(self, route: Route, when: datetime) -> dict[str, str] | None:
        active = self._contexts_at(when)
        routes = [route, Route.BATCH] if route is Route.FLEX and self._provider.flex_as_batch else [route]
        return next((_CONTEXTS[option] for option in routes if _CONTEXTS.get(option) in active), None)


def _nearest(provider: Provider) -> str:
    names = [model.id for each in get_snapshot().providers if each.id == provider.price_list for model in each.models]
    near = get_close_matches(provider.model.lower(), names, n=1, cutoff=0.8)
    return f" (the nearest is {near[0]})" if near else ""


def _batch_listing(provider: Provider) -> ModelInfo | None:
    """The list would also answer with a model whose name merely begins so."""
    suffix = provider.batch_suffix
    listed = listed_model(provider.price_list, provider.listed_name + suffix) if suffix else None
    return listed if listed and listed.id.endswith(suffix) else None


def _at_length(price: Any, prompt_tokens: int) -> float:
    if isinstance(price, TieredPrices):
        return float([price.base, *(tier.price for tier in price.tiers if prompt_tokens > tier.start)][-1])
    return float(price)

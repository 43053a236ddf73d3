"""Look a model's rates up in the genai-prices package, or take them from the user's `--price`."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices

from ...engine.hosted.pricing import Rates, Route
from .provider import Provider
from .surcharges import batch_share_at, region_at

FAST_TIER_FACTOR = 2
"""The multiple of the live price that a faster tier is taken to cost where the list has no price for it."""

_ROUTE_CONDITIONS = {Route.FLEX: {"service_tier": "flex"}, Route.BATCH: {"processing": "batch"}}
"""How the list names the condition under which a route's prices apply."""
_OPENAI_USD_PER_THOUSAND_SEARCHES = 10
"""The fee of OpenAI's search tool. The list has it for other models, but not for those that are made to search."""
_A_PEAK_HOUR = 2
_AN_OFF_PEAK_HOUR = 12


def provider_at(url: str) -> str | None:
    """Return the id in genai-prices of the provider at this address."""
    region = region_at(url)
    if region:
        return region.price_list
    for provider in get_snapshot().providers:
        if re.match(provider.api_pattern, url):
            return provider.id
    return None


def listed_model(provider_id: str | None, name: str) -> ModelInfo | None:
    """Return the list's entry for this provider's model, if it has one."""
    if not provider_id:
        return None
    try:
        _, model = get_snapshot().find_provider_model(name, None, provider_id, None)
    except LookupError:
        return None
    return model


def nearest_listed_name(provider: Provider) -> str | None:
    """Return the listed name that the model's name may be a misspelling of."""
    names: list[str] = []
    for listed_provider in get_snapshot().providers:
        if listed_provider.id == provider.price_list:
            names += [model.id for model in listed_provider.models]
    matches = get_close_matches(provider.model.lower(), names, n=1, cutoff=0.8)
    if not matches:
        return None
    return matches[0]


class ListPrices:
    """One model's rates before any surcharge for its location."""

    def __init__(self, provider: Provider, users_price: Sequence[float] | None) -> None:
        """Find the model. `users_price` is in USD a million tokens of input, cached input and output."""
        self._provider = provider
        self.users_price = users_price
        self.entry = listed_model(provider.price_list, provider.listed_name)
        self._batch_entry = _separate_batch_entry(provider)
        self.discount = provider.discount
        """The share of the live price that flex and batch cost, where the list has no price for them."""
        if not provider.is_known:
            self.discount = batch_share_at(provider.url)

    def has_price_for(self, route: Route) -> bool:
        """Return whether the list has a price of its own for this route. Otherwise it would give the live price."""
        if route is Route.BATCH and self._batch_entry is not None:
            return True
        return self._condition_for(route, datetime.now(UTC)) is not None

    def search_fees_usd(self, searches: int) -> float:
        if not (searches and self.entry):
            return 0
        usd_per_thousand: Any = self.entry.get_prices(datetime.now(UTC)).web_searches_kcount
        if usd_per_thousand is None and self._provider.price_list == "openai":
            usd_per_thousand = _OPENAI_USD_PER_THOUSAND_SEARCHES
        return searches * _usd_at_length(usd_per_thousand or 0, prompt_tokens=0) / 1000

    def rates(
        self,
        billed_route: Route,
        sent_route: Route,
        prompt_tokens: int,
        minute: int,
        *,
        at_peak: bool = False,
        tier: str | None = None,
    ) -> Rates | None:
        """Return the rates of one call, or None if the model has no price.

        Args:
            billed_route: The route whose prices are charged.
            sent_route: The route that the call takes, whose cache rules set the price of writing.
            prompt_tokens: The prompt's length, since a long prompt can have higher rates.
            minute: When the call is made, in minutes since the Unix epoch.
            at_peak: Whether to give the rates of the dearest hours instead.
            tier: The faster service tier that serves the call, if any.
        """
        write_factor = 1.0
        caching = self._provider.routes.get(sent_route)
        if caching:
            write_factor = caching.write_factor

        factor = 1.0  # This applies where no price is listed for the route or the tier.
        if tier:
            factor = FAST_TIER_FACTOR
        elif billed_route is not Route.LIVE:
            factor = self.discount

        if self.users_price is not None:
            input_usd, cached_usd, output_usd = (usd * factor for usd in self.users_price)
            return Rates(input_usd, cached_usd, input_usd * write_factor, output_usd)
        if self.entry is None:
            return None

        moment = self._moment_to_look_up(minute, at_peak=at_peak)
        condition = self._condition_for(billed_route, moment)
        if tier and {"service_tier": tier} in self._conditions_at(moment):
            condition = {"service_tier": tier}

        if billed_route is Route.BATCH and self._batch_entry:
            prices = self._batch_entry.get_prices(moment)
            factor = 1
        else:
            prices = self.entry.get_prices(moment, condition)
        if condition:
            factor = 1
        return self._as_rates(prices, prompt_tokens, factor, write_factor)

    def _as_rates(self, prices: Any, prompt_tokens: int, factor: float, write_factor: float) -> Rates | None:
        """Turn the list's prices into rates. Where it has none for the cache, they follow from that of the input."""

        def usd(price: Any) -> float | None:
            if price is None:
                return None
            return _usd_at_length(price, prompt_tokens) * factor

        input_usd = usd(prices.input_mtok)
        output_usd: float | None = 0
        if self._provider.bills_output:
            output_usd = usd(prices.output_mtok)
        if input_usd is None or output_usd is None:
            return None

        cached_usd = usd(prices.cache_read_mtok)
        if cached_usd is None:
            cached_usd = input_usd

        if write_factor >= 2:  # Only a cache that lasts an hour costs so much to write.
            written_usd = usd(prices.cache_write_1h_mtok)
        else:
            written_usd = usd(prices.cache_write_mtok)
        return Rates(input_usd, cached_usd, written_usd or input_usd * write_factor, output_usd)

    def _moment_to_look_up(self, minute: int, *, at_peak: bool) -> datetime:
        if at_peak:
            moment = datetime.now(UTC)
        else:
            moment = datetime.fromtimestamp(60 * minute, UTC)

        is_peak = self._provider.is_peak
        if is_peak is None:
            return moment
        # The list knows peak hours but not weekends, so it is shown an hour of the right kind.
        if at_peak or is_peak(moment):
            return moment.replace(hour=_A_PEAK_HOUR)
        return moment.replace(hour=_AN_OFF_PEAK_HOUR)

    def _conditions_at(self, moment: datetime) -> list[Any]:
        """Return the conditions, such as a route or a tier, for which the list has prices of their own."""
        if self.entry is None:
            return []
        variants = self.entry.price_variants or ()
        return [variant.when for variant in variants if not variant.constraint or variant.constraint.active(moment)]

    def _condition_for(self, route: Route, moment: datetime) -> dict[str, str] | None:
        """Return the condition under which the list has this route's prices, if it has them."""
        candidates = [_ROUTE_CONDITIONS.get(route)]
        if route is Route.FLEX and self._provider.flex_as_batch:
            candidates.append(_ROUTE_CONDITIONS[Route.BATCH])

        listed = self._conditions_at(moment)
        for condition in candidates:
            if condition in listed:
                return condition
        return None


def _separate_batch_entry(provider: Provider) -> ModelInfo | None:
    """Return the entry with the model's batch prices, where the list has them under a name of their own."""
    suffix = provider.batch_suffix
    if not suffix:
        return None
    entry = listed_model(provider.price_list, provider.listed_name + suffix)
    if entry and entry.id.endswith(suffix):  # The list also answers with a model whose name merely begins the same.
        return entry
    return None


def _usd_at_length(price: Any, prompt_tokens: int) -> float:
    """Return a listed price, which may have tiers by the length of the prompt."""
    if not isinstance(price, TieredPrices):
        return float(price)
    usd = price.base
    for tier in price.tiers:
        if prompt_tokens > tier.start:
            usd = tier.price
    return float(usd)

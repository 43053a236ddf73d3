"""A model's prices: the user's figures, or else those in genai-prices."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices

from ...engine.errors import UsageError
from ...engine.hosted.pricing import Rates, Route
from .provider import Provider

_CONTEXTS = {Route.FLEX: {"service_tier": "flex"}, Route.BATCH: {"processing": "batch"}}
_DISCOUNT = 0.5
"""The share of the live price that flex and batch routes cost, where no price is listed for them."""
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
    return next((provider.id for provider in get_snapshot().providers if re.match(provider.api_pattern, url)), None)


def listed_model(provider: str | None, name: str) -> ModelInfo | None:
    try:
        return get_snapshot().find_provider_model(name, None, provider, None)[1] if provider else None
    except LookupError:
        return None


class Prices:
    def __init__(self, provider: Provider, given: Sequence[float] | None) -> None:
        if given is not None and (len(given) != 3 or not all(0 <= usd < math.inf for usd in given)):
            raise UsageError("--price takes three figures in USD a million tokens, such as 0.1,0.01,0.5.")
        self.listed, self._given = listed_model(provider.price_list, provider.model), given
        self._is_peak, self._flex_as_batch = provider.is_peak, provider.flex_as_batch
        self._bills_output = provider.bills_output

    def lists(self, route: Route) -> bool:
        """Whether the list has a price for this route. Asked for one that it lacks, it gives the live price."""
        return self._context(route, datetime.now(UTC)) is not None

    def rates(self, route: Route, prompt_tokens: int, write_factor: float, when: datetime | None) -> Rates | None:
        """The rates at that time, or without one at peak hours."""
        factor = 1 if route is Route.LIVE else _DISCOUNT
        if self._given is not None:
            plain, cached, output = (usd * factor for usd in self._given)
            return Rates(plain, cached, plain * write_factor, output)
        if self.listed is None:
            return None
        moment = when or datetime.now(UTC)
        if self._is_peak:  # The list knows hours but not weekends, so it is shown an hour of the right kind.
            moment = moment.replace(hour=_PEAK_HOUR if when is None or self._is_peak(when) else _OFF_PEAK_HOUR)
        context = self._context(route, moment)
        prices = self.listed.get_prices(moment, context)

        def usd(name: str) -> float | None:
            price = getattr(prices, f"{name}_mtok")
            return None if price is None else _at_length(price, prompt_tokens) * (1 if context else factor)

        listed_plain, listed_output = usd("input"), usd("output") if self._bills_output else 0
        if listed_plain is None or listed_output is None:
            return None
        written = usd("cache_write_1h" if write_factor >= 2 else "cache_write") or listed_plain * write_factor
        read = usd("cache_read")
        return Rates(listed_plain, listed_plain if read is None else read, written, listed_output)

    def seconds_to_off_peak(self, now: datetime) -> float:
        moment = now
        while self._is_peak and (self._is_peak(moment) or self._is_peak(moment + _PEAK_MARGIN)):
            moment = moment.replace(second=0, microsecond=0) + timedelta(minutes=1)
        return (moment - now).total_seconds()

    def notes(self, asked: Route | None) -> list[str]:
        if self._given is not None:
            return ["Prices are from --price, and half of that on flex and batch."]
        if self.listed is None:
            return ["No price is known for this model; --price gives one."]
        notes = [f"Prices are those of {self.listed.id} in genai-prices {version('genai-prices')}."]
        if asked not in (None, Route.LIVE) and not self.lists(asked):
            notes.append(f"It lists no {asked} price, so half the live one is assumed.")
        if self._is_peak:
            notes.append("Weekday peak hours, 01-04 and 06-10 UTC, cost double; --off-peak waits them out.")
        if fate := _RETIRED.get(self.listed.id, "is deprecated" if self.listed.deprecated else None):
            notes.append(f"{self.listed.id} {fate}.")
        return notes

    def _context(self, route: Route, when: datetime) -> dict[str, str] | None:
        variants = (self.listed and self.listed.price_variants) or ()
        active = [variant.when for variant in variants if not variant.constraint or variant.constraint.active(when)]
        routes = [route, Route.BATCH] if route is Route.FLEX and self._flex_as_batch else [route]
        return next((_CONTEXTS[option] for option in routes if _CONTEXTS.get(option) in active), None)


def _at_length(price: Any, prompt_tokens: int) -> float:
    if isinstance(price, TieredPrices):
        return float([price.base, *(tier.price for tier in price.tiers if prompt_tokens > tier.start)][-1])
    return float(price)

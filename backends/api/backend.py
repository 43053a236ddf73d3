"""`ApiBackend`: a hosted model as the engine sees it. Making one needs no key, and makes no call."""

import json
import logging
import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from yarl import URL

from ...engine.backend import Permission, Tokenizer
from ...engine.decoding.estimates import estimated_tokens
from ...engine.errors import UsageError, unknown
from ...engine.hosted.model import HostedModel
from ...engine.hosted.pricing import Offer, Rates, Route
from ...engine.hosted.provider import HostedCall, Size
from ...engine.request import Reply, Request, Span
from .client import Client
from .endpoint import checked_url, is_loopback
from .errors import FAILED
from .prices import Prices
from .provider import Provider
from .rate_limits import RateLimiter
from .scoring import require_distinct_openings
from .settings import RequestSettings
from .tokens import TokenCounter

log = logging.getLogger(__name__)


class ApiBackend:
    capacity = 64
    model_class = HostedModel
    tokenizer_is_native = False

    def __init__(
        self,
        provider: Provider,
        name: str,
        *,
        base_url: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
        thinking: bool = False,
        tokenizer: str | None = None,
        tokenizer_revision: str | None = None,
        max_model_len: int | None = None,
        route: str = "auto",
        price: Sequence[float] | None = None,
        off_peak: bool = False,
        batch_hit_rate: float | None = None,
        rpm: float | None = None,
        tpm: float | None = None,
        queue_tokens: int | None = None,
        poll_seconds: float = 30,
        timeout: float | None = None,
    ) -> None:
        _require_positive(rpm=rpm, tpm=tpm, queue_tokens=queue_tokens, poll_seconds=poll_seconds, timeout=timeout)
        url = checked_url(base_url or os.environ.get(provider.url_variable) or provider.default_url)
        url = url.removesuffix(provider.version_path)
        self._provider = provider = provider.for_model(name, url)
        self.least_output_tokens, self.keeps_limits = provider.least_output_tokens, provider.first_party
        extra = _as_json(extra_body or {})
        self.identity: dict[str, Any] = {"backend": provider.name, "name": provider.model, "endpoint": url}
        self.identity |= {field: value for field, value in {"extra_body": extra, "thinking": thinking}.items() if value}

        known_to_tiktoken = provider.first_party and provider.name == "openai"
        self._counter = TokenCounter(name if known_to_tiktoken else None, tokenizer, tokenizer_revision)
        self.pins = {"base_url": url, **self._counter.pins}
        # Only a tokenizer that the user named may shape prompts, which must not change when a download fails.
        self.tokenizer: Tokenizer | None = self._counter.given
        self._max_model_len = max_model_len
        self._vetted_choices: Sequence[str] = ()

        self._prices = Prices(provider, price)
        if provider.first_party and self._prices.listed is None and price is None:
            log.warning("%s is not in the price list; check the name, or give --price.", name)
        self._rates = lru_cache(maxsize=16_384)(self._look_up)
        self.offers = self._offers(batch_hit_rate)
        self.route = self._route(route, priced=price is not None)
        self._off_peak = off_peak
        if off_peak and not provider.is_peak:
            log.warning("%s costs the same at all hours, so --off-peak does nothing for it.", name)

        self._settings = RequestSettings(provider, extra, thinking=thinking)
        self._client = Client(provider, self._settings, RateLimiter(rpm, tpm, provider.rate_limit_header), timeout)
        self.batches = provider.batches(self._client, queue_tokens, poll_seconds) if provider.batches else None

    @property
    def context_limit(self) -> int | None:
        """The listed limit counts only if tokens are counted exactly. Otherwise the provider refuses, for free."""
        listed = self._prices.listed
        return self._max_model_len or (listed.context_window if listed and not self.tokens_estimated else None)

    @property
    def tokens_estimated(self) -> bool:
        return self._counter.estimated

    @property
    def assumptions(self) -> list[str]:
        notes = [self._counter.note, *self._prices.notes(self.route)]
        if self._settings.must_reason:
            notes.append(f"{self._provider.model} cannot stop reasoning, so the output above includes room for that.")
        return notes

    @property
    def reasons(self) -> bool:
        return self._settings.reasons

    @property
    def samples_by_default(self) -> bool:
        return self._settings.samples_by_default

    @property
    def most_output_tokens(self) -> int | None:
        return self._provider.most_output_tokens

    async def start(self) -> None:
        self._client.open()

    async def complete(self, call: HostedCall) -> Reply:
        return await self._client.complete(call)

    async def close(self) -> None:
        await self._client.close()

    def vet(self, request: Request) -> None:
        self._provider.vet(request)
        if request.choices:
            self._settings.require_scoring()
            if request.choices != self._vetted_choices:
                require_distinct_openings(request.choices, self._counter.tokenizer)
                self._vetted_choices = request.choices
        self._settings.require_room(request)

    def wrong_in_format_1(self, request: Request, reply: Reply) -> bool:
        """Whether a reply of that format is no answer to this request, so that it must be asked again."""
        tokens = sum(estimated_tokens(part) for message in request.messages for part in message.parts)
        return bool(
            FAILED.search(reply.finish_reason)
            or self._provider.misread_in_format_1(request)
            or self._client.truncation.was_truncated(request, reply, tokens)
        )

    def permissions(self, arguments: Mapping[str, Any]) -> list[Permission]:
        provider = self._provider
        variables = [name for name in provider.key_variables if os.environ.get(name)]
        if not (arguments.get("base_url") and variables):
            return []
        url = URL(address := checked_url(arguments["base_url"]).removesuffix(provider.version_path))
        own = (provider.default_url, os.environ.get(provider.url_variable) or provider.default_url)
        if is_loopback(url) or url.origin() in (URL(checked_url(text)).origin() for text in own):
            return []
        return [Permission(f"--base-url {address}", f"send {variables[0]} to {url.origin()}", self.identity["backend"])]

    def vet_schema(self, schema: str) -> None:
        self._settings.schema_fields(schema)

    def size(self, span: Span, *, opening: bool) -> Size:
        tokens, most = self._counter.size(span, opening=opening)
        extra = self.identity.get("extra_body") if opening else None  # Schemas and tools are read as prompt.
        return Size(tokens, most + (len(json.dumps(extra)) if extra else 0))

    def rates(self, route: Route, prompt_tokens: int, at: float | None = None) -> Rates | None:
        moment = at or datetime.now(UTC).timestamp() + self.closed_seconds()
        return self._rates(route, route, prompt_tokens, int(moment // 60), peak=False)

    def top_rates(self, route: Route, prompt_tokens: int) -> Rates | None:
        """A flex call may be served, and billed, as a live one."""
        billed = route if route is Route.BATCH and self.offers[route].confirmed else Route.LIVE
        return self._rates(billed, route, prompt_tokens, int(time.time() // 60), peak=True)

    def closed_seconds(self) -> float:
        return self._prices.seconds_to_off_peak(datetime.now(UTC)) if self._off_peak else 0

    def paced(self, call: HostedCall) -> AbstractAsyncContextManager[None]:
        return self._client.rate_limiter.paced(self._client.expected_tokens(call))

    def _look_up(self, billed: Route, sent: Route, prompt_tokens: int, minute: int, *, peak: bool) -> Rates | None:
        when = None if peak else datetime.fromtimestamp(60 * minute, UTC)
        return self._prices.rates(billed, prompt_tokens, self._write_factor(sent), when)

    def _write_factor(self, route: Route) -> float:
        caching = self._provider.routes.get(route)
        return caching.write_factor if caching else 1

    def _offers(self, batch_hit_rate: float | None) -> dict[Route, Offer]:
        if batch_hit_rate is not None and not 0 <= batch_hit_rate <= 1:
            raise UsageError(f"--batch-hit-rate is a share from 0 to 1, not {batch_hit_rate}.")
        offers, prices = {}, self._prices
        for route, caching in self._provider.routes.items():
            if route is Route.BATCH and caching and batch_hit_rate is not None:
                caching = replace(caching, hit_rate=batch_hit_rate)
            offered = prices.lists(route) or (route is Route.BATCH and prices.listed is None)
            offers[route] = Offer(caching, confirmed=route is Route.LIVE or (offered and self._provider.first_party))
        return offers

    def _route(self, name: str, *, priced: bool) -> Route | None:
        if name == "auto":
            return None
        if name not in list(Route):
            raise unknown("route", name, ["auto", *map(str, Route)])
        route = Route(name)
        unlisted = self._provider.first_party and self._prices.listed and not (priced or self._prices.lists(route))
        if route not in self.offers or (route is Route.FLEX and unlisted):
            others = " or ".join(route for route, offer in self.offers.items() if offer.confirmed)
            raise UsageError(f"{self._provider.model} has no {route} route; use --route {others}.")
        return route


def _require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise UsageError(f"--{name.replace('_', '-')} must be above 0, not {value:g}.")


def _as_json(body: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(body, allow_nan=False, ensure_ascii=False).encode()))
    except (TypeError, ValueError) as error:
        raise UsageError(f"--extra-body must be JSON ({error}).") from None

"""`ApiBackend`: a hosted model as the engine sees it, and its live calls. Making one needs no key or network."""

import asyncio
import json
import logging
import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from ...engine.backend import Permission, Tokenizer
from ...engine.errors import ContextOverflowError, FanshotError, RequestError, UsageError
from ...engine.hosted.faults import (
    DeniedError,
    MissingError,
    RefusedError,
    ThrottledError,
    TransientError,
    UnclearDenialError,
)
from ...engine.hosted.model import HostedModel
from ...engine.hosted.pricing import Route
from ...engine.hosted.provider import HostedCall, Size, Terms
from ...engine.message import Span
from ...engine.request import REASONING_CEILING_TOKENS, Reply, Request, replace_reply
from ...engine.wording import printable
from .client import HttpClient, encode
from .connection import Connection
from .documents import Document, at, count_at, merged, without
from .errors import FAILED, ErrorResponse, NoSuchCallError, RejectedError, StrangeReplyError, not_an_api
from .inline_reasoning import InlineReasoning
from .masking import masked
from .prices import Prices
from .provider import Provider
from .rate_limits import RateLimiter
from .rejections import asks_for_a_lower_limit, blame
from .settings import RequestSettings
from .surcharges import fast_tier_in, most_web_searches
from .tokens import TokenCounter, require_distinct_openings
from .truncation import TruncationCheck

log = logging.getLogger(__name__)

_QUEUE_SECONDS = {Route.LIVE: 660, Route.FLEX: 900}
"""DeepSeek may hold a call for ten minutes before it begins, and a flex tier for fifteen."""
_SLOWEST_TOKENS_A_SECOND = 10
_NOT_BESIDE_A_CACHE = {"tools", "toolConfig", "tool_config"}
"""Gemini refuses these in a request that names an explicit cache."""
_REPLY_FIELDS = {"choices", "content", "candidates", "output", "usage", "usageMetadata", "promptFeedback"}
"""Even a broken reply of any provider has one of these."""
_MOST_STRANGE_REPLIES = 3
"""So many before the first real reply show that the address is wrong. Fewer may be a proxy's passing fault."""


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
        headers: Mapping[str, str] | None = None,
        header_names: Sequence[str] = (),
        thinking: bool = False,
        drop_settings: bool = False,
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
        self._entry, url = provider, provider.address(base_url)
        provider, extra = provider.for_model(name, url), _as_json(extra_body or {})
        if extra.keys() & _NOT_BESIDE_A_CACHE:
            provider = replace(provider, explicit_caching=None)
        self.identity: dict[str, Any] = {"backend": provider.name, "name": provider.model, "endpoint": url}
        self.identity |= {field: value for field, value in {"extra_body": extra, "thinking": thinking}.items() if value}

        known_to_tiktoken = provider.first_party and provider.name == "openai"
        self._counter = TokenCounter(name if known_to_tiktoken else None, tokenizer, tokenizer_revision)
        self._connection = Connection(headers or {}, header_names, timeout)
        self.pins: dict[str, Any] = {"base_url": url, **self._counter.pins}
        if self._connection.header_names:
            self.pins["header_names"] = self._connection.header_names
        # Only a tokenizer that the user named may shape prompts, which must not change when a download fails.
        self.tokenizer: Tokenizer | None = self._counter.given
        self._max_model_len, self._drops_settings = max_model_len, drop_settings
        self._vetted_choices: Sequence[str] = ()

        self._prices_of = partial(
            Prices, given=price, batch_hit_rate=batch_hit_rate, off_peak=off_peak, extra_body=extra
        )
        self._settings_of = partial(RequestSettings, extra_body=extra, thinking=thinking)
        self._adopt(provider)
        self.route = self._prices.route_named(route)
        self._rate_limiter = RateLimiter(rpm, tpm, provider.rate_limit_headers)
        self._truncation = TruncationCheck(first_party=provider.first_party)
        self.was_shortened = self._truncation.was_shortened
        self._timeout = timeout
        self._has_replied = False
        self._strange_replies = 0
        self.batches = provider.batches(self, queue_tokens, poll_seconds) if provider.batches else None
        self.caches = provider.caches(self) if provider.caches and provider.explicit_caching else None

    def _adopt(self, provider: Provider) -> None:
        """Set up all that depends on which model this is. A reply may show that it is another."""
        self.provider, self.keeps_limits = provider, provider.first_party
        self._prices = prices = self._prices_of(provider)
        self.offers, self.rates, self.top_rates = prices.offers, prices.rates, prices.top_rates
        self.full_rates = prices.full_rates
        self.closed_seconds = prices.closed_seconds
        self._last_terms = ("", Terms())
        self.settings = self._settings_of(provider)
        self._inline_reasoning = InlineReasoning(self.settings)

    @property
    def least_output_tokens(self) -> int:
        return self.settings.least_output_tokens

    @property
    def most_output_tokens(self) -> int | None:
        return self.settings.most_output_tokens

    @property
    def context_limit(self) -> int | None:
        """The listed limit counts only if tokens are counted exactly. Otherwise the provider refuses, for free."""
        listed = self._prices.listed
        return self._max_model_len or (listed.context_window if listed and not self.tokens_estimated else None)

    @property
    def tokens_estimated(self) -> bool:
        return self._counter.tokenizer is None

    @property
    def assumptions(self) -> list[str]:
        notes = [self._counter.note, *self._prices.notes(self.route)]
        if self.settings.must_reason:
            notes.append(f"{self.provider.model} cannot stop reasoning, so the output above includes room for that.")
        return notes

    @property
    def reasons(self) -> bool:
        return self.settings.reasons

    @property
    def is_named_at_start(self) -> bool:
        return self.provider.description_url is not None

    @property
    def samples_by_default(self) -> bool:
        return self.settings.samples_by_default

    def vet(self, request: Request) -> None:
        self.settings.vet(request)
        if request.choices:
            self.settings.scoring_fields()
            if request.choices != self._vetted_choices:
                require_distinct_openings(request.choices, self._counter.tokenizer)
                self._vetted_choices = request.choices

    def unsupported(self, request: Request) -> Mapping[str, str]:
        return {} if self._drops_settings else self.settings.unsupported(request)

    def remember(self, dropped: Collection[str]) -> None:
        self.settings.remember(dropped)

    def format_1_options(self, recorded: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        """That format's runs dropped settings. To leave one out now would change their keys."""
        return {} if self._drops_settings else {"drop_settings": True}

    def wrong_in_format_1(self, request: Request, reply: Reply) -> bool:
        """Whether a reply of that format is no answer to this request, so that it must be asked again."""
        return bool(FAILED.search(reply.finish_reason) or self.provider.misread_in_format_1(request))

    def wrong_in_format_2(self, request: Request, reply: Reply) -> bool:
        """Whether a reply of format 1 or 2 answers another request than this one, so that it must be asked again."""
        return self.was_shortened(request, reply) or self.provider.misread_in_format_2(request, reply)

    def permissions(self, arguments: Mapping[str, Any]) -> list[Permission]:
        return self._connection.permissions(self._entry, arguments.get("base_url"))

    def vet_schema(self, schema: str) -> None:
        self.settings.vet_schema(schema)

    def endpoint_of(self, request: Request) -> str | None:
        return self.settings.endpoint_of(request)

    def size(self, span: Span, *, opening: bool) -> Size:
        return self._counter.size(span, opening=opening)

    def terms(self, request: Request) -> Terms:
        """Those of the last request are kept, since requests in a row mostly have the same settings."""
        if any(message.extras_json for message in request.messages):
            return self._terms_of(request)
        if request.settings_json != self._last_terms[0]:
            self._last_terms = (request.settings_json, self._terms_of(request))
        return self._last_terms[1]

    def _terms_of(self, request: Request) -> Terms:
        """The settings are measured as written and as translated, so no field of either can be left out."""
        fields = self.settings.fields(request)
        as_written = len(request.settings_json) + len(encode(self.settings.extra))
        setting_bytes = max(as_written, len(encode(fields)))
        tier = fast_tier_in(fields)
        if tier is None and "service_tier" in self.provider.host_fields:
            tier = fast_tier_in(request.json_setting("host_fields"))
        searches = most_web_searches(fields, self.provider.model)
        terms = Terms(setting_bytes, self._prices.tier_factor(tier), searches, self._prices.search_fees_usd(searches))
        if self.batches is None:
            return terms
        if self.provider.maker == "xai" and self.reasons:
            terms = replace(terms, uncapped_tokens=REASONING_CEILING_TOKENS)
        obstacle = self.batches.obstacle(request, fields)
        return replace(terms, batch_obstacle=obstacle, batch_group=self.batches.group(fields))

    # Live calls

    async def start(self) -> None:
        self._connection.open(self.provider, self.explain)
        self._rate_limiter.open()
        self._first_with_stops = asyncio.Lock()
        if self.provider.description_path:
            await self._read_description(self.provider.description_path)

    async def _read_description(self, path: str) -> None:
        """Learn what the model's name does not tell. If that fails, the first call will say what is wrong."""
        provider = self.provider
        try:
            description = await self._connection.get_at(provider.description_url or provider.url, path)
        except FanshotError as error:
            if provider.description_url:
                log.warning("The model behind %s is unknown, and so are its price and cache. %s", provider.model, error)
            return
        self.remember(provider.lacking(description))
        named = provider.after_description(description)
        if named is not provider:
            self._adopt(named)

    async def close(self) -> None:
        await self._connection.close()

    def paced(self, call: HostedCall) -> AbstractAsyncContextManager[None]:
        return self._rate_limiter.paced(self._expected_tokens(call))

    async def complete(self, call: HostedCall) -> Reply:
        """Make one attempt. Until it is known whether stop strings can be sent, calls with them go one at a time."""
        if call.request.stop and self.settings.sends_stops is None:
            async with self._first_with_stops:
                if self.settings.sends_stops is None:
                    return await self._complete(call)
        return await self._complete(call)

    async def _complete(self, call: HostedCall) -> Reply:
        (body, dropped), sent_at = self.body(call), time.monotonic()
        sent_stops = bool(self.settings.sends_stops) and "stop" in body
        try:
            with self.completion_errors(dropped, call.request.endpoint, call.request.settings):
                reply = self.read(await self._post(call, body, dropped))
        except ThrottledError as error:
            self._rate_limiter.throttled(sent_at, error.wait_seconds)
            raise
        except StrangeReplyError as error:
            self._strange_replies += 1
            if self._strange_replies >= _MOST_STRANGE_REPLIES and not self._has_replied:
                raise not_an_api(str(error)) from None
            raise
        self._has_replied = True
        self._rate_limiter.succeeded()
        if reply.prompt_tokens is not None:
            cached, output, expected = reply.cached_tokens or 0, reply.output_tokens or 0, self._expected_tokens(call)
            used = self.provider.rate_limited_tokens(reply.prompt_tokens, cached, call.max_tokens, output)
            self._rate_limiter.use({meter: used[meter] - tokens for meter, tokens in expected.items()})
        # A compatible server may ignore the tier that it was asked for.
        route = reply.route or (call.route if self.provider.first_party else Route.LIVE).value
        reply = replace_reply(reply, key=call.key, route=route, dropped_settings=",".join(sorted(dropped)) or None)
        shortened = await self._truncation.error(call, reply, self._ask_if_free)
        failure = shortened or self._inline_reasoning.check_stops(call.request, reply, sent_stops)
        if failure:
            failure.billed = reply
            raise failure
        return reply

    async def _ask_if_free(self, call: HostedCall) -> Reply | None:
        """Make a call that no row needs. It has no reservation, so a model with a price is not asked."""
        if self.top_rates(Route.LIVE, 0) is not None:
            return None
        body, dropped = self.body(call)
        return self.read(await self._post(call, body, dropped))

    async def _post(self, call: HostedCall, body: Document, dropped: Collection[str]) -> Document:
        """If fanshot's own output ceiling is too high for the model or its context, ask again with no limit."""
        seconds = self._timeout or _QUEUE_SECONDS[call.route] + call.max_tokens / _SLOWEST_TOKENS_A_SECOND
        provider = self.settings.provider_for(call.request)
        url = self.http.url(provider.path_of(call.request.endpoint))
        headers = provider.call_headers(call)
        post = partial(
            self.http.json, "POST", url, headers=headers, seconds=seconds, on_headers=self._rate_limiter.learn
        )
        try:
            return await post(body)
        except (ContextOverflowError, RejectedError) as error:
            too_high = isinstance(error, ContextOverflowError) or asks_for_a_lower_limit(error, dropped)
            if call.request.endpoint or not (call.open_ended and too_high and provider.limit_fields):
                raise
        return await post(reduce(without, provider.limit_fields, body))

    def _expected_tokens(self, call: HostedCall) -> dict[str, int]:
        return self.provider.rate_limited_tokens(call.prompt_tokens, call.breakpoint_tokens, call.max_tokens, 0)

    # What live calls and batches share

    @property
    def http(self) -> HttpClient:
        return self._connection.http

    def body(self, call: HostedCall) -> tuple[Document, Collection[str]]:
        """The request's body, and the settings that were dropped from it."""
        limit, fields, dropped = self.settings.choose(call)
        if limit != call.max_tokens:
            call = replace(call, request=call.request.with_max_tokens(limit))
        return merged(self.settings.provider_for(call.request).body(call, dropped), fields), dropped

    def read(self, document: Any, *, in_batch: bool = False) -> Reply:
        if (error := at(document, "error")) and not at(document, "choices"):  # Gateways send errors with a 200.
            raise self.explain(ErrorResponse(count_at(error, "code") or 500, error))
        try:
            reply = _without_impossible_counts(self._connection.without_key(self.provider.reply(document)))
        except TransientError as error:
            if document and isinstance(document, dict) and not document.keys() & _REPLY_FIELDS:
                raise StrangeReplyError(str(error)) from None
            error.args = (printable(masked(str(error), self._connection.secrets)),)  # It may quote the response.
            raise
        if (served := self.provider.after_reply(document)) is not self.provider:
            self._adopt(served)
        reply = self._prices.with_surcharges(reply, document, in_batch=in_batch)
        return self._inline_reasoning.with_open_reasoning(reply)

    def explain(self, response: ErrorResponse) -> FanshotError:
        return self.provider.errors.explain(response, self._connection.secrets, self._connection.advice(self.provider))

    @contextmanager
    def completion_errors(
        self, dropped: Collection[str], endpoint: str | None, sent: Collection[str]
    ) -> Iterator[None]:
        """A rejection may be a setting's fault. A missing thing is the model, unless it may be the endpoint."""
        try:
            yield
        except RejectedError as error:
            if not endpoint and (other := self.provider.after_rejection(error.response)):
                if other is not self.provider:
                    self._adopt(other)
                raise RefusedError(str(error), wait_seconds=0) from None
            raise blame(self.settings, error, dropped, sent) from None
        except MissingError as error:
            raise (RequestError(str(error)) if endpoint else self.unknown_model(error)) from None

    def unknown_model(self, error: MissingError) -> UsageError:
        provider = self.provider
        also = "" if provider.is_own(provider.url) else " and the base URL"
        also += ", and that it takes batches" if self.route is Route.BATCH else ""
        advice = f"Unknown model {provider.model!r} at {provider.url}; check the name{also}."
        said = str(error)
        if isinstance(error, NoSuchCallError) or "model" in said.lower():
            return DeniedError(advice, said)
        return UnclearDenialError(advice, said)  # What is missing may be a row's file, or a host for its image.


def _without_impossible_counts(reply: Reply) -> Reply:
    """Counts that cannot be true are not priced. A prompt is never free, so 0 means that the server did not count."""
    parts = (reply.cached_tokens or 0) + (reply.cache_write_tokens or 0)
    if reply.prompt_tokens and parts <= reply.prompt_tokens:
        return reply
    return replace_reply(reply, prompt_tokens=None, cached_tokens=None, cache_write_tokens=None)


def _require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise UsageError(f"--{name.replace('_', '-')} must be above 0, not {value:g}.")


def _as_json(body: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(body, allow_nan=False, ensure_ascii=False).encode()))
    except (TypeError, ValueError) as error:
        raise UsageError(f"--extra-body must be JSON ({error}).") from None

"""The client for one model at one provider: sends a request, and turns the response into a reply or an error."""

import asyncio
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from ...engine.errors import ContextOverflowError, FanshotError, UsageError
from ...engine.hosted.faults import MissingError, ThrottledError
from ...engine.hosted.pricing import Route
from ...engine.hosted.provider import HostedCall
from ...engine.request import Reply, amended
from .documents import Document, at, count_at, merged, without
from .endpoint import read_key
from .errors import ErrorResponse, RejectedError
from .provider import Provider
from .rate_limits import RateLimiter
from .settings import RequestSettings
from .tokens import TruncationCheck
from .transport import Transport

_QUEUE_SECONDS = {Route.LIVE: 660, Route.FLEX: 900}
"""DeepSeek may hold a call for ten minutes before it begins, and a flex tier for fifteen."""
_SLOWEST_TOKENS_A_SECOND = 10
_LIMIT_TOO_HIGH = r"max_?(completion_|output_?|new_)?tokens.*(too large|at most|less than|<=|range)|request too large"


class Client:
    def __init__(
        self, provider: Provider, settings: RequestSettings, rate_limiter: RateLimiter, timeout: float | None
    ) -> None:
        self.provider, self.settings, self.rate_limiter = provider, settings, rate_limiter
        self.truncation = TruncationCheck(first_party=provider.first_party)
        self._timeout, self._key = timeout, ""
        self._transport: Transport | None = None

    @property
    def transport(self) -> Transport:
        assert self._transport is not None, "the backend has not been started"
        return self._transport

    def open(self) -> None:
        provider = self.provider
        self.rate_limiter.open()
        self._first_with_stops = asyncio.Lock()
        self._key = read_key(provider.key_variables, required=provider.url == provider.default_url)
        self._transport = Transport(provider.url, provider.headers(self._key), self.explain, self._timeout)
        self._completions = self._transport.url(provider.path)

    async def close(self) -> None:
        if transport := self._transport:
            self._transport = None
            await transport.close()

    def body(self, call: HostedCall) -> tuple[Document, Collection[str]]:
        """The request's body, and the settings that were dropped from it."""
        chosen = self.settings.choose(call.request)
        return merged(self.provider.body(call, chosen.dropped), chosen.fields), chosen.dropped

    def expected_tokens(self, call: HostedCall) -> dict[str, int]:
        return self.provider.rate_limited_tokens(call.prompt_tokens, call.breakpoint_tokens, call.max_tokens, 0)

    async def complete(self, call: HostedCall) -> Reply:
        """Make one attempt. Until it is known whether stop strings can be sent, calls with them go one at a time."""
        if call.request.stop and self.settings.sends_stops is None:
            async with self._first_with_stops:
                if self.settings.sends_stops is None:
                    return await self._complete(call)
        return await self._complete(call)

    async def _complete(self, call: HostedCall) -> Reply:
        (body, dropped), max_tokens, sent_at = self.body(call), call.max_tokens, time.monotonic()
        sent_stops = bool(self.settings.sends_stops) and "stop" in body
        try:
            with self.completion_errors(dropped):
                reply = self.read(await self._post(call, body))
        except ThrottledError as error:
            self.rate_limiter.throttled(sent_at, error.wait_seconds)
            raise
        self.rate_limiter.succeeded()
        if reply.prompt_tokens is not None:
            used = self.provider.rate_limited_tokens(
                reply.prompt_tokens, reply.cached_tokens or 0, max_tokens, reply.output_tokens or 0
            )
            self.rate_limiter.use({meter: used[meter] - tokens for meter, tokens in self.expected_tokens(call).items()})
        # A compatible server may ignore the tier that it was asked for.
        route = reply.route or (call.route if self.provider.first_party else Route.LIVE).value
        reply = amended(reply, key=call.key, route=route, dropped_settings=",".join(sorted(dropped)) or None)
        if failure := self._truncation_error(call, reply) or self.settings.check_stops(call.request, reply, sent_stops):
            failure.billed = reply
            raise failure
        return reply

    async def _post(self, call: HostedCall, body: Document) -> Document:
        """If fanshot's own output ceiling is too high for the model or its context, ask again with no limit."""
        seconds = self._timeout or _QUEUE_SECONDS[call.route] + call.max_tokens / _SLOWEST_TOKENS_A_SECOND
        post = partial(
            self.transport.json, "POST", self._completions, seconds=seconds, on_headers=self.rate_limiter.learn
        )
        try:
            return await post(body)
        except (ContextOverflowError, RejectedError) as error:
            too_high = isinstance(error, ContextOverflowError) or error.response.matches(_LIMIT_TOO_HIGH)
            if not (call.open_ended and too_high and self.provider.limit_fields):
                raise
        return await post(reduce(without, self.provider.limit_fields, body))

    def _truncation_error(self, call: HostedCall, reply: Reply) -> ContextOverflowError | None:
        if not self.truncation.was_truncated(call.request, reply, call.prompt_tokens):
            return None
        return ContextOverflowError(
            f"The server read only {reply.prompt_tokens:,} of about {call.prompt_tokens:,} prompt tokens; "
            "raise its context length."
        )

    def read(self, document: Any) -> Reply:
        if (error := at(document, "error")) and not at(document, "choices"):  # Gateways send errors with a 200.
            raise self.explain(ErrorResponse(count_at(error, "code") or 500, error))
        return self.settings.with_open_reasoning(_without_impossible_counts(self.provider.reply(document)))

    def explain(self, response: ErrorResponse) -> FanshotError:
        return self.provider.errors.explain(response, self._key, self.provider.key_variables[0])

    @contextmanager
    def completion_errors(self, dropped: Collection[str]) -> Iterator[None]:
        """In a completion, a rejection may be a setting's fault, and a missing thing is the model."""
        try:
            yield
        except RejectedError as error:
            raise self.settings.blame(error, dropped) from None
        except MissingError as error:
            raise self.unknown_model(error) from None

    def unknown_model(self, error: MissingError) -> UsageError:
        provider = self.provider
        also = "" if provider.url == provider.default_url else " and the base URL"
        return UsageError(f"Unknown model {provider.model!r} at {provider.url}; check the name{also}. {error}")


def _without_impossible_counts(reply: Reply) -> Reply:
    """Counts that cannot be true are not priced. A prompt is never free, so 0 means that the server did not count."""
    parts = (reply.cached_tokens or 0) + (reply.cache_write_tokens or 0)
    if reply.prompt_tokens and parts <= reply.prompt_tokens:
        return reply
    return amended(reply, prompt_tokens=None, cached_tokens=None, cache_write_tokens=None)

"""`LiveCalls`: one attempt at a call on the live or the flex route. The engine retries it and pays for it."""

import asyncio
import time
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager

from ...engine.errors import ContextOverflowError
from ...engine.hosted.faults import ThrottledError
from ...engine.hosted.pricing import Route
from ...engine.hosted.protocol import HostedCall
from ...engine.reply import Reply, replace_reply
from .documents import Document, without
from .errors import RejectedError, StrangeReplyError, not_an_api
from .options import ApiOptions
from .rate_limits import RateLimiter
from .rejections import asks_for_a_lower_limit
from .remote_model import RemoteModel
from .truncation import TruncationCheck

_QUEUE_SECONDS = {Route.LIVE: 660, Route.FLEX: 900}
"""How long a call may wait before it begins. DeepSeek may hold one for ten minutes, and a flex tier for fifteen."""
_MIN_TOKENS_PER_SECOND = 10
_MAX_STRANGE_REPLIES = 3
"""So many before the first real reply show that the address is wrong. Fewer may be a proxy's passing fault."""


class LiveCalls:
    """Sends one model's live calls within the rate limits, and checks that the server read each prompt whole."""

    def __init__(self, remote: RemoteModel, options: ApiOptions) -> None:
        self._remote = remote
        self._timeout_seconds = options.timeout
        self._rate_limiter = RateLimiter(options.rpm, options.tpm, remote.provider.rate_limit_headers)
        self.truncation = TruncationCheck(first_party=remote.provider.first_party)
        self._has_replied = False
        self._strange_replies = 0

    def open(self) -> None:
        """Make what belongs to the running event loop."""
        self._rate_limiter.open()
        self._first_call_with_stops = asyncio.Lock()

    def paced(self, call: HostedCall) -> AbstractAsyncContextManager[None]:
        """Return a block that is entered once the rate limits allow this call."""
        return self._rate_limiter.paced(self._expected_tokens(call))

    async def complete(self, call: HostedCall) -> Reply:
        """Make one attempt. Until it is known whether stop strings can be sent, calls with them go one at a time."""
        if call.request.stop and self._remote.settings.sends_stops is None:
            async with self._first_call_with_stops:
                if self._remote.settings.sends_stops is None:
                    return await self._complete(call)
        return await self._complete(call)

    async def _complete(self, call: HostedCall) -> Reply:
        body, dropped = self._remote.body(call)
        sent_stops = bool(self._remote.settings.sends_stops) and "stop" in body
        reply = await self._exchange(call, body, dropped)
        self._correct_rate_limits(call, reply)

        dropped_settings = ",".join(sorted(dropped)) or None
        route = self._billed_route(call, reply)
        reply = replace_reply(reply, key=call.key, route=route, dropped_settings=dropped_settings)

        shortened = await self.truncation.error(call, reply, self._ask_if_free)
        failure = shortened or self._remote.inline_reasoning.check_stops(call.request, reply, sent_stops=sent_stops)
        if failure:
            failure.billed = reply
            raise failure
        return reply

    async def _exchange(self, call: HostedCall, body: Document, dropped: Collection[str]) -> Reply:
        """Send the body and read the response, and note whether the provider answered or throttled the call."""
        sent_at = time.monotonic()
        try:
            with self._remote.completion_errors(dropped, call.request.endpoint, call.request.settings):
                document = await self._send(call, body, dropped)
                reply = self._remote.read(document)
        except ThrottledError as error:
            self._rate_limiter.throttled(sent_at, error.wait_seconds)
            raise
        except StrangeReplyError as error:
            self._strange_replies += 1
            if self._strange_replies >= _MAX_STRANGE_REPLIES and not self._has_replied:
                raise not_an_api(str(error)) from None
            raise

        self._has_replied = True
        self._rate_limiter.succeeded()
        return reply

    async def _send(self, call: HostedCall, body: Document, dropped: Collection[str]) -> Document:
        """Post the body. If fanshot's own output ceiling is too high for the model, post it again with no limit."""
        provider = self._remote.settings.provider_for(call.request)
        http = self._remote.http
        url = http.url(provider.path_of(call.request.endpoint))
        seconds = self._timeout_seconds or _QUEUE_SECONDS[call.route] + call.max_tokens / _MIN_TOKENS_PER_SECOND
        options = {"headers": provider.call_headers(call), "seconds": seconds, "on_headers": self._rate_limiter.learn}

        try:
            return await http.json("POST", url, body, **options)
        except (ContextOverflowError, RejectedError) as error:
            is_too_high = isinstance(error, ContextOverflowError) or asks_for_a_lower_limit(error, dropped)
            can_omit_limit = call.open_ended and provider.limit_fields and not call.request.endpoint
            if not (is_too_high and can_omit_limit):
                raise

        for path in provider.limit_fields:
            body = without(body, path)
        return await http.json("POST", url, body, **options)

    async def _ask_if_free(self, call: HostedCall) -> Reply | None:
        """Make a call that no row needs. It has no reservation in the budget, so a model with a price is not asked."""
        if self._remote.prices.max_rates(Route.LIVE, 0) is not None:
            return None
        body, dropped = self._remote.body(call)
        return self._remote.read(await self._send(call, body, dropped))

    def _billed_route(self, call: HostedCall, reply: Reply) -> str:
        if reply.route:
            return reply.route
        if self._remote.provider.first_party:
            return call.route.value
        return Route.LIVE.value  # A compatible server may ignore the tier that it was asked for.

    def _expected_tokens(self, call: HostedCall) -> dict[str, int]:
        return self._remote.provider.rate_limited_tokens(
            prompt=call.prompt_tokens, cached=call.breakpoint_tokens, max_tokens=call.max_tokens, output=0
        )

    def _correct_rate_limits(self, call: HostedCall, reply: Reply) -> None:
        """Replace the estimate that the call took from the rate limits by the provider's own counts."""
        if reply.prompt_tokens is None:
            return
        expected = self._expected_tokens(call)
        used = self._remote.provider.rate_limited_tokens(
            prompt=reply.prompt_tokens,
            cached=reply.cached_tokens or 0,
            max_tokens=call.max_tokens,
            output=reply.output_tokens or 0,
        )
        self._rate_limiter.use({meter: used[meter] - expected[meter] for meter in expected})

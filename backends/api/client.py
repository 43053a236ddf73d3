"""One model at one provider: a request becomes a body, and what comes back becomes a reply or an error."""

import asyncio
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from ...engine.decoding.answers import has_reasoned, is_stopped_in_reasoning, separated
from ...engine.errors import ContextOverflowError, FanshotError, RequestError, UsageError
from ...engine.hosted.faults import MissingError, ThrottledError, TransientError
from ...engine.hosted.pricing import Route
from ...engine.hosted.provider import HostedCall
from ...engine.request import Reply, amended
from .dialect import Dialect
from .documents import Document, at, count_at, merged, without
from .endpoint import read_key
from .errors import Fault, RejectedError
from .limits import Limits
from .settings import Settings
from .shortening import PromptCounts
from .transport import Transport

_QUEUE_SECONDS = {Route.LIVE: 660, Route.FLEX: 900}
"""DeepSeek may hold a call for ten minutes before it begins, and a flex tier for fifteen."""
_SLOWEST_TOKENS_A_SECOND = 10
_LIMIT_TOO_HIGH = r"max_?(completion_|output_?|new_)?tokens.*(too large|at most|less than|<=|range)|request too large"


class Client:
    def __init__(self, dialect: Dialect, url: str, settings: Settings, limits: Limits, timeout: float | None) -> None:
        self.dialect, self.settings, self.limits = dialect, settings, limits
        self._url, self._timeout, self._key = url, timeout, ""
        self._transport: Transport | None = None
        self.counts = PromptCounts(first_party=dialect.first_party)
        self._opens_reasoning = dialect.always_reasons and not dialect.first_party
        """Whether the server's chat template may begin each reply inside a reasoning tag."""

    @property
    def transport(self) -> Transport:
        assert self._transport is not None, "the backend has not been started"
        return self._transport

    def open(self) -> None:
        dialect = self.dialect
        self.limits.open()
        self._first_with_stops = asyncio.Lock()
        self._key = read_key(dialect.key_variables, required=self._url == dialect.default_url)
        self._transport = Transport(self._url, dialect.headers(self._key), self.explain, self._timeout)
        self._completions = self._transport.url(dialect.path)

    async def close(self) -> None:
        if transport := self._transport:
            self._transport = None
            await transport.close()

    def body(self, call: HostedCall) -> tuple[Document, Collection[str]]:
        """With the settings that it had to do without."""
        chosen = self.settings.choose(call.request)
        return merged(self.dialect.body(call, chosen.dropped), chosen.fields), chosen.dropped

    def expected_tokens(self, call: HostedCall) -> dict[str, int]:
        return self.dialect.metered(call.prompt_tokens, call.breakpoint_tokens, call.max_tokens, 0)

    async def complete(self, call: HostedCall) -> Reply:
        """Reasoning that a stop string cut short can look like an answer, so one call first goes without them."""
        if call.request.stop and self.settings.sends_stops is None:
            async with self._first_with_stops:
                if self.settings.sends_stops is None:
                    return await self._complete(call)
        return await self._complete(call)

    async def _complete(self, call: HostedCall) -> Reply:
        (body, dropped), max_tokens, sent_at = self.body(call), call.max_tokens, time.monotonic()
        sent_stops = bool(self.settings.sends_stops) and "stop" in body
        try:
            with self.interpreting(dropped):
                reply = self.read(await self._post(call, body))
        except ThrottledError as error:
            self.limits.throttled(sent_at, error.wait_seconds)
            raise
        self.limits.succeeded()
        if reply.prompt_tokens is not None:
            used = self.dialect.metered(
                reply.prompt_tokens, reply.cached_tokens or 0, max_tokens, reply.output_tokens or 0
            )
            self.limits.use({meter: used[meter] - tokens for meter, tokens in self.expected_tokens(call).items()})
        # Another's server may ignore the tier that it was asked for.
        route = reply.route or (call.route if self.dialect.first_party else Route.LIVE).value
        reply = amended(reply, key=call.key, route=route, dropped_settings=",".join(sorted(dropped)) or None)
        if fault := self._spoilt(call, reply, sent_stops=sent_stops):
            fault.billed = reply
            raise fault
        return reply

    async def _post(self, call: HostedCall, body: Document) -> Document:
        """Where a ceiling of ours is too high for the model or its context, that lower limit takes its place."""
        seconds = self._timeout or _QUEUE_SECONDS[call.route] + call.max_tokens / _SLOWEST_TOKENS_A_SECOND
        post = partial(self.transport.json, "POST", self._completions, seconds=seconds, on_headers=self.limits.learn)
        try:
            return await post(body)
        except (ContextOverflowError, RejectedError) as error:
            too_high = isinstance(error, ContextOverflowError) or error.fault.matches(_LIMIT_TOO_HIGH)
            if not (call.open_ended and too_high and self.dialect.limit_fields):
                raise
        return await post(reduce(without, self.dialect.limit_fields, body))

    def _spoilt(self, call: HostedCall, reply: Reply, *, sent_stops: bool) -> RequestError | None:
        """Why a reply that looks whole is not the answer to this request."""
        if self.counts.was_shortened(call.request, reply, call.prompt_tokens):
            return ContextOverflowError(
                f"The server read only {reply.prompt_tokens:,} of about {call.prompt_tokens:,} prompt tokens; "
                "raise its context length."
            )
        if call.request.stop and (sent_stops or self.settings.sends_stops is None):
            if has_reasoned(split := separated(reply)):
                self.settings.sends_stops = False
            elif self.settings.sends_stops is None:
                self.settings.sends_stops = True
            if sent_stops and is_stopped_in_reasoning(split):
                return TransientError("A stop string ended the model's reasoning.", wait_seconds=0)
        return None

    def _with_open_reasoning(self, reply: Reply) -> Reply:
        """Where the template opens the tag, a reply that was cut before it closes it is all reasoning."""
        if has_reasoned(separated(reply)):
            self._opens_reasoning = "</think>" in reply.text and "<think>" not in reply.text
        elif self._opens_reasoning and reply.finish_reason == "length":
            return amended(reply, text="", reasoning=reply.text)
        return reply

    def read(self, document: Any) -> Reply:
        if (error := at(document, "error")) and not at(document, "choices"):  # Gateways send errors with a 200.
            raise self.explain(Fault(count_at(error, "code") or 500, error))
        return self._with_open_reasoning(_consistent(self.dialect.reply(document)))

    def explain(self, fault: Fault) -> FanshotError:
        return self.dialect.diagnosis.explain(fault, self._key, self.dialect.key_variables[0])

    @contextmanager
    def interpreting(self, dropped: Collection[str]) -> Iterator[None]:
        """Errors mean more when they answer a request for a completion."""
        try:
            yield
        except RejectedError as error:
            raise self.settings.blame(error, dropped) from None
        except MissingError as error:
            raise self.unknown_model(error) from None

    def unknown_model(self, error: MissingError) -> UsageError:
        also = "" if self._url == self.dialect.default_url else " and the base URL"
        return UsageError(f"Unknown model {self.dialect.model!r} at {self._url}; check the name{also}. {error}")


def _consistent(reply: Reply) -> Reply:
    """Counts that cannot be true are not priced. A prompt is never free, so 0 means that nobody counted."""
    parts = (reply.cached_tokens or 0) + (reply.cache_write_tokens or 0)
    if reply.prompt_tokens and parts <= reply.prompt_tokens:
        return reply
    return amended(reply, prompt_tokens=None, cached_tokens=None, cache_write_tokens=None)

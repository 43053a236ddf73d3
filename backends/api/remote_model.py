"""`RemoteModel`: turns requests into bodies and responses into replies, for live calls and batches alike."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ...engine.errors import FanshotError, RequestError, UsageError
from ...engine.hosted.faults import DeniedError, MissingError, RefusedError, TransientError, UnclearDenialError
from ...engine.hosted.pricing import Route
from ...engine.hosted.protocol import HostedCall
from ...engine.reply import Reply, replace_reply
from ...engine.wording import printable
from .client import HttpClient
from .connection import Connection
from .documents import Document, at, count_at, merged
from .errors import ErrorResponse, NoSuchCallError, RejectedError, StrangeReplyError
from .inline_reasoning import InlineReasoning
from .masking import masked
from .options import ApiOptions
from .prices import Prices
from .provider import Provider
from .rejections import learn_from_rejection
from .settings import RequestSettings

log = logging.getLogger(__name__)

_REPLY_FIELDS = {"choices", "content", "candidates", "output", "usage", "usageMetadata", "promptFeedback"}
"""Even a broken reply of any provider has one of these."""


class RemoteModel:
    """One model at one provider, with all that is known of it so far.

    A name does not always tell which model it is. When a response shows more, `provider`, `prices` and `settings` are
    replaced, so read them afresh at each use.
    """

    def __init__(self, provider: Provider, options: ApiOptions, extra_body: Document) -> None:
        """`provider` is already adapted to the model, and `extra_body` is that option as plain JSON values."""
        self._options = options
        self._extra_body = extra_body
        self.connection = Connection(options.headers or {}, options.header_names, options.timeout)
        self._adopt(provider)
        self.route = self.prices.route_named(options.route)
        """The route that the user chose, or None for `auto`."""

    def _adopt(self, provider: Provider) -> None:
        """Set up everything that depends on which model this is."""
        options = self._options
        self.provider = provider
        self.prices = Prices(
            provider, options.price, options.batch_hit_rate, off_peak=options.off_peak, extra_body=self._extra_body
        )
        self.settings = RequestSettings(provider, self._extra_body, thinking=options.thinking)
        self.inline_reasoning = InlineReasoning(self.settings)

    def _adopt_if_other(self, provider: Provider) -> None:
        if provider is not self.provider:
            self._adopt(provider)

    @property
    def http(self) -> HttpClient:
        return self.connection.http

    async def open(self) -> None:
        """Read the credentials, and the provider's description of the model if it has one."""
        self.connection.open(self.provider, self.explain)
        if self.provider.description_path:
            await self._read_description(self.provider.description_path)

    async def _read_description(self, path: str) -> None:
        """Learn what the model's name does not tell. If that fails, the first call will say what is wrong."""
        provider = self.provider
        try:
            description = await self.connection.get_at(provider.description_url or provider.url, path)
        except FanshotError as error:
            if provider.description_url:
                log.warning("The model behind %s is unknown, and so are its price and cache. %s", provider.model, error)
            return
        self.settings.remember(provider.settings_ruled_out(description))
        self._adopt_if_other(provider.after_description(description))

    def body(self, call: HostedCall) -> tuple[Document, Collection[str]]:
        """Return the call's body, and the names of the settings that were dropped from it."""
        settings = self.settings.for_call(call)
        if settings.max_tokens != call.max_tokens:
            call = replace(call, request=call.request.with_max_tokens(settings.max_tokens))
        provider = self.settings.provider_for(call.request)
        body = merged(provider.body(call, settings.dropped), settings.fields)
        return body, settings.dropped

    def read(self, document: Any, *, in_batch: bool = False) -> Reply:
        """Return the reply in a response that came with status 200, and learn from it.

        Raises:
            FanshotError: The response holds an error, or no answer.
        """
        error = at(document, "error")
        if error and not at(document, "choices"):  # Gateways send errors with status 200.
            raise self.explain(ErrorResponse(count_at(error, "code") or 500, error))

        reply = self._reply_in(document)
        reply = self.connection.without_key(reply)
        reply = _without_impossible_counts(reply)

        self._adopt_if_other(self.provider.after_reply(document))
        reply = self.prices.with_surcharges(reply, document, in_batch=in_batch)
        return self.inline_reasoning.with_open_reasoning(reply)

    def _reply_in(self, document: Any) -> Reply:
        try:
            return self.provider.reply(document)
        except TransientError as error:
            if document and isinstance(document, dict) and not document.keys() & _REPLY_FIELDS:
                raise StrangeReplyError(str(error)) from None
            error.args = (printable(masked(str(error), self.connection.secrets)),)  # It may quote the response.
            raise

    def explain(self, response: ErrorResponse) -> FanshotError:
        """Return the engine's error for an error response, with the credentials masked."""
        advice = self.connection.advice(self.provider)
        return self.provider.errors.explain(response, self.connection.secrets, advice)

    @contextmanager
    def completion_errors(
        self, dropped: Collection[str], endpoint: str | None, sent: Collection[str]
    ) -> Iterator[None]:
        """Learn from the error that one request raises inside this block, and raise what it means for the run.

        Args:
            dropped: The names of what the body left out.
            endpoint: The request's endpoint, or None for a conversation.
            sent: The settings that the body may have had.
        """
        try:
            yield
        except RejectedError as error:
            other_provider = self.provider.after_rejection(error.response)
            if other_provider and not endpoint:
                self._adopt_if_other(other_provider)
                raise RefusedError(str(error), wait_seconds=0) from None
            raise learn_from_rejection(self.settings, error, dropped, sent) from None
        except MissingError as error:
            if endpoint:  # The model may exist, and only lack this endpoint.
                raise RequestError(str(error)) from None
            raise self.unknown_model(error) from None

    def unknown_model(self, error: MissingError) -> UsageError:
        """Return the error that tells the user to check the model's name."""
        provider = self.provider
        to_check = "the name"
        if not provider.is_own(provider.url):
            to_check += " and the base URL"
        if self.route is Route.BATCH:
            to_check += ", and that it takes batches"
        advice = f"Unknown model {provider.model!r} at {provider.url}; check {to_check}."

        said = str(error)
        if isinstance(error, NoSuchCallError) or "model" in said.lower():
            return DeniedError(advice, said)
        return UnclearDenialError(advice, said)  # What is missing may be a row's file, or a host for its image.


def _without_impossible_counts(reply: Reply) -> Reply:
    """Remove prompt counts that cannot be true, so that they are not priced. A count of 0 means none was made."""
    cache_tokens = (reply.cached_tokens or 0) + (reply.cache_write_tokens or 0)
    if reply.prompt_tokens and cache_tokens <= reply.prompt_tokens:
        return reply
    return replace_reply(reply, prompt_tokens=None, cached_tokens=None, cache_write_tokens=None)

"""`ApiBackend`: a hosted model as the engine sees it. Making one needs no key and no network."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any

from ...engine.backend import Permission
from ...engine.errors import UsageError
from ...engine.hosted.model import HostedModel
from ...engine.hosted.pricing import Offer, Rates, Route
from ...engine.hosted.protocol import HostedBackend, HostedCall, RequestTerms, TokenCount
from ...engine.message import Span
from ...engine.reply import Reply
from ...engine.request import REASONING_CEILING_TOKENS, Request
from .client import encode
from .documents import Document
from .live_calls import LiveCalls
from .options import ApiOptions
from .provider import Provider
from .remote_model import RemoteModel
from .surcharges import fast_tier_in, max_web_searches
from .tokens import TokenCounter, require_distinct_openings

_NOT_BESIDE_A_CACHE = {"tools", "toolConfig", "tool_config"}
"""Gemini refuses these fields in a request that names an explicit cache."""


class ApiBackend(HostedBackend):
    """The backend of every hosted model. `HostedBackend` in the engine documents its members.

    It answers the engine's questions from its parts: `remote` knows the model, `LiveCalls` makes live calls, and
    `batches` and `caches` are the provider's APIs for those.
    """

    capacity = 64
    model_class = HostedModel
    tokenizer_is_native = False

    def __init__(self, provider: Provider, name: str, **keywords: Any) -> None:
        """Describe the model, without reading a key or making a call.

        Args:
            provider: The provider's entry in the table of providers.
            name: The model's name at that provider.
            **keywords: The fields of `ApiOptions`.

        Raises:
            UsageError: An option is invalid, or the model lacks the chosen route.
        """
        options = ApiOptions(**keywords)
        self._options = options
        self._table_entry = provider

        url = provider.address(options.base_url)
        provider = provider.for_model(name, url)
        extra_body = _as_plain_json(options.extra_body or {})
        if extra_body.keys() & _NOT_BESIDE_A_CACHE:
            provider = replace(provider, explicit_caching=None)

        self.identity: dict[str, Any] = {"backend": provider.name, "name": provider.model, "endpoint": url}
        if extra_body:
            self.identity["extra_body"] = extra_body
        if options.thinking:
            self.identity["thinking"] = True

        tiktoken_model = None
        if provider.first_party and provider.name == "openai":
            tiktoken_model = name
        self._counter = TokenCounter(tiktoken_model, options.tokenizer, options.tokenizer_revision)
        # Only a tokenizer that the user named may shape prompts, which must not change when a download fails.
        self.tokenizer = self._counter.users_tokenizer

        self.remote = RemoteModel(provider, options, extra_body)
        self._live_calls = LiveCalls(self.remote, options)
        if provider.batches:
            self.batches = provider.batches(self.remote, options.queue_tokens, options.poll_seconds)
        if provider.caches and provider.explicit_caching:
            self.caches = provider.caches(self.remote)

        self.pins: dict[str, Any] = {"base_url": url, **self._counter.pins}
        if self.remote.connection.header_names:
            self.pins["header_names"] = self.remote.connection.header_names

        self._checked_choices: Sequence[str] = ()
        self._latest_terms_key: object = None
        self._latest_terms = RequestTerms()

    # Live calls

    async def start(self) -> None:
        self._live_calls.open()
        await self.remote.open()

    def paced(self, call: HostedCall) -> AbstractAsyncContextManager[None]:
        return self._live_calls.paced(call)

    async def complete(self, call: HostedCall) -> Reply:  # type: ignore[override]
        return await self._live_calls.complete(call)

    async def close(self) -> None:
        await self.remote.connection.close()
        await super().close()

    def permissions(self, arguments: Mapping[str, Any]) -> list[Permission]:
        return self.remote.connection.permissions(self._table_entry, arguments.get("base_url"))

    # What the model is like. These are properties, since the provider's responses can change them during a run.

    @property
    def context_limit(self) -> int | None:  # type: ignore[override]
        """The listed limit counts only if tokens are counted exactly. Otherwise the provider refuses, for free."""
        if self._options.max_model_len:
            return self._options.max_model_len
        listed = self.remote.prices.listed
        if listed is None or self.tokens_estimated:
            return None
        return listed.context_window

    @property
    def min_output_tokens(self) -> int:
        return self.remote.settings.min_output_tokens

    @property
    def max_output_tokens(self) -> int | None:  # type: ignore[override]
        return self.remote.settings.max_output_tokens

    @property
    def enforces_output_limit(self) -> bool:
        return self.remote.provider.first_party

    @property
    def reasons(self) -> bool:  # type: ignore[override]
        return self.remote.settings.reasoning.is_on

    @property
    def samples_by_default(self) -> bool:  # type: ignore[override]
        return self.remote.settings.samples_by_default

    @property
    def is_named_at_start(self) -> bool:
        return self.remote.provider.description_url is not None

    # What can be sent

    def vet(self, request: Request) -> None:
        self.remote.settings.check_request(request)
        if not request.choices:
            return
        if request.endpoint or len(request.choices) == 1:
            raise UsageError(
                "An API shows only the likeliest first tokens of a chat reply, so it cannot score one text or a "
                "completion; use a local model."
            )
        self.remote.settings.scoring_fields()  # This raises if the model cannot score.
        if request.choices != self._checked_choices:
            require_distinct_openings(request.choices, self._counter.tokenizer)
            self._checked_choices = request.choices

    def vet_schema(self, schema: str) -> None:
        self.remote.settings.check_schema(schema)

    def unsupported(self, request: Request) -> Mapping[str, str]:
        if self._options.drop_settings:
            return {}
        return self.remote.settings.unsupported(request)

    def remember(self, dropped: Collection[str]) -> None:
        self.remote.settings.remember(dropped)

    def endpoint_of(self, request: Request) -> str | None:
        return self.remote.settings.endpoint_of(request)

    # Routes and prices

    @property
    def route(self) -> Route | None:
        return self.remote.route

    @property
    def offers(self) -> Mapping[Route, Offer]:
        return self.remote.prices.offers

    def rates(self, route: Route, prompt_tokens: int, at: float | None = None) -> Rates | None:
        return self.remote.prices.rates(route, prompt_tokens, at)

    def max_rates(self, route: Route, prompt_tokens: int) -> Rates | None:
        return self.remote.prices.max_rates(route, prompt_tokens)

    def peak_live_rates(self, prompt_tokens: int) -> Rates | None:
        return self.remote.prices.peak_live_rates(prompt_tokens)

    def seconds_until_open(self) -> float:
        return self.remote.prices.seconds_until_open()

    @property
    def assumptions(self) -> list[str]:
        notes = [self._counter.note, *self.remote.prices.notes(self.route)]
        if self.remote.settings.reasoning.is_unavoidable:
            model = self.remote.provider.model
            notes.append(f"{model} cannot stop reasoning, so the output above includes room for that.")
        return notes

    # The size of a request

    @property
    def tokens_estimated(self) -> bool:
        return self._counter.tokenizer is None

    def size(self, span: Span, *, opening: bool) -> TokenCount:
        return self._counter.size(span, opening=opening)

    def terms(self, request: Request) -> RequestTerms:
        """Return the request's terms. The latest are kept, since consecutive requests mostly have equal settings."""
        if any(message.extras_json for message in request.messages):
            return self._work_out_terms(request)
        key = (request.settings_json, self.remote.prices)
        if key != self._latest_terms_key:
            self._latest_terms = self._work_out_terms(request)
            self._latest_terms_key = key
        return self._latest_terms

    def _work_out_terms(self, request: Request) -> RequestTerms:
        provider = self.remote.provider
        prices = self.remote.prices
        fields = self.remote.settings.translated(request).fields

        # The settings are measured both as written and as translated, so that no field of either is missed.
        written_bytes = len(request.settings_json) + len(encode(self.remote.settings.extra_body))
        setting_bytes = max(written_bytes, len(encode(fields)))

        tier = fast_tier_in(fields)
        if tier is None and "service_tier" in provider.host_fields:
            tier = fast_tier_in(request.json_setting("host_fields"))
        searches = max_web_searches(fields, provider.model)

        terms = RequestTerms(setting_bytes, prices.tier_factor(tier), searches, prices.search_fees_usd(searches))
        if self.batches is None:
            return terms
        if provider.maker == "xai" and self.reasons:  # Its output limit does not cover reasoning.
            terms = replace(terms, uncapped_tokens=REASONING_CEILING_TOKENS)
        obstacle = self.batches.obstacle(request, fields)
        return replace(terms, batch_obstacle=obstacle, batch_group=self.batches.group(fields))

    # Stored replies

    def was_shortened(self, request: Request, reply: Reply) -> bool:
        return self._live_calls.truncation.was_shortened(request, reply)


def _as_plain_json(extra_body: Mapping[str, Any]) -> Document:
    """Return a copy that holds only JSON's own types, as the run folder will give it back."""
    try:
        encoded = json.dumps(extra_body, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError) as error:
        raise UsageError(f"--extra-body must be JSON ({error}).") from None
    return dict(json.loads(encoded))

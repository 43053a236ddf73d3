"""OpenAI's own models, on Chat Completions or, for those that have nothing else, on Responses."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ....engine.errors import RequestError
from ....engine.hosted.pricing import Route
from ....engine.hosted.protocol import HostedCall
from ....engine.reply import Reply
from ....engine.request import ENDPOINTS, Request
from ..documents import Document, at
from ..errors import ErrorResponse
from ..model_facts import ModelFacts
from ..provider import DEFAULT_TIER, Provider
from ..reply_format import ReplyFormat
from ..strict_schemas import for_openai
from . import responses
from .caching import PROMPT_CACHE, add_openai_breakpoints, makers_routes
from .chat_completions import ERRORS, OPENAI_SETTINGS, ChatCompletions, same_names
from .openai_batches import OpenAIBatches

_ONLY_ON_RESPONSES = "only supported in v1/responses|is not a chat model"
_TOOLS_ON_RESPONSES = "tools with reasoning.* not supported.*/responses"
_NOT_STORED = "store=false"
"""The name in `dropped_settings` of the field that keeps OpenAI from logging a conversation."""
_HOST_FIELDS = same_names(
    "user", "safety_identifier", "metadata", "store", "service_tier", "prompt_cache_key", "prompt_cache_retention"
)


class OpenAI(ChatCompletions):
    """OpenAI's wire format. Where `facts.responses_only` is set, each part of a body is translated for Responses."""

    wire_format = "openai"

    def with_facts(self, facts: ModelFacts) -> Provider:
        provider = replace(self, facts=facts, routes=makers_routes(facts))
        if not facts.responses_only:
            return provider
        host_fields = {**self.host_fields, "reasoning_summary": "reasoning.summary"}
        return replace(provider, host_fields=host_fields, **responses.PROVIDER_FIELDS)

    def endpoint_for(self, request: Request, *, reasons: bool) -> str | None:
        if request.endpoint or self.facts.responses_only:
            return request.endpoint
        if request.tools and reasons and self.facts.reasons_with_tools_on_responses:
            return responses.ENDPOINT
        return None

    def at_endpoint(self, endpoint: str | None) -> Provider:
        if endpoint == responses.ENDPOINT:
            return self._on_responses
        return self

    @cached_property
    def _on_responses(self) -> Provider:
        return self.with_facts(replace(self.facts, responses_only=True))

    def after_rejection(self, response: ErrorResponse) -> Provider | None:
        if response.matches(_ONLY_ON_RESPONSES):
            facts = replace(self.facts, responses_only=True)
        elif response.matches(_TOOLS_ON_RESPONSES):
            facts = replace(self.facts, reasons_with_tools_on_responses=True)
        else:
            return None

        if facts == self.facts:  # Another call has already shown this.
            return self
        return self.with_facts(facts)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        body = super().body(call, dropped)
        if call.request.endpoint:
            return body

        # Left unsaid, these two follow the project's settings, which may double the price or log the conversation.
        if call.route is Route.LIVE and DEFAULT_TIER not in dropped:
            body["service_tier"] = "default"
        if _NOT_STORED not in dropped:
            body["store"] = False

        if self.facts.needs_breakpoints and PROMPT_CACHE not in dropped:
            add_openai_breakpoints(body, call)
            if not self.has_deployments:  # Azure still routes by the key. At OpenAI it would only divide the cache.
                body.pop("prompt_cache_key", None)

        if self.facts.responses_only:
            return responses.body_from(body)
        return body

    def reasoning_level(self, word: str) -> dict[str, Document]:
        level = super().reasoning_level(word)
        if self.facts.responses_only:
            return responses.reasoning_level_from(level)
        return level

    def host_field_paths(self, request: Request) -> Mapping[str, str]:
        paths = dict(super().host_field_paths(request))
        if not (self.facts.responses_only or at(request.json_setting("host_fields"), "store")):
            paths.pop("metadata", None)  # Chat Completions takes it only for a conversation that it stores.
        return paths

    def extra_fields(self, extra_body: Document) -> Document:
        if self.facts.responses_only:
            return responses.with_nested_settings(extra_body)
        return extra_body

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        if self.facts.responses_only:
            value = responses.setting_value(name, value)
        return super().setting_fields(name, value, request)

    def scoring_fields(self, top_tokens: int) -> Document | None:
        if self.facts.responses_only:
            return responses.scoring_fields(top_tokens)
        return super().scoring_fields(top_tokens)

    def schema_fields(self, reply_format: ReplyFormat) -> Document:
        fields = super().schema_fields(reply_format)
        if self.facts.responses_only:
            return responses.schema_fields_from(fields)
        return fields

    def reply(self, document: Any) -> Reply:
        # The document's own form decides, since a batch may have been sent before the model's endpoint was known.
        if at(document, "object") == "response":
            return responses.read_response(document)
        return super().reply(document)

    def check_request(self, request: Request) -> None:
        super().check_request(request)
        if request.messages[-1].role == "assistant":
            raise RequestError("OpenAI's models cannot continue an assistant message; end with a user message.")

    def _role(self, role: str) -> str:
        if self.facts.maker == "openai":
            return role
        return super()._role(role)


OPENAI = OpenAI(
    name="openai",
    default_url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    is_known=True,
    first_party=True,
    maker="openai",
    batches=OpenAIBatches,
    price_list="openai",
    limit_fields=("max_completion_tokens",),
    endpoint_paths={name: f"/{name}" for name in (*ENDPOINTS, responses.ENDPOINT)},
    sampling_fields=same_names(*OPENAI_SETTINGS, "verbosity"),
    host_fields=_HOST_FIELDS,
    call_id_pattern=".{1,40}",
    has_all_tool_forms=True,
    schema_conversion=for_openai,
    droppable_fields={PROMPT_CACHE: "prompt_cache", DEFAULT_TIER: "service_tier", _NOT_STORED: r"\bstore\b"},
    group_field="prompt_cache_key",
    errors=replace(ERRORS, rejection=_ONLY_ON_RESPONSES),
)

"""OpenAI's own models, on Chat Completions or, for those that have nothing else, on Responses."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ....engine.errors import RequestError
from ....engine.hosted.pricing import Route
from ....engine.hosted.provider import HostedCall
from ....engine.request import ENDPOINTS, Reply, Request
from ..documents import Document, at
from ..errors import ErrorResponse
from ..model_facts import ModelFacts
from ..provider import DEFAULT_TIER, Provider
from ..reply_format import ReplyFormat
from ..strict_schemas import for_openai
from . import responses
from .chat_completions import ERRORS, OPENAI_SETTINGS, ChatCompletions, same_names
from .openai_batches import OpenAIBatches
from .wire import OPENAI_MARK, makers_caching, with_breakpoints

_ONLY_ON_RESPONSES = "only supported in v1/responses|is not a chat model"
_TOOLS_ON_RESPONSES = "tools with reasoning.* not supported.*/responses"
_NOT_STORED = "store=false"
_HOST_FIELDS = same_names(
    "user", "safety_identifier", "metadata", "store", "service_tier", "prompt_cache_key", "prompt_cache_retention"
)


class OpenAI(ChatCompletions):
    def with_facts(self, facts: ModelFacts) -> Provider:
        live, batch = makers_caching(facts)
        provider = replace(self, facts=facts, routes={Route.LIVE: live, Route.FLEX: live, Route.BATCH: batch})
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
        return self._on_responses if endpoint == responses.ENDPOINT else self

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
        return self if facts == self.facts else self.with_facts(facts)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        body = super().body(call, dropped)
        if call.request.endpoint:
            return body
        # Left unsaid, these two follow the project's settings, which may double the price or log the conversation.
        if call.route is Route.LIVE and DEFAULT_TIER not in dropped:
            body["service_tier"] = "default"
        if _NOT_STORED not in dropped:
            body["store"] = False
        if self.facts.needs_breakpoints and "prompt_cache" not in dropped:
            # Even with no breakpoint of ours: the default one follows the question, where it only costs.
            body["prompt_cache_options"] = {"mode": "explicit"}
            contents = with_breakpoints(call, OPENAI_MARK, excluded_roles=["assistant"])
            for message, content in zip(body["messages"], contents, strict=True):
                if not isinstance(content, str) and isinstance(message["content"], str):
                    message["content"] = content
            if not self.has_deployments:  # Azure still routes by the key. At OpenAI it would only divide the cache.
                body.pop("prompt_cache_key", None)
        return responses.body_from(body) if self.facts.responses_only else body

    def reasoning_level(self, word: str) -> dict[str, Document]:
        levels = super().reasoning_level(word)
        return responses.reasoning_from(levels) if self.facts.responses_only else levels

    def host_field_paths(self, request: Request) -> Mapping[str, str]:
        """Chat Completions takes metadata only for a conversation that it stores."""
        paths = dict(super().host_field_paths(request))
        if not (self.facts.responses_only or at(request.json_setting("host_fields"), "store")):
            paths.pop("metadata", None)
        return paths

    def extra_fields(self, extra_body: Document) -> Document:
        return responses.with_nested_settings(extra_body) if self.facts.responses_only else extra_body

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        flat = responses.flattened(name, value) if self.facts.responses_only else value
        return super().setting_fields(name, flat, request)

    def scoring_fields(self, top_tokens: int) -> Document | None:
        return responses.scoring_fields(top_tokens) if self.facts.responses_only else super().scoring_fields(top_tokens)

    def schema_fields(self, form: ReplyFormat) -> Document:
        fields = super().schema_fields(form)
        return responses.schema_fields_from(fields) if self.facts.responses_only else fields

    def reply(self, document: Any) -> Reply:
        """By the document's form, since a batch may have been sent before it was known which endpoint the model has."""
        return responses.read(document) if at(document, "object") == "response" else super().reply(document)

    def vet(self, request: Request) -> None:
        super().vet(request)
        if request.messages[-1].role == "assistant":
            raise RequestError("OpenAI's models cannot continue an assistant message; end with a user message.")

    def misread_in_format_1(self, request: Request) -> bool:
        return False

    def _role(self, role: str) -> str:
        return role if self.facts.maker == "openai" else super()._role(role)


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
    fallbacks={"prompt_cache": "prompt_cache", DEFAULT_TIER: "service_tier", _NOT_STORED: r"\bstore\b"},
    group_field="prompt_cache_key",
    errors=replace(ERRORS, rejection=_ONLY_ON_RESPONSES),
)

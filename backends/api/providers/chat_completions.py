"""The wire format of OpenAI's Chat Completions, as OpenAI and the servers that imitate it speak it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from ....engine.hosted.pricing import ImplicitCaching, Route
from ....engine.hosted.protocol import HostedCall
from ....engine.message import Message
from ....engine.reply import Reply, replace_reply
from ....engine.request import EMBEDDINGS, ENDPOINTS, Request
from ..documents import Document, at, count_at, list_at, text_at
from ..errors import ErrorPatterns
from ..price_list import provider_at
from ..provider import Provider
from ..rate_limits import header_names_like
from ..reply_format import ReplyFormat
from ..strict_schemas import for_openai, has_omissible_values
from ..turns import with_call_ids
from .caching import PROMPT_CACHE, TYPICAL_CACHING
from .chat_replies import read_completion
from .reply_parts import embedding_reply, route_of_tier

TOOL_SETTINGS = ("tools", "tool_choice", "parallel_tool_calls")
PENALTIES = ("presence_penalty", "frequency_penalty")
OPENAI_SETTINGS = (
    "temperature", "top_p", "stop", "seed", *PENALTIES, "logit_bias", "top_logprobs", *TOOL_SETTINGS,
    "reasoning_effort", "dimensions",
)  # fmt: skip
OPEN_MODEL_SETTINGS = (*OPENAI_SETTINGS, "top_k", "min_p", "repetition_penalty")
SPEAKER_ROLES = ("system", "developer", "user", "assistant")
ERRORS = ErrorPatterns(
    no_credit="insufficient_quota|credit_balance_exhausted|billing_not_active|billing_hard_limit"
    "|(spend|usage)_limit_exceeded"
)

_RESERVED_FIELDS = ("model", "messages", "max_tokens", "max_completion_tokens", "n", "stream", "service_tier")
_RATE_LIMIT_HEADERS = header_names_like("x-ratelimit-{figure}-{meter}", "requests", "tokens")
_RENAMED_LIMIT = "max_tokens (sent as max_completion_tokens)"
"""The name in `dropped_settings` that shows that a server wants the limit under its newer name."""
_EFFORTS = {"disabled": "none", "between_tools": "none", "0": "none", "128": "low"}


def same_names(*names: str) -> dict[str, str]:
    """Return a table of fields that have the same name on the wire as in fanshot."""
    return {name: name for name in names}


def effort_for(word: str) -> str:
    """Return OpenAI's reasoning effort for a word of any maker's."""
    return _EFFORTS.get(word, word)


@dataclass(frozen=True, kw_only=True)
class ChatCompletions(Provider):
    """A server that speaks Chat Completions.

    By default it is sent only what all such servers agree on. Text is not cut into blocks, for example, since vLLM
    would put a line break between them.
    """

    wire_format: ClassVar[str] = "chat_completions"

    # Defaults for the fields of `Provider`
    is_known: bool = False
    first_party: bool = False
    routes: Mapping[Route, ImplicitCaching | None] = field(default_factory=lambda: {Route.LIVE: TYPICAL_CACHING})
    path: str = "/chat/completions"
    sampling_fields: Mapping[str, str] = field(default_factory=lambda: same_names(*OPENAI_SETTINGS))
    endpoint_paths: Mapping[str, str] = field(default_factory=lambda: {name: f"/{name}" for name in ENDPOINTS})
    message_fields: Mapping[str, str] = field(default_factory=lambda: same_names("detail"))
    named_roles: Collection[str] = SPEAKER_ROLES
    reserved_fields: Sequence[str] = _RESERVED_FIELDS
    max_stops: int | None = 4
    limit_fields: Sequence[str] = ("max_tokens", "max_completion_tokens")
    """The first of these is the one that is sent."""
    droppable_fields: Mapping[str, str] = field(
        default_factory=lambda: {_RENAMED_LIMIT: "max_tokens.*max_completion_tokens.* instead"}
    )
    reasoning_fields: Sequence[str] = ("reasoning_effort",)
    errors: ErrorPatterns = ERRORS
    rate_limit_headers: Mapping[str, str] = field(default_factory=_RATE_LIMIT_HEADERS.copy)

    # Its own fields
    api_path: str = ""
    """What its base URL ends with. A URL may be given with or without it."""
    has_logprobs: bool = True
    group_field: str | None = None
    """The field that steers the requests of one prefix to one machine."""
    continuation_fields: Document = field(default_factory=dict)
    """The fields of a body that make the server continue a final assistant message, if it must be told to."""
    continuation_mark: Document = field(default_factory=dict)
    """The same, for a server that takes those fields in the message itself."""

    def address(self, given: str | None) -> str:
        return super().address(given).removesuffix(self.api_path) + self.api_path

    def for_model(self, model: str, url: str) -> Provider:
        priced = replace(self, price_list=self.price_list or provider_at(url))
        return Provider.for_model(priced, model, url)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        request = call.request
        if request.endpoint == EMBEDDINGS:
            return self._embedding_body(request)
        if request.endpoint:
            return {"model": self.model, "prompt": request.messages[0].text, "max_tokens": call.max_tokens}

        limit_field = self.limit_fields[0]
        if _RENAMED_LIMIT in dropped:
            limit_field = "max_completion_tokens"
        turns = with_call_ids(request.messages, self.call_id_pattern)
        messages = [self._message(turn, dropped) for turn in turns]
        body: Document = {"model": self.model, "messages": messages, limit_field: call.max_tokens}

        if call.route is Route.FLEX:
            body["service_tier"] = "flex"
        if self.group_field and call.group and PROMPT_CACHE not in dropped:
            body[self.group_field] = call.group
        if messages[-1]["role"] == "assistant":
            body |= self.continuation_fields
            messages[-1] |= self.continuation_mark
        return body

    def _embedding_body(self, request: Request) -> Document:
        return {"model": self.model, "input": request.messages[0].text, "encoding_format": "float"}

    def _message(self, message: Message, dropped: Collection[str]) -> Document:
        """Return the message in OpenAI's form, less the optional parts that this server does not take."""
        turn: Document = message.as_openai()
        turn["role"] = self._role(message.role)
        if not message.extras_json:
            return turn

        if message.role not in self.named_roles:
            turn.pop("name", None)  # Only a tool's result gets here with one, which repeats the name of its call.

        reasoning = turn.pop("reasoning_content", None)
        if reasoning is not None and "reasoning_content" not in dropped:
            turn[self.message_fields["reasoning_content"]] = reasoning

        if "extra_content" in dropped:
            for tool_call in turn.get("tool_calls", ()):
                tool_call.pop("extra_content", None)

        if "detail" in dropped or "detail" not in self.message_fields:
            for part in list_at(turn, "content"):
                part.get("image_url", {}).pop("detail", None)
        return turn

    def _role(self, role: str) -> str:
        """Return the role to send. A server's chat template may drop `developer`, which it does not know."""
        if role == "developer":
            return "system"
        return role

    def reasoning_level(self, word: str) -> dict[str, Document]:
        effort = effort_for(word)
        return {f"reasoning_effort={effort}": {"reasoning_effort": effort}}

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        if name == "top_logprobs" and request.endpoint:  # The completions endpoint has an older form.
            return {"logprobs": value}
        return super().setting_fields(name, value, request)

    def scoring_fields(self, top_tokens: int) -> Document | None:
        if not self.has_logprobs:
            return None
        return {"logprobs": True, "top_logprobs": top_tokens}

    def schema_fields(self, reply_format: ReplyFormat) -> Document:
        is_bare = reply_format.options_json is None
        if is_bare and reply_format.is_json_mode:
            return {"response_format": {"type": "json_object"}}

        wrapper = reply_format.options | {"schema": reply_format.schema}
        if is_bare and self.conversion is for_openai and has_omissible_values(reply_format.schema):
            wrapper["strict"] = False  # Nobody asked for strict mode, which would change what the schema means.
        elif reply_format.is_strict:
            wrapper["schema"] = reply_format.enforceable_schema(self.conversion)
        return {"response_format": {"type": "json_schema", "json_schema": wrapper}}

    def reply(self, document: Any) -> Reply:
        embeddings = at(document, "data")
        if isinstance(embeddings, list) and not at(document, "choices"):
            return embedding_reply(embeddings, "embedding", count_at(document, "usage", "prompt_tokens"))

        reply = read_completion(document)
        route = route_of_tier(text_at(document, "service_tier"))
        if route is None:
            return reply
        if Route.FLEX not in self.routes:  # This host's flex tier, if it has one, costs the live price.
            route = Route.LIVE.value
        return replace_reply(reply, route=route)

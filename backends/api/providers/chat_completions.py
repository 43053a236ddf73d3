"""The wire format of OpenAI's Chat Completions, as OpenAI and the servers that imitate it speak it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ....engine.hosted.faults import TransientError
from ....engine.hosted.pricing import Caching, Route
from ....engine.hosted.provider import HostedCall
from ....engine.message import Message
from ....engine.parsing.answers import FILTERED
from ....engine.request import EMBEDDINGS, ENDPOINTS, Reply, Request, replace_reply
from ..documents import Document, amount_at, at, count_at, joined, json_of, list_at, text_at
from ..errors import FAILED, ErrorPatterns
from ..prices import provider_at
from ..provider import Provider
from ..rate_limits import header_names_like
from ..reply_format import ReplyFormat
from ..strict_schemas import for_openai, has_omissible_values
from ..turns import with_call_ids
from .wire import MEDIA_ERROR, TYPICAL_CACHING, embedding_reply, surplus_error, token_logprobs, top_tokens

_FINISH_REASONS = {
    **dict.fromkeys(["", "end_turn", "eos", "eos_token", "stop_sequence"], "stop"),
    "max_tokens": "length",
}
_USD_A_TICK = 1e-10
_RENAMED_LIMIT = "max_tokens (sent as max_completion_tokens)"
_EFFORTS = {"disabled": "none", "between_tools": "none", "0": "none", "128": "low"}
"""Other makers' words for reasoning, as this format has them."""
TOOL_SETTINGS = ("tools", "tool_choice", "parallel_tool_calls")
PENALTIES = ("presence_penalty", "frequency_penalty")
OPENAI_SETTINGS = (
    "temperature", "top_p", "stop", "seed", *PENALTIES, "logit_bias", "top_logprobs", *TOOL_SETTINGS,
    "reasoning_effort", "dimensions",
)  # fmt: skip
OPEN_MODEL_SETTINGS = (*OPENAI_SETTINGS, "top_k", "min_p", "repetition_penalty")
SPEAKERS = ("system", "developer", "user", "assistant")
_RESERVED_FIELDS = ("model", "messages", "max_tokens", "max_completion_tokens", "n", "stream", "service_tier")
ERRORS = ErrorPatterns(
    no_credit="insufficient_quota|credit_balance_exhausted|billing_not_active|billing_hard_limit"
    "|(spend|usage)_limit_exceeded"
)
_LIMIT_HEADERS = header_names_like("x-ratelimit-{figure}-{meter}", "requests", "tokens")


def same_names(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def effort_for(word: str) -> str:
    return _EFFORTS.get(word, word)


@dataclass(frozen=True, kw_only=True)
class ChatCompletions(Provider):
    """It sends only what such servers agree on. vLLM, for one, would put a line break between text blocks."""

    is_known: bool = False
    first_party: bool = False
    routes: Mapping[Route, Caching | None] = field(default_factory=lambda: {Route.LIVE: TYPICAL_CACHING})
    path: str = "/chat/completions"
    sampling_fields: Mapping[str, str] = field(default_factory=lambda: same_names(*OPENAI_SETTINGS))
    endpoint_paths: Mapping[str, str] = field(default_factory=lambda: {name: f"/{name}" for name in ENDPOINTS})
    message_fields: Mapping[str, str] = field(default_factory=lambda: same_names("detail"))
    named_roles: Collection[str] = SPEAKERS
    reserved_fields: Sequence[str] = _RESERVED_FIELDS
    most_stops: int | None = 4
    limit_fields: Sequence[str] = ("max_tokens", "max_completion_tokens")
    """The first is the one that it is sent."""
    fallbacks: Mapping[str, str] = field(
        default_factory=lambda: {_RENAMED_LIMIT: "max_tokens.*max_completion_tokens.* instead"}
    )
    reasoning_fields: Sequence[str] = ("reasoning_effort",)
    errors: ErrorPatterns = ERRORS
    rate_limit_headers: Mapping[str, str] = field(default_factory=_LIMIT_HEADERS.copy)
    api_path: str = ""
    """What its base URL ends with. A URL may be given with or without it."""
    has_logprobs: bool = True
    group_field: str | None = None
    """The field that steers the requests of a prefix to one machine."""
    continuation_fields: Document = field(default_factory=dict)
    """What makes the server continue a final assistant message, if it must be told to."""
    continuation_mark: Document = field(default_factory=dict)
    """The same, where it is told in the message."""

    def address(self, given: str | None) -> str:
        return super().address(given).removesuffix(self.api_path) + self.api_path

    def for_model(self, model: str, url: str) -> Provider:
        return Provider.for_model(replace(self, price_list=self.price_list or provider_at(url)), model, url)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        limit_field = "max_completion_tokens" if _RENAMED_LIMIT in dropped else self.limit_fields[0]
        if call.request.endpoint == EMBEDDINGS:
            return {"model": self.model, "input": call.request.messages[0].text, "encoding_format": "float"}
        if call.request.endpoint:
            return {"model": self.model, "prompt": call.request.messages[0].text, "max_tokens": call.max_tokens}
        turns = with_call_ids(call.request.messages, self.call_id_pattern)
        messages = [self._message(turn, dropped) for turn in turns]
        body: Document = {"model": self.model, "messages": messages, limit_field: call.max_tokens}
        if call.route is Route.FLEX:
            body["service_tier"] = "flex"
        if self.group_field and call.group and "prompt_cache" not in dropped:
            body[self.group_field] = call.group
        if messages[-1]["role"] == "assistant":
            body |= self.continuation_fields
            messages[-1] |= self.continuation_mark
        return body

    def reasoning_level(self, word: str) -> dict[str, Document]:
        return {f"reasoning_effort={effort_for(word)}": {"reasoning_effort": effort_for(word)}}

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        is_older_form = name == "top_logprobs" and request.endpoint
        return {"logprobs": value} if is_older_form else super().setting_fields(name, value, request)

    def scoring_fields(self, top_tokens: int) -> Document | None:
        return {"logprobs": True, "top_logprobs": top_tokens} if self.has_logprobs else None

    def schema_fields(self, form: ReplyFormat) -> Document:
        if form.is_json_mode and form.options_json is None:
            return {"response_format": {"type": "json_object"}}
        wrapper = form.options | {"schema": form.schema}
        if form.options_json is None and self.conversion is for_openai and has_omissible_values(form.schema):
            wrapper["strict"] = False  # Nobody asked for strict mode, which would change what the schema means.
        elif form.is_strict:
            wrapper["schema"] = form.enforceable_schema(self.conversion)
        return {"response_format": {"type": "json_schema", "json_schema": wrapper}}

    def reply(self, document: Any) -> Reply:
        if isinstance(at(document, "data"), list) and not at(document, "choices"):
            return embedding_reply(list_at(document, "data"), "embedding", count_at(document, "usage", "prompt_tokens"))
        reply, tier = _read_completion(document), text_at(document, "service_tier")
        route = Route.FLEX if tier == "flex" and Route.FLEX in self.routes else Route.LIVE
        return replace_reply(reply, route=route.value) if tier else reply

    def misread_in_format_1(self, request: Request) -> bool:
        """It sent `developer` as it was, and let an unknown server close a final assistant message."""
        was_closed = request.messages[-1].role == "assistant" and provider_at(self.url) is None
        return was_closed or any(message.role == "developer" for message in request.messages)

    def _message(self, message: Message, dropped: Collection[str]) -> Document:
        turn: Document = message.as_openai() | {"role": self._role(message.role)}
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
        """A server's chat template may drop a role that it does not know."""
        return "system" if role == "developer" else role


def _read_completion(document: Any) -> Reply:
    """A failure that came with status 200 raises TransientError."""
    choice, usage = at(document, "choices", 0), at(document, "usage")
    message, finish = at(choice, "message"), (text_at(choice, "finish_reason") or "").lower()
    if message is None and text_at(choice, "text") is not None:
        message = {"content": choice["text"]}
    content, refusal = at(message, "content"), _refusal(message)
    is_filtered = refusal or FILTERED.search(finish)
    prompt_tokens, output_tokens, reasoning_tokens = _billed_tokens(usage)
    tokens = list_at(choice, "logprobs", "content") or _listed_tokens(at(choice, "logprobs"))
    reply = Reply(
        text=text_at(content) or "".join(_parts(content, "text", "text")),
        finish_reason="content_filter" if is_filtered else _FINISH_REASONS.get(finish, finish),
        prompt_tokens=prompt_tokens,
        cached_tokens=_cached_tokens(usage),
        cache_write_tokens=count_at(usage, "prompt_tokens_details", "cache_write_tokens"),
        output_tokens=output_tokens,
        reasoning_tokens=reasoning_tokens,
        cost_usd=stated_usd(usage),
        reasoning=_reasoning(message),
        refusal=refusal,
        tool_calls=json_of(_tool_calls(message)),
        error=surplus_error(list_at(document, "choices"), "choices") or _media_error(message),
        top_logprobs=top_tokens(list_at(tokens, 0, "top_logprobs"), "logprob"),
        token_logprobs=token_logprobs(tokens, [list_at(token, "top_logprobs") for token in tokens], "logprob"),
    )
    if (error := at(choice, "error") or at(document, "error")) or FAILED.search(finish):
        failure = TransientError(f"The provider broke its answer off ({text_at(error, 'code') or finish or 'error'}).")
        failure.billed = reply
        raise failure
    is_whole = content is not None or finish or reply.tool_calls
    if not (is_filtered or (isinstance(message, dict) and isinstance(content, str | list | None) and is_whole)):
        raise TransientError("The provider's reply held no message.")
    return reply


def _listed_tokens(logprobs: Any) -> list[Document]:
    """The older form, of the completions endpoint, which has a list for each field."""
    tops = at(logprobs, "top_logprobs")
    if isinstance(tops, dict):  # Together's SDK has one object here, for the first token.
        tops = [tops]
    entries = []
    for number, token in enumerate(list_at(logprobs, "tokens")):
        top = at(tops, number)
        rivals = [{"token": text, "logprob": value} for text, value in (top if isinstance(top, dict) else {}).items()]
        entries.append({"token": token, "logprob": at(logprobs, "token_logprobs", number), "top_logprobs": rivals})
    return entries


def _parts(content: Any, kind: str, key: str) -> list[str]:
    return [text_at(part, key) or "" for part in list_at(content) if at(part, "type") == kind]


def _reasoning(message: Any) -> str | None:
    """Some hosts give the same text in two of these forms."""
    content, details = at(message, "content"), at(message, "reasoning_details")
    thoughts = [
        text_at(part, "thinking") or "".join(_parts(at(part, "thinking"), "text", "text"))
        for part in list_at(content)
        if at(part, "type") == "thinking"
    ]
    return (
        text_at(message, "reasoning_content")
        or text_at(message, "reasoning")
        or joined(text_at(detail, "text") or text_at(detail, "summary") for detail in list_at(details))
        or joined([*thoughts, *_parts(content, "reasoning", "text")])
    )


def _refusal(message: Any) -> str | None:
    return text_at(message, "refusal") or joined(_parts(at(message, "content"), "refusal", "refusal"))


def _media_error(message: Any) -> str | None:
    """OpenAI gives speech as `audio`, OpenRouter gives pictures as `images`, and Mistral gives them as parts."""
    has_image_part = any(at(part, "type") == "image_url" for part in list_at(message, "content"))
    if has_image_part or at(message, "audio") or at(message, "images"):
        return MEDIA_ERROR
    return None


def _tool_calls(message: Any) -> list[Any]:
    """The calls as they came, however odd. They are judged later, against the request."""
    calls = at(message, "tool_calls")
    if calls:
        return calls if isinstance(calls, list) else [calls]
    older_form = at(message, "function_call")
    if at(older_form, "name"):
        return [{"type": "function", "function": older_form}]
    return []


def _billed_tokens(usage: Any) -> tuple[int | None, int | None, int | None]:
    """The tokens of the prompt, the output and its reasoning. Some hosts count reasoning only in the total."""
    prompt, output = count_at(usage, "prompt_tokens"), count_at(usage, "completion_tokens")
    reasoning = count_at(usage, "completion_tokens_details", "reasoning_tokens") or count_at(usage, "reasoning_tokens")
    if prompt and (beyond := (count_at(usage, "total_tokens") or 0) - prompt - (output or 0)) > 0:
        return prompt, (output or 0) + beyond, reasoning if output is None else reasoning or beyond
    return prompt, output, reasoning or count_at(usage, "completion_tokens_details", "reasoning_tokens")


def _cached_tokens(usage: Any) -> int | None:
    counts = [count_at(usage, name) for name in ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")]
    counts.append(count_at(usage, "prompt_tokens_details", "cached_tokens"))
    return max((count for count in counts if count is not None), default=None)


def stated_usd(usage: Any) -> float | None:
    """The cost that the response states. With the user's own key behind it, OpenRouter's `cost` is only its fee."""
    if (ticks := amount_at(usage, "cost_in_usd_ticks")) is not None:
        return ticks * _USD_A_TICK
    cost = amount_at(usage, "cost", "total_cost") or amount_at(usage, "cost")
    upstream = amount_at(usage, "cost_details", "upstream_inference_cost") if at(usage, "is_byok") else 0
    return None if cost is None or upstream is None else cost + upstream

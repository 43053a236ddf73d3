"""`gemini:`, with generateContent. Its implicit cache needs no breakpoints."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from ....engine.hosted.faults import TransientError
from ....engine.hosted.pricing import ExplicitCaching, Route
from ....engine.hosted.protocol import HostedCall
from ....engine.parsing.answers import FILTERED
from ....engine.reply import Reply
from ....engine.request import EMBEDDINGS, Request
from ..documents import Document, as_paragraphs, at, concatenated, count_at, json_list, list_at, nested, text_at
from ..errors import ErrorPatterns
from ..model_facts import ModelFacts
from ..provider import Provider
from ..reply_format import ReplyFormat
from ..schema_parts import with_description
from ..strict_schemas import for_gemini
from ..tools import functions_in, is_strict
from ..turns import ToolCall
from .caching import makers_routes
from .gemini_batches import GeminiBatches
from .gemini_caches import GeminiCaches
from .gemini_wire import conversation
from .reply_parts import MEDIA_ERROR, embedding_reply, route_of_tier, surplus_error, token_logprobs, top_tokens

_OWN_TOOL_PARTS = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
"""The parts in which Gemini reports the work of its own tools."""
_FINISH_REASONS = {"STOP": "stop", "MAX_TOKENS": "length"}


class Gemini(Provider):
    """The wire format of generateContent."""

    wire_format = "gemini"

    def for_model(self, model: str, url: str) -> Provider:
        model = model.removeprefix("models/")
        model_path = f"/v1beta/models/{quote(model, safe='')}"
        endpoint_paths = {EMBEDDINGS: f"{model_path}:batchEmbedContents"}
        with_paths = replace(self, path=f"{model_path}:generateContent", endpoint_paths=endpoint_paths)

        provider = Provider.for_model(with_paths, model, url)
        if not provider.bills_output:  # An embedding model is only called live.
            return replace(provider, routes={Route.LIVE: None}, batches=None)
        return provider

    def with_facts(self, facts: ModelFacts) -> Provider:
        explicit_caching = None
        if facts.min_explicit_tokens:
            explicit_caching = ExplicitCaching(facts.min_explicit_tokens, facts.storage_usd)
        return replace(self, facts=facts, routes=makers_routes(facts), explicit_caching=explicit_caching)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        if call.request.endpoint:
            return self._embedding_body(call.request)

        if call.cache:  # It holds the prompt up to the breakpoint.
            body = conversation(call.request, slice(call.breakpoints[0], None))
            body["cachedContent"] = call.cache
        else:
            body = conversation(call.request, with_ids=self.facts.reads_call_ids)

        body["generationConfig"] = {"maxOutputTokens": call.max_tokens}
        if call.route is Route.FLEX:
            body["serviceTier"] = "flex"
        return body

    def _embedding_body(self, request: Request) -> Document:
        entry: Document = {"model": f"models/{self.model}", "content": {"parts": [{"text": request.messages[0].text}]}}
        if request.dimensions:
            entry["outputDimensionality"] = request.dimensions
        return {"requests": [entry]}

    def reasoning_level(self, word: str) -> dict[str, Document]:
        if word.isdigit():
            return {f"thinkingBudget={word}": nested("generationConfig.thinkingConfig.thinkingBudget", int(word))}
        return {f"thinkingLevel={word}": nested("generationConfig.thinkingConfig.thinkingLevel", word.upper())}

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        if name == "dimensions":  # `_embedding_body` has written it.
            return {}
        if name == "tool_choice":
            return nested(self.sampling_fields[name], _calling_config(value, request))
        if name != "tools":
            return super().setting_fields(name, value, request)

        declarations = functions_in(value, "parametersJsonSchema", has_strict=False)
        fields = {"tools": [{"functionDeclarations": declarations}]}
        if request.tool_choice is None and any(map(is_strict, value)):
            fields |= self.setting_fields("tool_choice", "auto", request)
        return fields

    def scoring_fields(self, top_tokens: int) -> Document:
        return {"generationConfig": {"responseLogprobs": True, "logprobs": top_tokens}}

    def schema_fields(self, reply_format: ReplyFormat) -> Document:
        config: Document = {"responseMimeType": "application/json"}
        if not reply_format.is_json_mode:
            schema = reply_format.enforceable_schema(self.conversion)
            config["responseJsonSchema"] = with_description(schema, reply_format.description)
        return {"generationConfig": config}

    def reply(self, document: Any) -> Reply:
        """Read a response, which leaves out every count of zero, and the content of an empty answer."""
        usage = at(document, "usageMetadata")
        embeddings = at(document, "embeddings")
        if isinstance(embeddings, list):
            return embedding_reply(embeddings, "values", count_at(usage, "promptTokenCount"))

        candidate = at(document, "candidates", 0)
        parts = list_at(candidate, "content", "parts")
        thought_parts = [part for part in parts if at(part, "thought")]
        answer_parts = [part for part in parts if not at(part, "thought")]
        text = concatenated(answer_parts, "text")

        finish_reason = _finish_reason(document, parts)
        refusal = None
        if finish_reason == "content_filter":
            refusal = text_at(candidate, "finishMessage") or text_at(document, "promptFeedback", "blockReasonMessage")

        tokens = list_at(candidate, "logprobsResult", "chosenCandidates")
        top_lists = [list_at(step, "candidates") for step in list_at(candidate, "logprobsResult", "topCandidates")]
        return Reply(
            text=text,
            finish_reason=finish_reason,
            prompt_tokens=_prompt_tokens(usage),
            cached_tokens=count_at(usage, "cachedContentTokenCount") or 0,
            output_tokens=_output_tokens(usage, has_text=bool(text)),
            reasoning_tokens=count_at(usage, "thoughtsTokenCount") or 0,
            route=_route(usage),
            reasoning=as_paragraphs(text_at(part, "text") for part in thought_parts),
            refusal=refusal,
            tool_calls=json_list(_tool_calls(parts)),
            error=surplus_error(list_at(document, "candidates"), "candidates") or _media_error(parts),
            top_logprobs=top_tokens(list_at(top_lists, 0), "logProbability", omitted=0),
            token_logprobs=token_logprobs(tokens, top_lists, "logProbability", omitted=0),
        )


def _calling_config(choice: Any, request: Request) -> Document:
    """Translate `tool_choice`. Functions have no `strict` here: ANY and VALIDATED hold every call to its schema."""
    if isinstance(choice, dict):
        return {"mode": "ANY", "allowedFunctionNames": [choice["function"]["name"]]}
    if choice == "required":
        return {"mode": "ANY"}
    if choice == "auto" and any(map(is_strict, request.json_setting("tools"))):
        return {"mode": "VALIDATED"}
    return {"mode": choice.upper()}


def _finish_reason(document: Any, parts: list[Any]) -> str:
    if text_at(document, "promptFeedback", "blockReason"):
        return "content_filter"
    stated = text_at(document, "candidates", 0, "finishReason")
    if stated is None:
        raise TransientError("The provider's reply held no candidate.")

    reason = _FINISH_REASONS.get(stated, stated.lower())
    if FILTERED.search(reason):
        return "content_filter"
    if reason == "stop" and any(at(part, "functionCall") for part in parts):
        return "tool_calls"
    return reason


def _prompt_tokens(usage: Any) -> int | None:
    """Return the tokens of the prompt, with those that Gemini's own tools added to it."""
    tokens = count_at(usage, "promptTokenCount")
    if tokens:
        tokens += count_at(usage, "toolUsePromptTokenCount") or 0
    return tokens


def _output_tokens(usage: Any, *, has_text: bool) -> int | None:
    """Return the tokens of the answer and its reasoning, or None if there is an answer and nothing counts it."""
    answer_tokens = count_at(usage, "candidatesTokenCount")
    thought_tokens = count_at(usage, "thoughtsTokenCount") or 0
    tokens = (answer_tokens or 0) + thought_tokens

    prompt_tokens = _prompt_tokens(usage)
    if prompt_tokens:
        total_tokens = count_at(usage, "totalTokenCount") or 0
        tokens = max(tokens, total_tokens - prompt_tokens)

    if has_text and answer_tokens is None and tokens == thought_tokens:
        return None
    return tokens


def _route(usage: Any) -> str | None:
    tier = text_at(usage, "trafficType") or text_at(usage, "serviceTier")
    if tier and "flex" in tier.lower():
        return Route.FLEX.value
    return route_of_tier(tier)


def _media_error(parts: list[Any]) -> str | None:
    """Notice a picture or speech in the answer, but not a plot from Gemini's own code or a draft in its thoughts."""
    if any(at(part, "executableCode") for part in parts):
        return None
    if any(at(part, "inlineData") and not at(part, "thought") for part in parts):
        return MEDIA_ERROR
    return None


def _tool_calls(parts: list[Any]) -> list[Document]:
    """Return the calls in OpenAI's form. The work of Gemini's own tools stays as it is."""
    calls: list[Document] = []
    for part in parts:
        function_call = at(part, "functionCall")
        if function_call:
            call = ToolCall(
                id=text_at(function_call, "id") or "",
                name=text_at(function_call, "name") or "",
                arguments=at(function_call, "args"),
                signature=text_at(part, "thoughtSignature"),
            )
            calls.append(call.as_openai(position=len(calls)))
        calls += [{kind: part[kind]} for kind in _OWN_TOOL_PARTS if at(part, kind)]
    return calls


GEMINI = Gemini(
    name="gemini",
    default_url="https://generativelanguage.googleapis.com",
    url_variable="GOOGLE_GEMINI_BASE_URL",
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    key_header="x-goog-api-key",
    version_path="/v1beta",
    maker="google",
    batches=GeminiBatches,
    caches=GeminiCaches,
    price_list="google",
    unlisted_routes=dict.fromkeys([Route.FLEX, Route.BATCH], r"^gemini-3\.[57]-flash(-\d+)?$"),
    flex_as_batch=True,
    system_comes_first=True,
    sampling_fields={
        "temperature": "generationConfig.temperature",
        "top_p": "generationConfig.topP",
        "stop": "generationConfig.stopSequences",
        "seed": "generationConfig.seed",
        "top_k": "generationConfig.topK",
        "presence_penalty": "generationConfig.presencePenalty",
        "frequency_penalty": "generationConfig.frequencyPenalty",
        "top_logprobs": "generationConfig.logprobs",
        "tools": "tools",
        "tool_choice": "toolConfig.functionCallingConfig",
        "reasoning_effort": "generationConfig.thinkingConfig",
        "dimensions": "outputDimensionality",
    },
    message_fields={"extra_content": "thoughtSignature"},
    schema_conversion=for_gemini,
    seeds=range(-(1 << 31), 1 << 31),
    effort_words={"none": "0"},
    reserved_fields=(
        "model", "contents", "systemInstruction", "serviceTier", "service_tier", "cachedContent", "generation_config",
        "generationConfig.maxOutputTokens", "generationConfig.max_output_tokens",
        "generationConfig.candidateCount", "generationConfig.candidate_count",
    ),
    max_stops=5,
    limit_fields=("generationConfig.maxOutputTokens",),
    reasoning_fields=("generationConfig.thinkingConfig",),
    errors=ErrorPatterns(
        no_credit="PerDay|credits are depleted|spending cap|enable billing",
        bad_key="API_KEY_INVALID|API key (not valid|expired)",
        missing="may not exist",
        rejection="CachedContentStorage",  # The free tier has no explicit caches, and says so with a 429.
    ),
)  # fmt: skip

"""`gemini:`, with generateContent. Its implicit cache needs no breakpoints."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from ....engine.hosted.faults import TransientError
from ....engine.hosted.pricing import ExplicitCaching, Route
from ....engine.hosted.provider import HostedCall
from ....engine.parsing.answers import FILTERED
from ....engine.request import EMBEDDINGS, Reply, Request
from ..documents import Document, at, count_at, joined, json_of, list_at, nested, parse, text_at
from ..errors import ErrorPatterns
from ..model_facts import ModelFacts
from ..provider import Provider
from ..reply_format import ReplyFormat
from ..strict_schemas import for_gemini
from ..subschemas import with_description
from ..tools import breaks_a_strict_tool, functions_in, is_strict
from ..turns import ToolCall
from .gemini_batches import GeminiBatches
from .gemini_caches import GeminiCaches
from .gemini_wire import conversation, needs_call_ids
from .wire import MEDIA_ERROR, embedding_reply, makers_caching, surplus_error, token_logprobs, top_tokens

_OWN_TOOL_PARTS = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_FINISH_REASONS = {"STOP": "stop", "MAX_TOKENS": "length"}


class Gemini(Provider):
    def for_model(self, model: str, url: str) -> Provider:
        model = model.removeprefix("models/")
        path = f"/v1beta/models/{quote(model, safe='')}:generateContent"
        embedding_path = path.replace(":generateContent", ":batchEmbedContents")
        provider = Provider.for_model(replace(self, path=path, endpoint_paths={EMBEDDINGS: embedding_path}), model, url)
        return provider if provider.bills_output else replace(provider, routes={Route.LIVE: None}, batches=None)

    def with_facts(self, facts: ModelFacts) -> Provider:
        (live, batch), least = makers_caching(facts), facts.min_explicit_tokens
        return replace(
            self,
            facts=facts,
            routes={Route.LIVE: live, Route.FLEX: live, Route.BATCH: batch},
            explicit_caching=ExplicitCaching(least, facts.storage_usd) if least else None,
        )

    def reasoning_level(self, word: str) -> dict[str, Document]:
        field, value = ("thinkingBudget", int(word)) if word.isdigit() else ("thinkingLevel", word.upper())
        return {f"{field}={word}": {"generationConfig": {"thinkingConfig": {field: value}}}}

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        if name == "dimensions":  # It is in the body's list.
            return {}
        if name == "tool_choice":
            return nested(self.sampling_fields[name], _calling_config(value, request))
        if name == "tools":
            declarations = functions_in(value, "parametersJsonSchema", has_strict=False)
            fields = {"tools": [{"functionDeclarations": declarations}]}
            if request.tool_choice is None and any(map(is_strict, value)):
                fields |= self.setting_fields("tool_choice", "auto", request)
            return fields
        return super().setting_fields(name, value, request)

    def scoring_fields(self, top_tokens: int) -> Document:
        return {"generationConfig": {"responseLogprobs": True, "logprobs": top_tokens}}

    def schema_fields(self, form: ReplyFormat) -> Document:
        config: Document = {"responseMimeType": "application/json"}
        if not form.is_json_mode:
            schema = form.enforceable_schema(self.conversion)
            config["responseJsonSchema"] = with_description(schema, form.description)
        return {"generationConfig": config}

    def misread_in_format_2(self, request: Request, reply: Reply) -> bool:
        """It sent JSON mode as a schema that left the object empty, no ids of tool calls, and no tool's `strict`."""
        if request.json_schema and ReplyFormat(request.json_schema).is_json_mode and parse(reply.text.encode()) == {}:
            return True
        return needs_call_ids(request.messages) or breaks_a_strict_tool(request, reply)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        if call.request.endpoint:
            size = {"outputDimensionality": call.request.dimensions} if call.request.dimensions else {}
            content = {"parts": [{"text": call.request.messages[0].text}]}
            return {"requests": [{"model": f"models/{self.model}", "content": content, **size}]}
        if call.cache:
            body = conversation(call.request, slice(call.breakpoints[0], None)) | {"cachedContent": call.cache}
        else:
            body = conversation(call.request, with_ids=self.facts.reads_call_ids)
        body["generationConfig"] = {"maxOutputTokens": call.max_tokens}
        return body | ({"serviceTier": "flex"} if call.route is Route.FLEX else {})

    def reply(self, document: Any) -> Reply:
        """Counts of zero are left out on the wire, and so is the content of an empty answer."""
        candidate, usage = at(document, "candidates", 0), at(document, "usageMetadata")
        if isinstance(at(document, "embeddings"), list):
            return embedding_reply(list_at(document, "embeddings"), "values", count_at(usage, "promptTokenCount"))
        finish = "SAFETY" if text_at(document, "promptFeedback", "blockReason") else text_at(candidate, "finishReason")
        if finish is None:
            raise TransientError("The provider's reply held no candidate.")
        parts = list_at(candidate, "content", "parts")
        tier = text_at(usage, "trafficType") or text_at(usage, "serviceTier")
        text = "".join(text_at(part, "text") or "" for part in parts if not at(part, "thought"))
        prompt, shown = count_at(usage, "promptTokenCount"), count_at(usage, "candidatesTokenCount")
        if prompt:
            prompt += count_at(usage, "toolUsePromptTokenCount") or 0
        thoughts, total = count_at(usage, "thoughtsTokenCount") or 0, count_at(usage, "totalTokenCount") or 0
        output = max((shown or 0) + thoughts, total - (prompt or total))
        chosen, steps = (list_at(candidate, "logprobsResult", name) for name in ("chosenCandidates", "topCandidates"))
        rivals, finish = [list_at(step, "candidates") for step in steps], _FINISH_REASONS.get(finish, finish.lower())
        finish = "content_filter" if FILTERED.search(finish) else finish
        finish = "tool_calls" if finish == "stop" and any(at(part, "functionCall") for part in parts) else finish
        why = text_at(candidate, "finishMessage") or text_at(document, "promptFeedback", "blockReasonMessage")
        return Reply(
            text=text,
            finish_reason=finish,
            prompt_tokens=prompt,
            cached_tokens=count_at(usage, "cachedContentTokenCount") or 0,
            output_tokens=None if text and shown is None and output == thoughts else output,
            reasoning_tokens=thoughts,
            route=(Route.FLEX if "flex" in tier.lower() else Route.LIVE).value if tier else None,
            reasoning=joined(text_at(part, "text") for part in parts if at(part, "thought")),
            refusal=why if finish == "content_filter" else None,
            tool_calls=json_of(_calls(parts)),
            error=surplus_error(list_at(document, "candidates"), "candidates") or _media_error(parts),
            top_logprobs=top_tokens(list_at(rivals, 0), "logProbability", omitted=0),
            token_logprobs=token_logprobs(chosen, rivals, "logProbability", omitted=0),
        )


def _calling_config(choice: Any, request: Request) -> Document:
    """A function has no `strict` here. The modes ANY and VALIDATED hold every call to its schema."""
    if isinstance(choice, dict):
        return {"mode": "ANY", "allowedFunctionNames": [choice["function"]["name"]]}
    if choice == "required":
        return {"mode": "ANY"}
    if choice == "auto" and any(map(is_strict, request.json_setting("tools"))):
        return {"mode": "VALIDATED"}
    return {"mode": choice.upper()}


def _media_error(parts: list[Any]) -> str | None:
    """A plot from Gemini's own code execution, or a draft among its thoughts, is a step and not the answer."""
    if any(at(part, "executableCode") for part in parts):
        return None
    if any(at(part, "inlineData") and not at(part, "thought") for part in parts):
        return MEDIA_ERROR
    return None


def _calls(parts: list[Any]) -> list[Document]:
    calls: list[Document] = []
    for part in parts:
        if given := at(part, "functionCall"):
            signature = text_at(part, "thoughtSignature")
            call = ToolCall(text_at(given, "id") or "", text_at(given, "name") or "", at(given, "args"), signature)
            calls.append(call.as_openai(len(calls)))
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
    most_stops=5,
    limit_fields=("generationConfig.maxOutputTokens",),
    reasoning_fields=("generationConfig.thinkingConfig",),
    errors=ErrorPatterns(
        no_credit="PerDay|credits are depleted|spending cap|enable billing",
        bad_key="API_KEY_INVALID|API key (not valid|expired)",
        missing="may not exist",
        rejection="CachedContentStorage",  # The free tier has no explicit caches, and says so with a 429.
    ),
)  # fmt: skip

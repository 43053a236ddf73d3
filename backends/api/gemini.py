"""Gemini's generateContent. Its implicit cache needs no marks."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar
from urllib.parse import quote

from ...engine.decoding.answers import FILTERED
from ...engine.hosted.faults import TransientError
from ...engine.hosted.pricing import Caching, Route
from ...engine.hosted.provider import HostedCall
from ...engine.request import SYSTEM_ROLES, Reply, Request
from .backend import ApiBackend
from .batches import ApiBatches
from .blocks import require_leading_system
from .dialect import Dialect
from .documents import Document, at, count_at, joined, json_of, list_at, text_at
from .errors import Diagnosis
from .gemini_batches import GeminiBatches
from .scoring import TOP_TOKENS, token_logprobs, top_tokens

_SAMPLING = {"temperature": "temperature", "top_p": "topP", "stop": "stopSequences", "seed": "seed"}
_TOOL_PARTS = ("functionCall", "executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_FINISH_REASONS = {"STOP": "stop", "MAX_TOKENS": "length"}


def _thinking(field: str, value: str | int) -> dict[str, Document]:
    spelt = value.upper() if isinstance(value, str) else value
    return {f"{field}={value}": {"generationConfig": {"thinkingConfig": {field: spelt}}}}


class Gemini(Dialect):
    name = "gemini"
    default_url = "https://generativelanguage.googleapis.com"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    version_path = "/v1beta"
    diagnosis = Diagnosis(
        no_credit="PerDay|credits are depleted|spending cap|enable billing",
        bad_key="API_KEY_INVALID|API key (not valid|expired)",
        missing="may not exist",
    )
    own_fields = (
        "model", "contents", "systemInstruction", "serviceTier", "service_tier", "cachedContent", "generation_config",
        "generationConfig.maxOutputTokens", "generationConfig.max_output_tokens",
        "generationConfig.candidateCount", "generationConfig.candidate_count",
    )  # fmt: skip
    batches: ClassVar[type[ApiBatches] | None] = GeminiBatches
    flex_as_batch = True

    price_list = "google"
    reasoning_field = "generationConfig.thinkingConfig"
    most_stops = 5
    limit_fields = ("generationConfig.maxOutputTokens",)

    def __init__(self, model: str, url: str) -> None:
        super().__init__(model.removeprefix("models/"), url)
        self.path = f"/v1beta/models/{quote(self.model, safe='')}:generateContent"
        version = re.match(r"gemini-(\d+(\.\d+)?)", self.model)
        number = float(version[1]) if version else 3 if self.model.startswith("gemini") else 0
        live = Caching(min_tokens=4096 if number >= 3 else 2048, lifetime_seconds=180, settle_seconds=1)
        self.routes = {Route.LIVE: live, Route.FLEX: live, Route.BATCH: replace(live, hit_rate=0.3, warmups=0)}
        self.scoring_fields = {"generationConfig": {"responseLogprobs": True, "logprobs": TOP_TOKENS}}
        if number >= 2.5:
            field, off, least = ("thinkingLevel", "minimal", "low") if number >= 3 else ("thinkingBudget", 0, 128)
            self.always_reasons = number >= 3.7 or "-pro" in self.model
            self.no_reasoning = {} if self.always_reasons else _thinking(field, off)
            self.least_reasoning = _thinking(field, least)

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def sampling_fields(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        return {name: f"generationConfig.{field}" for name, field in _SAMPLING.items()}

    def schema_fields(self, schema: str) -> Document:
        return {"generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": json.loads(schema)}}

    def vet(self, request: Request) -> None:
        require_leading_system(request)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        messages = call.request.messages
        body: Document = {
            "contents": [
                {"role": "model" if message.role == "assistant" else "user", "parts": [{"text": message.text}]}
                for message in messages
                if message.role not in SYSTEM_ROLES
            ],
            "generationConfig": {"maxOutputTokens": call.max_tokens},
        }
        if system := [{"text": message.text} for message in messages if message.role in SYSTEM_ROLES]:
            body["systemInstruction"] = {"parts": system}
        return body | ({"serviceTier": "flex"} if call.route is Route.FLEX else {})

    def reply(self, document: Any) -> Reply:
        """Counts of zero are left out on the wire, and so is the content of an empty answer."""
        candidate, usage = at(document, "candidates", 0), at(document, "usageMetadata")
        finish = "SAFETY" if text_at(document, "promptFeedback", "blockReason") else text_at(candidate, "finishReason")
        if finish is None:
            raise TransientError("The provider's reply held no candidate.")
        parts, tier = list_at(candidate, "content", "parts"), text_at(usage, "serviceTier")
        text = "".join(text_at(part, "text") or "" for part in parts if not at(part, "thought"))
        prompt, shown = count_at(usage, "promptTokenCount"), count_at(usage, "candidatesTokenCount")
        prompt = prompt and prompt + (count_at(usage, "toolUsePromptTokenCount") or 0)
        thoughts, total = count_at(usage, "thoughtsTokenCount") or 0, count_at(usage, "totalTokenCount") or 0
        output = max((shown or 0) + thoughts, total - (prompt or total))
        chosen, steps = (list_at(candidate, "logprobsResult", name) for name in ("chosenCandidates", "topCandidates"))
        rivals, finish = [list_at(step, "candidates") for step in steps], _FINISH_REASONS.get(finish, finish.lower())
        finish = "content_filter" if FILTERED.search(finish) else finish
        why = text_at(candidate, "finishMessage") or text_at(document, "promptFeedback", "blockReasonMessage")
        return Reply(
            text=text,
            finish_reason=finish,
            prompt_tokens=prompt,
            cached_tokens=count_at(usage, "cachedContentTokenCount") or 0,
            output_tokens=None if text and shown is None and output == thoughts else output,
            reasoning_tokens=thoughts,
            route=tier and (Route.FLEX if "flex" in tier.lower() else Route.LIVE).value,
            reasoning=joined(text_at(part, "text") for part in parts if at(part, "thought")),
            refusal=why if finish == "content_filter" else None,
            tool_calls=json_of([{kind: part[kind]} for part in parts for kind in _TOOL_PARTS if at(part, kind)]),
            top_logprobs=top_tokens(list_at(rivals, 0), "logProbability", omitted=0),
            token_logprobs=token_logprobs(chosen, rivals, "logProbability", omitted=0),
        )


backend = partial(ApiBackend, Gemini)

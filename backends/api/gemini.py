"""Gemini's generateContent. Its implicit cache needs no marks."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar
from urllib.parse import quote

from ...engine.backend import Call
from ...engine.hosted.faults import TransientError
from ...engine.hosted.terms import Caching, Route
from ...engine.request import SYSTEM_ROLES, Reply, Request
from .backend import ApiBackend
from .batches import ApiBatches
from .blocks import require_leading_system
from .dialect import Dialect
from .documents import Document, at, count_at, list_at, text_at
from .errors import Diagnosis
from .gemini_batches import GeminiBatches
from .scoring import TOP_TOKENS, top_tokens

_SAMPLING = {"temperature": "temperature", "top_p": "topP", "stop": "stopSequences", "seed": "seed"}
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_FINISH_REASONS = {"STOP": "stop", "MAX_TOKENS": "length", **dict.fromkeys(_FILTERS, "content_filter")}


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
    scoring_fields: ClassVar[Document | None] = {"generationConfig": {"responseLogprobs": True, "logprobs": TOP_TOKENS}}
    batches: ClassVar[type[ApiBatches] | None] = GeminiBatches
    flex_as_batch = True

    price_list = "google"
    reasoning_field = "generationConfig.thinkingConfig"

    def __init__(self, model: str, url: str) -> None:
        super().__init__(model.removeprefix("models/"), url)
        self.path = f"/v1beta/models/{quote(self.model, safe='')}:generateContent"
        version = re.match(r"gemini-(\d+(\.\d+)?)", self.model)
        number = float(version[1]) if version else 3 if self.model.startswith("gemini") else 0
        live = Caching(min_tokens=4096 if number >= 3 else 2048, lifetime_seconds=180, settle_seconds=1)
        self.routes = {Route.LIVE: live, Route.FLEX: live, Route.BATCH: replace(live, hit_rate=0.3, warmups=0)}
        levels = {f"thinkingLevel={level}": {"thinkingLevel": level.upper()} for level in ("minimal", "low")}
        budgets = {f"thinkingBudget={budget}": {"thinkingBudget": budget} for budget in (0, 128)}
        self.least_reasoning = levels if number >= 3 else budgets if number >= 2.5 else {}

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def sampling_fields(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        return {name: f"generationConfig.{field}" for name, field in _SAMPLING.items()}

    def schema_fields(self, schema: str) -> Document:
        return {"generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": json.loads(schema)}}

    def vet(self, request: Request) -> None:
        require_leading_system(request)

    def body(self, call: Call, dropped: Collection[str]) -> Document:
        messages = call.request.messages
        body: Document = {
            "contents": [
                {"role": "model" if message.role == "assistant" else "user", "parts": [{"text": message.text}]}
                for message in messages
                if message.role not in SYSTEM_ROLES
            ],
            "generationConfig": {"maxOutputTokens": call.request.max_tokens},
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
        parts = [part for part in list_at(candidate, "content", "parts") if not at(part, "thought")]
        text, tier = "".join(text_at(part, "text") or "" for part in parts), text_at(usage, "serviceTier")
        shown, thoughts = count_at(usage, "candidatesTokenCount"), count_at(usage, "thoughtsTokenCount") or 0
        top = list_at(candidate, "logprobsResult", "topCandidates", 0, "candidates")
        return Reply(
            text=text,
            finish_reason=_FINISH_REASONS.get(finish, finish.lower()),
            prompt_tokens=count_at(usage, "promptTokenCount"),
            cached_tokens=count_at(usage, "cachedContentTokenCount") or 0,
            output_tokens=None if text and shown is None else (shown or 0) + thoughts,
            reasoning_tokens=thoughts,
            route=tier and (Route.FLEX if "flex" in tier.lower() else Route.LIVE).value,
            top_logprobs=top_tokens(top, "logProbability", omitted=0),
        )


backend = partial(ApiBackend, Gemini)

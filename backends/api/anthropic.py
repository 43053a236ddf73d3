"""Anthropic's Messages."""

import json
import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from ...engine.hosted.faults import TransientError
from ...engine.hosted.pricing import Caching, Route
from ...engine.hosted.provider import HostedCall
from ...engine.request import SYSTEM_ROLES, Reply, Request
from .anthropic_batches import AnthropicBatches
from .backend import ApiBackend
from .blocks import contents, require_leading_system
from .dialect import Dialect
from .documents import Document, at, count_at, joined, json_of, list_at, text_at
from .errors import Diagnosis

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "refusal": "content_filter",
    "tool_use": "tool_calls",
}
_ALWAYS_REASONS = re.compile(r"fable|mythos|opus-(5[-.][5-9](?!\d)|[6-9])")
_MIN_TOKENS = {r"-5[-.]5": 512, r"haiku-4|opus-4-[5-7]": 4096, "": 1024}


class Anthropic(Dialect):
    name = "anthropic"
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY",)
    version_path = "/v1"
    diagnosis = Diagnosis(no_credit="credit balance|enforced_spend_limit|usage limits|billing_error")
    own_fields = ("model", "messages", "system", "max_tokens", "stream", "speed", "cache_control")
    limit_header = "anthropic-ratelimit-{meter}-{figure}"
    batches = AnthropicBatches

    path = "/v1/messages"
    price_list = "anthropic"
    reasoning_field = "thinking"

    def __init__(self, model: str, url: str) -> None:
        super().__init__(model, url)
        least = next(tokens for pattern, tokens in _MIN_TOKENS.items() if re.search(pattern, model))
        self.routes = {
            Route.LIVE: Caching(least, lifetime_seconds=300, write_factor=1.25, settle_seconds=1),
            # Anthropic reports 30% to 98%, and the upper end for batches that are warmed as ours are.
            Route.BATCH: Caching(least, lifetime_seconds=3600, write_factor=2, hit_rate=0.9, step_tokens=256),
        }
        self.always_reasons = bool(_ALWAYS_REASONS.search(model))
        kinds = ["between_tools"] if re.search(r"sonnet-5[-.]5", model) else ["disabled", "between_tools"]
        off = {f"thinking={kind}": {"thinking": {"type": kind}} for kind in kinds}
        self.no_reasoning = {} if self.always_reasons else off
        self.least_reasoning = {"effort=low": {"output_config": {"effort": "low"}}}

    def headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key, "anthropic-version": "2023-06-01"}

    def sampling_fields(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        """A stop sequence must hold more than white space."""
        return {"stop": "stop_sequences"} if all(map(str.strip, request.stop or ())) else {}

    def schema_fields(self, schema: str) -> Document:
        return {"output_config": {"format": {"type": "json_schema", "schema": json.loads(schema)}}}

    def vet(self, request: Request) -> None:
        require_leading_system(request)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        mark = {"cache_control": {"type": "ephemeral", **({"ttl": "1h"} if call.route is Route.BATCH else {})}}
        system: list[Document] = []
        messages: list[Document] = []
        for message, content in zip(call.request.messages, contents(call, mark), strict=True):
            if message.role not in SYSTEM_ROLES:
                messages.append({"role": message.role, "content": content})
            elif message.text.strip():
                system += [{"type": "text", "text": content}] if isinstance(content, str) else content
        body = {"model": self.model, "max_tokens": call.max_tokens, "messages": messages}
        return body | ({"system": system} if system else {})

    def reply(self, document: Any) -> Reply:
        finish, usage = text_at(document, "stop_reason"), at(document, "usage")
        if finish is None or not isinstance(at(document, "content"), list):
            raise TransientError("The provider's reply held no message.")
        plain, read, written = (
            count_at(usage, f"{name}input_tokens") for name in ("", "cache_read_", "cache_creation_")
        )
        blocks = [(text_at(block, "type") or "", block) for block in list_at(document, "content")]
        return Reply(
            text="".join(text_at(block, "text") or "" for kind, block in blocks if kind == "text"),
            reasoning=joined(text_at(block, "thinking") for kind, block in blocks if kind == "thinking"),
            refusal=text_at(document, "stop_details", "explanation") if finish == "refusal" else None,
            tool_calls=json_of([block for kind, block in blocks if kind.endswith(("tool_use", "tool_result"))]),
            finish_reason=_FINISH_REASONS.get(finish, finish),
            prompt_tokens=None if plain is None else plain + (read or 0) + (written or 0),
            cached_tokens=read or 0,
            cache_write_tokens=written or 0,
            output_tokens=count_at(usage, "output_tokens"),
            reasoning_tokens=count_at(usage, "output_tokens_details", "thinking_tokens"),
        )

    def metered(self, prompt: int, cached: int, max_tokens: int, output: int) -> dict[str, int]:
        """Cache reads and an unused output allowance take nothing."""
        return {"tokens": prompt - cached + output, "input-tokens": prompt - cached, "output-tokens": output}


backend = partial(ApiBackend, Anthropic)

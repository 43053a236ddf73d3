"""OpenAI's Chat Completions, and the servers that imitate it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from ...engine.backend import Call
from ...engine.hosted.faults import TransientError
from ...engine.hosted.terms import Caching, Route
from ...engine.request import Reply, Request
from .backend import ApiBackend
from .batches import ApiBatches
from .blocks import contents
from .dialect import Dialect
from .documents import Document, at, count_at, list_at, text_at
from .errors import Diagnosis
from .openai_batches import OpenAIBatches
from .prices import listed_model, provider_at
from .schemas import require_strict, response_format
from .scoring import TOP_TOKENS, top_tokens

_SAMPLING = {name: name for name in ("temperature", "top_p", "stop", "seed")}
_OTHER_CAP = "max_tokens (sent as max_completion_tokens)"
_AUTOMATIC = Caching(min_tokens=1024, lifetime_seconds=300, block_tokens=128, settle_seconds=1)
_EXPLICIT = Caching(min_tokens=1024, lifetime_seconds=1800, write_factor=1.25, settle_seconds=1)


class Compatible(Dialect):
    """It sends only what such servers agree on. vLLM, for one, would put a line break between text blocks."""

    name = "openai"
    default_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variables = ("OPENAI_API_KEY",)
    diagnosis = Diagnosis(
        no_credit="insufficient_quota|credit_balance_exhausted|billing_not_active|billing_hard_limit"
        "|(spend|usage)_limit_exceeded"
    )
    own_fields = ("model", "messages", "max_tokens", "max_completion_tokens", "n", "stream", "service_tier")
    scoring_fields: ClassVar[Document | None] = {"logprobs": True, "top_logprobs": TOP_TOKENS}
    limit_header: ClassVar[str | None] = "x-ratelimit-{figure}-{meter}"
    batches: ClassVar[type[ApiBatches] | None] = OpenAIBatches

    path = "/chat/completions"
    first_party = False
    reasoning_field = "reasoning_effort"

    def __init__(self, model: str, url: str) -> None:
        super().__init__(model, url)
        self.price_list = provider_at(url)
        caching = Caching(min_tokens=128, lifetime_seconds=300, block_tokens=16)
        self.routes = {Route.LIVE: caching, Route.FLEX: caching, Route.BATCH: None}
        self.least_reasoning = {"reasoning_effort=none": "none"}
        self.fallbacks = {_OTHER_CAP: "max_tokens.*max_completion_tokens.* instead"}

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def sampling_fields(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        return _SAMPLING

    def body(self, call: Call, dropped: Collection[str]) -> Document:
        cap = "max_completion_tokens" if _OTHER_CAP in dropped else "max_tokens"
        messages = [{"role": message.role, "content": message.text} for message in call.request.messages]
        tier = {"service_tier": "flex"} if call.route is Route.FLEX else {}
        return {"model": self.model, "messages": messages, cap: call.request.max_tokens, **tier}

    def schema_fields(self, schema: str) -> Document:
        return {"response_format": response_format(schema)}

    def reply(self, document: Any) -> Reply:
        choice, usage = at(document, "choices", 0), at(document, "usage")
        content, finish = at(choice, "message", "content"), text_at(choice, "finish_reason")
        readable = isinstance(at(choice, "message"), dict) and isinstance(content, str | list | None)
        if not readable or (content is None and finish is None):
            raise TransientError("The provider's reply held no message.")
        if finish in ("error", "abort", "insufficient_system_resource"):
            raise TransientError(f"The provider broke its answer off ({finish}).")
        blocks = (text_at(block, "text") or "" for block in list_at(content) if at(block, "type") == "text")
        tier = text_at(document, "service_tier")
        return Reply(
            text=text_at(content) or "".join(blocks),
            finish_reason="content_filter" if text_at(choice, "message", "refusal") else finish or "stop",
            prompt_tokens=count_at(usage, "prompt_tokens"),
            cached_tokens=self._cached_tokens(usage),
            cache_write_tokens=count_at(usage, "prompt_tokens_details", "cache_write_tokens"),
            output_tokens=count_at(usage, "completion_tokens"),
            reasoning_tokens=count_at(usage, "completion_tokens_details", "reasoning_tokens"),
            route=tier and (Route.FLEX if tier == "flex" and Route.FLEX in self.routes else Route.LIVE).value,
            top_logprobs=top_tokens(list_at(choice, "logprobs", "content", 0, "top_logprobs"), "logprob"),
        )

    def _cached_tokens(self, usage: Any) -> int | None:
        return count_at(usage, "prompt_tokens_details", "cached_tokens")


class OpenAI(Compatible):
    first_party = True

    @classmethod
    def of(cls, model: str, url: str) -> Dialect:
        """One of OpenAI's own models at an unknown address is taken to be behind a proxy."""
        provider = provider_at(url)
        proxied = provider is None and "gpt-oss" not in model and listed_model("openai", model)
        return cls(model, url) if provider == "openai" or proxied else Compatible(model, url)

    def __init__(self, model: str, url: str) -> None:
        super().__init__(model, url)
        self.price_list = "openai"
        number = re.match(r"(?:ft:)?gpt-(\d+)(?:\.(\d+))?", model)
        version = (int(number[1]), int(number[2] or 0)) if number else (0, 0)
        self._explicit = version >= (5, 6)
        live = _EXPLICIT if self._explicit else _AUTOMATIC
        # No hit rate is published for batches; this is the lowest that Anthropic gives for its own.
        batch = replace(live, hit_rate=0.3, warmups=0) if version >= (5, 0) else None
        self.routes = {Route.LIVE: live, Route.FLEX: live, Route.BATCH: batch}
        efforts = ["none", "low"] if version > (5, 0) else ["minimal", "low"] if version == (5, 0) else []
        self.least_reasoning = {f"reasoning_effort={e}": e for e in (["low"] if re.match(r"o\d", model) else efforts)}
        self.fallbacks = {"prompt_cache": "prompt_cache"}

    def schema_fields(self, schema: str) -> Document:
        require_strict(schema)
        return super().schema_fields(schema)

    def body(self, call: Call, dropped: Collection[str]) -> Document:
        body = super().body(call, [_OTHER_CAP])
        if "prompt_cache" in dropped:
            return body
        if self._explicit:  # Also with no marks: the default breakpoint follows the question, and only costs.
            body["prompt_cache_options"] = {"mode": "explicit"}
            marked = contents(call, {"prompt_cache_breakpoint": {"mode": "explicit"}}, unmarkable=["assistant"])
            for message, content in zip(body["messages"], marked, strict=True):
                message["content"] = content
        elif call.group:  # It steers a group to one machine.
            body["prompt_cache_key"] = call.group
        return body


backend = partial(ApiBackend, OpenAI)

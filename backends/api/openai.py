"""OpenAI's Chat Completions, and the servers that imitate it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from ...engine.decoding.answers import LEAST_SENT_TOKENS
from ...engine.errors import RequestError
from ...engine.hosted.pricing import Caching, Route
from ...engine.hosted.provider import HostedCall
from ...engine.request import Reply, Request, amended
from .backend import ApiBackend
from .batches import ApiBatches
from .blocks import contents
from .completions import read_completion
from .dialect import Dialect
from .documents import Document, text_at
from .errors import Diagnosis
from .openai_batches import OpenAIBatches
from .prices import listed_model, provider_at
from .schemas import require_strict, response_format
from .scoring import TOP_TOKENS

_SAMPLING = {name: name for name in ("temperature", "top_p", "stop", "seed")}
_OTHER_CAP = "max_tokens (sent as max_completion_tokens)"
_ALWAYS_REASONS = re.compile(r"gpt-oss|deepseek-r1|qwq|-thinking\b", re.IGNORECASE)
_LACKS_NO_EFFORT = re.compile(r"o\d|gpt-[\d.]+-(astra|pro)")
_SHORT_WINDED = re.compile(r"(ft:)?(gpt-3|gpt-4($|[-:])|gpt-4o-2024-05-13)")
_AUTOMATIC = Caching(min_tokens=1024, lifetime_seconds=300, block_tokens=128, settle_seconds=1)
_EXPLICIT = Caching(min_tokens=1024, lifetime_seconds=1800, write_factor=1.25, settle_seconds=1)


def _efforts(*efforts: str) -> dict[str, Document]:
    return {f"reasoning_effort={effort}": {"reasoning_effort": effort} for effort in efforts}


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
    limit_header: ClassVar[str | None] = "x-ratelimit-{figure}-{meter}"
    batches: ClassVar[type[ApiBatches] | None] = OpenAIBatches

    path = "/chat/completions"
    first_party = False
    reasoning_field = "reasoning_effort"
    most_stops = 4
    limit_fields = ("max_tokens", "max_completion_tokens")

    def __init__(self, model: str, url: str) -> None:
        super().__init__(model, url)
        self.price_list = provider_at(url)
        caching = Caching(min_tokens=128, lifetime_seconds=300, block_tokens=16)
        self.routes = {Route.LIVE: caching, Route.FLEX: caching, Route.BATCH: None}
        self.scoring_fields = {"logprobs": True, "top_logprobs": TOP_TOKENS}
        self.always_reasons = bool(_ALWAYS_REASONS.search(model))
        self.no_reasoning = {} if self.always_reasons else _efforts("none")
        self.least_reasoning = _efforts("low") if self.always_reasons else {}
        # vLLM and SGLang close a final assistant message unless told not to. The hosts that have a name continue it.
        self._continuing = {} if self.price_list else {"continue_final_message": True, "add_generation_prompt": False}
        self.fallbacks = {_OTHER_CAP: "max_tokens.*max_completion_tokens.* instead"}

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def sampling_fields(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        return _SAMPLING

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        cap = "max_completion_tokens" if _OTHER_CAP in dropped else "max_tokens"
        messages = [{"role": self._role(message.role), "content": message.text} for message in call.request.messages]
        prefill = self._continuing if messages[-1]["role"] == "assistant" else {}
        tier = {"service_tier": "flex"} if call.route is Route.FLEX else {}
        return {"model": self.model, "messages": messages, cap: call.max_tokens, **tier, **prefill}

    def schema_fields(self, schema: str) -> Document:
        return {"response_format": response_format(schema)}

    def reply(self, document: Any) -> Reply:
        reply, tier = read_completion(document), text_at(document, "service_tier")
        route = Route.FLEX if tier == "flex" and Route.FLEX in self.routes else Route.LIVE
        return amended(reply, route=route.value) if tier else reply

    def misread_in_format_1(self, request: Request) -> bool:
        was_closed = bool(self._continuing) and request.messages[-1].role == "assistant"
        return was_closed or any(message.role == "developer" for message in request.messages)

    def _role(self, role: str) -> str:
        """A server's chat template may drop a role that it does not know."""
        return "system" if role == "developer" else role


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
        self.always_reasons = bool(_LACKS_NO_EFFORT.match(model))
        off = "none" if version > (5, 0) else "minimal"
        self.no_reasoning = _efforts(off) if version >= (5, 0) and not self.always_reasons else {}
        self.least_reasoning = _efforts("low") if version >= (5, 0) or self.always_reasons else {}
        self.least_output_tokens = LEAST_SENT_TOKENS if self.least_reasoning else 1
        self.scoring_fields = {"logprobs": True, "top_logprobs": 5 if version >= (5, 0) else TOP_TOKENS}
        self.most_output_tokens = 4096 if _SHORT_WINDED.match(model) else None
        self.fallbacks = {"prompt_cache": "prompt_cache"}

    def schema_fields(self, schema: str) -> Document:
        require_strict(schema)
        return super().schema_fields(schema)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        body = super().body(call, [_OTHER_CAP])
        body["max_completion_tokens"] = max(call.max_tokens, self.least_output_tokens)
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

    def vet(self, request: Request) -> None:
        if request.messages[-1].role == "assistant":
            raise RequestError("OpenAI's models cannot continue an assistant message; end with a user message.")

    def misread_in_format_1(self, request: Request) -> bool:
        return False

    def _role(self, role: str) -> str:
        return role


backend = partial(ApiBackend, OpenAI)

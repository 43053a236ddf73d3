"""Which sampling and reasoning settings go into a request's body.

A setting that the model lacks or has rejected is left out, and named in each reply's `dropped_settings`.
"""

import logging
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ...engine.errors import UsageError
from ...engine.hosted.pricing import Route
from ...engine.hosted.provider import HostedCall
from ...engine.parsing.answers import LEAST_SENT_TOKENS
from ...engine.request import EMBEDDINGS, Request
from ...engine.sampling import SETTINGS, Json
from ...engine.wording import WarnOnce
from .documents import Document, at, merged, sets_path
from .optional_fields import DEPENDING_ON_THE_CALL, host_fields, message_fields_in
from .provider import Provider
from .reasoning import Reasoning
from .reply_format import ReplyFormat
from .seeds import seed_to_send
from .tools import with_enforceable_schemas

log = logging.getLogger(__name__)

LOW_LIMITS = f"max_tokens<{LEAST_SENT_TOKENS}"
PARTICULAR_SETTINGS = {
    "tools": "tool|function",
    "tool_choice": "tool",
    "parallel_tool_calls": "tool",
    "reasoning_effort": "reasoning|thinking|effort",
    "verbosity": "verbosity",
    "top_logprobs": "logprobs",
    "chat_template_kwargs": "template",
    "dimensions": "dimension",
}
"""One value of these may be rejected and another taken, so nothing is learned. With how an error names each."""
_DEFAULTS = {
    "temperature": 1,
    "min_p": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "repetition_penalty": 1,
    "parallel_tool_calls": True,
    "verbosity": "medium",
}
"""What a model does anyway, so that nothing is lost where one of these values cannot be sent."""
_NOT_STRICT = '{"name":"reply"}'


class Choice(NamedTuple):
    fields: Document
    dropped: frozenset[str]
    missed: tuple[str, ...]
    """Those dropped that the request sets, and that would have changed its reply."""


class RequestSettings:
    def __init__(self, provider: Provider, extra_body: Mapping[str, Any], *, thinking: bool) -> None:
        self.provider = provider
        self.extra = dict(extra_body)
        for path in provider.reserved_fields:
            if sets_path(self.extra, path):
                raise UsageError(f"--extra-body cannot set {path}: fanshot sets it, and prices requests by it.")
        self.sends_stops: bool | None = True if provider.first_party else None
        """Whether stop strings go to the server. None until a compatible server has shown whether it reasons.

        Reasoning that a stop string cut short can look like an answer, so the first call goes without them.
        """
        self.refused: dict[str, str] = {}
        """What the provider has rejected, with its words if they are at hand. A cap is named like `max_tokens>4096`."""
        self.sent: set[str] = set()
        """The settings that some request has had."""
        self.optional_sent: set[str] = set()
        """The same for the fields that a request can do without, such as `user`."""
        self.rejected_schemas: dict[ReplyFormat, str] = {}
        """The provider's words about each. A request with such a schema is not sent again."""
        self.asks_for_flex = False
        """Whether the last body did."""
        self.reasoning = Reasoning(provider, self.extra, self.refused, thinking=thinking)
        self._warn = WarnOnce(log)
        self._last: tuple[object, Choice] = None, Choice({}, frozenset(), ())
        self._format_fields = lru_cache(maxsize=64)(self._fields_for_format)

    @property
    def must_reason(self) -> bool:
        return self.reasoning.is_unavoidable

    @property
    def reasons(self) -> bool:
        return self.reasoning.is_on

    @property
    def samples_by_default(self) -> bool:
        """Whether a request with no temperature is drawn at random."""
        path = self.provider.sampling_fields.get("temperature", "temperature")
        return bool(at(self.extra, *path.split("."))) if sets_path(self.extra, path) else self.reasons

    @property
    def least_output_tokens(self) -> int:
        return LEAST_SENT_TOKENS if LOW_LIMITS in self.refused else self.provider.facts.least_output_tokens

    @property
    def most_output_tokens(self) -> int | None:
        return self._cap("max_tokens") or self.provider.facts.most_output_tokens

    def endpoint_of(self, request: Request) -> str | None:
        """The endpoint that serves this request, as `Provider.path_of` takes it."""
        reasons = bool(request.tools) and self.reasoning.is_on_for(request)
        return self.provider.endpoint_for(request, reasons=reasons)

    def provider_for(self, request: Request) -> Provider:
        """The provider in the wire format that serves this request."""
        return self.provider.at_endpoint(self.endpoint_of(request))

    def vet(self, request: Request) -> None:
        """Raise RequestError for a conversation that cannot be sent, and UsageError for such settings."""
        self.provider_for(request).vet(request)
        if self.rejected_schemas and request.json_schema:
            words = self.rejected_schemas.get(ReplyFormat(request.json_schema, request.schema_options))
            if words:
                raise UsageError(f"{self.provider.model} rejects the JSON Schema; mend it or leave it out. {words}")
        self._choice(request)

    def vet_schema(self, schema: str) -> None:
        """Raise UsageError if no request could have this schema, not even one that need not have it enforced."""
        self._format_fields(ReplyFormat(schema, _NOT_STRICT), None)

    def scoring_fields(self) -> Document:
        """Raises UsageError if the model cannot score choices."""
        provider = self.provider
        top_tokens = self._cap("top_logprobs") or provider.facts.top_logprobs
        if not (top_tokens and (fields := provider.scoring_fields(top_tokens))):
            raise UsageError(
                f"{provider.name}:{provider.model} returns no log-probabilities, so it cannot score choices; "
                "let the model generate, or use another."
            )
        self.reasoning.require_off_for_scoring()
        return fields

    def unsupported(self, request: Request) -> dict[str, str]:
        """The request's own settings that are missed, each with the reason."""
        return {name: self._why_not(name, request) for name in self._choice(request).missed}

    def fields(self, request: Request) -> Document:
        """All that the request's body has beside its conversation and its output limit."""
        return self._choice(request).fields

    def choose(self, call: HostedCall) -> tuple[int, Document, frozenset[str]]:
        """The output limit and the fields to send, and what is dropped or lowered."""
        fields, dropped, _ = self._choice(call.request)
        optional, left_out = self._optional_fields(call)
        if optional:
            fields = merged(optional, fields)
        dropped |= left_out
        self.asks_for_flex = call.route is Route.FLEX
        limit = max(call.max_tokens, self.least_output_tokens)
        if LOW_LIMITS in self.refused and limit > call.max_tokens:
            dropped |= {LOW_LIMITS}
        cap = self._cap("max_tokens")
        if cap and (call.open_ended or limit > cap):
            dropped |= {f"max_tokens>{cap}"}
            if call.open_ended:
                limit = min(limit, cap)
        for name in sorted(dropped):
            self._warn(
                f"{self.provider.model} does not take {name}; the results' dropped_settings column records that."
            )
        return limit, fields, dropped

    def remember(self, dropped: Collection[str]) -> None:
        """Leave these out from now on. What one request had to do without, another may be able to send."""
        depends = {"top_p", "stop"} if self.provider.facts.maker == "anthropic" else set()
        for name in set(dropped) - depends - DEPENDING_ON_THE_CALL:
            self.refused.setdefault(name, "")

    def _optional_fields(self, call: HostedCall) -> tuple[Document, set[str]]:
        """The host fields to send, and the names of the optional fields that are left out."""
        provider = self.provider_for(call.request)
        names = message_fields_in(call.request.messages)
        left_out = {name for name in names if name in self.refused or name not in provider.message_fields}
        fields: Document = {}
        if call.request.host_fields:
            names.update(call.request.json_setting("host_fields"))
            fields, lacking = host_fields(provider, call, self.refused)
            left_out |= lacking
        self.optional_sent |= names - left_out
        return fields, left_out

    def _choice(self, request: Request) -> Choice:
        """The last one is cached: requests in a row are alike."""
        state = (request.settings_json, len(self.refused), self.sends_stops, self.reasoning.is_said_to_be_mandatory)
        if state != self._last[0]:
            self._last = state, self._choose(request)
        return self._last[1]

    def _choose(self, request: Request) -> Choice:
        provider = self.provider_for(request)
        if request.tool_choice and not provider.has_all_tool_forms:
            request = request.with_allowed_tools_only()
        fields = Document()
        dropped = self.refused.keys() & provider.fallbacks.keys()
        if request.choices:
            fields = self.scoring_fields()
            dropped |= {name for name in self.refused if name.startswith("top_logprobs>")}
        self.reasoning.require_room(request)
        if request.json_schema:
            form = ReplyFormat(request.json_schema, request.schema_options)
            fields = merged(fields, self._format_fields(form, self.endpoint_of(request)))
        taken = provider.sampling_fields_for(request, reasons=self.reasoning.is_on_for(request))
        wanted = self._wanted(request)
        self.sent.update(wanted)
        for name, value in wanted.items():
            if name in taken and name not in self.refused:
                fields = merged(fields, provider.setting_fields(name, value, request))
            elif value != _DEFAULTS.get(name) and not sets_path(self.extra, provider.sampling_fields.get(name, name)):
                dropped.add(name)
        if not (request.endpoint or request.reasoning_effort):
            for name, level in self.reasoning.levels(provider).items():
                if name not in self.refused:
                    fields = merged(fields, level)
                    break
                dropped.add(name)
        # Greedy decoding draws nothing, and the answer is cut at its stop strings in any case.
        is_greedy = wanted.get("temperature") == 0 and "temperature" not in dropped
        moot = {"stop", *(("top_p", "top_k", "min_p", "seed") if is_greedy else ())}
        missed = tuple(name for name in request.settings if name in dropped and name not in moot)
        return Choice(merged(fields, provider.extra_fields(self.extra)), frozenset(dropped), missed)

    def _why_not(self, name: str, request: Request) -> str:
        model, facts = self.provider.model, self.provider.facts
        if name in self.refused or name in facts.lacks or name not in self.provider.sampling_fields:
            return f"{model} takes no {name}. {self.refused.get(name, '')}".strip()
        if self.reasoning.is_on_for(request) and name in facts.lacks_while_reasoning:
            return f"{model} takes no {name} while it reasons."
        if name not in self.provider_for(request).sampling_fields:
            return f"{model} takes no {name} while it reasons with tools."
        if name not in ("temperature", "top_p"):
            return f"{model} takes no such {name}."
        return f"{model} takes a temperature or a top_p, but not both."

    def _cap(self, field: str) -> int | None:
        caps = (name.partition(">") for name in self.refused)
        return min((int(most) for capped, _, most in caps if capped == field and most), default=None)

    def _fields_for_format(self, form: ReplyFormat, endpoint: str | None) -> Document:
        self.provider.require_schemas(form.schema_json)
        fields = self.provider.at_endpoint(endpoint).schema_fields(form)
        if merged(fields, self.extra) != merged(self.extra, fields) or "response_format" in self.extra:
            raise UsageError("--extra-body and the JSON Schema both set the reply's format; keep one.")
        return fields

    def _wanted(self, request: Request) -> dict[str, Any]:
        """The value to send for each sampling setting. All but these five go just as the request has them."""
        if request.choices:
            return {"temperature": 1.0}  # Some servers report log-probabilities after the temperature is applied.
        wanted = {
            name: request.json_setting(name) if SETTINGS[name].kind is Json else getattr(request, name)
            for name in sampling_settings()
        }
        is_free = self.reasoning.is_left_alone or self.reasoning.is_on_for(request) or request.endpoint == EMBEDDINGS
        if request.temperature is None and not is_free:
            wanted["temperature"] = 0.0  # Greedy, as a local model is. A reasoning model keeps its own default.
        if request.top_p == 1:
            wanted["top_p"] = None
        if request.stop:
            # A server would match stop strings in the reasoning too. The answer is cut at every one in any case.
            is_sent = self.sends_stops and not self.reasoning.is_on_for(request)
            wanted["stop"] = list(request.stop[: self.provider.most_stops]) if is_sent else None
        if request.seed is not None:
            wanted["seed"] = seed_to_send(request.seed, request.sample, self.provider.seeds)
        if request.tools:
            wanted["tools"] = with_enforceable_schemas(request.tools, self.provider.conversion)
        return {name: value for name, value in wanted.items() if value is not None}


def sampling_settings() -> list[str]:
    """All but the output limit, which `Provider.body` writes."""
    return [name for name in SETTINGS if name != "max_tokens"]


def plain_settings() -> list[str]:
    return [name for name in sampling_settings() if name not in PARTICULAR_SETTINGS]

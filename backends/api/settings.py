"""Choose the sampling and reasoning settings that go into a request's body.

A setting that the model lacks or has rejected is left out, and named in each reply's `dropped_settings`.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...engine.errors import UsageError
from ...engine.hosted.pricing import Route
from ...engine.hosted.protocol import HostedCall
from ...engine.parsing.answers import LEAST_SENT_TOKENS
from ...engine.request import EMBEDDINGS, Request
from ...engine.sampling import NEUTRAL_VALUES, SETTINGS, Json
from ...engine.wording import WarnOnce
from .documents import Document, at_path, merged, sets_path
from .optional_fields import DEPENDING_ON_THE_CALL, host_fields, message_fields_in
from .provider import Provider
from .reasoning import Reasoning
from .reply_format import ReplyFormat
from .seeds import seed_to_send
from .tools import with_enforceable_schemas

log = logging.getLogger(__name__)

LOW_LIMITS = f"max_tokens<{LEAST_SENT_TOKENS}"
"""The name under which it is recorded that a model rejects very low output limits."""
VALUE_DEPENDENT_SETTINGS = {
    "tools": "tool|function",
    "tool_choice": "tool",
    "parallel_tool_calls": "tool",
    "reasoning_effort": "reasoning|thinking|effort",
    "verbosity": "verbosity",
    "top_logprobs": "logprobs",
    "chat_template_kwargs": "template",
    "dimensions": "dimension",
}
"""A model may reject one value of these settings and take another, so a rejection teaches nothing about other requests.

Each has a pattern for the errors that name it.
"""
_DEFAULT_VALUES = {"temperature": 1, **NEUTRAL_VALUES, "parallel_tool_calls": True, "verbosity": "medium"}
"""A model behaves like this anyway, so nothing is lost where one of these values cannot be sent."""
_ONLY_FOR_SAMPLING = ("top_p", "top_k", "min_p", "seed")
_NOT_STRICT_OPTIONS = '{"name":"reply"}'


@dataclass(frozen=True)
class TranslatedSettings:
    """A request's settings in a provider's wire format."""

    fields: Document
    dropped: frozenset[str]
    """The names of what is left out."""
    missed: tuple[str, ...]
    """Those of `dropped` that the request sets, and that would have changed its reply."""


@dataclass(frozen=True)
class CallSettings:
    """What one call is sent beside its conversation."""

    max_tokens: int
    fields: Document
    dropped: frozenset[str]
    """The names of what is left out, raised or lowered."""


class RequestSettings:
    """Translates the settings of one model's requests, and remembers what the provider has rejected."""

    def __init__(self, provider: Provider, extra_body: Mapping[str, Any], *, thinking: bool) -> None:
        self.provider = provider
        self.extra_body = dict(extra_body)
        for path in provider.reserved_fields:
            if sets_path(self.extra_body, path):
                raise UsageError(f"--extra-body cannot set {path}: fanshot sets it, and prices requests by it.")

        self.sends_stops: bool | None = None
        """Whether stop strings go to the server. None until a compatible server has shown whether it reasons.

        Reasoning that a stop string cut short can look like an answer, so the first call goes without them.
        """
        if provider.first_party:
            self.sends_stops = True

        self.refused: dict[str, str] = {}
        """What the provider has rejected, with its words if they are at hand. A cap is named like `max_tokens>4096`."""
        self.rejected_schemas: dict[ReplyFormat, str] = {}
        """The provider's words about each rejected schema. A request with such a schema is not sent again."""
        self.sent: set[str] = set()
        """The settings that some request has had."""
        self.optional_sent: set[str] = set()
        """The optional fields, such as `user`, that some call has sent."""
        self.asks_for_flex = False
        """Whether the latest call was on the flex route."""
        self.reasoning = Reasoning(provider, self.extra_body, self.refused, thinking=thinking)

        self._warn_once = WarnOnce(log)
        self._format_fields = lru_cache(maxsize=64)(self._make_format_fields)
        self._latest_key: object = None
        self._latest_translation = TranslatedSettings({}, frozenset(), ())

    # What is known of the model

    @property
    def samples_by_default(self) -> bool:
        """Whether a request with no temperature is drawn at random."""
        path = self._path_of("temperature", self.provider)
        if sets_path(self.extra_body, path):
            return bool(at_path(self.extra_body, path))
        return self.reasoning.is_on

    @property
    def min_output_tokens(self) -> int:
        if LOW_LIMITS in self.refused:
            return LEAST_SENT_TOKENS
        return self.provider.facts.min_output_tokens

    @property
    def max_output_tokens(self) -> int | None:
        return self._learned_cap("max_tokens") or self.provider.facts.max_output_tokens

    def remember(self, dropped: Collection[str]) -> None:
        """Leave these out from now on, except for those that depend on the request."""
        depending_on_request = set(DEPENDING_ON_THE_CALL)
        if self.provider.facts.maker == "anthropic":
            depending_on_request.update(["top_p", "stop"])
        for name in set(dropped) - depending_on_request:
            self.refused.setdefault(name, "")

    def _learned_cap(self, field: str) -> int | None:
        """Return the lowest upper bound on this field that the provider's errors have given."""
        prefix = f"{field}>"
        caps = [int(name.removeprefix(prefix)) for name in self.refused if name.startswith(prefix)]
        return min(caps, default=None)

    # Checks before sending

    def check_request(self, request: Request) -> None:
        """Raise RequestError for a conversation that cannot be sent, and UsageError for settings that cannot."""
        self.provider_for(request).check_request(request)
        if self.rejected_schemas and request.json_schema:
            words = self.rejected_schemas.get(ReplyFormat(request.json_schema, request.schema_options))
            if words:
                raise UsageError(f"{self.provider.model} rejects the JSON Schema; mend it or leave it out. {words}")
        self.translated(request)

    def check_schema(self, schema: str) -> None:
        """Raise UsageError if no request could have this schema, not even one that need not have it enforced."""
        self._format_fields(ReplyFormat(schema, _NOT_STRICT_OPTIONS), None)

    def unsupported(self, request: Request) -> dict[str, str]:
        """Return the request's settings that would change its reply but cannot be sent, each with the reason."""
        return {name: self._why_missed(name, request) for name in self.translated(request).missed}

    def _why_missed(self, name: str, request: Request) -> str:
        model = self.provider.model
        facts = self.provider.facts
        if name in self.refused or name in facts.lacks or name not in self.provider.sampling_fields:
            return f"{model} takes no {name}. {self.refused.get(name, '')}".strip()
        if self.reasoning.is_on_for(request) and name in facts.lacks_while_reasoning:
            return f"{model} takes no {name} while it reasons."
        if name not in self.provider_for(request).sampling_fields:
            return f"{model} takes no {name} while it reasons with tools."
        if name in ("temperature", "top_p"):
            return f"{model} takes a temperature or a top_p, but not both."
        return f"{model} takes no such {name}."

    # What depends on the call

    def for_call(self, call: HostedCall) -> CallSettings:
        """Return what to send with this call. The first time that something is dropped, warn of it."""
        translated = self.translated(call.request)
        fields = translated.fields
        optional_fields, left_out = self._optional_fields(call)
        if optional_fields:
            fields = merged(optional_fields, fields)
        max_tokens, passed_bounds = self._output_limit(call)
        self.asks_for_flex = call.route is Route.FLEX

        dropped = translated.dropped | left_out | passed_bounds
        for name in sorted(dropped):
            self._warn_once(
                f"{self.provider.model} does not take {name}; the results' dropped_settings column records that."
            )
        return CallSettings(max_tokens, fields, dropped)

    def _output_limit(self, call: HostedCall) -> tuple[int, set[str]]:
        """Return the output limit to send, and the names of the learned bounds that bear on it.

        A cap lowers only fanshot's own ceiling. A limit that the user set is sent as it is.
        """
        passed_bounds = set()
        max_tokens = max(call.max_tokens, self.min_output_tokens)
        if LOW_LIMITS in self.refused and max_tokens > call.max_tokens:
            passed_bounds.add(LOW_LIMITS)

        cap = self._learned_cap("max_tokens")
        if cap and (call.open_ended or max_tokens > cap):
            passed_bounds.add(f"max_tokens>{cap}")
            if call.open_ended:
                max_tokens = min(max_tokens, cap)
        return max_tokens, passed_bounds

    def _optional_fields(self, call: HostedCall) -> tuple[Document, set[str]]:
        """Return the host fields to send, and the names of the optional fields that are left out."""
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

    # What depends only on the request's settings

    def endpoint_of(self, request: Request) -> str | None:
        """Return the endpoint that serves this request, as `Provider.path_of` takes it."""
        reasons = bool(request.tools) and self.reasoning.is_on_for(request)
        return self.provider.endpoint_for(request, reasons=reasons)

    def provider_for(self, request: Request) -> Provider:
        """Return the provider in the wire format that serves this request."""
        return self.provider.at_endpoint(self.endpoint_of(request))

    def scoring_fields(self) -> Document:
        """Return the fields that ask for log-probabilities. Raise UsageError if the model cannot score choices."""
        provider = self.provider
        top_tokens = self._learned_cap("top_logprobs") or provider.facts.top_logprobs
        fields = provider.scoring_fields(top_tokens)
        if not top_tokens or not fields:
            raise UsageError(
                f"{provider.name}:{provider.model} returns no log-probabilities, so it cannot score choices; "
                "let the model generate, or use another."
            )
        self.reasoning.require_off_for_scoring()
        return fields

    def translated(self, request: Request) -> TranslatedSettings:
        """Translate the request's settings. The latest result is kept, since consecutive requests are mostly alike."""
        key = (request.settings_json, len(self.refused), self.sends_stops, self.reasoning.is_said_to_be_mandatory)
        if key != self._latest_key:
            self._latest_translation = self._translate(request)
            self._latest_key = key
        return self._latest_translation

    def _translate(self, request: Request) -> TranslatedSettings:
        provider = self.provider_for(request)
        if request.tool_choice and not provider.has_all_tool_forms:
            request = request.with_allowed_tools_only()

        fields: Document = {}
        dropped = self.refused.keys() & provider.droppable_fields.keys()
        if request.choices:
            fields = self.scoring_fields()
            dropped |= {name for name in self.refused if name.startswith("top_logprobs>")}
        self.reasoning.require_room(request)

        if request.json_schema:
            reply_format = ReplyFormat(request.json_schema, request.schema_options)
            fields = merged(fields, self._format_fields(reply_format, self.endpoint_of(request)))

        values = self._values_to_send(request)
        self.sent.update(values)
        sampling_fields, dropped_settings = self._sampling_fields(provider, request, values)
        fields = merged(fields, sampling_fields)
        dropped |= dropped_settings

        if not (request.endpoint or request.reasoning_effort):
            reasoning_fields, refused_levels = self._reasoning_fields(provider)
            fields = merged(fields, reasoning_fields)
            dropped |= refused_levels

        fields = merged(fields, provider.extra_fields(self.extra_body))
        is_greedy = values.get("temperature") == 0 and "temperature" not in dropped
        return TranslatedSettings(fields, frozenset(dropped), _missed(request, dropped, is_greedy=is_greedy))

    def _make_format_fields(self, reply_format: ReplyFormat, endpoint: str | None) -> Document:
        self.provider.check_schema(reply_format.schema_json)
        fields = self.provider.at_endpoint(endpoint).schema_fields(reply_format)

        overlaps = merged(fields, self.extra_body) != merged(self.extra_body, fields)
        if overlaps or "response_format" in self.extra_body:
            raise UsageError("--extra-body and the JSON Schema both set the reply's format; keep one.")
        return fields

    def _values_to_send(self, request: Request) -> dict[str, Any]:
        """Return the value for each sampling setting, in OpenAI's form. Most are just as the request has them."""
        if request.choices:
            return {"temperature": 1.0}  # Some servers report log-probabilities after the temperature is applied.

        values = {}
        for name in _sampling_settings():
            if SETTINGS[name].kind is Json:
                values[name] = request.json_setting(name)
            else:
                values[name] = getattr(request, name)

        reasons = self.reasoning.is_on_for(request)
        keeps_own_temperature = reasons or self.reasoning.is_left_alone or request.endpoint == EMBEDDINGS
        if request.temperature is None and not keeps_own_temperature:
            values["temperature"] = 0.0  # Decoding is greedy by default, as on a local model.

        if request.stop and self.sends_stops and not reasons:
            values["stop"] = list(request.stop[: self.provider.max_stops])
        elif request.stop:  # A server would match them in the reasoning too. fanshot cuts the answer in any case.
            values["stop"] = None

        if request.seed is not None:
            values["seed"] = seed_to_send(request.seed, request.sample, self.provider.seeds)
        if request.tools:
            values["tools"] = with_enforceable_schemas(request.tools, self.provider.conversion)
        return {name: value for name, value in values.items() if value is not None}

    def _sampling_fields(
        self, provider: Provider, request: Request, values: Mapping[str, Any]
    ) -> tuple[Document, set[str]]:
        """Return the fields for the values that the model takes, and the names of the others that are a loss."""
        taken = provider.sampling_fields_for(request, reasons=self.reasoning.is_on_for(request))
        fields: Document = {}
        dropped = set()
        for name, value in values.items():
            if name not in taken or name in self.refused:
                is_in_extra_body = sets_path(self.extra_body, self._path_of(name, provider))
                if value != _DEFAULT_VALUES.get(name) and not is_in_extra_body:
                    dropped.add(name)
            elif name != "top_k" or value != 0:
                fields = merged(fields, provider.setting_fields(name, value, request))
            elif provider.unlimited_top_k is None:
                dropped.add(name)
            else:
                fields = merged(fields, provider.setting_fields(name, provider.unlimited_top_k, request))
        return fields, dropped

    def _reasoning_fields(self, provider: Provider) -> tuple[Document, set[str]]:
        """Return the fields of the best level of reasoning that is left, and the names of better, rejected ones."""
        refused_levels: set[str] = set()
        for name, fields in self.reasoning.levels(provider).items():
            if name not in self.refused:
                return fields, refused_levels
            refused_levels.add(name)
        return {}, refused_levels

    @staticmethod
    def _path_of(setting: str, provider: Provider) -> str:
        return provider.sampling_fields.get(setting, setting)


def _missed(request: Request, dropped: Collection[str], *, is_greedy: bool) -> tuple[str, ...]:
    """Return the dropped settings that the request sets, and that would have changed its reply."""
    harmless = {"stop"}  # fanshot cuts the answer at its stop strings in any case.
    if is_greedy:
        harmless.update(_ONLY_FOR_SAMPLING)
    if request.top_k == 0:  # A host that has no value for "no limit" must not cost the row.
        harmless.add("top_k")
    return tuple(name for name in request.settings if name in dropped and name not in harmless)


def _sampling_settings() -> list[str]:
    """Return the names of all settings but the output limit, which `Provider.body` writes."""
    return [name for name in SETTINGS if name != "max_tokens"]


def plain_settings() -> list[str]:
    """Return the names of the settings that a model either takes or lacks, whatever their value."""
    return [name for name in _sampling_settings() if name not in VALUE_DEPENDENT_SETTINGS]

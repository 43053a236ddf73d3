"""`Request` and `Reply`."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, Self

from .message import Message, Piece, Span, read_conversation, require_unicode
from .sampling import SETTINGS, SamplingParams, refuse_data_frame, tool_name, whole_number
from .schemas import canonical_schema

CEILING_TOKENS, REASONING_CEILING_TOKENS = 8192, 32_768
"""The room for a reply whose request sets no `max_tokens`, from a model that answers at once and one that reasons."""
TYPICAL_TOKENS = 512
"""What such a reply is expected to take, where work is divided or a route is chosen."""
COMPLETIONS, EMBEDDINGS = ENDPOINTS = ("completions", "embeddings")
UNKEYED_SETTINGS = frozenset({"host_fields", "unsent"})
"""These cannot change an answer, so they are no part of a request's key and no backend refuses them."""
DEFAULT_SCHEMA_OPTIONS = {"name": "reply", "strict": True}
"""What stands beside a JSON Schema that was given bare."""
_SCHEMA_OPTION_TYPES = {"name": str, "description": str, "strict": bool}
canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@dataclass(frozen=True, init=False)
class Request(SamplingParams):
    """A conversation and how to continue it. It takes each field of `SamplingParams` as a keyword."""

    messages: tuple[Message, ...] = ()
    sample: int | None = None
    """Keeps repeated draws of one prompt apart."""
    choices: tuple[str, ...] | None = None
    """Texts to score as the start of the reply. Nothing is sampled then, so the other settings are dropped."""
    json_schema: str | None = None
    """What the reply must conform to, as JSON. A backend that cannot enforce it refuses it."""
    endpoint: str | None = None
    """`completions` continues the one message with no chat template, and `embeddings` gives its vector as JSON."""
    schema_options: str | None = None
    """JSON: the `name`, `description` and `strict` that stood beside the schema in OpenAI's wrapper, as written."""
    host_fields: str | None = None
    """JSON: fields that change no answer, such as `user` and `metadata`. They are sent to a host that has them."""
    unsent: tuple[str, ...] | None = None
    """The names of fields in the input that no backend is given, such as a past reply's `annotations`."""

    def __init__(
        self,
        messages: str | Iterable[Message | Mapping[str, Any]],
        *,
        sample: int | None = None,
        choices: Iterable[str] | None = None,
        json_schema: str | Mapping[str, Any] | type | None = None,
        endpoint: str | None = None,
        schema_options: str | None = None,
        host_fields: str | Mapping[str, Any] | None = None,
        unsent: Iterable[str] | None = None,
        **sampling: Any,
    ) -> None:
        refuse_data_frame("messages", messages)
        if strange := sampling.keys() - SETTINGS.keys():
            raise TypeError(f"a request has no setting {min(strange)!r}")
        turns = [Message("user", messages)] if isinstance(messages, str) else messages
        values = vars(self)
        values["messages"] = tuple(read_conversation(turns))
        if not self.messages:
            raise ValueError("a request needs at least one message")
        if host_fields:
            values["host_fields"] = host_fields if isinstance(host_fields, str) else canonical_json(host_fields)
        unsent = set(unsent or ())
        for message in self.messages:
            unsent.update(message.unsent)
        if unsent:
            values["unsent"] = tuple(sorted(unsent))
        if choices is not None:
            values.update(max_tokens=1, choices=_checked_choices(choices))
            return
        for name, given in sampling.items():
            if given is not None:
                values[name] = SETTINGS[name].normalized(given)
        values["sample"] = whole_number("sample", sample or 0) or None
        if json_schema is not None and endpoint != EMBEDDINGS:
            schema, wrapper_options = unwrapped_schema(canonical_schema(json_schema))
            values.update(json_schema=schema, schema_options=schema_options or wrapper_options)
        if endpoint is not None:
            if endpoint not in ENDPOINTS or self.messages[1:] or self.messages[0].extras_json:
                raise ValueError(f"endpoint must be {' or '.join(ENDPOINTS)}, with one message of text")
            values["endpoint"] = endpoint
        if endpoint == EMBEDDINGS:  # Nothing is sampled.
            values.update(dict.fromkeys(SETTINGS.keys() - {"dimensions"}), max_tokens=1)
        elif self.dimensions:
            raise ValueError("dimensions is only for embeddings")
        if not self.tools:
            if self.tool_choice not in (None, '"none"', '"auto"'):
                raise ValueError("tool_choice needs tools")
            values.update(tool_choice=None, parallel_tool_calls=None)  # OpenAI would reject them.
        elif self.tool_choice and "allowed_tools" in self.tool_choice:
            self._require_allowed_tools_offered()

    def _require_allowed_tools_offered(self) -> None:
        offered = set(map(tool_name, self.json_setting("tools")))
        allowed = self._allowed_tools()
        if allowed == []:
            raise ValueError("tool_choice allows no tools; list some, or choose none")
        for name in allowed or ():
            if name not in offered:
                raise ValueError(f"tool_choice allows {name[:40]!r}, which is not among the tools")

    def _allowed_tools(self) -> list[str] | None:
        """The names that a `tool_choice` of the type `allowed_tools` lists."""
        match self.json_setting("tool_choice"):
            case {"type": "allowed_tools", "allowed_tools": {"tools": tools}}:
                return list(map(tool_name, tools))
        return None

    @cached_property
    def settings(self) -> Mapping[str, Any]:
        """Every setting that is set."""
        return {name: value for name in _SETTINGS if (value := getattr(self, name)) is not None}

    def json_setting(self, name: str) -> Any:
        """The value of a setting that is held as JSON, or None."""
        return None if (text := getattr(self, name)) is None else json.loads(text)

    @cached_property
    def settings_json(self) -> str:
        return canonical_json(self.settings)

    @property
    def keyed_settings_json(self) -> str:
        """The settings that can change the answer, from which the key is made."""
        if self.host_fields is None and self.unsent is None:
            return self.settings_json
        return canonical_json({name: value for name, value in self.settings.items() if name not in UNKEYED_SETTINGS})

    @property
    def custom_tool(self) -> str | None:
        """The name of a custom tool that is offered or was called, if there is one. Such a tool takes free text."""
        tools = self.json_setting("tools") or []
        for message in self.messages:
            tools += message.extras.get("tool_calls", [])
        return next((tool_name(tool) for tool in tools if tool["type"] == "custom"), None)

    def with_allowed_tools_only(self) -> Self:
        """The same request for a backend that has no `allowed_tools` choice: only those tools are offered."""
        names = self._allowed_tools()
        if names is None:
            return self
        mode = self.json_setting("tool_choice")["allowed_tools"]["mode"]
        tools = [tool for tool in self.json_setting("tools") if tool_name(tool) in names]
        settings = {**self.settings, "tools": tools, "tool_choice": mode}
        return type(self)(self.messages, **settings)

    def without(self, *names: str) -> Self:
        """The same request with these settings unset."""
        settings = {name: value for name, value in self.settings.items() if name not in names}
        return type(self)(self.messages, **settings)

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        """The conversation as its chain of shared prefixes, and then the request's own tail."""
        spans: list[list[Piece]] = [[]]
        for message in self.messages:
            first, *rest = message.parts
            spans[-1].append(Piece(message.header, first))
            spans.extend([Piece(None, part)] for part in rest)
        return tuple(map(tuple, spans))

    @classmethod
    def from_spans(cls, spans: Sequence[Span], settings: Mapping[str, Any]) -> Self:
        return cls(_continued((), spans), **settings)

    def continued(self, span: Span) -> Self:
        """This request as a prefix, followed by `span`. The prefix is not checked or cut again."""
        longer = object.__new__(type(self))
        vars(longer).update(vars(self), settings_json=self.settings_json, settings=self.settings)
        vars(longer).update(messages=_continued(self.messages, [span]), spans=(*self.spans, span))
        return longer

    def with_max_tokens(self, max_tokens: int) -> Self:
        return self if max_tokens == self.max_tokens else self._with(max_tokens=max_tokens)

    def with_sample(self, sample: int) -> Self:
        return self._with(sample=sample)

    def _with(self, **settings: int) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **settings, settings={**self.settings, **settings})
        vars(changed).pop("settings_json", None)
        return changed


_SETTINGS = [field.name for field in fields(Request) if field.name != "messages"]


@dataclass(frozen=True)
class Reply:
    """A model's answer. A count or a cost that is not known is None."""

    text: str
    """The answer alone."""
    finish_reason: str
    """`stop` at an end token or a stop string, `length` at `max_tokens`, `content_filter` for a refusal."""
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    """The part of `prompt_tokens` that was not computed again."""
    output_tokens: int | None = None
    cost_usd: float | None = None
    key: str = ""
    """The request's key, filled in by the engine."""
    cache_write_tokens: int | None = None
    """The part of `prompt_tokens` that a provider stored in its cache, at a surcharge."""
    reasoning_tokens: int | None = None
    """The part of `output_tokens` that went to hidden reasoning."""
    route: str | None = None
    """The route by which a provider billed it: `live`, `flex` or `batch`."""
    dropped_settings: str | None = None
    """The settings that the model does not take, comma-separated."""
    logprobs: tuple[float, ...] | None = None
    """Each choice's log-probability as the start of the reply; -inf for one that an API did not show."""
    top_logprobs: tuple[tuple[str, float], ...] | None = None
    """The likeliest first tokens that an API showed, from which its `logprobs` are read."""
    reasoning: str | None = None
    """What the model wrote before its answer, as far as the provider shows it."""
    refusal: str | None = None
    tool_calls: str | None = None
    """JSON: calls to functions in OpenAI's form, and to a provider's own tools in its form."""
    token_logprobs: str | None = None
    """JSON: each token that an API showed a log-probability for, with the likeliest others in its place."""
    error: str | None = None
    """Why it is no answer. Its row is then `unusable`."""
    context_limit: int | None = None
    """The context limit that cut this reply short. The request is asked again if the limit grows."""
    prefix_sharing: str | None = None
    """How the local backend that computed it shared prefixes."""
    unsplit: str | None = None
    """The text with its reasoning, of a reply that was stored so in format 1. Later requests quoted that."""

    def __post_init__(self) -> None:
        """A backend may count in NumPy's or torch's numbers, which the journal cannot hold."""
        values = vars(self)
        for name, kind in _REPLY_NUMBERS.items():
            if (value := values[name]) is not None and type(value) is not kind:
                values[name] = kind(value)
        if self.logprobs is not None:
            values["logprobs"] = tuple(map(float, self.logprobs))

    @property
    def answer(self) -> str:
        """The text, or nothing if the reply is unusable."""
        return "" if self.error else self.text

    @property
    def probabilities(self) -> tuple[float, ...] | None:
        """Normalised over the choices. None if there are none, or none was seen."""
        return normalized(self.logprobs)


def normalized(logprobs: Sequence[float] | None) -> tuple[float, ...] | None:
    if not logprobs or (best := max(logprobs)) == -math.inf:
        return None
    weights = [math.exp(logprob - best) for logprob in logprobs]
    total = sum(weights)
    return tuple(weight / total for weight in weights)


_REPLY_NUMBERS = {each.name: kind for each in fields(Reply) for kind in (int, float) if each.type == kind | None}


def _continued(messages: Sequence[Message], spans: Iterable[Span]) -> tuple[Message, ...]:
    turns = list(messages)
    for span in spans:
        for role, text in span:
            if role is None:
                last = turns.pop()
                turns.append(Message(last.role, (*last.parts, text), last.extras_json))
            else:
                turns.append(Message.from_header(role, text))
    return tuple(turns)


@lru_cache(maxsize=256)
def unwrapped_schema(given: str) -> tuple[str, str | None]:
    """Split a canonical schema, which may be in one of OpenAI's wrappers, into `json_schema` and `schema_options`.

    A wrapper is `{"name": ..., "schema": ...}` or a whole `response_format`. As a schema it would allow anything.
    """
    outer = json.loads(given)
    wrapper = outer.get("json_schema", outer)
    if not isinstance(wrapper, dict) or not isinstance(wrapper.get("schema"), dict):
        return given, None
    schema = canonical_schema(wrapper["schema"])
    options = {"name": DEFAULT_SCHEMA_OPTIONS["name"]}
    for name, value in wrapper.items():
        if name in ("type", "schema") or value is None:
            continue
        if name not in _SCHEMA_OPTION_TYPES:
            raise ValueError(f"json_schema has the field {name[:40]!r} beside its schema, which cannot be sent")
        if not isinstance(value, _SCHEMA_OPTION_TYPES[name]):
            raise ValueError(f"json_schema cannot have {value!r:.40} as its {name}")
        options[name] = value
    if options == DEFAULT_SCHEMA_OPTIONS:
        return schema, None
    return schema, canonical_json(options)


def _checked_choices(given: Iterable[str]) -> tuple[str, ...]:
    refuse_data_frame("choices", given)
    choices = (given,) if isinstance(given, str) else tuple(given)
    if not all(isinstance(choice, str) and choice for choice in choices) or not 2 <= len(set(choices)) == len(choices):
        raise ValueError(f"choices must be two or more different texts, none of them empty, not {list(choices)}")
    require_unicode("".join(choices))
    return choices


def replace_reply(reply: Reply, **changes: Any) -> Reply:
    """`dataclasses.replace`, at a tenth of its cost. Every reply passes here once or more."""
    copy = object.__new__(Reply)
    vars(copy).update(vars(reply), **changes)
    return copy

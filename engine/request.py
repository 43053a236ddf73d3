"""`Request`: a conversation, and how a model is to continue it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, Self, Unpack

from .message import Message, Piece, Span, read_conversation, require_unicode
from .sampling import (
    COMMON_SETTINGS,
    SETTINGS,
    SamplingKeywords,
    SamplingParams,
    refuse_data_frame,
    tool_name,
    whole_number,
)
from .schemas import canonical_schema

CEILING_TOKENS = 8192
"""The room for the reply to a request that sets no `max_tokens`."""
REASONING_CEILING_TOKENS = 32_768
"""The same, for a model that reasons first."""
TYPICAL_TOKENS = 512
"""The length that such a reply is expected to have, where work is divided or a route is chosen."""

COMPLETIONS = "completions"
EMBEDDINGS = "embeddings"
ENDPOINTS = (COMPLETIONS, EMBEDDINGS)
TOKENS = "tokens"
"""A further endpoint, which only local models have. Its prompt and its choices are token ids."""

UNKEYED_SETTINGS = frozenset({"host_fields", "unsent"})
"""These cannot change an answer, so they are no part of a request's key and no backend refuses them."""
_PLAIN_SETTINGS = {*COMMON_SETTINGS, *UNKEYED_SETTINGS, "sample", "choices", "json_schema", "schema_options"}

DEFAULT_SCHEMA_OPTIONS = {"name": "reply", "strict": True}
"""What is sent beside a JSON Schema that was given without OpenAI's wrapper."""
_SCHEMA_OPTION_TYPES = {"name": str, "description": str, "strict": bool}

canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
"""Writes equal values as equal text, as a key needs."""


@dataclass(frozen=True, init=False)
class Request(SamplingParams):
    """A conversation, and how a model is to continue it. It generates text, scores choices, or embeds.

    Args:
        messages: A user's message as text, or a list of messages, each a `Message` or in OpenAI's form.
        sample: A number that keeps repeated draws of one prompt apart.
        choices: Texts to score as the start of the reply. Nothing is sampled then.
        json_schema: The JSON Schema that the reply must follow, as JSON, as a dict or as a pydantic model.
        endpoint: "completions" continues one text with no chat template, and "embeddings" gives its vector.
            "tokens" continues token ids, which are written as in "504 3575 282".
        **sampling: The fields of `SamplingParams`, such as `max_tokens`, `temperature` and `tools`.

    Raises:
        TypeError: A setting is unknown.
        ValueError: A message or a setting is wrong.

    Example:
        Request("What is the capital of Peru?", max_tokens=10)
        Request("Is ice cold? Answer Yes or No.", choices=["Yes", "No"])
    """

    messages: tuple[Message, ...] = ()
    sample: int | None = None
    choices: tuple[str, ...] | None = None
    json_schema: str | None = None
    endpoint: str | None = None
    schema_options: str | None = None
    """JSON: the `name`, `description` and `strict` that stood beside the schema in OpenAI's wrapper, as written."""
    host_fields: str | None = None
    """JSON: fields that change no answer, such as `user` and `metadata`. They are sent to a host that has them."""
    unsent: tuple[str, ...] | None = None
    """The names of the input's fields that no backend is given, such as a past reply's `annotations`."""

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
        **sampling: Unpack[SamplingKeywords],
    ) -> None:
        unknown_names = sampling.keys() - SETTINGS.keys()
        if unknown_names:
            raise TypeError(f"a request has no setting {min(unknown_names)!r}")

        values = vars(self)  # The class is frozen, so its fields are set through this dict.
        values["messages"] = _checked_messages(messages)
        self._set_unkeyed(host_fields, unsent)
        if choices is not None:
            values.update(max_tokens=1, choices=_checked_choices(choices))
            if endpoint == EMBEDDINGS:
                raise ValueError("choices do not go with embeddings")
            self._set_endpoint(endpoint)
            return

        for name, given in sampling.items():
            if given is not None:
                values[name] = SETTINGS[name].normalized(given)
        values["sample"] = whole_number("sample", sample or 0) or None
        if json_schema is not None and endpoint != EMBEDDINGS:
            schema, wrapper_options = unwrapped_schema(canonical_schema(json_schema))
            values.update(json_schema=schema, schema_options=schema_options or wrapper_options)
        self._set_endpoint(endpoint)
        self._check_tool_choice()

    def _set_unkeyed(self, host_fields: str | Mapping[str, Any] | None, unsent: Iterable[str] | None) -> None:
        if host_fields:
            if not isinstance(host_fields, str):
                host_fields = canonical_json(host_fields)
            vars(self)["host_fields"] = host_fields

        unsent_names = set(unsent or ())
        for message in self.messages:
            unsent_names.update(message.unsent)
        if unsent_names:
            vars(self)["unsent"] = tuple(sorted(unsent_names))

    def _set_endpoint(self, endpoint: str | None) -> None:
        if endpoint is not None:
            is_one_text = len(self.messages) == 1 and not self.messages[0].extras_json
            if endpoint not in (*ENDPOINTS, TOKENS) or not is_one_text:
                raise ValueError(f"endpoint must be {', '.join(ENDPOINTS)} or {TOKENS}, with one message of text")
            vars(self)["endpoint"] = endpoint

        if endpoint == EMBEDDINGS:  # Nothing is sampled, so every setting but `dimensions` is unset.
            vars(self).update(dict.fromkeys(SETTINGS.keys() - {"dimensions"}), max_tokens=1)
        elif self.dimensions:
            raise ValueError("dimensions is only for embeddings")

    def _check_tool_choice(self) -> None:
        if not self.tools:
            if self.tool_choice not in (None, '"none"', '"auto"'):
                raise ValueError("tool_choice needs tools")
            vars(self).update(tool_choice=None, parallel_tool_calls=None)  # OpenAI would reject them.
            return

        allowed = self._allowed_tools()
        if allowed is None:
            return
        if not allowed:
            raise ValueError("tool_choice allows no tools; list some, or choose none")
        for name in allowed:
            if name not in self._offered_tools():
                raise ValueError(f"tool_choice allows {name[:40]!r}, which is not among the tools")

    # Settings

    @cached_property
    def settings(self) -> Mapping[str, Any]:
        """Every setting that is set, by its name."""
        values = vars(self)
        return {name: values[name] for name in _SETTING_NAMES if values.get(name) is not None}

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
    def special_settings(self) -> list[str]:
        """The names of the settings that are set and that not every backend applies, in alphabetical order."""
        return sorted(self.settings.keys() - _PLAIN_SETTINGS)

    def json_setting(self, name: str) -> Any:
        """Return the parsed value of a setting that is held as JSON, or None if it is not set."""
        text = getattr(self, name)
        if text is None:
            return None
        return json.loads(text)

    def without(self, *names: str) -> Self:
        """Return the same request with these settings unset."""
        settings = {name: value for name, value in self.settings.items() if name not in names}
        return type(self)(self.messages, **settings)

    def with_max_tokens(self, max_tokens: int) -> Self:
        if max_tokens == self.max_tokens:
            return self
        return self._with(max_tokens=max_tokens)

    def with_sample(self, sample: int) -> Self:
        return self._with(sample=sample)

    def _with(self, **settings: int) -> Self:
        """Return a copy with these settings changed. Nothing is checked again, which makes it fast."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **settings, settings={**self.settings, **settings})
        vars(changed).pop("settings_json", None)
        return changed

    # Tools

    @property
    def custom_tool(self) -> str | None:
        """The name of a custom tool that is offered or was called, if there is one. Such a tool takes free text."""
        tools = self.json_setting("tools") or []
        for message in self.messages:
            tools += message.extras.get("tool_calls", [])
        for tool in tools:
            if tool["type"] == "custom":
                return tool_name(tool)
        return None

    @property
    def missing_chosen_tool(self) -> str | None:
        """The name that `tool_choice` demands, if no tool has that name. No reply could satisfy such a request."""
        match self.json_setting("tool_choice"):
            case {"type": "function" | "custom"} as choice if tool_name(choice) not in self._offered_tools():
                return tool_name(choice)
        return None

    def with_allowed_tools_only(self) -> Self:
        """Return the same request for a backend that has no `allowed_tools` choice. It offers only those tools."""
        names = self._allowed_tools()
        if names is None:
            return self
        mode = self.json_setting("tool_choice")["allowed_tools"]["mode"]
        tools = [tool for tool in self.json_setting("tools") if tool_name(tool) in names]
        settings = {**self.settings, "tools": tools, "tool_choice": mode}
        return type(self)(self.messages, **settings)

    def _offered_tools(self) -> set[str]:
        return set(map(tool_name, self.json_setting("tools")))

    def _allowed_tools(self) -> list[str] | None:
        """Return the names that a `tool_choice` of the type `allowed_tools` lists, or None for any other choice."""
        match self.json_setting("tool_choice"):
            case {"type": "allowed_tools", "allowed_tools": {"tools": tools}}:
                return list(map(tool_name, tools))
        return None

    # Prefixes

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        """The conversation, cut where each shared prefix ends. The last span is this request's own."""
        spans: list[list[Piece]] = [[]]
        for message in self.messages:
            first_part, *later_parts = message.parts
            spans[-1].append(Piece(message.header, first_part))
            for part in later_parts:
                spans.append([Piece(None, part)])
        return tuple(map(tuple, spans))

    @classmethod
    def from_spans(cls, spans: Sequence[Span], settings: Mapping[str, Any]) -> Self:
        """Return the request that has these `spans` and `settings`."""
        return cls(_continued((), spans), **settings)

    def continued(self, span: Span) -> Self:
        """Return this request as a prefix that `span` follows. The prefix is not checked or cut again."""
        longer = object.__new__(type(self))
        vars(longer).update(vars(self), settings_json=self.settings_json, settings=self.settings)
        vars(longer).update(messages=_continued(self.messages, [span]), spans=(*self.spans, span))
        return longer


_SETTING_NAMES = [field.name for field in fields(Request) if field.name != "messages"]


def _checked_messages(given: str | Iterable[Message | Mapping[str, Any]]) -> tuple[Message, ...]:
    if isinstance(given, str):
        given = [Message("user", given)]
    refuse_data_frame("messages", given)
    messages = tuple(read_conversation(given))
    if not messages:
        raise ValueError("a request needs at least one message")
    return messages


def _checked_choices(given: Iterable[str]) -> tuple[str, ...]:
    refuse_data_frame("choices", given)
    if isinstance(given, str):
        raise ValueError(f"choices must be a list of texts, not the one text {given!r:.40}")
    choices = tuple(given)
    are_texts = all(isinstance(choice, str) and choice for choice in choices)
    if not are_texts or not choices:
        raise ValueError(f"choices must be one or more texts, none of them empty, not {list(choices)!r:.200}")
    require_unicode("".join(choices))
    return choices


def _continued(messages: Sequence[Message], spans: Iterable[Span]) -> tuple[Message, ...]:
    """Return the messages with the spans' pieces added. A piece with no role goes on with the last message."""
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

    A wrapper is `{"name": ..., "schema": ...}` or a whole `response_format`. Read as a schema, it would allow anything.
    """
    outer = json.loads(given)
    wrapper = outer.get("json_schema", outer)
    if not isinstance(wrapper, dict) or not isinstance(wrapper.get("schema"), dict):
        return given, None

    options = {"name": DEFAULT_SCHEMA_OPTIONS["name"]}
    for name, value in wrapper.items():
        if name in ("type", "schema") or value is None:
            continue
        if name not in _SCHEMA_OPTION_TYPES:
            raise ValueError(f"json_schema has the field {name[:40]!r} beside its schema, which cannot be sent")
        if not isinstance(value, _SCHEMA_OPTION_TYPES[name]):
            raise ValueError(f"json_schema cannot have {value!r:.40} as its {name}")
        options[name] = value

    schema = canonical_schema(wrapper["schema"])
    if options == DEFAULT_SCHEMA_OPTIONS:
        return schema, None
    return schema, canonical_json(options)


def require_request(given: object) -> None:
    """Raise TypeError if a program gave `complete` something other than a `Request`, such as a prompt's text."""
    if not isinstance(given, Request):
        raise TypeError(f"`complete` takes a Request, not {given!r:.40}; write complete(Request(prompt)).")

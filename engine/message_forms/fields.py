"""Decides what becomes of each field of a request, so that none is dropped without the user being told.

Each kind of object in a request has its `FieldRules`, which give every known field a `Fate`. A field that the rules do
not list is refused by name. The rules for messages are here, and those for whole bodies are in `openai_format/`.
"""

import json
from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

Fields = dict[str, Any]
"""The fields of a JSON object."""


class Fate(Enum):
    """What becomes of a field."""

    SENT = auto()
    """The request holds it as it was written. A backend sends it, or refuses it by name."""
    TRANSLATED = auto()
    """The request holds what it means, under another name or in another form."""
    FOR_HOST = auto()
    """It changes no answer. It goes into the request's `host_fields`, for the hosts that have it."""
    UNSENT = auto()
    """It is a note for other programs, which no model reads. The row names it in `dropped_settings`."""
    REFUSED = auto()
    """It cannot be honoured, so its row is an error that names it."""


class FieldRules(NamedTuple):
    """The fate of each field of one kind of object."""

    prefix: str
    """What stands before a field's name when the user is told of it, such as `message.`."""
    fates: Mapping[str, Fate]


def field_rules(
    prefix: str, *, sent: str = "", translated: str = "", for_host: str = "", unsent: str = "", refused: str = ""
) -> FieldRules:
    """Make the rules for one kind of object. Each keyword lists the fields that have that fate, separated by spaces."""
    names_by_fate = {
        Fate.SENT: sent,
        Fate.TRANSLATED: translated,
        Fate.FOR_HOST: for_host,
        Fate.UNSENT: unsent,
        Fate.REFUSED: refused,
    }
    fates = {}
    for fate, names in names_by_fate.items():
        for name in names.split():
            fates[name] = fate
    return FieldRules(prefix, fates)


CACHE_MARKS = "prompt_cache_breakpoint cache_control"
"""These fields are not sent, because a hosted run places its own cache marks where its plan shows that they pay."""

# A conversation, as OpenAI, Anthropic, transformers, LangChain, LiteLLM and Ollama write it.
MESSAGE = field_rules(
    "message.",
    sent="role content name tool_calls tool_call_id reasoning_content",
    translated="refusal function_call reasoning thinking tool_name",
    unsent="id status annotations parsed weight reasoning_details thinking_blocks provider_specific_fields "
    "model stop_reason stop_sequence stop_details usage container diagnostics context_management "
    f"additional_kwargs response_metadata usage_metadata artifact example {CACHE_MARKS}",
    refused="audio prefix invalid_tool_calls",
)
TEXT_PART = field_rules(
    "content.",
    sent="type text",
    unsent=f"id index annotations citations logprobs parsed parsed_output extras {CACHE_MARKS}",
)
IMAGE_PART = field_rules("content.", sent="type image_url", translated="source url", unsent=f"uuid {CACHE_MARKS}")
REFUSAL_PART = field_rules("content.", translated="type refusal")
THINKING_PART = field_rules("content.", translated="type thinking reasoning text", unsent="id index signature extras")
RESULT_PART = field_rules("content.", translated="type tool_use_id content", unsent=f"is_error {CACHE_MARKS}")
TOOL_CALL = field_rules(
    "tool_calls.",
    sent="id type function custom extra_content",
    translated="name arguments args input",
    unsent=f"index provider_specific_fields {CACHE_MARKS}",
    refused="caller",
)
CALLED_FUNCTION = field_rules("tool_calls.function.", sent="name arguments", unsent="parsed_arguments")
CALLED_CUSTOM_TOOL = field_rules("tool_calls.custom.", sent="name input")

_NO_OP_VALUES: dict[str, list[Any]] = {
    "allowed_callers": [["direct"]],
    "async": [False],
    "background": [False],
    "best_of": [1],
    "caller": [{"type": "direct"}],
    "context": ["auto"],
    "defer_loading": [False],
    "echo": [False],
    "example": [False],
    "is_error": [False],
    "modalities": [["text"]],
    "mode": ["standard"],
    "prefix": [False],
    "stream": [False],
    "suffix": [""],
    "truncation": ["disabled"],
}
"""The values with which each of these fields asks for nothing, so that leaving it out loses nothing.

No sampling setting belongs here. A value such as `top_k: -1` overrides a server's own default, and so must be sent.
"""


class RefusedFieldError(ValueError):
    """A request has a field that cannot be sent."""

    def __init__(self, name: str) -> None:
        super().__init__(f"fanshot cannot send the field {name[:60]!r}, and will not drop it; remove it")


class FieldSorter:
    """Applies the rules to the objects of one request, and collects the fields that are set aside.

    Args:
        json_text: Writes a value as JSON. A table has its own function, which keeps numbers as they were written.
    """

    def __init__(self, json_text: Callable[[Any], str]) -> None:
        self.json_text = json_text
        self.host_fields: Fields = {}
        """The fields so far whose fate is `FOR_HOST`."""
        self.unsent: set[str] = set()
        """The names so far of the fields whose fate is `UNSENT`."""

    def read(self, rules: FieldRules, given: Mapping[str, Any], allowed: Collection[str] = ()) -> Fields:
        """Return an object's fields that are sent or translated. A field that asks for nothing is left out.

        Args:
            rules: The rules for this kind of object.
            given: The object.
            allowed: The fields that are returned although the rules refuse them.

        Raises:
            RefusedFieldError: A field cannot be sent.
        """
        kept = {}
        for name, value in given.items():
            if value is None:
                continue
            if name in _NO_OP_VALUES and self.plain(value) in _NO_OP_VALUES[name]:
                continue

            fate = rules.fates.get(name, Fate.REFUSED)
            if fate is Fate.SENT or fate is Fate.TRANSLATED:
                kept[name] = value
            elif fate is Fate.FOR_HOST:
                self.host_fields[name] = self.plain(value)
            elif fate is Fate.UNSENT:
                if value not in ([], {}, ""):
                    self.unsent.add(rules.prefix + name)
            elif name in allowed:
                kept[name] = value
            elif value != []:
                raise RefusedFieldError(rules.prefix + str(name))
        return kept

    def plain(self, value: Any) -> Any:
        """Return the value in Python's own JSON types. A table holds a number as text, and this makes it a number."""
        return json.loads(self.json_text(value))

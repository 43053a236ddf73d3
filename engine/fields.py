"""What becomes of each field of OpenAI's request formats, and of the fields that other tools add to them.

Every object in a request has an entry here. A field that its entry does not list is refused by name.
"""

import json
from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from .sampling import SETTINGS

Fields = dict[str, Any]


class Fate(Enum):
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


class Entry(NamedTuple):
    prefix: str
    """What stands before a field's name when the user is told of it."""
    fates: Mapping[str, Fate]


def _entry(
    prefix: str, *, sent: str = "", translated: str = "", for_host: str = "", unsent: str = "", refused: str = ""
) -> Entry:
    """Each keyword lists the names of fields, separated by spaces."""
    listed = {
        Fate.SENT: sent,
        Fate.TRANSLATED: translated,
        Fate.FOR_HOST: for_host,
        Fate.UNSENT: unsent,
        Fate.REFUSED: refused,
    }
    fates = {}
    for fate, names in listed.items():
        fates.update(dict.fromkeys(names.split(), fate))
    return Entry(prefix, fates)


_SETTINGS = " ".join(SETTINGS)
_HOST_FIELDS = (
    "user safety_identifier metadata store service_tier priority "
    "prompt_cache_key prompt_cache_options prompt_cache_retention"
)
_STREAMING = "stream stream_options"
_CACHE_MARKS = "prompt_cache_breakpoint cache_control"
"""A hosted run places its own marks, where its plan shows that they pay."""

# The bodies of the four endpoints. Each also takes the settings that vLLM adds, such as `top_k`.
CHAT_BODY = _entry(
    "",
    sent=f"messages response_format {_SETTINGS}",
    translated="model n logprobs max_completion_tokens functions function_call",
    for_host=_HOST_FIELDS,
    unsent=_STREAMING,
    refused="audio modalities moderation prediction web_search_options",
)
COMPLETIONS_BODY = _entry(
    "",
    sent=f"prompt response_format {_SETTINGS}",
    translated="model n logprobs max_completion_tokens",
    for_host=_HOST_FIELDS,
    unsent=_STREAMING,
    refused="best_of echo suffix",
)
EMBEDDINGS_BODY = _entry(
    "",
    sent="input dimensions",
    translated="model encoding_format",
    for_host=_HOST_FIELDS,
    unsent=" ".join([*(SETTINGS.keys() - {"dimensions"}), _STREAMING]),
)
RESPONSES_BODY = _entry(
    "",
    sent=_SETTINGS,
    translated="model input instructions max_output_tokens include reasoning text",
    for_host=_HOST_FIELDS,
    unsent=f"{_STREAMING} background background_options",
    refused="access_programs context_management conversation image max_tool_calls moderation previous_response_id "
    "prompt storage_routing truncation",
)

# The objects inside a body. Chat's tools, and its choice of a tool, are sent whole.
RESPONSE_FORMAT = _entry("response_format.", sent="type json_schema")
SCHEMA_WRAPPER = _entry("json_schema.", sent="name description strict schema", translated="type")
REASONING = _entry("reasoning.", translated="effort summary generate_summary", refused="context experimental mode")
TEXT = _entry("text.", translated="format verbosity")
FLAT_TOOL = _entry(
    "tools.",
    sent="name description parameters strict async allowed_callers defer_loading output_schema",
    translated="type format",
)
FLAT_TOOL_CHOICE = _entry("tool_choice.", translated="type name mode tools")

# A conversation, as OpenAI, Anthropic, transformers, LangChain, LiteLLM and Ollama write it.
MESSAGE = _entry(
    "message.",
    sent="role content name tool_calls tool_call_id reasoning_content",
    translated="refusal function_call reasoning thinking tool_name",
    unsent="id status annotations parsed weight reasoning_details thinking_blocks provider_specific_fields "
    "model stop_reason stop_sequence stop_details usage container diagnostics context_management "
    f"additional_kwargs response_metadata usage_metadata artifact example {_CACHE_MARKS}",
    refused="audio prefix invalid_tool_calls",
)
TEXT_PART = _entry(
    "content.",
    sent="type text",
    unsent=f"id index annotations citations logprobs parsed parsed_output extras {_CACHE_MARKS}",
)
IMAGE_PART = _entry("content.", sent="type image_url", translated="source url", unsent=f"uuid {_CACHE_MARKS}")
REFUSAL_PART = _entry("content.", translated="type refusal")
THINKING_PART = _entry("content.", translated="type thinking reasoning text", unsent="id index signature extras")
RESULT_PART = _entry("content.", translated="type tool_use_id content", unsent=f"is_error {_CACHE_MARKS}")
TOOL_CALL = _entry(
    "tool_calls.",
    sent="id type function custom extra_content",
    translated="name arguments args input",
    unsent=f"index provider_specific_fields {_CACHE_MARKS}",
    refused="caller",
)
CALLED_FUNCTION = _entry("tool_calls.function.", sent="name arguments", unsent="parsed_arguments")
CALLED_CUSTOM_TOOL = _entry("tool_calls.custom.", sent="name input")

# The items of `input` on /v1/responses, and their parts.
MESSAGE_ITEM = _entry("input.", translated="type role content", unsent="id status phase")
CALL_ITEM = _entry(
    "input.",
    translated="type call_id name arguments input",
    unsent="id status parsed_arguments",
    refused="async caller namespace",
)
RESULT_ITEM = _entry("input.", translated="type call_id name output", unsent="id status", refused="caller namespace")
REASONING_ITEM = _entry("input.", translated="type summary content", unsent="id status encrypted_content")
INPUT_IMAGE = _entry("content.", translated="type image_url detail", unsent=_CACHE_MARKS, refused="file_id")

_DEFAULTS: dict[str, list[Any]] = {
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
"""The values with which a field asks for nothing, so that leaving it out loses nothing."""


class FieldSorter:
    """Sorts the fields of one request's objects by their fates, and collects those that go aside."""

    def __init__(self, json_text: Callable[[Any], str]) -> None:
        """`json_text` writes a value as JSON. A table has its own, which keeps numbers as they were written."""
        self.json_text = json_text
        self.host_fields: Fields = {}
        self.unsent: set[str] = set()

    def read(self, entry: Entry, given: Mapping[str, Any], also: Collection[str] = ()) -> Fields:
        """The fields that are sent or translated. Raise ValueError for one that is refused, unless it is in `also`."""
        kept = {}
        for name, value in given.items():
            if value is None or (name in _DEFAULTS and self.plain(value) in _DEFAULTS[name]):
                continue
            fate = entry.fates.get(name, Fate.REFUSED)
            if fate is Fate.SENT or fate is Fate.TRANSLATED:
                kept[name] = value
            elif fate is Fate.FOR_HOST:
                self.host_fields[name] = self.plain(value)
            elif fate is Fate.UNSENT:
                if value not in ([], {}, ""):
                    self.unsent.add(entry.prefix + name)
            elif name in also:
                kept[name] = value
            elif value != []:
                raise RefusedFieldError(entry.prefix + str(name))
        return kept

    def plain(self, value: Any) -> Any:
        """The value in JSON's own types."""
        return json.loads(self.json_text(value))


class RefusedFieldError(ValueError):
    def __init__(self, name: str) -> None:
        super().__init__(f"fanshot cannot send the field {name[:60]!r}, and will not drop it; remove it")

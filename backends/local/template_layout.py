"""Find out how to hand a conversation to a chat template so that the model sees all of it.

Templates drop what they do not expect, and say nothing. So the template first renders a trial conversation, which has
a unique placeholder for each part of the real one. A placeholder that is missing from the prompt shows a lost part.
"""

import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ...engine import Message, RequestError
from ..subschemas import all_subschemas
from .control_tokens import NONCE
from .turns import MessageFormat, Turn, formats_to_try, template_fields

_DEVELOPER_ROLE = re.compile("""["']developer["']""")
_PRINTED_PART = f"'type': 'text', 'text': '{NONCE}"
"""A template that expects text and gets a list of parts prints the list as Python does. The prompt then has this."""


class Outline(NamedTuple):
    """All of a message that decides whether a template shows it. Most rows of a job have the same outlines."""

    role: str
    extras_json: str
    has_text: bool

    @classmethod
    def of(cls, message: Message) -> Self:
        has_text = not message.extras_json or any(message.parts)
        return cls(message.role, message.extras_json, has_text)


@dataclass(frozen=True)
class Layout:
    """How to hand conversations with certain outlines to a template."""

    message_format: MessageFormat
    must_list_tools: bool
    """Whether the template would not show the tools, so that they must go before the first text."""
    drops_parameters: bool
    """Whether the template shows the tools, but not every property or allowed value of their parameters."""


class _Placeholders:
    """Hands out texts that stand for parts of a request, and finds those that a rendered prompt lacks."""

    def __init__(self, kind: str) -> None:
        self._stem = f"{NONCE}x{kind}"
        self._descriptions: dict[str, str] = {}

    def new(self, description: str) -> str:
        """Return a new placeholder. `description` names the part that it stands for, as an error would."""
        placeholder = f"{self._stem}{len(self._descriptions)}x"
        self._descriptions[placeholder] = description
        return placeholder

    def missing_from(self, prompt: str) -> list[str]:
        """Return the descriptions of the parts that the prompt lacks."""
        found = set(re.findall(f"{self._stem}[0-9]+x", prompt))
        return [description for placeholder, description in self._descriptions.items() if placeholder not in found]


def find_layout(outlines: Sequence[Outline], tools: Any, source: str, render: Callable[..., str]) -> Layout:
    """Return the layout with the first message format in which the template keeps every part of every message.

    Args:
        outlines: One for each message of the conversation.
        tools: The template's `tools` variable, if it has one.
        source: The template's text.
        render: Applies the template to a list of turns. Keywords replace the template's variables.

    Raises:
        RequestError: The template refuses the conversation, or drops a part of it, in every format.
    """
    message_parts = _Placeholders("message")
    turns = _trial_turns(outlines, message_parts)

    tool_parts = _Placeholders("tool")
    parameter_parts = _Placeholders("parameter")
    variables = {}
    if isinstance(tools, list):
        variables["tools"] = _trial_tools(tools, tool_parts, parameter_parts)

    refusals = []
    for message_format in formats_to_try(knows_developer_role=bool(_DEVELOPER_ROLE.search(source))):
        try:
            prompt = render(message_format(turns), **variables)
            _check_nothing_is_lost(prompt, message_parts)
        except RequestError as refusal:
            refusals.append(refusal)
            continue

        must_list_tools = bool(tool_parts.missing_from(prompt))
        drops_parameters = not must_list_tools and bool(parameter_parts.missing_from(prompt))
        return Layout(message_format, must_list_tools, drops_parameters)
    raise refusals[0]


def _check_nothing_is_lost(prompt: str, message_parts: _Placeholders) -> None:
    if _PRINTED_PART in prompt:
        prompt = ""  # The texts are there, but not in a form that the model knows.
    lost = message_parts.missing_from(prompt)
    if lost:
        raise RequestError(f"The model's chat template would drop {lost[0]}.")


def _trial_turns(outlines: Sequence[Outline], placeholders: _Placeholders) -> list[Turn]:
    """Return the conversation with a placeholder for each text, each speaker's name and each call's arguments."""
    turns = []
    for number, outline in enumerate(outlines, start=1):
        turn: Turn = {"role": outline.role, "content": ""}
        if outline.has_text:
            turn["content"] = placeholders.new(f"message {number}, whose role is {outline.role}")
        if outline.extras_json:
            turn |= template_fields(outline.extras_json)
        if "name" in turn and outline.role != "tool":  # A result's name only repeats that of its call.
            turn["name"] = placeholders.new(f"the name in message {number}")
        for position, call in enumerate(turn.get("tool_calls", ()), start=1):
            call["function"]["arguments"] = {"value": placeholders.new(f"tool call {position} of message {number}")}
        turns.append(turn)
    return turns


def _trial_tools(tools: list[Any], tool_parts: _Placeholders, parameter_parts: _Placeholders) -> list[Any]:
    """Return the tools with a placeholder for each description, and further ones in their parameters."""
    trial_tools = deepcopy(tools)
    for function in _functions_in(trial_tools):
        function["description"] = tool_parts.new("a tool")
        if isinstance(function.get("parameters"), dict):
            _add_placeholders(function["parameters"], parameter_parts)
    return trial_tools


def _add_placeholders(parameters: dict[str, Any], placeholders: _Placeholders) -> None:
    """Add one placeholder to each object's properties, and one to each enum's values."""
    for schema in all_subschemas(parameters):
        if isinstance(schema.get("properties"), dict) and schema["properties"]:
            schema["properties"][placeholders.new("a property")] = {"type": "string", "description": "A text."}
        if isinstance(schema.get("enum"), list):
            schema["enum"].append(placeholders.new("a value"))


def with_optional_fields(tools: list[Any]) -> list[Any]:
    """Return the tools with an empty description and empty parameters where they have none."""
    completed = deepcopy(tools)
    for function in _functions_in(completed):
        function["description"] = function.get("description") or ""
        function["parameters"] = function.get("parameters") or {"type": "object", "properties": {}}
    return completed


def _functions_in(tools: list[Any]) -> list[dict[str, Any]]:
    """Return the definitions of the functions. Tools that come from `chat_template_kwargs` may have any form."""
    return [tool["function"] for tool in tools if isinstance(tool, dict) and isinstance(tool.get("function"), dict)]

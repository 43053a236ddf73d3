"""A request's tools as a chat template takes them, and marks that show what the template keeps of them."""

import json
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from ..subschemas import all_subschemas
from .turns import Marks, Turn

_CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "A city."}}, "required": ["city"]}
SAMPLE_TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Weather.", "parameters": _CITY}}]


def completed_tools(tools: list[Any]) -> list[Any]:
    """The tools with an empty description and parameters where they have none, since some templates need both."""
    completed = deepcopy(tools)
    for function in _functions(completed):
        function["description"] = function.get("description") or ""
        function["parameters"] = function.get("parameters") or {"type": "object", "properties": {}}
    return completed


def marked_tools(tools: list[Any], tool_marks: Marks, parameter_marks: Marks) -> list[Any]:
    """The tools with a mark for each description, and one more among each object's properties and enum's values."""
    marked = deepcopy(tools)
    for function in _functions(marked):
        function["description"] = tool_marks.new("a tool")
        if isinstance(function.get("parameters"), dict):
            _mark_parameters(function["parameters"], parameter_marks)
    return marked


def with_tools_listed(turns: Sequence[Turn], tools: list[Any]) -> list[Turn]:
    """The conversation with the tools before its first text, for a template that has no place for them."""
    listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
    first = turns[0] | {"content": f"Tools:\n{listed}\n\n{turns[0]['content']}"}
    return [first, *turns[1:]]


def _functions(tools: list[Any]) -> list[dict[str, Any]]:
    """Tools that come from `chat_template_kwargs` may have any form."""
    return [tool["function"] for tool in tools if isinstance(tool, dict) and isinstance(tool.get("function"), dict)]


def _mark_parameters(parameters: dict[str, Any], marks: Marks) -> None:
    for schema in all_subschemas(parameters):
        if isinstance(schema.get("properties"), dict) and schema["properties"]:
            schema["properties"][marks.new("a property")] = {"type": "string", "description": "A text."}
        if isinstance(schema.get("enum"), list):
            schema["enum"].append(marks.new("a value"))

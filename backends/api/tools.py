"""Translate the tools that a request offers from OpenAI's form, in which fanshot holds them, to a host's form."""

import json
from collections.abc import Iterable
from functools import lru_cache

from ...engine.errors import RequestError
from .documents import Document, at
from .reply_format import enforceable
from .strict_schemas import Conversion

NO_PARAMETERS = {"type": "object", "properties": {}}
_FUNCTION_FIELDS = {"name", "description", "parameters", "strict"}


@lru_cache(maxsize=64)
def with_enforceable_schemas(tools_json: str, conversion: Conversion) -> list[Document]:
    """Return the tools, with the parameters of each strict function converted.

    A function's null fields are left out. An SDK's dump has them, they say nothing, and several hosts reject them.
    """
    tools = list(json.loads(tools_json))
    for tool in tools:
        if tool["type"] == "function":
            tool["function"] = {name: value for name, value in tool["function"].items() if value is not None}
        if is_strict(tool):
            function = tool["function"]
            subject = f"the schema of the tool {function['name']!r:.70}"
            function["parameters"] = enforceable(_parameters(function), conversion, subject, 'set "strict": false')
    return tools


def is_strict(tool: Document) -> bool:
    return bool(at(tool, "function", "strict"))


def functions_in(tools: Iterable[Document], schema_field: str, *, has_strict: bool = True) -> list[Document]:
    """Return each tool as a bare function, for a host with a form of its own.

    Args:
        tools: The tools in OpenAI's form.
        schema_field: The host's name for a function's parameters.
        has_strict: Whether the host's functions have a `strict` field.
    """
    functions = []
    for tool in tools:
        given = tool["function"]
        _require_known_fields(tool)
        function = {"name": given["name"], schema_field: _parameters(given)}
        if given.get("description"):
            function["description"] = given["description"]
        if has_strict and is_strict(tool):
            function["strict"] = True
        functions.append(function)
    return functions


def _parameters(function: Document) -> Document:
    """Return the schema of the function's arguments with the type `object`, which most hosts need stated."""
    parameters = function.get("parameters")
    if not parameters or parameters == {"type": "object"}:
        return NO_PARAMETERS
    return {"type": "object", **parameters}


def _require_known_fields(tool: Document) -> None:
    """Check that the tool has no field that a translation would lose."""
    function = tool["function"]
    others = [name for name in tool if name not in ("type", "function")]
    others += [name for name in function if name not in _FUNCTION_FIELDS]
    if others:
        raise RequestError(f"This provider has no place for {others[0]!r:.40} in the tool {function['name']!r:.70}.")

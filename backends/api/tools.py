"""The tools that a request offers, which fanshot holds in OpenAI's form, as each host takes them."""

import json
from collections.abc import Iterable
from functools import lru_cache

from ...engine.errors import RequestError
from ...engine.parsing.json_replies import check_json
from ...engine.request import Reply, Request
from ...engine.sampling import tool_name
from .documents import Document, at, list_at, parse, text_at
from .reply_format import enforceable
from .strict_schemas import Conversion

NO_PARAMETERS = {"type": "object", "properties": {}}
_FUNCTION_FIELDS = {"name", "description", "parameters", "strict"}


@lru_cache(maxsize=64)
def with_enforceable_schemas(tools_json: str, conversion: Conversion) -> list[Document]:
    """The tools, with the parameters of each strict function converted.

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


@lru_cache(maxsize=64)
def require_chosen_tool_offered(tools_json: str, choice_json: str) -> None:
    """No reply could satisfy a choice of a tool that is not offered, and a lenient host would bill the attempt."""
    choice = json.loads(choice_json)
    if at(choice, "type") not in ("function", "custom"):
        return
    if tool_name(choice) not in map(tool_name, json.loads(tools_json)):
        raise RequestError(f"tool_choice names {tool_name(choice)!r:.70}, which is not among the tools.")


def is_strict(tool: Document) -> bool:
    return bool(at(tool, "function", "strict"))


def functions_in(tools: Iterable[Document], schema_field: str, *, has_strict: bool = True) -> list[Document]:
    """Each function for a host with a form of its own, which has the parameters under this name."""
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


def breaks_a_strict_tool(request: Request, reply: Reply) -> bool:
    """Whether the reply calls a strict function with arguments that its schema does not allow."""
    calls = list_at(parse((reply.tool_calls or "").encode()))
    for tool in filter(is_strict, request.json_setting("tools") or ()):
        function = tool["function"]
        for call in calls:
            if text_at(call, "function", "name") != function["name"]:
                continue
            arguments = text_at(call, "function", "arguments") or ""
            if check_json(json.dumps(_parameters(function)), arguments).violation:
                return True
    return False


def _parameters(function: Document) -> Document:
    """Arguments are always an object, and most hosts need that said."""
    parameters = function.get("parameters")
    if not parameters or parameters == {"type": "object"}:
        return NO_PARAMETERS
    return {"type": "object", **parameters}


def _require_known_fields(tool: Document) -> None:
    function = tool["function"]
    others = [name for name in tool if name not in ("type", "function")]
    others += [name for name in function if name not in _FUNCTION_FIELDS]
    if others:
        raise RequestError(f"This provider has no place for {others[0]!r:.40} in the tool {function['name']!r:.70}.")

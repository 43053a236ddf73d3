"""The tools of a request to a local model: what is offered, and the JSON Schema that forces the model to call one."""

import json
from functools import lru_cache
from typing import Any

from ...engine import Request
from ...engine.parsing.tool_calls import call_id
from ..subschemas import all_subschemas, move_to_definition
from .tool_markup import ToolCall

_BASIC_KEYWORDS = {"type", "title", "description", "properties", "required"}
"""With only these keywords, a schema allows no argument beyond its `properties`, as its author sees it."""


def tool_choice(request: Request) -> Any:
    """Return `auto`, `none`, `required`, or a function in OpenAI's form. It is `none` if there are no tools."""
    if not request.tools:
        return "none"
    return request.with_allowed_tools_only().json_setting("tool_choice") or "auto"


def must_call(request: Request) -> bool:
    return tool_choice(request) not in ("auto", "none")


def parameters_of(tools: str | None) -> dict[str, Any]:
    """Return the schema of each function's arguments, by its name. It is an object's, also where it does not say so."""
    schemas = {}
    for tool in json.loads(tools or "[]"):
        function = tool["function"]
        schema = function.get("parameters") or {"properties": {}}
        if _declares_no_arguments(schema):
            schema["additionalProperties"] = False  # Otherwise the model could invent some.
        schemas[function["name"]] = {"type": "object", **schema}
    return schemas


def _declares_no_arguments(schema: dict[str, Any]) -> bool:
    return schema.get("properties") == {} and not schema.get("required") and schema.keys() <= _BASIC_KEYWORDS


def reply_schema(request: Request) -> str | None:
    """Return the JSON Schema that the reply is held to: that of the calls which it must make, or the request's own.

    Where the model may choose between a call and an answer in JSON, the schema allows both.
    """
    choice = tool_choice(request)
    if choice == "none":
        return request.json_schema
    if choice == "auto" and not request.json_schema:
        return None

    request = request.with_allowed_tools_only()
    allows_several = request.parallel_tool_calls is not False
    if choice == "auto":
        return _answer_or_calls_schema(request.json_schema, request.tools, allows_several)
    return _forced_call_schema(request.tools, request.tool_choice, allows_several)


@lru_cache(maxsize=64)
def _forced_call_schema(tools: str, choice_json: str, allows_several: bool) -> str:
    """Return the schema of a named function's arguments, or of a list of calls. vLLM's server has the same two."""
    parameters = parameters_of(tools)
    choice = json.loads(choice_json)
    if choice != "required":
        return json.dumps(parameters[choice["function"]["name"]])

    definitions = {}
    call_schemas = []
    for number, (name, arguments) in enumerate(parameters.items()):
        if any("$ref" in schema for schema in all_subschemas(arguments)):
            # Each tool's references must stay within its own schema, since two tools may define the same name.
            definition = f"tool{number}"
            move_to_definition(arguments, definition)
            definitions[definition] = arguments
            arguments = {"$ref": f"#/$defs/{definition}"}
        call_schemas.append(_call_schema([name], arguments))

    schema = _list_schema({"anyOf": call_schemas}, allows_several)
    if definitions:
        schema["$defs"] = definitions
    return json.dumps(schema)


@lru_cache(maxsize=64)
def _answer_or_calls_schema(answer_schema: str, tools: str, allows_several: bool) -> str:
    """Return a schema that allows the answer, a call, or a list of calls.

    The arguments are as free as in any call that is not forced.
    """
    answer = json.loads(answer_schema)
    move_to_definition(answer, "answer")
    call = _call_schema(list(parameters_of(tools)), {"type": "object"})
    alternatives = [{"$ref": "#/$defs/answer"}, call, _list_schema(call, allows_several)]
    return json.dumps({"anyOf": alternatives, "$defs": {"answer": answer}})


def _call_schema(names: list[str], arguments: dict[str, Any]) -> dict[str, Any]:
    properties = {"name": {"type": "string", "enum": names}, "parameters": arguments}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _list_schema(call: dict[str, Any], allows_several: bool) -> dict[str, Any]:
    schema = {"type": "array", "minItems": 1, "items": call}
    if not allows_several:
        schema["maxItems"] = 1
    return schema


def forced_calls(request: Request, text: str) -> list[ToolCall]:
    """Return the calls in a reply that was held to `reply_schema`. There are none if the reply was cut off."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []

    choice = tool_choice(request)
    if choice == "required":
        return [ToolCall(call["name"], call["parameters"]) for call in value]
    return [ToolCall(choice["function"]["name"], value)]


def calls_as_json(calls: list[ToolCall], request_key: str) -> str:
    """Return the calls in OpenAI's form, with ids that follow from the request's key."""
    entries = []
    for number, call in enumerate(calls):
        function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
        entries.append({"id": call_id(request_key, number), "type": "function", "function": function})
    return json.dumps(entries)

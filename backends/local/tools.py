"""The tools of a request to a local model: what is offered, the schema that forces a call, and the calls' form."""

import json
from functools import lru_cache
from typing import Any

from ...engine import Request
from ...engine.parsing.tool_calls import call_id
from ..subschemas import all_subschemas, move_to_definition
from .tool_markup import ToolCall

_DECLARING_NOTHING = {"type", "title", "description", "properties", "required"}


def tool_choice(request: Request) -> Any:
    """`auto`, `none`, `required`, or a function in OpenAI's form. It is `none` if there are no tools."""
    if not request.tools:
        return "none"
    return request.with_allowed_tools_only().json_setting("tool_choice") or "auto"


def must_call(request: Request) -> bool:
    return tool_choice(request) not in ("auto", "none")


def parameters_of(tools: str | None) -> dict[str, Any]:
    """The schema of each function's arguments, by its name. Arguments are an object, also where it does not say so."""
    schemas = {}
    for tool in json.loads(tools or "[]"):
        schema = tool["function"].get("parameters") or {"properties": {}}
        if schema.get("properties") == {} and not schema.get("required") and schema.keys() <= _DECLARING_NOTHING:
            schema["additionalProperties"] = False  # The function takes no arguments, so a model must invent none.
        schemas[tool["function"]["name"]] = {"type": "object", **schema}
    return schemas


def named_tool_is_missing(request: Request) -> bool:
    choice = tool_choice(request)
    return isinstance(choice, dict) and choice["function"]["name"] not in parameters_of(request.tools)


def reply_schema(request: Request) -> str | None:
    """The JSON Schema that the reply is held to: that of the calls which it must make, or else the request's own.

    Where the model may choose between a call and an answer in JSON, the schema allows both.
    """
    choice = tool_choice(request)
    if choice == "none":
        return request.json_schema
    if choice == "auto" and not request.json_schema:
        return None
    request = request.with_allowed_tools_only()
    may_be_several = request.parallel_tool_calls is not False
    if choice == "auto":
        return _answer_or_calls(request.json_schema, request.tools, may_be_several)
    return _forcing_schema(request.tools, request.tool_choice, may_be_several)


@lru_cache(maxsize=64)
def _forcing_schema(tools: str, choice_json: str, may_be_several: bool) -> str:
    """A named function's arguments, or a list of calls. vLLM's server has the same two."""
    parameters = parameters_of(tools)
    choice = json.loads(choice_json)
    if choice != "required":
        return json.dumps(parameters[choice["function"]["name"]])
    definitions = {}
    calls = []
    for number, (name, arguments) in enumerate(parameters.items()):
        if any("$ref" in schema for schema in all_subschemas(arguments)):
            # Each tool's references must stay within its own schema, since two tools may define the same name.
            move_to_definition(arguments, f"tool{number}")
            definitions[f"tool{number}"] = arguments
            arguments = {"$ref": f"#/$defs/tool{number}"}
        calls.append(_call_schema([name], arguments))
    schema = _list_schema({"anyOf": calls}, may_be_several)
    if definitions:
        schema["$defs"] = definitions
    return json.dumps(schema)


@lru_cache(maxsize=64)
def _answer_or_calls(answer_schema: str, tools: str, may_be_several: bool) -> str:
    """The answer, a call, or a list of calls. The arguments are as free as in any call that is not forced."""
    answer = json.loads(answer_schema)
    move_to_definition(answer, "answer")
    call = _call_schema(list(parameters_of(tools)), {"type": "object"})
    alternatives = [{"$ref": "#/$defs/answer"}, call, _list_schema(call, may_be_several)]
    return json.dumps({"anyOf": alternatives, "$defs": {"answer": answer}})


def _call_schema(names: list[str], arguments: dict[str, Any]) -> dict[str, Any]:
    properties = {"name": {"type": "string", "enum": names}, "parameters": arguments}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _list_schema(call: dict[str, Any], may_be_several: bool) -> dict[str, Any]:
    schema = {"type": "array", "minItems": 1, "items": call}
    if not may_be_several:
        schema["maxItems"] = 1
    return schema


def forced_calls(request: Request, text: str) -> list[ToolCall]:
    """The calls in a reply that was held to `reply_schema`. There are none if the reply was cut off."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    choice = tool_choice(request)
    if choice == "required":
        return [ToolCall(call["name"], call["parameters"]) for call in value]
    return [ToolCall(choice["function"]["name"], value)]


def as_json(calls: list[ToolCall], key: str) -> str:
    """In OpenAI's form."""
    entries = [
        {
            "id": call_id(key, number),
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
        }
        for number, (name, arguments) in enumerate(calls)
    ]
    return json.dumps(entries)

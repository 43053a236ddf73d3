"""Pairs of tools whose schemas go wrong if they are merged carelessly, for the tests of `hf:` and `vllm:`."""

import json

from jsonschema_rs import validate

from fanshot.engine import Request


def _tool(name, unit, **definitions):
    parameters = {"type": "object", "properties": {"unit": unit}, "required": ["unit"], "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "parameters": parameters | definitions}}


def _pair(reference, keyword, **unit):
    """Return two tools that give the same name, `Unit`, to different definitions."""
    return [
        _tool("heat", {"$ref": reference}, **{keyword: {"Unit": {"enum": ["C", "F"], **unit}}}),
        _tool("depth", {"$ref": reference}, **{keyword: {"Unit": {"enum": ["m", "ft"], **unit}}}),
    ]


TOOL_PAIRS = {
    "$defs": _pair("#/$defs/Unit", "$defs"),
    "definitions": _pair("#/definitions/Unit", "definitions"),
    "anchors": _pair("#unit", "$defs", **{"$anchor": "unit"}),
    "the root": [
        _tool("heat", {"anyOf": [{"$ref": "#"}, {"const": "C"}, {"const": {"$ref": "#"}}]}),
        _tool("depth", {"anyOf": [{"$ref": "#"}, {"const": "m"}, {"const": 3}]}),
    ],
}


def forced_requests(pair, temperature=2):
    """Return ten requests that must each call one tool of the named pair."""
    settings = {"tool_choice": "required", "parallel_tool_calls": False, "temperature": temperature, "max_tokens": 120}
    prompts = [f"Measure the {name} {number} times." for name in ("heat", "depth") for number in range(5)]
    return [Request(prompt, tools=TOOL_PAIRS[pair], **settings) for prompt in prompts]


def require_own_schemas(pair, rows):
    """Check that both tools of the pair were called, and that every call fits the schema of its own tool."""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOL_PAIRS[pair]}
    assert {row["error"] for row in rows} == {None}
    calls = [json.loads(row["tool_calls"])[0]["function"] for row in rows]
    for call in calls:
        validate(schemas[call["name"]], json.loads(call["arguments"]))
    assert {call["name"] for call in calls} == schemas.keys()

"""Check a reply's tool calls against the tools that its request offered, and against its `tool_choice`."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..reply import Reply, replace_reply
from ..request import Request
from ..sampling import SETTINGS, tool_name
from ..schemas import ANY_OBJECT, validator
from .call_markup import BARE_JSON_CALL, CallMark, pattern_of
from .json_replies import check_json

_CALL_MARKUP = pattern_of(CallMark)
"""A server that does not know a model's markup for calls passes it on as text."""
_UNMARKED_CALLS = (
    re.compile(r"\s*+(?:```json)?" + BARE_JSON_CALL),  # Llama's JSON.
    re.compile(r"\s*+\[([\w.-]++)\((?:\w++=|\))"),  # Llama's Python list.
    re.compile(r"\s*+```tool_code\s++(?:print\()?([\w.-]++)\("),  # Gemma's code.
)
"""The starts of calls that have no mark before them. Each captures the tool's name."""
_CALLER_TOOL_TYPES = ("function", "custom")
"""The caller runs tools of these types. The provider has already run a tool of any other."""


class UnusableReplyError(Exception):
    """A reply is no answer to its request. The message says why, and becomes the row's `error`."""


@dataclass(frozen=True)
class _Offer:
    """The tools that a request lets the model call.

    Attributes:
        schemas: The schema of each tool's arguments, by the tool's name. A custom tool takes free text, and has None.
        allowed: The names of the tools that `tool_choice` allows.
        needs_a_call: Whether `tool_choice` requires the model to call one.
    """

    schemas: Mapping[str, str | None]
    allowed: frozenset[str]
    needs_a_call: bool


@dataclass(frozen=True)
class CheckedCalls:
    """A reply whose tool calls have passed their check.

    Attributes:
        reply: The reply, in which each call has an id, a type, and arguments as JSON text that fits its tool.
        awaits_caller: Whether the reply waits for the caller to run a tool.
    """

    reply: Reply
    awaits_caller: bool


def check_tool_calls(reply: Reply, request: Request, extra_body: Mapping[str, Any]) -> CheckedCalls:
    """Check a reply's tool calls, or its lack of any, against the request.

    Args:
        reply: The reply, with its answer alone as its text.
        request: What was asked.
        extra_body: What a hosted model is sent with every request, which may offer tools too.

    Raises:
        UnusableReplyError: A call is missing, unreadable or not allowed, or its arguments do not fit its tool.
    """
    offer = _offer_of(request, extra_body)
    calls = _calls_in(reply)
    positions = [position for position, call in enumerate(calls) if _type_of(call) in _CALLER_TOOL_TYPES]
    if not positions:
        _check_absence(reply, offer, has_provider_calls=bool(calls))
        if offer is not None and request.json_schema is None:
            _check_no_call_as_text(reply.text, offer)
        return CheckedCalls(reply, awaits_caller=False)
    if request.parallel_tool_calls is False and len(positions) > 1:
        raise UnusableReplyError(f"The reply makes {len(positions)} tool calls, but parallel_tool_calls is false.")

    checked_calls = list(calls)
    for number, position in enumerate(positions):
        call = _checked_call(calls[position], offer)
        call["id"] = call.get("id") or call_id(reply.key, number)
        call["type"] = _type_of(call)
        checked_calls[position] = call
    if reply.finish_reason == "length":  # Hosts close the JSON of a call that was cut, so it can look whole.
        raise UnusableReplyError("Its tool calls may be incomplete.")

    if checked_calls != calls:
        reply = replace_reply(reply, tool_calls=json.dumps(checked_calls, ensure_ascii=False))
    return CheckedCalls(reply, awaits_caller=True)


def call_id(key: str, number: int) -> str:
    """Return an id for a call that came with none. It has the nine characters that Mistral's templates require."""
    return hashlib.sha256(f"{key}{number}".encode()).hexdigest()[:9]


def _type_of(call: Mapping[str, Any]) -> Any:
    return call.get("type") or "function"


def _offer_of(request: Request, extra_body: Mapping[str, Any]) -> _Offer | None:
    """Return the tools on offer, or None if they are in a provider's own form, so that nothing is known of them."""
    if not extra_body.keys() & {"tools", "functions", "toolConfig"}:
        return _read_offer(request.tools, request.tool_choice)
    try:
        tools = SETTINGS["tools"].normalized(extra_body.get("tools"))
        choice = SETTINGS["tool_choice"].normalized(extra_body.get("tool_choice", request.tool_choice or "auto"))
    except ValueError:
        return None
    return _read_offer(tools, choice)


@lru_cache(maxsize=64)
def _read_offer(tools: str | None, tool_choice: str | None) -> _Offer:
    schemas = {tool_name(tool): _arguments_schema(tool) for tool in json.loads(tools or "[]")}
    match json.loads(tool_choice or '"auto"'):
        case "none":
            return _Offer(schemas, frozenset(), needs_a_call=False)
        case str(mode):
            return _Offer(schemas, frozenset(schemas), needs_a_call=mode == "required")
        case {"allowed_tools": {"mode": mode, "tools": allowed}}:
            return _Offer(schemas, frozenset(map(tool_name, allowed)), needs_a_call=mode == "required")
        case named:
            return _Offer(schemas, frozenset([tool_name(named)]), needs_a_call=True)


def _arguments_schema(tool: Mapping[str, Any]) -> str | None:
    """Return the schema that a tool's arguments must fit, or None for a tool that takes free text."""
    if tool["type"] == "custom":
        return None
    schema = json.dumps(tool["function"].get("parameters") or {})
    try:
        validator(schema)
    except ValueError:  # Hosts take parameters that are no JSON Schema, such as {"type": "dict"}.
        return ANY_OBJECT
    return schema


def _calls_in(reply: Reply) -> list[dict[str, Any]]:
    """Parse the reply's tool calls, or raise UnusableReplyError if they are not a list of objects."""
    try:
        calls = json.loads(reply.tool_calls or "[]")
    except (ValueError, RecursionError):
        calls = None
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise UnusableReplyError("The reply has a tool call that cannot be read.")
    return calls


def _check_absence(reply: Reply, offer: _Offer | None, *, has_provider_calls: bool) -> None:
    """Check that a reply may do without a call to one of the caller's tools."""
    if reply.finish_reason == "tool_calls" and not has_provider_calls:
        raise UnusableReplyError("The provider ended the reply with 'tool_calls', but it has none.")
    if offer is None:
        return
    if offer.schemas and _CALL_MARKUP.search(reply.text):
        raise UnusableReplyError("The reply's text has the markup of a tool call that could not be read.")
    if offer.needs_a_call:
        raise UnusableReplyError("The reply calls no tool, although tool_choice requires a call.")


def _check_no_call_as_text(text: str, offer: _Offer) -> None:
    """Check that the text is not a call, which a server with no parser for the model's calls would pass on."""
    for pattern in _UNMARKED_CALLS:
        call = pattern.match(text)
        if call and call[1] in offer.allowed:
            raise UnusableReplyError(
                f"The reply writes a call to {call[1]!r} as text, which was not read as a tool call."
            )


def _checked_call(call: Mapping[str, Any], offer: _Offer | None) -> dict[str, Any]:
    """Check one call, and return a copy of it whose arguments are JSON text."""
    tool_type = _type_of(call)
    details = call.get(tool_type)
    if not isinstance(details, dict) or not isinstance(details.get("name"), str):
        raise UnusableReplyError("The reply has a tool call that names no tool.")
    name = details["name"]

    schema: str | None = ANY_OBJECT
    if offer is not None:
        if name not in offer.schemas:
            raise UnusableReplyError(f"The reply calls {name[:80]!r}, which was not offered.")
        if name not in offer.allowed:
            raise UnusableReplyError(f"The reply calls {name!r}, which tool_choice does not allow.")
        schema = offer.schemas[name]
        if (schema is None) != (tool_type == "custom"):
            raise UnusableReplyError(f"The reply calls {name!r} as a {tool_type} tool, which it is not.")

    if tool_type == "function":
        arguments = _checked_arguments(name, details.get("arguments"), schema or ANY_OBJECT)
        details = {**details, "arguments": arguments}
    elif not isinstance(details.get("input"), str):
        raise UnusableReplyError(f"The reply's call to {name[:80]!r} has no text as its input.")
    return {**call, tool_type: details}


def _checked_arguments(name: str, arguments: Any, schema: str) -> str:
    """Return a call's arguments as JSON text that fits the schema.

    Some hosts give the arguments as an object, and give nothing at all where there are none.
    """
    if arguments is None or arguments == "":
        text = "{}"
    elif isinstance(arguments, str):
        text = arguments
    else:
        text = json.dumps(arguments, ensure_ascii=False)

    checked = check_json(schema, text)
    if checked.violation:
        raise UnusableReplyError(f"The reply calls {name[:80]!r} with an argument list that {checked.violation}.")
    if not text.lstrip().startswith("{"):
        raise UnusableReplyError(f"The reply calls {name[:80]!r} with arguments that are no JSON object.")
    return checked.text

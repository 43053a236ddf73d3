"""Check a reply's tool calls against the tools that its request offered, and against its `tool_choice`."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..request import Reply, Request, replace_reply
from ..sampling import SETTINGS, tool_name
from ..schemas import ANY_OBJECT, validator
from .json_replies import check_json

_CALL_MARKUP = re.compile(
    r"(?<![`\"'])(<tool_call>|<function=|<function_calls>"
    r"|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_call|<\uff5ctool\u2581call)"
)
"""How models open a call. A server that does not know the form passes it on as text. A quoted one is only talk."""
_WRITTEN_CALL = re.compile(
    r"""\s*+(?:```json\s*+)?\[?\s*+\{\s*+(?:"type":\s*+"function",\s*+)?
            "name":\s*+"([^"]++)",\s*+"(?:arguments|parameters)":
      | \s*+\[([\w.-]++)\((?:\w++=|\))
      | \s*+```tool_code\s++(?:print\()?([\w.-]++)\(""",
    re.VERBOSE,
)
"""The start of a call that has no mark: Llama's JSON or Python list, or Gemma's code. It captures the tool's name."""


class UnusableReplyError(Exception):
    """A reply is no answer to its request. The message says why, and becomes the row's `error`."""


@dataclass(frozen=True)
class Offer:
    """What a request lets the model call."""

    schemas: Mapping[str, str | None]
    """The schema of each offered tool's arguments, by its name. A custom tool takes free text, and has None."""
    chosen: frozenset[str]
    """The names of the tools that `tool_choice` allows."""
    needs_a_call: bool


def check_tool_calls(reply: Reply, request: Request, extra_body: Mapping[str, Any]) -> Reply:
    """Return the reply with each call's arguments as JSON text that fits its tool, or raise UnusableReplyError.

    `extra_body` is what a hosted model is sent with every request, which may offer tools too.
    """
    offer = _offer_of(request, extra_body)
    calls = _calls_in(reply)
    callers_calls = list(filter(_is_callers, calls))
    if not callers_calls:
        _check_absence(reply, offer, has_providers_calls=bool(calls))
        if offer is not None and request.json_schema is None:
            _check_not_written(reply.text, offer)
        return reply
    if request.parallel_tool_calls is False and len(callers_calls) > 1:
        raise UnusableReplyError(f"The reply makes {len(callers_calls)} tool calls, but parallel_tool_calls is false.")

    for number, call in enumerate(callers_calls):
        _check_call(call, offer)
        call["id"] = call.get("id") or call_id(reply.key, number)
        call["type"] = _kind_of(call)
    if reply.finish_reason == "length":  # Hosts close the JSON of a call that was cut, so it can look whole.
        raise UnusableReplyError("Its tool calls may be incomplete.")
    if calls == _calls_in(reply):
        return reply
    return replace_reply(reply, tool_calls=json.dumps(calls, ensure_ascii=False))


def call_id(key: str, number: int) -> str:
    """An id for a call that came with none. It has the nine characters that Mistral's templates insist on."""
    return hashlib.sha256(f"{key}{number}".encode()).hexdigest()[:9]


def has_callers_calls(reply: Reply) -> bool:
    """Whether the reply waits for the caller to run a tool. The provider has already run any tool of its own."""
    return reply.tool_calls is not None and any(map(_is_callers, _calls_in(reply)))


def _is_callers(call: Mapping[str, Any]) -> bool:
    return _kind_of(call) in ("function", "custom")


def _kind_of(call: Mapping[str, Any]) -> Any:
    return call.get("type") or "function"


def _offer_of(request: Request, extra_body: Mapping[str, Any]) -> Offer | None:
    """None if the tools are in a provider's own form, so that nothing is known of them."""
    if not extra_body.keys() & {"tools", "functions", "toolConfig"}:
        return _read_offer(request.tools, request.tool_choice)
    try:
        tools = SETTINGS["tools"].normalized(extra_body.get("tools"))
        choice = SETTINGS["tool_choice"].normalized(extra_body.get("tool_choice", request.tool_choice or "auto"))
    except ValueError:
        return None
    return _read_offer(tools, choice)


@lru_cache(maxsize=64)
def _read_offer(tools: str | None, tool_choice: str | None) -> Offer:
    schemas = {tool_name(tool): _arguments_schema(tool) for tool in json.loads(tools or "[]")}
    match json.loads(tool_choice or '"auto"'):
        case "none":
            return Offer(schemas, frozenset(), needs_a_call=False)
        case str(mode):
            return Offer(schemas, frozenset(schemas), needs_a_call=mode == "required")
        case {"allowed_tools": {"mode": mode, "tools": allowed}}:
            return Offer(schemas, frozenset(map(tool_name, allowed)), needs_a_call=mode == "required")
        case named:
            return Offer(schemas, frozenset([tool_name(named)]), needs_a_call=True)


def _arguments_schema(tool: Mapping[str, Any]) -> str | None:
    if tool["type"] == "custom":
        return None
    schema = json.dumps(tool["function"].get("parameters") or {})
    try:
        validator(schema)
    except ValueError:  # Hosts take parameters that are no JSON Schema, such as {"type": "dict"}.
        return ANY_OBJECT
    return schema


def _calls_in(reply: Reply) -> list[dict[str, Any]]:
    try:
        calls = json.loads(reply.tool_calls or "[]")
    except (ValueError, RecursionError):
        calls = None
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise UnusableReplyError("The reply has a tool call that cannot be read.")
    return calls


def _check_absence(reply: Reply, offer: Offer | None, *, has_providers_calls: bool) -> None:
    """Check that a reply may do without a call to one of the caller's tools."""
    if reply.finish_reason == "tool_calls" and not has_providers_calls:
        raise UnusableReplyError("The provider ended the reply with 'tool_calls', but it has none.")
    if offer is None:
        return
    if offer.schemas and _CALL_MARKUP.search(reply.text):
        raise UnusableReplyError("The reply's text has the markup of a tool call that could not be read.")
    if offer.needs_a_call:
        raise UnusableReplyError("The reply calls no tool, although tool_choice requires a call.")


def _check_not_written(text: str, offer: Offer) -> None:
    """A server with no parser for the model's calls passes them on as text, which is no answer."""
    written = _WRITTEN_CALL.match(text)
    if written is None:
        return
    name = written[1] or written[2] or written[3]
    if name in offer.chosen:
        raise UnusableReplyError(f"The reply writes a call to {name!r} as text, which was not read as a tool call.")


def _check_call(call: dict[str, Any], offer: Offer | None) -> None:
    """Check one call, and mend its arguments in place."""
    kind = _kind_of(call)
    details = call.get(kind)
    if not isinstance(details, dict) or not isinstance(details.get("name"), str):
        raise UnusableReplyError("The reply has a tool call that names no tool.")
    name = details["name"]

    schema: str | None = ANY_OBJECT
    if offer is not None:
        if name not in offer.schemas:
            raise UnusableReplyError(f"The reply calls {name[:80]!r}, which was not offered.")
        if name not in offer.chosen:
            raise UnusableReplyError(f"The reply calls {name!r}, which tool_choice does not allow.")
        schema = offer.schemas[name]
        if (schema is None) != (kind == "custom"):
            raise UnusableReplyError(f"The reply calls {name!r} as a {kind} tool, which it is not.")

    if kind == "function":
        details["arguments"] = _checked_arguments(name, details.get("arguments"), schema or ANY_OBJECT)
    elif not isinstance(details.get("input"), str):
        raise UnusableReplyError(f"The reply's call to {name[:80]!r} has no text as its input.")


def _checked_arguments(name: str, arguments: Any, schema: str) -> str:
    """Some hosts give the arguments as an object, and nothing at all where there are none."""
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

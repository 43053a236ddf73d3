"""A request as the variables and turns that a chat template takes, and the forms in which templates accept turns."""

import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import groupby, takewhile
from typing import Any

from ...engine import Request, RequestError
from ...engine.message import SYSTEM_ROLES

Turn = dict[str, Any]
"""One message as a template takes it, with `role`, `content` and perhaps more."""
MessageFormat = Callable[[Sequence[Turn]], list[Turn]]
"""Rewrites a conversation for a template. Templates differ in the roles and the content that they accept."""


def template_variables(request: Request) -> dict[str, Any]:
    """Return the variables of the chat template that the request sets."""
    variables = {}
    if request.tools:
        variables["tools"] = request.with_allowed_tools_only().json_setting("tools")
    if request.reasoning_effort:
        variables["reasoning_effort"] = request.reasoning_effort
    return variables | (request.json_setting("chat_template_kwargs") or {})


def template_fields(extras_json: str) -> Turn:
    """Return what a message has beside its text. OpenAI has a call's arguments as text, and a template as an object."""
    fields: Turn = json.loads(extras_json)
    for call in fields.get("tool_calls", ()):
        call.pop("extra_content", None)  # It is a hosted model's signature.
        function = call["function"]
        try:
            function["arguments"] = json.loads(function["arguments"] or "{}")
        except ValueError:
            raise RequestError("The arguments of a tool call are not JSON.") from None
    return fields


def with_results_in_order(turns: Sequence[Turn]) -> list[Turn]:
    """Return the conversation with tools' results in the order of their calls.

    Where a template shows no ids, the order is all that pairs a result with its call.
    """
    ordered: list[Turn] = []
    for are_results, neighbours in groupby(turns, key=lambda turn: turn["role"] == "tool"):
        if are_results and ordered:
            ordered += _sorted_by_call(list(neighbours), ordered[-1].get("tool_calls", ()))
        else:
            ordered += neighbours
    return ordered


def _sorted_by_call(results: list[Turn], calls: Sequence[dict[str, Any]]) -> list[Turn]:
    positions = {call["id"]: position for position, call in enumerate(calls)}
    if any(result.get("tool_call_id") not in positions for result in results):
        return results
    return sorted(results, key=lambda result: positions[result["tool_call_id"]])


def with_tools_listed(turns: Sequence[Turn], tools: list[Any]) -> list[Turn]:
    """Return the conversation with the tools before its first text, for a template that has no place for them."""
    listing = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
    first, *others = turns
    content = f"Tools:\n{listing}\n\n{first['content']}"
    return [first | {"content": content}, *others]


def with_content_as_parts(turn: Turn) -> Turn:
    """Return the turn with its text as a list of one part."""
    return turn | {"content": [{"type": "text", "text": turn["content"]}]}


def formats_to_try(*, knows_developer_role: bool) -> list[MessageFormat]:
    """Return the formats in which to offer a conversation to a template, beginning with the one that changes least."""
    formats: list[MessageFormat] = [_with_system_role, _with_one_system_turn, _as_parts, _with_arguments_as_text]
    if knows_developer_role:
        formats.insert(0, list)
    return formats


def _with_system_role(turns: Sequence[Turn]) -> list[Turn]:
    """Give developer messages the role `system`."""
    renamed = []
    for turn in turns:
        if turn["role"] in SYSTEM_ROLES:
            turn = turn | {"role": "system"}
        renamed.append(turn)
    return renamed


def _with_one_system_turn(turns: Sequence[Turn]) -> list[Turn]:
    """Join the system messages at the start into one."""
    leading = list(takewhile(lambda turn: turn["role"] in SYSTEM_ROLES, turns))
    if not leading:
        return _with_system_role(turns)

    content = "\n\n".join(turn["content"] for turn in leading)
    joined = leading[0] | {"content": content}
    return _with_system_role([joined, *turns[len(leading) :]])


def _as_parts(turns: Sequence[Turn]) -> list[Turn]:
    """Give each text as a list of parts, which is all that the templates of some vision models read."""
    return [with_content_as_parts(turn) for turn in _with_one_system_turn(turns)]


def _with_arguments_as_text(turns: Sequence[Turn]) -> list[Turn]:
    """Give each call's arguments as JSON text, as OpenAI does, which is all that DeepSeek-V3's template takes."""
    rewritten = deepcopy(_with_one_system_turn(turns))
    for turn in rewritten:
        for call in turn.get("tool_calls", ()):
            function = call["function"]
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return rewritten

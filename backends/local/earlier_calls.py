"""Which tool calls in a run folder of format 2 or earlier were forced or read wrongly, and so are asked again."""

from ...engine import Reply, Request
from ...engine.parsing.tool_calls import UnusableReplyError, check_tool_calls
from .tool_markup import UnreadableCallError, read_calls
from .tools import tool_choice


def has_wrong_calls(request: Request, reply: Reply) -> bool:
    """Those formats mixed up two tools' definitions, mistyped bare arguments, and left some markup as text.

    They also held a reply to its JSON Schema from the first token, which left the model no way to choose a call.
    """
    choice = tool_choice(request)
    if not reply.tool_calls:
        return choice == "auto" and (bool(request.json_schema) or _holds_markup(reply.text))
    had_references = choice == "required" and '"$ref"' in (request.tools or "")
    return (choice == "auto" or had_references) and not _fits(reply, request)


def _holds_markup(text: str) -> bool:
    try:
        _, calls = read_calls(text, {})
    except UnreadableCallError:
        return True
    return bool(calls)


def _fits(reply: Reply, request: Request) -> bool:
    try:
        check_tool_calls(reply, request, {})
    except UnusableReplyError:
        return False
    return True

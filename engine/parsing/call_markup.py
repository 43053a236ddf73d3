"""The ways in which models open a tool call in the text of a reply.

The check of a reply looks for these marks to find a call that nobody has read. The local backends read the calls that
follow them, in `backends/local/tool_markup.py`.
"""

import re
from collections.abc import Iterable
from enum import Enum


class CallMark(Enum):
    """A mark that opens a tool call, as a regular expression. A group, if there is one, holds the tool's name."""

    SHARED = (
        r"<tool_calls?>|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call|tool_call_start)\|>"
        r"|<[^<>/\n]{0,20}(?:function_calls|\uff5c ?calls|:tool_call)>"
    )
    """Several model families use these marks, and differ in what follows."""
    FUNCTION = r"<function=([^>\n]+)>"
    INVOKE = r'<[^<>/\n]{0,20}invoke name="([^"\n]+)">'
    GEMMA = r"<\|tool_call>"
    ADDRESSED = (
        r"(?:<\|channel\|>\w+ )?\bto=(?!user\b|self\b)(?:functions\.)?([\w.-]+)[^\n]{0,60}?<\|message\|>"
        r"|<\|content_invoke_tool_json\|>"
    )
    """gpt-oss writes a reply as a series of messages, and a call is a message that is addressed to the tool."""
    UNREAD = r"<function=|<\|tool_call|<\uff5ctool\u2581call"
    """These marks show that a call was meant, but the local backends cannot read what follows."""


BARE_JSON_CALL = (
    r'\s*+\[?\s*+\{\s*+(?:"type":\s*+"function",\s*+)?"name":\s*+"([\w.-]+)",\s*+"(?:parameters|arguments)"\s*+:'
)
"""The start of a call that is JSON with no mark before it, as Llama 3 writes it. The group holds the tool's name."""


def pattern_of(marks: Iterable[CallMark]) -> re.Pattern[str]:
    """Return a pattern that finds any of these marks. It skips a mark in quotes, which is only being talked about."""
    alternatives = "|".join(mark.value for mark in marks)
    return re.compile(f"(?<![`\"'])(?:{alternatives})")

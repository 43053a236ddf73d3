"""Tool calls: how an earlier one reads in a prompt, and how a test makes a model call one."""

import json
from typing import NamedTuple

CALL_PREFIX = "<call>"
IMAGE = "[image]"  # The text that an image counts as in a prompt.


class ToolCall(NamedTuple):
    name: str
    arguments: object


def calling(name, arguments):
    """Return the answer of a model that calls this function. Each dialect writes it as a call in its own form."""
    return CALL_PREFIX + json.dumps([name, arguments])


def call_in(output):
    """Return the `ToolCall` that the model made, or None if it made none or did not finish it."""
    if output.capped or not output.text or not output.text.startswith(CALL_PREFIX):
        return None
    name, arguments = json.loads(output.text.removeprefix(CALL_PREFIX))
    return ToolCall(name, arguments)


def call_text(name, arguments):
    """Return the text that an earlier call counts as in a prompt."""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments)
    return f"{name}({arguments})"

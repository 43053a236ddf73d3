"""Lays a conversation out as one text, for a model that has no chat template. The layout is lm-eval's default."""

from collections.abc import Sequence

from ....message import Message

BLANK_LINE = "\n\n"
"""What follows the system prompt and each example."""


def space_between(before: str, after: str) -> str:
    """Return the space that separates a prompt from its answer, unless one of them has it already."""
    if not before or before[-1].isspace() or after[:1].isspace():
        return ""
    return " "


def as_plain_text(messages: Sequence[Message]) -> Message:
    """Return the messages' texts as one message, in which the declared prefixes end where they did.

    Raises:
        ValueError: A message has more than text.
    """
    parts = [""]
    previous = None
    for message in messages:
        if message.extras_json:
            raise ValueError("it has images or tool calls, which need a chat template")
        if previous and message.role == "assistant":
            parts[-1] += space_between(previous.text, message.text)
        elif previous:
            parts[-1] += BLANK_LINE

        first_part, *later_parts = message.parts
        parts[-1] += first_part
        parts += later_parts
        previous = message
    return Message("user", tuple(parts))

"""The JSON that a final assistant message begins, which the reply must complete under its schema."""

import re

from ...engine import Request
from ...engine.parsing.reasoning import split_reasoning

_OPENING_BRACKET = re.compile(r"[{\[]")
_PIECE = re.compile(r'"(?:[^"\\]|\\.?)*+"?|\S', re.DOTALL)
"""A string, which may be unfinished, or any other character but white space."""


def begun_json(request: Request) -> str:
    """The object or list that the final message leaves open, spaced as the grammar spaces it.

    It is empty if there is no schema, or if the message only leads up to the JSON, as "Here it is:" does.
    """
    last = request.messages[-1]
    if not request.json_schema or last.role != "assistant":
        return ""
    text = split_reasoning(last.text, may_be_open=False).answer or ""
    pieces: list[str] = []
    depth = 0
    position = 0
    pattern = _OPENING_BRACKET
    while True:
        found = pattern.search(text, position)
        if found is None:
            return "".join(pieces)
        piece = found[0]
        position = found.end()
        pieces.append(piece)
        if piece in ("{", "["):
            depth += 1
            pattern = _PIECE
        elif piece in ("}", "]"):
            depth -= 1
        elif piece in (",", ":") and position < len(text):  # After the last one, the model writes the space.
            pieces.append(" ")
        if depth == 0:
            pieces.clear()
            pattern = _OPENING_BRACKET

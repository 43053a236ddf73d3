"""Reads the tool calls and log-probabilities of a row of results, in the form that OpenAI gives them.

A reply is stored as its provider sent it, so these columns may hold anything. What cannot be read is left out.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from ..message_forms.fields import Fields

AnsweredRow = Mapping[str, Any]
"""A row of the results, with the `Item` that it answers under the key `item`."""

_CALL_FIELDS = {"function": ("name", "arguments"), "custom": ("name", "input")}
_UNKNOWN_LOGPROB = -9999.0
_PART_OF_A_CHARACTER = re.compile(r"\ufffd|\\x[89a-f][0-9a-f]")
"""How a tokenizer or OpenAI spells a token that is part of a character. Such a spelling does not give its bytes."""


def read_tool_calls(row: AnsweredRow) -> list[Fields]:
    """Return the calls to functions and custom tools. Those to a provider's own tools have no place in this form."""
    calls = []
    for index, stored_call in enumerate(_objects_in(_parse_cell(row["tool_calls"]))):
        call_type = "function"
        if stored_call.get("type") == "custom":
            call_type = "custom"
        called = stored_call.get(call_type)
        if not isinstance(called, dict):
            continue

        call: Fields = {"id": _as_text(stored_call.get("id")) or f"call_{index}", "type": call_type}
        call[call_type] = {name: _as_text(called.get(name)) for name in _CALL_FIELDS[call_type]}
        if "extra_content" in stored_call:  # Gemini wants its thought signature back in the next turn.
            call["extra_content"] = stored_call["extra_content"]
        calls.append(call)
    return calls


def read_token_logprobs(row: AnsweredRow) -> list[Fields]:
    """Return each token of the reply with its log-probability, and with the likeliest tokens in its place."""
    tokens = []
    for stored_token in _objects_in(_parse_cell(row["token_logprobs"])):
        token = _read_token(stored_token)
        token["top_logprobs"] = [_read_token(other) for other in _objects_in(stored_token.get("top_logprobs"))]
        tokens.append(token)
    return tokens


def _read_token(stored: Fields) -> Fields:
    """Return one token's entry. Its bytes are the provider's if it gave them, and otherwise those of its text."""
    text = _as_text(stored.get("token"))
    logprob = stored.get("logprob")
    if not isinstance(logprob, int | float) or not math.isfinite(logprob):
        logprob = _UNKNOWN_LOGPROB
    token_bytes = stored.get("bytes")
    if token_bytes is None and not _PART_OF_A_CHARACTER.search(text):
        token_bytes = list(text.encode())
    return {"token": text, "logprob": logprob, "bytes": token_bytes}


def _parse_cell(text: str | None) -> Any:
    """Return the value of a cell that should hold JSON, or None if it does not."""
    try:
        return from_json(text or "null")  # Unlike `json.loads`, it refuses what could not be written again.
    except ValueError:
        return None


def _objects_in(value: Any) -> list[Fields]:
    if not isinstance(value, list):
        return []
    return [element for element in value if isinstance(element, dict)]


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)

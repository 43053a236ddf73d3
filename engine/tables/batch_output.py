"""Results as an OpenAI batch's output: a line for each id, with a body in the shape of the endpoint that it named."""

import hashlib
import json
import math
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from itertools import accumulate, groupby
from typing import Any, BinaryIO

import numpy as np
from pydantic_core import from_json

from ..items.table import ItemTable
from ..request import COMPLETIONS, EMBEDDINGS, Request
from ..solving import INVALID_REQUEST, REPLIED
from ..study import UNASKABLE, Item
from .cells import text_of
from .writers import Batches, json_line

AS_RESPONSE = "as_response"
"""In an item's data: its line was for /v1/responses."""
AS_BASE64 = "as_base64"
"""In an item's data: its line asked for its embedding as base64."""
AS_FUNCTION_CALL = "as_function_call"
"""In an item's data: its line offered `functions`, the older form of tools."""
_COLUMNS = [
    "id", "key", "status", "text", "finish_reason", "error", "reasoning", "refusal", "tool_calls", "token_logprobs",
    "prompt_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens",
]  # fmt: skip
_FINISH_REASONS = ("stop", "length", "content_filter", "tool_calls")
_CALLED_FIELDS = {"function": ("name", "arguments"), "custom": ("name", "input")}
_UNSEEN_LOGPROB = -9999.0
_PART_OF_A_CHARACTER = re.compile(r"\ufffd|\\x[89a-f][0-9a-f]")
"""As a tokenizer or OpenAI spells it. Its bytes cannot be had from its text."""

Row = Mapping[str, Any]
Body = dict[str, Any]


def write_batch_output(batches: Batches, file: BinaryIO, items: ItemTable, model: str, created: int) -> None:
    """One model's rows, of which each item has one."""
    rows = (row for batch in batches for row in batch.select(_COLUMNS).to_pylist())
    with_items = (row | {"item": item} for row, item in zip(rows, items.read(range(len(items))), strict=True))
    for name, group in groupby(with_items, key=lambda row: row["item"].id):
        samples = list(group)
        tag = hashlib.sha256(ascii((name, samples[0]["key"])).encode()).hexdigest()[:32]
        line: Body = {"id": f"batch_req_{tag}", "custom_id": name, "response": None, "error": None}
        if failed := next((row for row in samples if not _has_a_body(row)), None):
            line |= _failure(failed, tag)
        else:
            line["response"] = {
                "status_code": 200,
                "request_id": tag,
                "body": _body(samples, tag, created) | {"model": model},
            }
        file.write(json_line(line))


def _has_a_body(row: Row) -> bool:
    """An unusable reply is written as it came, as OpenAI does, but an unusable embedding has no vector to write."""
    if row["item"].request.endpoint == EMBEDDINGS:
        return bool(row["status"] == "ok")
    return row["status"] in REPLIED


def _body(samples: Sequence[Row], tag: str, created: int) -> Body:
    item: Item = samples[0]["item"]
    if item.request.endpoint == EMBEDDINGS:
        return _embeddings(samples)
    if item.data.get(AS_RESPONSE):
        return {"id": f"resp_{tag}", "object": "response", "created_at": created, **_response(samples[0], tag)}
    is_text = item.request.endpoint == COMPLETIONS
    return {
        "id": f"{'cmpl' if is_text else 'chatcmpl'}-{tag}",
        "object": "text_completion" if is_text else "chat.completion",
        "created": created,
        "choices": [{"index": n, **(_text_choice if is_text else _chat_choice)(row)} for n, row in enumerate(samples)],
        "usage": _usage(samples),
    }


def _chat_choice(row: Row) -> Body:
    """Reasoning has the name that vLLM gives it."""
    calls, tokens = _calls(row), _tokens(row)
    message = {
        "role": "assistant",
        "content": row["text"] or (None if row["refusal"] or calls else ""),
        "refusal": row["refusal"],
    }
    finish = row["finish_reason"] if row["finish_reason"] in _FINISH_REASONS else "stop"
    if row["reasoning"]:
        message["reasoning"] = row["reasoning"]
    if calls:
        message["tool_calls"] = calls
    if calls and row["item"].data.get(AS_FUNCTION_CALL):  # The older form has room for only the first call.
        message["function_call"] = calls[0].get("function")
        finish = finish.replace("tool_calls", "function_call")
    logprobs = {"content": tokens, "refusal": None} if tokens else None
    return {"message": message, "logprobs": logprobs, "finish_reason": finish}


def _text_choice(row: Row) -> Body:
    """Here a token's own figure stands among those of its rivals."""
    tokens = _tokens(row)
    logprobs = {
        "tokens": [token["token"] for token in tokens],
        "token_logprobs": [token["logprob"] for token in tokens],
        "top_logprobs": [{each["token"]: each["logprob"] for each in (*t["top_logprobs"], t)} for t in tokens],
        "text_offset": list(accumulate((len(token["token"]) for token in tokens[:-1]), initial=0)),
    }
    finish = row["finish_reason"] if row["finish_reason"] in _FINISH_REASONS[:3] else "stop"
    return {"text": row["text"], "logprobs": logprobs if tokens else None, "finish_reason": finish}


def _embeddings(samples: Sequence[Row]) -> Body:
    data = []
    for index, row in enumerate(samples):
        vector = json.loads(row["text"])
        if row["item"].data.get(AS_BASE64):
            vector = b64encode(np.array(vector, "<f4").tobytes()).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    tokens = sum(row["prompt_tokens"] or 0 for row in samples)
    return {"object": "list", "data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}


def _response(row: Row, tag: str) -> Body:
    request: Request = row["item"].request
    cause = {"length": "max_output_tokens", "content_filter": None if row["refusal"] else "content_filter"}.get(
        row["finish_reason"]
    )
    status = "incomplete" if cause else "completed"
    host_fields = request.json_setting("host_fields") or {}
    return {
        "status": status,
        "error": None,
        "incomplete_details": cause and {"reason": cause},
        "output": _output(row, tag, status),
        "tools": [flat_tool(tool) for tool in request.json_setting("tools") or ()],
        "tool_choice": flat_tool(request.json_setting("tool_choice") or "auto"),
        "metadata": host_fields.get("metadata"),
        "parallel_tool_calls": request.parallel_tool_calls is not False,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "max_output_tokens": request.max_tokens,
        "usage": _usage([row])
        and {
            "input_tokens": row["prompt_tokens"],
            "input_tokens_details": {name: row[name] or 0 for name in ("cached_tokens", "cache_write_tokens")},
            "output_tokens": row["output_tokens"],
            "output_tokens_details": {"reasoning_tokens": row["reasoning_tokens"] or 0},
            "total_tokens": row["prompt_tokens"] + row["output_tokens"],
        },
    }


def _output(row: Row, tag: str, status: str) -> list[Body]:
    output, calls = list[Body](), _calls(row)
    if row["reasoning"]:
        thought = {"type": "reasoning_text", "text": row["reasoning"]}
        output.append({"type": "reasoning", "id": f"rs_{tag}", "summary": [], "content": [thought]})
    if row["text"] or not calls:
        part = {"type": "output_text", "text": row["text"], "annotations": [], "logprobs": _tokens(row)}
        content = [{"type": "refusal", "refusal": row["refusal"]} if row["refusal"] else part]
        output.append(
            {"type": "message", "id": f"msg_{tag}", "role": "assistant", "status": status, "content": content}
        )
    for call in calls:
        kind = "custom_tool_call" if call["type"] == "custom" else "function_call"
        output.append({"type": kind, "call_id": call["id"], **call[call["type"]]})
    return output


def flat_tool(given: Any) -> Any:
    """A tool, or a choice of tools, as /v1/responses has it: with its fields beside its type."""
    if isinstance(given, str):
        return given
    flat = {"type": given["type"], **given[given["type"]]}
    if given["type"] == "allowed_tools":
        flat["tools"] = list(map(flat_tool, flat["tools"]))
    match flat:
        case {"format": {"type": "grammar", "grammar": dict(grammar)}}:
            flat["format"] = {"type": "grammar", **grammar}
    return flat


def _calls(row: Row) -> list[Body]:
    """The calls to functions and custom tools. Those to a provider's own tools have no place in OpenAI's shape."""
    calls = []
    for number, call in enumerate(_objects_in(_stored(row["tool_calls"]))):
        kind = "custom" if call.get("type") == "custom" else "function"
        called = call.get(kind)
        if isinstance(called, dict):
            fields = {name: text_of(called.get(name)) for name in _CALLED_FIELDS[kind]}
            calls.append({"id": text_of(call.get("id")) or f"call_{number}", "type": kind, kind: fields})
            if "extra_content" in call:  # Gemini wants its thought signature back in the next turn.
                calls[-1]["extra_content"] = call["extra_content"]
    return calls


def _tokens(row: Row) -> list[Body]:
    tokens = []
    for token in _objects_in(_stored(row["token_logprobs"])):
        rivals = [_token(rival) for rival in _objects_in(token.get("top_logprobs"))]
        tokens.append(_token(token) | {"top_logprobs": rivals})
    return tokens


def _token(stored: Body) -> Body:
    """Its bytes are the provider's if it gave them, and otherwise those of its text."""
    text = text_of(stored.get("token"))
    logprob = stored.get("logprob")
    if not isinstance(logprob, int | float) or not math.isfinite(logprob):
        logprob = _UNSEEN_LOGPROB
    encoded = stored.get("bytes")
    if encoded is None and not _PART_OF_A_CHARACTER.search(text):
        encoded = list(text.encode())
    return {"token": text, "logprob": logprob, "bytes": encoded}


def _stored(text: str | None) -> Any:
    """The value of a cell that should hold JSON, or None. A reply is stored as it came, so it may hold anything."""
    try:
        return from_json(text or "null")  # Unlike `json.loads`, it refuses what could not be written again.
    except ValueError:
        return None


def _objects_in(value: Any) -> list[Body]:
    if not isinstance(value, list):
        return []
    return [element for element in value if isinstance(element, dict)]


def _usage(samples: Sequence[Row]) -> Body | None:
    """A prompt counts once, as it does for `n`."""
    firsts = {row["item"].request.messages: row for row in reversed(samples)}.values()
    prompts, outputs = [row["prompt_tokens"] for row in firsts], [row["output_tokens"] for row in samples]
    if None in prompts or None in outputs:
        return None
    cached = [row["cached_tokens"] for row in firsts]
    return {
        "prompt_tokens": sum(prompts),
        "completion_tokens": sum(outputs),
        "total_tokens": sum(prompts) + sum(outputs),
        "prompt_tokens_details": {"cached_tokens": None if None in cached else sum(cached)},
        "completion_tokens_details": {"reasoning_tokens": sum(row["reasoning_tokens"] or 0 for row in samples)},
    }


def _failure(row: Row, tag: str) -> Body:
    if row["status"] == "pending":
        return {"error": {"code": "pending", "message": "Not answered yet; resume the run."}}
    if row["status"] == "context_overflow":
        status_code, code = 400, "context_length_exceeded"
    elif row["finish_reason"] == INVALID_REQUEST or UNASKABLE in row["item"].data:
        status_code, code = 400, "invalid_request"
    else:
        status_code, code = 500, "request_failed"
    error = {"code": code, "message": row["error"]}
    return {"response": {"status_code": status_code, "request_id": tag, "body": {"error": error}}, "error": error}

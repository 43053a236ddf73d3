"""Turns results into an OpenAI batch's output: a line for each id, with the body of the endpoint that it named."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa

from ..message_forms.fields import Fields
from ..request import COMPLETIONS, EMBEDDINGS
from ..solving import INVALID_REQUEST, REPLIED
from ..study import UNASKABLE, Item
from .answered_rows import AnsweredRow, read_token_logprobs, read_tool_calls
from .responses_output import response_body

AS_RESPONSE = "as_response"
"""Set in an item's data if its line was for /v1/responses."""
AS_BASE64 = "as_base64"
"""Set in an item's data if its line asked for its embedding as base64."""
AS_FUNCTION_CALL = "as_function_call"
"""Set in an item's data if its line offered `functions`, the older form of tools."""

_COLUMNS = [
    "id", "key", "status", "text", "finish_reason", "error", "reasoning", "refusal", "tool_calls", "token_logprobs",
    "prompt_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens",
]  # fmt: skip
_TEXT_FINISH_REASONS = ("stop", "length", "content_filter")
_CHAT_FINISH_REASONS = (*_TEXT_FINISH_REASONS, "tool_calls")


def output_lines(
    batches: Iterable[pa.RecordBatch], items: Iterable[Item], model: str, created_at: int
) -> Iterator[Fields]:
    """Yield the lines of the output. Consecutive rows with one id are the samples or the prompts of one line.

    Args:
        batches: The results of one model.
        items: The item of each row, in the same order.
        model: The name of the model.
        created_at: The time of the replies, in seconds since 1970.
    """
    rows = _answered_rows(batches, items)
    for custom_id, rows_of_line in groupby(rows, key=lambda row: row["item"].id):
        yield _line(custom_id, list(rows_of_line), model, created_at)


def _answered_rows(batches: Iterable[pa.RecordBatch], items: Iterable[Item]) -> Iterator[AnsweredRow]:
    def rows() -> Iterator[Fields]:
        for batch in batches:
            yield from batch.select(_COLUMNS).to_pylist()

    for row, item in zip(rows(), items, strict=True):
        row["item"] = item
        yield row


def _line(custom_id: str, rows: Sequence[AnsweredRow], model: str, created_at: int) -> Fields:
    """Return one line of the output. It is an error if any of its rows has no reply."""
    # The ids are made from the request, so that exporting again gives the same file.
    tag = hashlib.sha256(ascii((custom_id, rows[0]["key"])).encode()).hexdigest()[:32]
    line: Fields = {"id": f"batch_req_{tag}", "custom_id": custom_id, "response": None, "error": None}
    for row in rows:
        if not _has_reply(row):
            return line | _failure(row, tag)

    body = _body(rows, tag, created_at)
    body["model"] = model
    line["response"] = {"status_code": 200, "request_id": tag, "body": body}
    return line


def _has_reply(row: AnsweredRow) -> bool:
    """Return whether there is a reply to write. An unusable one is written as it came, unless it is an embedding."""
    if row["item"].request.endpoint == EMBEDDINGS:
        return bool(row["status"] == "ok")
    return row["status"] in REPLIED


def _failure(row: AnsweredRow, tag: str) -> Fields:
    """Return the `response` and the `error` of a line, for a row that has no reply."""
    if row["status"] == "pending":
        return {"error": {"code": "pending", "message": "Not answered yet; resume the run."}}

    status_code = 400
    if row["status"] == "context_overflow":
        code = "context_length_exceeded"
    elif row["finish_reason"] == INVALID_REQUEST or UNASKABLE in row["item"].data:
        code = "invalid_request"
    else:
        status_code = 500
        code = "request_failed"
    error = {"code": code, "message": row["error"]}
    return {"response": {"status_code": status_code, "request_id": tag, "body": {"error": error}}, "error": error}


def _body(rows: Sequence[AnsweredRow], tag: str, created_at: int) -> Fields:
    item: Item = rows[0]["item"]
    if item.request.endpoint == EMBEDDINGS:
        return _embeddings_body(rows)
    if item.data.get(AS_RESPONSE):
        return response_body(rows[0], tag, created_at)

    body: Fields
    if item.request.endpoint == COMPLETIONS:
        body = {"id": f"cmpl-{tag}", "object": "text_completion"}
        choices = [_text_choice(index, row) for index, row in enumerate(rows)]
    else:
        body = {"id": f"chatcmpl-{tag}", "object": "chat.completion"}
        choices = [_chat_choice(index, row) for index, row in enumerate(rows)]
    return body | {"created": created_at, "choices": choices, "usage": _usage(rows)}


def _chat_choice(index: int, row: AnsweredRow) -> Fields:
    calls = read_tool_calls(row)
    finish_reason = _finish_reason(row, _CHAT_FINISH_REASONS)

    content = row["text"] or ""
    message: Fields = {"role": "assistant", "content": content, "refusal": row["refusal"]}
    if not content and (row["refusal"] or calls):
        message["content"] = None
    if row["reasoning"]:
        message["reasoning"] = row["reasoning"]  # OpenAI has no such field, so it has the name that vLLM gives it.
    if calls:
        message["tool_calls"] = calls
    if calls and row["item"].data.get(AS_FUNCTION_CALL):
        message["function_call"] = calls[0].get("function")  # The older form has room for only one call.
        if finish_reason == "tool_calls":
            finish_reason = "function_call"

    logprobs = None
    tokens = read_token_logprobs(row)
    if tokens:
        logprobs = {"content": tokens, "refusal": None}
    return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": finish_reason}


def _text_choice(index: int, row: AnsweredRow) -> Fields:
    return {
        "index": index,
        "text": row["text"],
        "logprobs": _text_logprobs(read_token_logprobs(row)),
        "finish_reason": _finish_reason(row, _TEXT_FINISH_REASONS),
    }


def _text_logprobs(tokens: Sequence[Fields]) -> Fields | None:
    """Return log-probabilities as /v1/completions has them: in parallel lists, with each token among its top ones."""
    if not tokens:
        return None

    top_logprobs = []
    text_offsets = []
    offset = 0
    for token in tokens:
        candidates = [*token["top_logprobs"], token]
        top_logprobs.append({candidate["token"]: candidate["logprob"] for candidate in candidates})
        text_offsets.append(offset)
        offset += len(token["token"])
    return {
        "tokens": [token["token"] for token in tokens],
        "token_logprobs": [token["logprob"] for token in tokens],
        "top_logprobs": top_logprobs,
        "text_offset": text_offsets,
    }


def _finish_reason(row: AnsweredRow, known_reasons: Sequence[str]) -> str:
    """Return the row's finish reason, or `stop` if the endpoint has no such reason."""
    if row["finish_reason"] in known_reasons:
        return str(row["finish_reason"])
    return "stop"


def _embeddings_body(rows: Sequence[AnsweredRow]) -> Fields:
    embeddings = []
    for index, row in enumerate(rows):
        vector = json.loads(row["text"])
        if row["item"].data.get(AS_BASE64):
            vector = b64encode(np.array(vector, "<f4").tobytes()).decode()
        embeddings.append({"object": "embedding", "index": index, "embedding": vector})

    tokens = sum(row["prompt_tokens"] or 0 for row in rows)
    return {"object": "list", "data": embeddings, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}


def _usage(rows: Sequence[AnsweredRow]) -> Fields | None:
    """Return a line's token counts, or None if they are unknown. A prompt counts once, however many samples it has."""
    first_row_by_prompt: dict[object, AnsweredRow] = {}
    for row in rows:
        first_row_by_prompt.setdefault(row["item"].request.messages, row)

    prompt_tokens = _total(first_row_by_prompt.values(), "prompt_tokens")
    output_tokens = _total(rows, "output_tokens")
    if prompt_tokens is None or output_tokens is None:
        return None
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": prompt_tokens + output_tokens,
        "prompt_tokens_details": {"cached_tokens": _total(first_row_by_prompt.values(), "cached_tokens")},
        "completion_tokens_details": {"reasoning_tokens": sum(row["reasoning_tokens"] or 0 for row in rows)},
    }


def _total(rows: Iterable[AnsweredRow], column: str) -> int | None:
    """Return the sum of a column, or None if some row's count is not known."""
    counts = [row[column] for row in rows]
    if None in counts:
        return None
    return int(sum(counts))

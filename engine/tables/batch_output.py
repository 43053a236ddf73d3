"""Results as the output file of an OpenAI batch: a line for each id, with its samples as the choices."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, BinaryIO

from ..solving import REPLIED
from .writers import Batches, json_line

Row = Mapping[str, Any]
_COLUMNS = ["id", "model", "key", "status", "text", "finish_reason", "error"]
_EXTRAS = ["reasoning", "refusal", "tool_calls", "token_logprobs"]
_TOKENS = ["prompt_tokens", "cached_tokens", "output_tokens", "reasoning_tokens"]
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter")
_FAILURES = {"context_overflow": (400, "context_length_exceeded"), "error": (500, "request_failed")}


def write_batch_output(batches: Batches, file: BinaryIO, model: str, created: int) -> None:
    """The rows are one model's."""
    rows = (row for batch in batches for row in batch.select(_COLUMNS + _EXTRAS + _TOKENS).to_pylist())
    for name, group in groupby(rows, key=lambda row: row["id"]):
        samples = list(group)
        tag = hashlib.sha256(ascii((name, samples[0]["key"])).encode()).hexdigest()[:32]
        line: dict[str, Any] = {"id": f"batch_req_{tag}", "custom_id": name, "response": None, "error": None}
        if failed := next((row for row in samples if row["status"] not in REPLIED), None):
            line |= _failure(failed, tag)
        else:
            body = _completion(samples) | {"id": f"chatcmpl-{tag}", "created": created, "model": model}
            line["response"] = {"status_code": 200, "request_id": tag, "body": body}
        file.write(json_line(line))


def _completion(samples: Sequence[Row]) -> dict[str, Any]:
    choices = [
        {
            "index": index,
            "message": _message(row),
            "logprobs": row["token_logprobs"] and {"content": json.loads(row["token_logprobs"]), "refusal": None},
            "finish_reason": row["finish_reason"] if row["finish_reason"] in _FINISH_REASONS else "stop",
        }
        for index, row in enumerate(samples)
    ]
    return {"object": "chat.completion", "choices": choices, "usage": _usage(samples)}


def _message(row: Row) -> dict[str, Any]:
    """An unusable reply is written as it came, as OpenAI does. Reasoning has the name that vLLM gives it."""
    content = row["text"] or (None if row["refusal"] or row["tool_calls"] else "")
    extras = {"reasoning": row["reasoning"], "tool_calls": row["tool_calls"] and json.loads(row["tool_calls"])}
    message = {"role": "assistant", "content": content, "refusal": row["refusal"]}
    return message | {name: value for name, value in extras.items() if value}


def _usage(samples: Sequence[Row]) -> dict[str, Any] | None:
    """The prompt counts once, as it does for `n`."""
    prompt, outputs = samples[0]["prompt_tokens"], [row["output_tokens"] for row in samples]
    if prompt is None or None in outputs:
        return None
    return {
        "prompt_tokens": prompt,
        "completion_tokens": sum(outputs),
        "total_tokens": prompt + sum(outputs),
        "prompt_tokens_details": {"cached_tokens": samples[0]["cached_tokens"]},
        "completion_tokens_details": {"reasoning_tokens": sum(row["reasoning_tokens"] or 0 for row in samples)},
    }


def _failure(row: Row, tag: str) -> dict[str, Any]:
    if row["status"] == "pending":
        return {"error": {"code": "pending", "message": "Not answered yet; resume the run."}}
    status_code, code = _FAILURES[row["status"]]
    error = {"code": code, "message": row["error"]}
    return {"response": {"status_code": status_code, "request_id": tag, "body": {"error": error}}, "error": error}

"""Replies that real hosts sent, from pydantic-ai's test recordings. Each is read here on its own terms."""

import json
import os
from pathlib import Path

import pytest
from hosted import GEMINI, HAIKU, PLAIN, run
from scripted import items_of
from standin import Canned

RECORDED = Path(os.environ.get("RECORDED_REPLIES", Path(__file__).parents[4] / "shared/data/recorded"))


def texts_in(value):
    """The words of a string, or of a list of parts at any depth."""
    if isinstance(value, list):
        return [text for part in value for text in texts_in(part)]
    if isinstance(value, dict):
        return texts_in([value.get(name) for name in ("text", "thinking", "summary")])
    return [value] if value else []


def of_chat(response):
    message, usage = response["choices"][0]["message"], response.get("usage") or {}
    parts = message.get("content") or ""
    parts = [{"type": "text", "text": parts}] if isinstance(parts, str) else parts
    answer = "".join(texts_in([part for part in parts if part["type"] == "text"]))
    thoughts = [part for part in parts if part["type"] == "thinking"]
    thoughts = texts_in(
        message.get("reasoning_content") or message.get("reasoning") or message.get("reasoning_details") or thoughts
    )
    for opening, closing in (("<think>", "</think>"), ("<thought>", "</thought>")):
        if answer.lstrip().startswith(opening):
            thought, _, answer = answer.lstrip().removeprefix(opening).partition(closing)
            thoughts, answer = [*thoughts, thought], answer.lstrip()
    tokens = max(usage.get("total_tokens") or 0, usage.get("prompt_tokens", 0) + usage.get("completion_tokens", 0))
    return answer, thoughts, len(message.get("tool_calls") or ()), tokens


def of_messages(response):
    blocks, usage = response["content"], response["usage"]
    answer = "".join(block["text"] for block in blocks if block["type"] == "text")
    thoughts = [block["thinking"] for block in blocks if block["type"] == "thinking"]
    tokens = sum(count for name, count in usage.items() if name.endswith("_tokens") and count)
    return answer, thoughts, sum(block["type"] == "tool_use" for block in blocks), tokens


def of_gemini(response):
    [candidate] = response.get("candidates", [{}])
    parts = candidate.get("content", {}).get("parts", [])
    answer = "".join(texts_in([part for part in parts if not part.get("thought")]))
    thoughts = texts_in([part for part in parts if part.get("thought")])
    tokens = response["usageMetadata"].get("totalTokenCount", 0)
    return answer, thoughts, sum("functionCall" in part for part in parts), tokens


@pytest.mark.parametrize(
    ("file", "name", "expected_in", "least"),
    [
        ("chat-completions", PLAIN, of_chat, 100),
        ("messages", HAIKU, of_messages, 70),
        ("generate-content", GEMINI, of_gemini, 50),
    ],
)
async def test_each_is_stored_with_its_answer_reasoning_and_billed_tokens(
    server, tmp_path, file, name, expected_in, least
):
    if not RECORDED.is_dir():
        pytest.skip("The recorded replies are not here; RECORDED_REPLIES names their folder.")
    exchanges = map(json.loads, (RECORDED / f"{file}.jsonl").read_text().splitlines())
    responses = [exchange["response"] for exchange in exchanges if exchange["status"] == 200]
    assert len(responses) >= least
    for response in responses:
        server.inject("complete", Canned(200, response))
    items = items_of([f"Question {number}" for number in range(len(responses))], max_tokens=30_000)
    rows = await run(tmp_path, name, items, route="live", concurrency=1)
    for row, response in zip(rows, responses, strict=True):
        answer, thoughts, calls, tokens = expected_in(response)
        assert row["status"] in ("ok", "unusable"), row["error"]
        assert row["text"] == answer
        assert (row["reasoning"] or "").split() == " ".join(thoughts).split()
        assert len(json.loads(row["tool_calls"] or "[]")) >= calls
        assert (row["prompt_tokens"] or 0) + (row["output_tokens"] or 0) == tokens

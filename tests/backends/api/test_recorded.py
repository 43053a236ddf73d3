"""Replies that real hosts sent, from pydantic-ai's test recordings. Each is read here on its own terms."""

import json
import os
from pathlib import Path

import pytest
from hosted import BEDROCK, GEMINI, GROQ, GROQ_OSS, HAIKU, PLAIN, PRO, ROUTED_HAIKU, VERTEX, hosted, run, short
from scripted import items_of
from standin import Canned

from fanshot.engine import UsageError
from fanshot.engine.hosted.protocol import HostedCall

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


def of_responses(response):
    messages = [item for item in response["output"] if item["type"] == "message"]
    answer = "".join(texts_in([item["content"] for item in messages if item.get("phase") != "commentary"]))
    asides = [item for item in response["output"] if item["type"] == "reasoning" or item.get("phase") == "commentary"]
    thoughts = texts_in([item.get("content") or item.get("summary") for item in asides])
    calls, usage = sum(item["type"] == "function_call" for item in response["output"]), response["usage"]
    return answer, thoughts, calls, usage["input_tokens"] + usage["output_tokens"]


def of_converse(response):
    blocks = response["output"]["message"]["content"]
    answer = "".join(block.get("text", "") for block in blocks)
    thoughts = texts_in([block.get("reasoningContent", {}).get("reasoningText") for block in blocks])
    return answer, thoughts, sum("toolUse" in block for block in blocks), response["usage"]["totalTokens"]


def recorded(file, host=""):
    if not RECORDED.is_dir():
        pytest.skip("The recorded replies are not here; RECORDED_REPLIES names their folder.")
    exchanges = map(json.loads, (RECORDED / f"{file}.jsonl").read_text().splitlines())
    return [exchange for exchange in exchanges if host in exchange["host"]]


@pytest.mark.parametrize(
    ("file", "host", "name", "expected_in", "count"),
    [
        ("chat-completions", "", PLAIN, of_chat, 148),
        ("chat-completions", "api.openai.com", "openai:gpt-4o-mini", of_chat, 58),
        ("chat-completions", "openrouter", ROUTED_HAIKU, of_chat, 24),
        ("chat-completions", "groq", GROQ, of_chat, 22),
        ("chat-completions", "mistral", "mistral:mistral-small-latest", of_chat, 9),
        ("chat-completions", "deepseek", "deepseek:deepseek-flash", of_chat, 3),
        ("chat-completions", "azure", "azure:prod", of_chat, 1),
        ("messages", "", HAIKU, of_messages, 101),
        ("generate-content", "generativelanguage", GEMINI, of_gemini, 71),
        ("generate-content", "aiplatform", VERTEX, of_gemini, 9),
        ("responses", "", PRO, of_responses, 72),
        ("converse", "", BEDROCK, of_converse, 44),
    ],
)
async def test_each_is_stored_with_its_answer_reasoning_and_billed_tokens(
    server, tmp_path, file, host, name, expected_in, count
):
    responses = [exchange["response"] for exchange in recorded(file, host) if exchange["status"] == 200]
    assert len(responses) == count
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


@pytest.mark.parametrize(
    ("file", "status", "name", "outcome"),
    [
        ("chat-completions", 400, GROQ_OSS, "one row"),
        ("chat-completions", 429, ROUTED_HAIKU, "retry"),
        ("converse", 400, BEDROCK, "stop"),
        ("responses", 400, PRO, "stop"),
    ],
)
async def test_each_error_is_a_retry_one_row_or_a_stop(server, tmp_path, file, status, name, outcome):
    """It comes five times in a row, as if for each of five rows."""
    [error] = [exchange["response"] for exchange in recorded(file) if exchange["status"] == status]
    server.inject("complete", Canned(status, error), times=5)
    running = run(tmp_path, name, short(6, max_tokens=300), route="live", concurrency=1)
    if outcome == "stop":
        with pytest.raises(UsageError, match="Unknown model"):
            await running
    else:
        assert sum(row["status"] == "error" for row in await running) == (5 if outcome == "one row" else 0)
    assert sum(call.step == "complete" for call in server.calls) == {"stop": 1, "one row": 6, "retry": 11}[outcome]


def test_those_are_all_the_errors():
    files = [path.stem for path in RECORDED.glob("*.jsonl")] or ["none"]
    assert sum(exchange["status"] != 200 for file in files for exchange in recorded(file)) == 4


async def test_a_new_cache_is_read(server):
    [exchange], backend = recorded("cached-contents"), hosted(GEMINI)
    server.inject("cache", Canned(200, exchange["response"]))
    await backend.start()
    try:
        cache = await backend.caches.create("token", HostedCall(short(1)[0].request, "", [], breakpoints=(1,)), 120)
    finally:
        await backend.close()
    assert cache == (exchange["response"]["name"], 3512)

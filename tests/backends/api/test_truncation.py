"""A server that shortens a prompt says so only in its count of tokens."""

import json

import pytest
from hosted import MINI, PLAIN, completion, run
from scripted import items_of

LOGS = "".join(
    json.dumps({"at": 1767225600 + number, "level": "warn", "disk": f"{number % 97}%"}) + "\n" for number in range(176)
)
PRICED = {"price": [1, 0.1, 2]}


async def count_of(server, folder, prompt):
    [row] = await run(folder / "counting", PLAIN, items_of([prompt]), **PRICED)
    server.charges.clear()
    return row["prompt_tokens"]


@pytest.mark.parametrize("options", [{}, PRICED], ids=["free", "priced"])
@pytest.mark.parametrize(("prompt", "kept_tokens"), [(LOGS, 2050), ("word " * 4240, 4096)], ids=["half", "slightly"])
async def test_a_prompt_cut_to_what_a_context_leaves_is_an_overflow(server, tmp_path, prompt, kept_tokens, options):
    server.rules.truncates_at = kept_tokens
    rows = await run(tmp_path, PLAIN, items_of([prompt, "Hello"]), **options)
    assert [row["status"] for row in rows] == ["context_overflow", "ok"]
    assert f"shortened the prompt to {kept_tokens:,} tokens" in rows[0]["error"]
    server.rules.truncates_at = None
    rows = await run(tmp_path, PLAIN, items_of([prompt, "Hello"]), **options)
    assert [row["status"] for row in rows] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("prompt", "kept_tokens"),
    [("слово " * 900, 2048), ("1234567 " * 600, 4096), (LOGS, 2777)],
    ids=["another script", "estimated too low", "an unusual context"],
)
async def test_a_second_count_shows_what_the_estimate_cannot(server, tmp_path, prompt, kept_tokens):
    assert await count_of(server, tmp_path, prompt) > kept_tokens
    server.rules.truncates_at = kept_tokens
    [row] = await run(tmp_path / "run", PLAIN, items_of([prompt]))
    assert row["status"] == "context_overflow"


async def test_a_count_that_one_prompt_was_cut_to_shows_the_cut_in_a_prompt_whose_estimate_is_too_low(server, tmp_path):
    server.rules.truncates_at = 4096
    items = items_of(["word " * 4240, "1234567 " * 600, "Hello"])
    rows = await run(tmp_path, PLAIN, items, concurrency=1, route="live", **PRICED)
    assert [row["status"] for row in rows] == ["context_overflow", "context_overflow", "ok"]


async def test_a_prompt_that_happens_to_have_a_contexts_size_is_whole(server, tmp_path):
    ruled = "-" * 400 + "\n"  # The estimate takes each dash for a token.
    prompt = ruled + "word " * (2048 - await count_of(server, tmp_path, ruled) - 1)
    [row] = await run(tmp_path / "run", PLAIN, items_of([prompt]))
    assert (row["status"], row["prompt_tokens"]) == ("ok", 2048)


async def test_a_server_whose_counts_are_low_is_asked_again_only_once(server, tmp_path):
    prompts = [f"{number} " + "word " * 300 + "-" * 400 for number in range(6)]
    rows = await run(tmp_path, PLAIN, items_of(prompts), concurrency=1)
    assert [row["status"] for row in rows] == ["ok"] * 6
    assert len(server.charges) == 7


async def test_a_model_with_a_price_gets_no_call_that_no_row_needs(server, tmp_path):
    server.inject("complete", completion("Fine.", usage={"prompt_tokens": 4096}))
    await run(tmp_path, PLAIN, items_of(["word " * 4000]), **PRICED)
    assert not server.charges


@pytest.mark.parametrize(
    ("name", "prompt"),
    [(MINI, "word " * 4000), (PLAIN, LOGS), (PLAIN, "潮水" * 3000)],
    ids=["words", "logs", "Chinese"],
)
async def test_a_prompt_that_a_batch_shortened_is_an_overflow(server, tmp_path, name, prompt):
    server.rules.truncates_at = 2048
    rows = await run(tmp_path, name, items_of([prompt, "Hello"]), route="batch", **PRICED)
    assert [row["status"] for row in rows] == ["context_overflow", "ok"]

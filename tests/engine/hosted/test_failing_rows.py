"""Rows that always fail cost only themselves, and a provider that fails every call still stops the run."""

import pytest
from hosted import HAIKU, MINI, PLAIN, bodies, run, short, statuses, summary_of
from scripted import items_of, rows_in
from standin import Canned
from standin.providers.openai_batches import OpenAIBatches
from standin.providers.openai_objects import batch_error

from fanshot.engine import UsageError
from fanshot.engine.errors import FatalError

# Source: github.com/ggml-org/llama.cpp/issues/11105
TOO_LARGE = "input is too large to process. increase the physical batch size"
ORDERS = {
    "first": lambda n, bad, total: n < bad,
    "middle": lambda n, bad, total: 20 <= n < 20 + bad,
    "last": lambda n, bad, total: n >= total - bad,
}


def mixed(order, bad, total):
    prompts = [f"{'Poison' if ORDERS[order](n, bad, total) else 'Question'} {n}" for n in range(total)]
    return items_of(prompts, max_tokens=8)


def poison(server, status, message):
    server.rules.validate, server.rules.latency = False, 0
    server.plan.fails = lambda turns: (status, message) if "Poison" in turns[-1][1] else None


async def test_a_500_that_says_the_prompt_is_too_long_is_an_overflow(server, tmp_path):
    poison(server, 500, TOO_LARGE)
    rows = await run(tmp_path, PLAIN, mixed("middle", 200, 500))
    assert statuses(rows) == {"ok": 300, "context_overflow": 200}
    assert len(server.calls) == 500


@pytest.mark.parametrize(
    ("status", "message"),
    [
        # Source: github.com/HKUDS/DeepTutor/issues/521
        (400, "Invalid 'input[0]': maximum input length is 8192 tokens."),
        # Source: github.com/huggingface/text-embeddings-inference/issues/356
        (413, "Input validation error: `inputs` must have less than 512 tokens. Given: 534"),
    ],
)
async def test_the_words_of_embedding_servers_for_a_long_text_are_an_overflow(server, tmp_path, status, message):
    poison(server, status, message)
    rows = await run(tmp_path, PLAIN, mixed("last", 2, 4))
    assert statuses(rows) == {"ok": 2, "context_overflow": 2}


async def test_the_words_of_text_generation_inference_for_a_long_prompt_are_an_overflow(server, tmp_path):
    # Source: github.com/huggingface/chat-ui/issues/1149
    message = (
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192. "
        "Given: 8200 `inputs` tokens and 8 `max_new_tokens`"
    )
    poison(server, 422, message)
    rows = await run(tmp_path, PLAIN, mixed("last", 2, 4))
    assert statuses(rows) == {"ok": 2, "context_overflow": 2}


async def test_a_cache_that_other_requests_have_filled_is_no_overflow(server, tmp_path):
    server.inject("complete", Canned(500, {"error": {"message": "Context size has been exceeded."}}), times=2)
    assert statuses(await run(tmp_path, PLAIN, short(1))) == {"ok": 1}


@pytest.mark.parametrize("status", [500, 400])
@pytest.mark.parametrize(("order", "concurrency"), [("first", 1), ("middle", 8), ("last", 64)])
async def test_rows_that_fail_in_unknown_words_cost_themselves_also_on_resume(
    server, tmp_path, status, order, concurrency
):
    poison(server, status, "The flux capacitor disagrees.")
    items = mixed(order, 24, 48)
    for _ in range(2):
        rows = await run(tmp_path, PLAIN, items, concurrency=concurrency, price=[1, 0.1, 2])
        assert statuses(rows) == {"ok": 24, "error": 24}
    assert all("flux capacitor" in row["error"] for row in rows if row["status"] == "error")
    if status == 400:  # A 500 counts at its worst case.
        assert summary_of(tmp_path)["spent_usd"] == pytest.approx(server.bill_usd)  # The probes are in both.


async def test_such_rows_do_not_use_all_their_attempts(server, tmp_path):
    poison(server, 500, "The flux capacitor disagrees.")
    await run(tmp_path, PLAIN, mixed("last", 40, 50))
    assert sum("Poison" in str(body) for body in bodies(server)) < 40 * 5


async def test_an_outage_after_such_rows_still_stops_the_run(server, tmp_path):
    poison(server, 500, "The flux capacitor disagrees.")
    server.inject("complete", 500, skip=150, times=10**6)
    with pytest.raises(FatalError, match="Every call is failing"):
        await run(tmp_path, PLAIN, mixed("first", 12, 400), concurrency=16)
    counts = statuses(rows_in(tmp_path))
    assert counts["ok"] > 50
    assert counts["pending"] > 150


@pytest.mark.parametrize(("status", "stop"), [(500, FatalError), (400, UsageError)])
async def test_so_does_a_fault_in_what_all_rows_share(server, tmp_path, status, stop):
    server.plan.fails = lambda turns: (status, "The template takes no such role.") if turns[0][0] == "system" else None
    prompts = [[{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"{n}"}] for n in range(300)]
    with pytest.raises(stop, match="no such role"):
        await run(tmp_path, PLAIN, items_of(prompts, max_tokens=8))
    assert len(server.calls) < 150


async def test_but_not_a_fault_in_the_shape_of_some_rows(server, tmp_path):
    server.rules.validate = False
    server.plan.fails = lambda turns: (500, "The template takes no such role.") if turns[0][0] == "system" else None
    briefed = [[{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"{n}"}] for n in range(12)]
    items = items_of([*briefed, "A", "B"], max_tokens=8)
    for _ in range(2):
        assert statuses(await run(tmp_path, PLAIN, items)) == {"ok": 2, "error": 12}


@pytest.mark.parametrize("route", ["live", "batch"])
@pytest.mark.parametrize("status", [403, 404])
async def test_a_denial_of_some_rows_is_no_bad_key_and_no_unknown_model(server, tmp_path, route, status):
    poison(server, status, "No endpoint takes such input.")
    rows = await run(tmp_path, PLAIN, mixed("last", 3, 8), route=route)
    assert statuses(rows) == {"ok": 5, "error": 3}
    assert rows[-1]["error"] == f'The provider said {status}: "No endpoint takes such input."'


@pytest.mark.parametrize(
    ("route", "order", "concurrency"), [("live", "first", 1), ("live", "middle", 8), ("batch", "first", 8)]
)
@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Invalid value: 'insufficient_quota'."),
        (402, "This request requires more credits, or fewer max_tokens."),
        (404, "No endpoints found that support image input."),
    ],
)
async def test_a_few_rows_refused_as_if_for_the_account_cost_themselves(
    server, tmp_path, route, order, concurrency, status, message
):
    poison(server, status, message)
    rows = await run(tmp_path, PLAIN, mixed(order, 2, 30), route=route, concurrency=concurrency)
    assert statuses(rows) == {"ok": 28, "error": 2}
    assert {row["error"] for row in rows} == {None, f'The provider said {status}: "{message}"'}


@pytest.mark.parametrize("route", ["live", "batch"])
async def test_credit_that_pays_for_a_probe_and_for_no_more_rows_stops_the_run(server, tmp_path, route):
    poison(server, 402, "This request requires more credits, or fewer max_tokens.")
    with pytest.raises(FatalError, match="no credit"):
        await run(tmp_path, PLAIN, mixed("last", 90, 100), route=route, concurrency=1)
    assert statuses(rows_in(tmp_path))["pending"] > 70


async def test_credit_that_runs_out_in_mid_run_costs_no_row(server, tmp_path):
    server.inject("complete", Canned(402, {"error": {"message": "Insufficient credits."}}), skip=3, times=100)
    with pytest.raises(FatalError, match="no credit"):
        await run(tmp_path, PLAIN, short(50), concurrency=1)
    assert statuses(rows_in(tmp_path)) == {"ok": 3, "pending": 47}


async def test_a_key_that_is_revoked_in_mid_run_still_stops_it(server, tmp_path):
    server.inject("complete", Canned(403, {"error": {"message": "Revoked."}}), skip=3, times=100)
    with pytest.raises(UsageError, match="The key was refused"):
        await run(tmp_path, PLAIN, short(50), concurrency=1)
    assert len(server.calls) <= 3 + 3


async def test_googles_499_is_tried_again(server, tmp_path):
    cancelled = {"error": {"code": 499, "message": "The operation was cancelled.", "status": "CANCELLED"}}
    server.inject("complete", Canned(499, cancelled))
    assert statuses(await run(tmp_path, "gemini:gemini-3.1-flash-lite", short(1), route="live")) == {"ok": 1}


@pytest.mark.parametrize(("status", "stop"), [(500, FatalError), (400, UsageError)])
async def test_a_fault_in_the_text_that_all_rows_share_stops_the_run(server, tmp_path, status, stop):
    server.rules.validate = False
    server.plan.fails = lambda turns: (status, "Blocked.") if "Poison" in turns[0][1] else None
    prompts = [[{"role": "system", "content": "Poison"}, {"role": "user", "content": f"{n}"}] for n in range(300)]
    with pytest.raises(stop, match="Blocked"):
        await run(tmp_path, PLAIN, items_of(prompts, max_tokens=8))
    assert server.charges == []


async def test_but_not_one_in_the_system_message_of_the_first_rows(server, tmp_path):
    server.rules.validate = False
    server.plan.fails = lambda turns: (500, "Blocked.") if "Poison" in turns[0][1] else None
    briefs = ["Poison"] * 30 + ["Be brief."] * 5
    prompts = [
        [{"role": "system", "content": brief}, {"role": "user", "content": f"{n}"}] for n, brief in enumerate(briefs)
    ]
    assert statuses(await run(tmp_path, PLAIN, items_of(prompts, max_tokens=8))) == {"error": 30, "ok": 5}


async def test_a_firewall_that_blocks_the_first_row_costs_that_row(server, tmp_path):
    server.inject("complete", Canned(403, b"<html>Attention Required!</html>"))
    assert statuses(await run(tmp_path, PLAIN, short(5))) == {"error": 1, "ok": 4}


async def test_rows_that_are_throttled_for_ever_cost_themselves(server, tmp_path, monkeypatch):
    monkeypatch.setattr("fanshot.engine.hosted.live.retries.STALL_SECONDS", 0.1)
    poison(server, 429, "This request would exceed your rate limit of 30,000 input tokens per minute.")
    assert statuses(await run(tmp_path, PLAIN, mixed("first", 3, 8), concurrency=2)) == {"error": 3, "ok": 5}


async def test_a_long_rate_limit_on_every_call_costs_no_row(server, tmp_path, monkeypatch):
    monkeypatch.setattr("fanshot.engine.hosted.live.retries.STALL_SECONDS", 0.02)
    server.inject("complete", 429, times=25)
    assert statuses(await run(tmp_path, PLAIN, short(3))) == {"ok": 3}


def fail_batches_for(monkeypatch, word, most_errors):
    """Source: a failed batch's `errors`, each with its `line`, in the Batch type of OpenAI's SDK."""
    submit = OpenAIBatches.submit

    def submit_and_validate(self, file, body):
        batch = submit(self, file, body)
        lines = [number for number, sent in enumerate(batch.bodies, 1) if word in str(sent)]
        if lines:
            errors = [batch_error("invalid_request", "Not valid.", line) for line in lines[:most_errors]]
            batch.details["errors"] = {"object": "list", "data": errors}
            batch.end("failed")
        return batch

    monkeypatch.setattr(OpenAIBatches, "submit", submit_and_validate)


@pytest.mark.parametrize(("order", "most_errors"), [("first", 100), ("last", 1)])
async def test_rows_that_fail_a_whole_batch_cost_themselves(server, tmp_path, monkeypatch, order, most_errors):
    fail_batches_for(monkeypatch, "Poison", most_errors)
    items = mixed(order, 6, 10)
    rows = await run(tmp_path, MINI, items, route="batch")
    expected = ["error" if "Poison" in item.request.messages[0].text else "ok" for item in items]
    assert [row["status"] for row in rows] == expected
    assert len(server.charges) == 4


async def test_so_does_a_row_for_which_a_batch_is_not_created(server, tmp_path):
    error = {"type": "invalid_request_error", "message": "requests.2.params.messages: text blocks must be non-empty"}
    server.inject("create", Canned(400, {"type": "error", "error": error}))
    rows = await run(tmp_path, HAIKU, short(4), route="batch")
    assert [row["status"] for row in rows] == ["ok", "ok", "error", "ok"]


async def test_a_refused_batch_that_names_no_row_says_how_to_find_it(server, tmp_path):
    server.inject("create", Canned(400, {"error": {"message": "Text blocks must be non-empty."}}))
    with pytest.raises(FatalError, match=r"must be non-empty.*names no row.*--route live"):
        await run(tmp_path, HAIKU, short(4), route="batch")
    assert statuses(rows_in(tmp_path)) == {"pending": 4}


async def test_a_fault_that_is_blamed_on_the_first_line_of_every_batch_stops_the_run(server, tmp_path, monkeypatch):
    fail_batches_for(monkeypatch, "Question", 1)
    with pytest.raises(UsageError, match="Not valid"):
        await run(tmp_path, MINI, short(15), route="batch")
    assert len(server.batches) == 4

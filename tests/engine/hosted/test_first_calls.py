"""A mistake costs a few calls, however long the run."""

import asyncio

import pytest
from hosted import (
    AZURE,
    AZURE_BATCH,
    BATCHING,
    HAIKU,
    LUNA,
    MINI,
    PLAIN,
    assert_answered_once,
    bodies,
    grouped,
    run,
    short,
    statuses,
)
from scripted import items_of, rows_in
from standin import Canned

from fanshot.engine import BudgetError, Message, UsageError
from fanshot.engine.hosted.admission import queue

STRANGE = Canned(400, {"error": {"message": "Your region may not use this model (request 7f3a9)."}})


@pytest.fixture(scope="module")
def rows():
    return grouped(10, 1000, 1100)


@pytest.mark.quick_cases(name=[HAIKU])
@pytest.mark.parametrize(("name", "route"), [(LUNA, "auto"), (HAIKU, "batch")])
async def test_each_mistake_costs_a_few_calls_of_ten_thousand_rows(server, tmp_path, rows, name, route):
    price = {"price": [0.1, 0.01, 0.5]}
    with pytest.raises(UsageError, match="Unknown model"):
        await run(tmp_path / "name", f"{name}x", rows, route=route, **price)
    assert len(server.calls) == 1

    server.rules.validate, server.rules.reject = False, {"flavour"}
    with pytest.raises(UsageError, match=r"rejects --extra-body flavour.*not supported"):
        await run(tmp_path / "setting", name, rows, route=route, extra_body={"flavour": 1})
    assert (len(server.calls), server.bill_usd) == (2, 0)

    server.rules.caching = False
    with pytest.raises(BudgetError, match=r"gave no hit.*The rest would cost about \$"):
        await run(tmp_path / "cache", name, rows, route=route)
    assert (len(server.calls), server.batches) == (2 + 7, [])
    assert statuses(rows_in(tmp_path / "cache")) == {"ok": 7, "pending": 9993}


@pytest.mark.parametrize("route", ["live", "batch"])
async def test_the_same_rejection_on_request_after_request_stops_the_run(server, tmp_path, route):
    server.inject("complete", STRANGE, times=10**6)
    with pytest.raises(UsageError, match=r"rejected in the same way.*Your region may not"):
        await run(tmp_path, MINI, short(2000), route=route)
    assert (len(server.calls), server.batches) == (4, [])


async def test_so_it_does_in_the_middle_of_a_run(server, tmp_path):
    server.inject("complete", STRANGE, skip=30, times=10**6)
    with pytest.raises(UsageError, match="Your region"):
        await run(tmp_path, LUNA, short(2000), concurrency=8)
    assert statuses(rows_in(tmp_path))["ok"] == 30
    # Each of the 8 answers that may still be in flight can end a streak of 4 rejections.
    assert len(server.calls) <= 30 + 8 * 4 + 8 + 4


@pytest.mark.parametrize("name", BATCHING)
async def test_and_when_a_small_batch_brings_nothing_else(server, tmp_path, name):
    server.rules.reject = {"role"}
    with pytest.raises(UsageError, match="rejected in the same way"):
        await run(tmp_path, name, short(8), route="batch")
    assert len(server.batches) == 1


@pytest.mark.parametrize("first", [0, 20])
async def test_bad_rows_side_by_side_cost_only_themselves(server, tmp_path, first):
    """Anthropic rejects a message of white space alone."""
    prompts = [" " * (n + 1) if first <= n < first + 12 else f"Question {n}" for n in range(100)]
    rows = await run(tmp_path, HAIKU, items_of(prompts, max_tokens=8), route="live", concurrency=4)
    assert statuses(rows) == {"ok": 88, "error": 12}


async def test_so_do_the_few_rows_of_a_shape_that_the_model_rejects(server, tmp_path):
    server.rules.latency = 0.05
    begun = [[Message("user", f"{n}"), Message("assistant", "The")] for n in range(6)]
    rows = await run(tmp_path, HAIKU, items_of([*begun, *map(str, range(30))], max_tokens=8), route="live")
    assert statuses(rows) == {"ok": 30, "error": 6}


async def test_and_prompts_that_are_filtered(server, tmp_path):
    filtered = Canned(400, {"error": {"code": "content_filter", "message": "The prompt was filtered."}})
    server.inject("complete", filtered, times=30)
    assert statuses(await run(tmp_path, LUNA, short(40), concurrency=1)) == {"ok": 10, "error": 30}


async def test_the_first_call_of_each_shape_goes_alone(server, tmp_path):
    server.rules.latency = 0.05
    briefed = [[Message("system", "Be brief."), Message("user", f"{n}")] for n in range(10)]
    await run(tmp_path, LUNA, items_of([*map(str, range(10)), *briefed], max_tokens=8), route="live")
    for turns in (1, 2):
        calls = [call for call in server.calls if len(call.body["messages"]) == turns]
        assert calls[1].time - calls[0].time >= 0.05
        assert len(calls) == 10


async def test_a_first_call_that_hangs_does_not_hold_up_the_run(server, tmp_path, monkeypatch):
    monkeypatch.setattr(queue, "PATIENCE_SECONDS", 0.05)
    server.inject("complete", "stall")
    running = asyncio.create_task(run(tmp_path, LUNA, short(10)))
    async with asyncio.timeout(30):
        while len(server.charges) < 9:
            await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])


async def test_before_a_batch_one_call_goes_live_and_what_it_teaches_outlasts_the_command(server, tmp_path):
    server.rules.reject, server.rules.hold, items = {"temperature"}, True, short(60)
    await run(tmp_path, MINI, items[:30], route="batch", wait=False)
    await run(tmp_path, MINI, items, route="batch", wait=False)
    assert ["temperature" in body for body in bodies(server)] == [True] + [False] * 60
    assert [batch.size for batch in server.batches] == [29, 30]
    server.rules.hold = False
    await run(tmp_path, MINI, items, route="batch")
    assert_answered_once(tmp_path, server, items)


async def test_where_there_is_no_live_route_the_first_request_is_a_batch_of_its_own(server, tmp_path):
    await run(tmp_path, AZURE_BATCH, items := short(30), route="batch")
    assert [batch.size for batch in server.batches] == [1, 29]
    assert_answered_once(tmp_path, server, items)


@pytest.mark.parametrize("route", ["live", "batch"])
async def test_fanshots_own_numbers_are_lowered_once_and_that_is_said(server, tmp_path, caplog, route):
    server.rules.max_output_tokens, server.rules.max_top_logprobs = 2000, 3
    items = [*short(20, max_tokens=None), *items_of([f"Score {n}" for n in range(40)], choices=["0", "1"])[20:]]
    rows = await run(tmp_path, PLAIN, items, route=route)
    assert statuses(rows) == {"ok": 40}
    assert len(bodies(server)) == 40 + 2
    assert all(name in caplog.text for name in ("max_tokens>2000", "top_logprobs>3"))


async def test_the_users_own_limit_is_not_lowered(server, tmp_path):
    server.rules.max_output_tokens = 2000
    with pytest.raises(UsageError, match="supports at most 2000"):
        await run(tmp_path, PLAIN, short(100, max_tokens=3000))
    assert (len(server.calls) <= 5, server.charges) == (True, [])


@pytest.mark.parametrize("route", ["live", "batch"])
@pytest.mark.parametrize("bad", [10, 60])
async def test_a_rejected_shape_after_good_rows_holds_none_of_them_back(server, tmp_path, route, bad):
    begun = [[Message("user", f"{n}"), Message("assistant", "The")] for n in range(bad)]
    items = items_of([*map(str, range(100)), *begun], max_tokens=8)
    assert statuses(await run(tmp_path, HAIKU, items, route=route)) == {"ok": 100, "error": bad}


async def test_a_finished_run_with_a_few_bad_rows_can_be_repeated(server, tmp_path):
    items = items_of([*map(str, range(30)), *(" " * n for n in range(1, 9))], max_tokens=8)
    for _ in range(2):
        assert statuses(await run(tmp_path, HAIKU, items, route="live")) == {"ok": 30, "error": 8}


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("`inputs` tokens + `max_new_tokens` must be <= 8193. Given: 300 `inputs` tokens", None),
        ("maxOutputTokens is too high: the supported range is from 1 (inclusive) to 2049 (exclusive).", 2048),
        ("Error code: 400 - max_tokens must be less than or equal to `2048`", 2048),
        ("max_tokens: 8192 > 2048, which is the maximum allowed number of output tokens", 2048),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 2048]", 2048),
    ],
)
async def test_only_the_bound_in_an_error_becomes_the_limit(server, tmp_path, message, limit):
    server.inject("complete", Canned(400, {"error": {"message": message}}))
    await run(tmp_path, PLAIN, short(2, max_tokens=None), route="live", concurrency=1)
    first, again, later = (body.get("max_completion_tokens", body.get("max_tokens")) for body in bodies(server))
    assert (again, later) == (limit, limit or first)


@pytest.mark.parametrize(
    ("status", "message"),
    [(403, "Your account was flagged."), (404, "The model omni-moderation-latst does not exist.")],
)
async def test_a_fault_of_every_row_is_not_taken_for_a_filtered_prompt(server, tmp_path, status, message):
    server.inject("complete", Canned(status, {"error": {"message": message}}), times=100)
    with pytest.raises(UsageError, match=message):
        await run(tmp_path, MINI, short(50), route="live")
    assert len(server.calls) == 1


async def test_a_budget_stops_a_deployment_that_turns_out_to_have_no_price(server, tmp_path):
    choice = {"message": {"content": "x"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 9, "completion_tokens": 1}
    server.inject("complete", Canned(200, {"model": "unlisted-7", "choices": [choice], "usage": usage}))
    with pytest.raises(UsageError, match="No price is known for the model behind"):
        await run(tmp_path, AZURE, short(100), budget_usd=0.001)
    assert len(server.calls) == 1

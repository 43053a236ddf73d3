"""Providers that bill more than they should, or list a batch late."""

import asyncio

import pytest
from hosted import BATCHING, PLAIN, completion, run, short, statuses, summary_of

from fanshot.engine import BudgetError
from fanshot.engine.hosted.batch import stages as lifecycle

UNHURRIED_SECONDS = lifecycle.LISTING_LAG_SECONDS


@pytest.mark.parametrize("usage", [{"completion_tokens": 5000}, {"completion_tokens": 1, "total_tokens": 5009}])
async def test_a_server_that_ignores_the_limit_cannot_run_past_the_budget(server, tmp_path, caplog, usage):
    """Each reply costs a cent."""
    server.inject("complete", completion("Yes", usage=usage), times=200)
    with pytest.raises(BudgetError):
        await run(tmp_path, PLAIN, short(200), price=[1, 0.1, 2], budget_usd=0.05)
    assert 2 <= len(server.calls) <= 5
    assert summary_of(tmp_path)["spent_usd"] <= 0.05
    assert "does not keep to them" in caplog.text


async def test_short_replies_are_no_proof_that_a_server_keeps_the_limit(server, tmp_path):
    server.inject("complete", completion("Yes"), times=40)
    server.inject("complete", completion("Yes", usage={"completion_tokens": 5000}), times=200)
    with pytest.raises(BudgetError):
        await run(tmp_path, PLAIN, short(200), price=[1, 0.1, 2], budget_usd=0.05)
    assert 0.01 < summary_of(tmp_path)["spent_usd"] <= 0.05


@pytest.mark.parametrize("name", BATCHING)
async def test_a_batch_that_is_listed_minutes_late_is_not_sent_twice(server, tmp_path, monkeypatch, name):
    """Here a second stands for a quarter of an hour."""
    monkeypatch.setattr(lifecycle, "LISTING_LAG_SECONDS", UNHURRIED_SECONDS / 900)
    server.rules.list_lag = 3 / 15
    server.inject("create", "reset", after=True)
    assert statuses(await run(tmp_path, name, short(5), route="batch")) == {"ok": 5}
    assert (len(server.batches), summary_of(tmp_path)["spent_usd"]) == (1, pytest.approx(server.bill_usd))


@pytest.mark.parametrize("name", BATCHING)
@pytest.mark.parametrize("has_ended", [False, True])
async def test_a_duplicate_is_cancelled_and_billed(server, tmp_path, name, has_ended):
    server.rules.list_lag, server.rules.hold, server.rules.cancel_after = 1000, True, 2
    server.inject("create", "reset", after=True)
    while len(server.batches) < 2:
        await run(tmp_path, name, short(5), route="batch", wait=False)
        await asyncio.sleep(0.03)
    assert summary_of(tmp_path)["unconfirmed_usd"] > 0
    server.rules.list_lag, server.rules.hold = 0, not has_ended
    await run(tmp_path, name, short(5), route="batch", wait=False)
    server.rules.hold = False
    assert statuses(await run(tmp_path, name, short(5), route="batch")) == {"ok": 5}
    if name != "anthropic:claude-haiku-5-5":  # There only its results prove whose a batch is.
        assert [bool(batch.cancelled_at) for batch in server.batches] == [not has_ended, False]
    assert (len(server.batches), summary_of(tmp_path)["spent_usd"]) == (2, pytest.approx(server.bill_usd))


async def test_a_duplicate_that_turns_up_after_the_run_is_billed_by_a_resume(server, tmp_path):
    server.rules.list_lag = 1000
    server.inject("create", "reset", after=True)
    assert statuses(await run(tmp_path, BATCHING[0], short(5), route="batch")) == {"ok": 5}
    server.rules.list_lag = 0
    await run(tmp_path, BATCHING[0], short(5), route="batch")
    assert (len(server.batches), summary_of(tmp_path)["spent_usd"]) == (2, pytest.approx(server.bill_usd))

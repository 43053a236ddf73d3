import asyncio
import math

import pytest
from hosted import (
    BATCHING,
    DEEPSEEK,
    GEMINI,
    HAIKU,
    LUNA,
    PLAIN,
    PROVIDERS,
    assert_answered_once,
    grouped,
    hosted,
    job_of,
    plan,
    run,
    short,
    statuses,
    summary_of,
)
from scripted import items_of, rows_in, run_jobs
from standin import Canned

from fanshot.backends.api.providers.openai import OpenAIBatches
from fanshot.engine import BudgetError, Engine, FanshotError, Request, UsageError
from fanshot.engine.hosted.live import attempts
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.study import ONE_REPLY
from fanshot.engine.wording import dollars

WAYS = [*((name, "live") for name in PROVIDERS), (LUNA, "flex"), *((name, "batch") for name in BATCHING)]


@pytest.mark.quick_cases(name=[LUNA])
@pytest.mark.parametrize(("name", "route"), WAYS)
async def test_with_a_fifth_of_all_calls_failing_every_row_ends_ok(server, tmp_path, name, route):
    server.url(name.partition(":")[0])
    server.rules.fault_rate = server.rules.line_fault_rate = 0.2
    items = grouped(3, 30, 600)
    assert statuses(await run(tmp_path, name, items, route=route, timeout=0.4, budget_usd=1)) == {"ok": 90}
    assert server.bill_usd - 1e-12 <= summary_of(tmp_path)["spent_usd"]
    if route == "batch":
        assert_answered_once(tmp_path, server, items, doubts=True)
    else:
        assert len(server.faults) >= 5


@pytest.mark.quick_cases(name=[HAIKU, GEMINI])
@pytest.mark.parametrize(("name", "route"), WAYS)
@pytest.mark.parametrize("fault_rate", [0, 0.2])
async def test_the_budget_holds_over_resumes_when_nothing_hits_the_cache(server, tmp_path, name, route, fault_rate):
    server.url(name.partition(":")[0])
    server.rules.caching, server.rules.fault_rate = False, fault_rate
    items = grouped(2, 15, 800 if name == GEMINI else 1100)  # A longer prefix would get an explicit cache.
    budget_usd = (await plan(tmp_path, name, items, route=route)).quote.chosen.no_hits_usd / 2
    for given in (budget_usd, None):
        with pytest.raises(BudgetError):
            await run(tmp_path, name, items, route=route, budget_usd=given, timeout=0.15 if fault_rate else 60)
        assert server.bill_usd - 1e-12 <= summary_of(tmp_path)["spent_usd"] <= budget_usd
    if not fault_rate:
        assert set(statuses(rows_in(tmp_path))) == {"ok", "pending"}
        await run(tmp_path, name, items, route=route, budget_usd=math.inf)
        assert_answered_once(tmp_path, server, items)


@pytest.mark.parametrize("route", ["live", "batch"])
async def test_a_budget_far_below_the_worst_case_still_covers_a_run_that_fits(server, tmp_path, route):
    items = grouped(2, 40, max_tokens=200)
    quote = (await plan(tmp_path, HAIKU, items, route=route)).quote.chosen
    assert quote.reserved_usd > 5 * quote.high_usd
    assert statuses(await run(tmp_path, HAIKU, items, route=route, budget_usd=1.5 * quote.high_usd)) == {"ok": 80}


@pytest.mark.parametrize("route", ["flex", "batch"])
async def test_the_budget_that_a_plan_asks_for_is_enough(server, tmp_path, route):
    items = grouped(1, 40, 4600)
    quote = (await plan(tmp_path, LUNA, items, route=route)).quote.chosen
    budget_usd = quote.high_usd + quote.headroom_usd
    assert statuses(await run(tmp_path, LUNA, items, route=route, budget_usd=budget_usd)) == {"ok": 40}


@pytest.mark.parametrize("route", ["live", "batch"])
async def test_a_stop_names_the_worst_case_and_what_lowers_it(server, tmp_path, route):
    items = short(3, max_tokens=4000)
    quote = (await plan(tmp_path, HAIKU, items, route=route)).quote.chosen
    with pytest.raises(BudgetError, match="A lower --max-tokens") as stop:
        await run(tmp_path, HAIKU, items, route=route, budget_usd=quote.headroom_usd / 2)
    assert f"could cost up to {dollars(quote.headroom_usd)}" in str(stop.value)


async def test_the_worst_case_holds_for_text_with_more_tokens_than_it_looks(server, tmp_path):
    items = items_of([f"{n} {'𓀀' * 500}" for n in range(40)], max_tokens=1)
    with pytest.raises(BudgetError):
        await run(tmp_path, GEMINI, items, route="live", budget_usd=0.005)
    assert 0.004 < server.bill_usd <= 0.005


async def test_a_flex_call_served_at_the_live_rate_is_priced_so(server, tmp_path):
    choice = {"message": {"content": "1"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 2}
    server.inject("complete", Canned(200, {"choices": [choice], "usage": usage, "service_tier": "default"}))
    [row] = await run(tmp_path, LUNA, short(1), route="flex")
    assert (row["route"], row["cost_usd"]) == ("live", pytest.approx(11e-6))


async def test_a_refused_call_costs_nothing_and_a_lost_one_its_worst_case(server, tmp_path):
    server.inject("complete", 429, times=20)
    await run(tmp_path / "refused", LUNA, short(1))
    assert summary_of(tmp_path / "refused")["overhead_usd"] == 0
    server.inject("complete", "cut", after=True)
    await run(tmp_path / "lost", LUNA, short(1))
    summary = summary_of(tmp_path / "lost")
    assert summary["overhead_usd"] == summary["unconfirmed_usd"] > server.charges[-1].usd


async def test_a_stop_waits_a_moment_for_calls_that_are_paid_for(server, tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "GRACE_SECONDS", 3)
    server.url("deepseek")
    server.rules.latency = 0.3
    running = asyncio.create_task(run(tmp_path, DEEPSEEK, short(20), concurrency=5))
    while len(server.calls) < 5:
        await asyncio.sleep(0.002)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert statuses(rows_in(tmp_path))["ok"] == len(server.charges) < 20
    assert summary_of(tmp_path)["overhead_usd"] == 0


async def test_a_budget_without_a_price_is_refused(server, tmp_path):
    with pytest.raises(UsageError, match="No price is known for openai:plain-model"):
        await run(tmp_path, PLAIN, short(1), budget_usd=1)
    assert not server.calls
    [row] = await run(tmp_path, PLAIN, short(1))
    assert (row["cost_usd"], summary_of(tmp_path)["spent_usd"]) == (None, None)


async def test_a_library_budget_is_recorded_and_shared_by_its_models(server, tmp_path):
    for options, name in [({"budget_usd": 0.0002}, LUNA), ({}, HAIKU)]:
        async with Engine(tmp_path, **options) as engine:
            model = engine.model(hosted(name))
            requests = [Request(f"Question {n}", max_tokens=50) for n in range(100)]
            with pytest.raises(FanshotError, match=r"budget of \$0\.0002 has no room"):
                await asyncio.gather(*map(model.complete, requests))
    assert 0 < server.bill_usd <= 0.0002


@pytest.mark.parametrize("second_route", ["live", "batch"])
async def test_a_model_waits_for_the_room_that_anothers_batch_gives_back(server, tmp_path, second_route):
    jobs = [job_of(HAIKU, short(100), route="batch"), job_of(LUNA, short(100), route=second_route)]
    await run_jobs(RunFolder(tmp_path), ONE_REPLY, jobs, {}, budget_usd=0.002)
    assert statuses(rows_in(tmp_path)) == {"ok": 200}


@pytest.mark.parametrize("budget_usd", [0.0006, 0.002])
async def test_library_models_on_the_batch_route_share_one_budget(server, tmp_path, monkeypatch, budget_usd):
    monkeypatch.setattr(OpenAIBatches, "max_requests", 5)
    server.rules.answer = lambda turns: "word " * 500
    async with Engine(tmp_path, budget_usd=budget_usd) as engine:
        models = [engine.model(hosted(name, route="batch")) for name in (LUNA, HAIKU)]
        calls = [model.complete(item.request) for model in models for item in short(15, max_tokens=200)]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert 0.7 * budget_usd < server.bill_usd <= budget_usd
    assert any(isinstance(outcome, BudgetError) for outcome in outcomes) == (budget_usd < 0.002)


async def test_a_model_loaded_twice_is_paid_once(server, tmp_path):
    async with Engine(tmp_path) as engine:
        await asyncio.gather(*(engine.model(hosted(LUNA)).complete(Request("Hello")) for _ in range(3)))
        with pytest.raises(UsageError, match="another route"):
            engine.model(hosted(LUNA, route="batch"))
    assert len(server.charges) == 1


@pytest.mark.parametrize(
    ("usd", "text"),
    [(0, "$0.00"), (5, "$5.00"), (1234.567, "$1,234.57"), (0.5, "$0.50"), (0.012345, "$0.0123"), (3e-7, "$0.0000003")],
)
def test_dollars(usd, text):
    assert dollars(usd) == text

import asyncio
import json
import zlib

import pytest
from hosted import (
    GEMINI,
    VERTEX,
    assert_answered_once,
    bodies,
    grouped,
    job_of,
    plan,
    prefix,
    run,
    statuses,
    summary_of,
)
from scripted import items_of
from standin import Canned

from fanshot.engine import BudgetError, Message, Request
from fanshot.engine.hosted.caching import explicit_plan
from fanshot.engine.runner import Runner
from fanshot.engine.spec import RunSpec
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.study import ONE_REPLY, Row, Study


def alive(server):
    return sum(cache.is_alive(0) for cache in server.explicit_caches.values())


@pytest.mark.parametrize(
    ("name", "items", "route", "caches"),
    [
        (GEMINI, grouped(3, 20), "auto", 3),  # Too short for the implicit cache.
        (GEMINI, grouped(3, 20), "live", 3),
        (GEMINI, grouped(2, 50), "batch", 2),
        (GEMINI, grouped(2, 10), "batch", 0),  # Hours of storage would cost more than they save.
        (GEMINI, grouped(3, 2), "auto", 0),
        (GEMINI, grouped(1, 20, 800), "auto", 0),
        (GEMINI, grouped(1, 20, 4500), "auto", 0),  # The implicit cache has no charge.
        (VERTEX, grouped(1, 20), "auto", 0),
        (VERTEX, grouped(1, 400, 4500), "auto", 1),
    ],
)
async def test_one_is_made_where_that_is_cheapest_and_is_counted_and_deleted(
    server, tmp_path, name, items, route, caches
):
    quote = (await plan(tmp_path, name, items, route=route)).quote.chosen
    await run(tmp_path, name, items, route=route)
    assert_answered_once(tmp_path, server, items)
    assert [cache.deleted for cache in server.explicit_caches.values()] == [True] * caches
    assert bool(summary_of(tmp_path)["explicit_caches_usd"]) == bool(caches)
    if caches:
        assert sum("cachedContent" not in body for body in bodies(server)) <= 1
        assert quote.low_usd * 0.85 <= server.bill_usd <= quote.high_usd * 1.15


async def test_each_is_deleted_as_its_group_ends(server, tmp_path):
    most = []
    server.rules.answer = lambda turns: most.append(alive(server)) or "1"
    await run(tmp_path, GEMINI, grouped(8, 10), concurrency=2)
    assert (len(server.explicit_caches), max(most) <= 3) == (8, True)


@pytest.mark.parametrize(
    ("shared", "caches"),
    [
        (lambda n: [Message("system", prefix(0)), Message("user", ("", f"{n}"))], 1),
        (lambda n: [Message("user", prefix(0)), Message("assistant", "Yes."), Message("user", ("", f"{n}"))], 1),
        (lambda n: [Message("system", "Be brief."), Message("user", (prefix(0), prefix(n % 2 + 1), f"{n}"))], 2),
        (lambda n: [Message("system", (prefix(0), f"Row {n}.")), Message("user", "Go.")], 0),
    ],
    ids=["system", "turns", "nested", "inside the system message"],
)
async def test_the_model_reads_the_same_text(server, tmp_path, shared, caches):
    await run(tmp_path, GEMINI, items := items_of(map(shared, range(40)), max_tokens=8))
    assert_answered_once(tmp_path, server, items)
    assert len(server.explicit_caches) == caches


async def test_none_is_made_beside_tools(server, tmp_path):
    server.rules.validate = False
    await run(tmp_path, GEMINI, grouped(1, 20), extra_body={"tools": [{"googleSearch": {}}]})
    assert (len(server.charges), server.explicit_caches) == (20, {})


async def test_a_long_group_keeps_its_cache_alive(server, tmp_path, monkeypatch):
    monkeypatch.setattr(explicit_plan, "_LIVE_LIFETIME_SECONDS", 2)
    server.rules.latency = 0.15
    await run(tmp_path, GEMINI, items := grouped(1, 20), concurrency=1)
    assert_answered_once(tmp_path, server, items)
    assert len(server.explicit_caches) == 1


async def test_one_that_has_expired_is_made_again(server, tmp_path):
    server.rules.answer = lambda turns: server.advance(3600 if len(server.charges) == 9 else 0) or "1"
    assert statuses(await run(tmp_path, GEMINI, grouped(1, 20), concurrency=1)) == {"ok": 20}
    assert (len(server.explicit_caches), len(server.charges)) == (2, 20)
    assert summary_of(tmp_path)["spent_usd"] == pytest.approx(server.bill_usd, rel=1e-3)


async def test_a_batch_that_outlasts_its_cache_goes_again_without_one(server, tmp_path):
    server.rules.hold, items = True, grouped(1, 50)
    await run(tmp_path, GEMINI, items, route="batch", wait=False)
    assert alive(server) == 1
    server.advance(48 * 3600)
    server.rules.hold = False
    assert statuses(await run(tmp_path, GEMINI, items, route="batch", budget_usd=1)) == {"ok": 50}
    assert (len(server.charges), "cachedContent" in json.dumps(server.batches[-1].bodies)) == (50, False)


async def test_cancelling_a_batch_deletes_its_cache(server, tmp_path):
    server.rules.hold, items = True, grouped(1, 50)
    await run(tmp_path, GEMINI, items, route="batch", wait=False)
    await Runner().cancel(RunSpec(RunFolder(tmp_path), ONE_REPLY, [job_of(GEMINI, items)]), forget=False)
    assert (len(server.explicit_caches), alive(server)) == (1, 0)


async def test_a_run_that_is_stopped_deletes_its_caches(server, tmp_path):
    server.rules.latency = 0.05
    running = asyncio.create_task(run(tmp_path, GEMINI, grouped(1, 200), concurrency=1))
    while not server.charges:
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    assert (len(server.explicit_caches), alive(server)) == (1, 0)


@pytest.mark.parametrize("after", [True, False])
async def test_a_creation_that_goes_unanswered_makes_one_cache(server, tmp_path, after):
    server.inject("cache", "reset", after=after)
    await run(tmp_path, GEMINI, items := grouped(1, 20))
    assert len(server.explicit_caches) == 1
    assert_answered_once(tmp_path, server, items, doubts=not after)


async def test_where_none_can_be_made_the_rest_is_planned_again(server, tmp_path):
    server.rules.explicit_caching, items = False, grouped(2, 40)
    with pytest.raises(BudgetError, match=r"No explicit cache could be made.*FreeTier"):
        await run(tmp_path, GEMINI, items)
    assert len(server.calls) <= 3
    await run(tmp_path, GEMINI, items, budget_usd=1)
    assert_answered_once(tmp_path, server, items)


async def test_the_budget_covers_storage(server, tmp_path):
    server.rules.hold = True
    with pytest.raises(BudgetError):
        await run(tmp_path, GEMINI, grouped(1, 100), route="batch", budget_usd=0.005, wait=False)
    assert server.bill_usd <= 0.005


async def test_the_plan_and_the_stop_say_what_a_batchs_cache_reserves(server, tmp_path):
    items = grouped(1, 40, 4000)
    quote = (await plan(tmp_path, GEMINI, items, route="batch")).quote.chosen
    assert quote.headroom_usd > 2 * quote.high_usd
    with pytest.raises(BudgetError, match=r"no room for an explicit cache.*--route live") as stop:
        await run(tmp_path, GEMINI, items, route="batch", budget_usd=2 * quote.high_usd)
    assert stop.value.needed_usd == pytest.approx(quote.headroom_usd)
    budget_usd = quote.high_usd + quote.headroom_usd
    assert statuses(await run(tmp_path, GEMINI, items, route="batch", budget_usd=budget_usd)) == {"ok": 40}


async def test_a_prefix_that_is_used_more_than_planned_gets_one_more_cache_at_most(server, tmp_path):
    async def solve(item, model):
        first = await model.complete(item.request)
        judged = Message("user", (prefix(0, 1500), f"Judge: {first.text}"))
        return [Row(await model.complete(Request([judged], max_tokens=4)))]

    server.rules.answer = lambda turns: str(zlib.crc32(str(turns).encode()))
    items = items_of([[Message("user", (prefix(0, 1500), f"{n} is the question"))] for n in range(30)], max_tokens=8)
    await run(tmp_path, GEMINI, items, study=Study("two", solve), route="live", concurrency=1)
    assert (len(server.explicit_caches), alive(server)) == (2, 0)


@pytest.mark.parametrize("status", [403, 500])
async def test_where_no_cache_can_be_made_the_run_goes_on_without(server, tmp_path, status):
    server.inject("cache", Canned(status, {"error": {"message": "No caches here."}}), times=1000)
    assert statuses(await run(tmp_path, GEMINI, grouped(1, 20), route="live", budget_usd=1)) == {"ok": 20}

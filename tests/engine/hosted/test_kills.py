"""SIGKILL at every step, in a real process."""

import itertools
import time

import pytest
from hosted import (
    AZURE_BATCH,
    EVERY_BATCH_API,
    GEMINI,
    GROQ,
    HAIKU,
    LUNA,
    PRO,
    assert_answered_once,
    grouped,
    run,
    short,
    statuses,
    summary_of,
    with_room,
)
from victim import killed_at

LIKE_OPENAIS = (PRO, AZURE_BATCH, GROQ)


@pytest.mark.quick_cases(name=[HAIKU])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LIKE_OPENAIS)) for name in EVERY_BATCH_API]
)
async def test_killed_at_each_step_of_a_batch_every_request_is_billed_once(server, tmp_path, name):
    items = grouped(1, 5, 600, **with_room(name))  # Long enough for Anthropic's warm-up.
    for step in itertools.count():
        folder = tmp_path / str(step)
        if not killed_at(step, folder, name, items, route="batch"):
            break
        await run(folder, name, items, route="batch")
        assert_answered_once(folder, server, items, doubts=True)
        server.charges.clear()
    assert step >= 20
    assert name != HAIKU or all(batch.deleted for batch in server.batches)


@pytest.mark.quick_cases(route=["live"])
@pytest.mark.parametrize(("route", "requests"), [("batch", 32), ("live", 3)])
async def test_killed_at_each_step_with_an_explicit_cache_it_makes_one_and_deletes_it(
    server, tmp_path, route, requests
):
    items, server.rules.latency = grouped(1, requests, 1200), 0
    for step in itertools.count():
        folder = tmp_path / str(step)
        if not killed_at(step, folder, GEMINI, items, route=route, concurrency=1, budget_usd=1):
            break
        assert statuses(await run(folder, GEMINI, items, route=route)) == {"ok": requests}
        assert [cache.is_alive(0) for cache in server.explicit_caches.values()] == [False]
        assert sum(charge.route == "batch" for charge in server.charges) <= requests >= len(server.charges) - 1
        assert summary_of(folder)["spent_usd"] >= server.bill_usd * 0.999
        server.charges.clear()
        server.explicit_caches.clear()
    assert step >= 20


@pytest.mark.parametrize("step", [1, 7, 20, 45])
async def test_killed_on_the_live_route_it_repeats_only_calls_in_flight_and_counts_them(server, tmp_path, step):
    options = {"route": "live", "concurrency": 4, "budget_usd": 1}
    server.url("openai")
    server.rules.latency = 0.03
    assert killed_at(step, tmp_path, LUNA, short(40), **options)
    time.sleep(0.05)
    assert statuses(await run(tmp_path, LUNA, short(40), **options)) == {"ok": 40}
    assert 40 <= len(server.charges) <= 44
    assert summary_of(tmp_path)["spent_usd"] >= server.bill_usd - 1e-12

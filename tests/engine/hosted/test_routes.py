"""Every provider and route gives the same rows, at the cost that the provider charges."""

import asyncio
from collections import Counter
from dataclasses import replace

import pytest
from commands import wait_until
from hosted import (
    BATCHING,
    DEEPSEEK,
    GEMINI,
    HAIKU,
    LUNA,
    MINI,
    PLAIN,
    assert_answered_once,
    grouped,
    hosted,
    job_of,
    plan,
    prefix,
    run,
    short,
    statuses,
    summary_of,
)
from scripted import items_of, rows_in, run_jobs
from standin import models

from fanshot.benchmarks.flare.study import STUDY as FLARE
from fanshot.benchmarks.flare.study import Sweep
from fanshot.engine import Engine, Message, Request, RequestError
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.study import ONE_REPLY, Row

ROUTES = {
    LUNA: ["live", "flex", "batch"],
    MINI: ["live", "batch"],
    PLAIN: ["live", "batch"],
    HAIKU: ["live", "batch"],
    GEMINI: ["live", "flex", "batch"],
    DEEPSEEK: ["live"],
}


def conversation(turns):
    async def solve(item, model):
        messages, rows = [Message("user", (item.request.messages[0].text, ""))], []
        for _ in range(turns):
            rows.append(Row(await model.complete(Request(messages, max_tokens=8))))
            messages += [Message("assistant", rows[-1].reply.text), Message("user", ("Go on.", ""))]
        return rows

    return replace(ONE_REPLY, solve=solve)


@pytest.mark.quick_cases(name=BATCHING)
@pytest.mark.parametrize(("name", "route"), [(name, route) for name in ROUTES for route in ROUTES[name]])
async def test_flare_cells_complete_and_the_books_equal_the_bill(server, tmp_path, monkeypatch, name, route):
    monkeypatch.setitem(models.PLAIN.routes, "batch", models.PLAIN.routes["live"])  # No discount is known for it.
    sweep = Sweep(languages=["first"], encodings=["many-one", "one-many-3"], tests=6, settings={"max_tokens": 60})
    items = list(sweep.items(sweep.symbol_maps(None)))
    price = {"price": [1, 0.1, 2]} if name == PLAIN else {}
    first_route = ["live"] if name == PLAIN else []  # There a first call costs no more outside a batch.
    rows = await run(tmp_path, name, items, study=FLARE, route=route, **price)
    assert_answered_once(tmp_path, server, items)
    assert {row["route"] for row in rows} == {charge.route for charge in server.charges} == {route, *first_route}
    assert None not in [row["predicted"] for row in rows]
    for column, field in {"cached_tokens": "cached_tokens", "cache_write_tokens": "written_tokens"}.items():
        assert sum(row[column] or 0 for row in rows) == sum(getattr(charge, field) for charge in server.charges)

    calls = len(server.calls)
    assert await run(tmp_path, name, items, study=FLARE, **price) == rows
    assert len(server.calls) == calls


async def test_the_savings_add_up_to_the_full_price(server, tmp_path):
    await run(tmp_path, LUNA, grouped(1, 10), route="flex")
    summary = summary_of(tmp_path)
    full_usd = sum(charge.prompt_tokens * 0.1 + charge.output_tokens * 0.5 for charge in server.charges) / 1e6
    assert summary["saved_by_route_usd"] == pytest.approx(full_usd / 2)
    assert summary["saved_by_cache_usd"] == pytest.approx(full_usd / 2 - server.bill_usd)


async def test_replies_of_an_earlier_command_are_overhead(server, tmp_path):
    await run(tmp_path, LUNA, short(3, max_tokens=4))
    earlier_usd = server.bill_usd
    await run(tmp_path, LUNA, short(3))
    assert summary_of(tmp_path)["overhead_usd"] == pytest.approx(earlier_usd)


@pytest.mark.parametrize(
    ("name", "items", "options", "route"),
    [
        (LUNA, grouped(1, 100), {}, "flex"),
        (LUNA, short(5), {}, "flex"),  # A batch costs the same, and takes longer.
        (MINI, grouped(1, 100), {}, "batch"),
        (HAIKU, short(5), {}, "batch"),
        (HAIKU, grouped(1, 100), {}, "live"),
        (HAIKU, grouped(1, 100), {"batch_hit_rate": 0.98}, "batch"),
        (HAIKU, grouped(1, 100, max_tokens=1000), {}, "batch"),
        (GEMINI, grouped(1, 100, 5000), {}, "flex"),
        (PLAIN, short(5), {"price": [1, 1, 1]}, "live"),  # Nothing says that this server has batches.
        ("anthropic:claude-unheard-of", short(5), {}, "live"),
        ("anthropic:claude-unheard-of", short(5), {"price": [1, 1, 1]}, "batch"),
    ],
)
async def test_auto_takes_the_cheapest_route(server, tmp_path, name, items, options, route):
    assert (await plan(tmp_path, name, items, **options)).quote.route == route
    assert not server.calls


@pytest.mark.parametrize(("turns", "route", "batches"), [(2, "batch", 2), (20, "live", 0)])
async def test_a_long_conversation_does_not_wait_for_batches(server, tmp_path, turns, route, batches):
    rows = await run(tmp_path, HAIKU, short(3), study=conversation(turns))
    assert ([row["route"] for row in rows], len(server.batches)) == ([route] * 3 * turns, batches)


@pytest.mark.parametrize("name", [LUNA, HAIKU, DEEPSEEK])
async def test_a_conversation_reads_its_own_history_from_the_cache(server, tmp_path, name):
    rows = await run(tmp_path, name, items_of([prefix(0)]), study=conversation(8))
    assert all(row["cached_tokens"] > 0.9 * row["prompt_tokens"] for row in rows[2:])
    assert not server.violations


async def test_calls_made_together_share_a_batch(server, tmp_path):
    async def solve(item, model):
        draws = [Request(item.request.messages, max_tokens=8, sample=n, seed=1) for n in range(5)]
        return [Row(reply) for reply in await asyncio.gather(*map(model.complete, draws))]

    assert statuses(await run(tmp_path, MINI, short(2), study=replace(ONE_REPLY, solve=solve))) == {"ok": 10}
    [batch] = server.batches
    seeds = Counter(body["seed"] for body in batch.bodies)
    assert (seeds[1], list(seeds.values())) == (2, [2] * 5)


@pytest.mark.parametrize("name", BATCHING)
async def test_direct_calls_wait_for_their_batch(server, tmp_path, name):
    server.rules.context_tokens = 100
    requests = [item.request for item in short(4)]
    async with Engine(tmp_path) as engine:
        model = engine.model(hosted(name, route="batch"))
        calls = map(model.complete, [*requests, Request(prefix(0), max_tokens=8)])
        *replies, too_long = await asyncio.gather(*calls, return_exceptions=True)
    assert [batch.size for batch in server.batches] == [5]
    assert isinstance(too_long, RequestError)
    assert sum(reply.cost_usd for reply in replies) == pytest.approx(server.bill_usd)


async def test_a_direct_call_collects_the_batch_that_an_earlier_program_left(server, tmp_path):
    server.rules.hold = True
    request = Request("Hello", max_tokens=8)
    async with Engine(tmp_path) as engine:
        asking = asyncio.create_task(engine.model(hosted(LUNA, route="batch")).complete(request))
        while not any(call.step == "check" for call in server.calls):
            await asyncio.sleep(0.01)
        asking.cancel()
    server.rules.hold = False
    async with Engine(tmp_path) as engine:
        assert (await engine.model(hosted(LUNA, route="live")).complete(request)).route == "batch"
    assert len(server.charges) == 1


async def test_every_model_sends_its_batches_before_any_has_ended(server, tmp_path):
    server.rules.hold = True
    jobs = [job_of(name, short(3), route="batch") for name in BATCHING]
    running = asyncio.create_task(run_jobs(RunFolder(tmp_path), ONE_REPLY, jobs, {}))
    await asyncio.to_thread(wait_until, lambda: len(server.batches) == len(BATCHING))
    assert not server.charges
    server.rules.hold = False
    await running
    assert statuses(rows_in(tmp_path)) == {"ok": 9}

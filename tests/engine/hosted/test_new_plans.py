"""A job whose first replies belie its plan."""

import random
import re

import pytest
from commands import fanshot, write_prompts
from hosted import AZURE, GEMINI, HAIKU, LUNA, PLAIN, ROUTED_HAIKU, assert_answered_once, grouped, prefix, run, statuses
from scripted import items_of, rows_in

from fanshot.engine import BudgetError


@pytest.mark.quick_cases(name=[LUNA, HAIKU])
@pytest.mark.parametrize("name", [LUNA, HAIKU, AZURE, ROUTED_HAIKU])
async def test_with_no_hits_it_stops_with_the_new_figure_unless_a_budget_covers_that(server, tmp_path, name):
    server.rules.caching, items = False, grouped(2, 60, 6500)
    for budget_usd in (None, 0.03):
        with pytest.raises(BudgetError) as stop:
            await run(tmp_path, name, items, budget_usd=budget_usd)
    before_usd, written = server.bill_usd, sum(bool(charge.written_tokens) for charge in server.charges)
    await run(tmp_path, name, items, budget_usd=10)
    assert_answered_once(tmp_path, server, items)
    assert sum(bool(charge.written_tokens) for charge in server.charges) <= written + 7
    said_usd = float(re.search(r"about \$([\d.]+\d)", str(stop.value))[1])
    assert said_usd == pytest.approx(server.bill_usd - before_usd, rel=0.25)


def test_the_command_then_exits_with_3(server, tmp_path):
    server.rules.caching = False
    file = write_prompts(tmp_path / "p.jsonl", [f"{prefix(0)}{n} is next" for n in range(100)])
    result = fanshot(
        "run",
        file,
        "--model",
        "mistral:mistral-small-latest",
        "--route",
        "live",
        "--max-tokens",
        8,
        "--out",
        tmp_path / "r",
        code=3,
    )
    assert re.search(r"no hit.*about \$.*plan said.*--budget USD", " ".join((result.stdout + result.stderr).split()))


async def test_a_prefix_too_short_for_the_cache_does_not_cost_longer_ones_their_hits(server, tmp_path):
    """fanshot's count of the first is over the least that is cached, and the provider's is under it."""
    short_one = "information " * 60 + "cat " * 750
    prompts = [f"{text}{n} is next" for text in (short_one, prefix(1, 5000)) for n in range(30)]
    await run(tmp_path, LUNA, items_of(prompts, max_tokens=8), route="live", budget_usd=10, concurrency=1)
    assert sum(charge.cached_tokens > 4000 for charge in server.charges) == 29


async def test_a_cache_that_mostly_hits_does_not_stop_the_run(server, tmp_path, caplog):
    server.rules.live_hit_rate = 0.8
    assert statuses(await run(tmp_path, LUNA, grouped(2, 100))) == {"ok": 200}
    assert "planned again" not in caplog.text


async def test_one_that_seldom_hits_does(server, tmp_path):
    server.rules.live_hit_rate = 0.3
    with pytest.raises(BudgetError, match=r"hit to only \d+%|no hit"):
        await run(tmp_path, LUNA, grouped(1, 1000), concurrency=4)
    assert len(server.calls) < 40


async def test_a_server_with_no_price_is_not_held_to_any_plan(server, tmp_path):
    server.rules.caching = False
    assert statuses(await run(tmp_path, PLAIN, grouped(1, 40))) == {"ok": 40}


@pytest.mark.parametrize("rules", [{"caching": False}, {"live_hit_rate": 0.6}])
async def test_on_gemini_an_explicit_cache_takes_over(server, tmp_path, rules):
    for rule, value in rules.items():
        setattr(server.rules, rule, value)
    await run(tmp_path, GEMINI, items := grouped(1, 150, 4500), budget_usd=10, concurrency=4)
    assert_answered_once(tmp_path, server, items)
    assert len(server.explicit_caches) == 1
    assert sum(not row["cached_tokens"] for row in rows_in(tmp_path)) < 15


async def test_a_hit_that_the_plan_did_not_expect_ends_the_live_test_too(server, tmp_path):
    """The first prefix is estimated to be too short for the cache, and is not."""
    rng = random.Random(0)
    dense = "".join(" ".join(rng.choices(["zyx", "qwv", "kjh", "bnm"], k=20)) + "\n" for _ in range(40))
    prompts = [f"{opening}{n} is the question" for opening in (dense, prefix(1, 3000)) for n in range(200)]
    rows = await run(tmp_path, LUNA, items_of(prompts, max_tokens=8), route="batch", concurrency=8)
    assert sum(row["route"] == "live" for row in rows) <= 4

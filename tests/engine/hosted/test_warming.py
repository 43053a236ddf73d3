import asyncio
import json
import time

import pytest
from hosted import DEEPSEEK, GEMINI, HAIKU, LUNA, MINI, assert_answered_once, bodies, grouped, prefix, run, summary_of
from scripted import items_of

from fanshot.engine import Message, Reply
from fanshot.engine.hosted.admission.queue import AdmissionQueue, Ticket
from fanshot.engine.hosted.admission.shapes import ShapeRule
from fanshot.engine.hosted.admission.slow_start import SlowStartRule
from fanshot.engine.hosted.admission.warmups import WarmupRule
from fanshot.engine.hosted.batch import waves
from fanshot.engine.hosted.caching.observations import CacheObservations, HitRateCheck
from fanshot.engine.hosted.prepared import PreparedRequest
from fanshot.engine.hosted.pricing import ImplicitCaching
from fanshot.engine.hosted.prompts import Prefix, Prompt
from fanshot.engine.hosted.replanning import Replanning


def misses(server):
    return sum(not charge.cached_tokens for charge in server.charges)


class Queue:
    """Requests that take turns, and are answered when a test says so."""

    def __init__(self, slots, groups):
        shapes = ShapeRule()
        shapes.record_answer("")
        warmups = WarmupRule(ImplicitCaching(0, 60), HitRateCheck(CacheObservations(Replanning()), 0))
        self.turns = AdmissionQueue(slots, shapes, warmups, SlowStartRule(lambda: None, enforces_output_limit=True))
        self.going = {}
        self.tasks = [asyncio.create_task(self._ask(name)) for name in groups.split()]

    async def _ask(self, name):
        mark = Prefix(name[0], 1, 90, 90)
        ticket = Ticket(PreparedRequest(name, Prompt((mark,), 100, 100), (mark,), 1), lambda: True, lambda: 0)
        async with self.turns.slot(ticket):
            self.going[name] = asyncio.get_running_loop().create_future()
            self.turns.record_reply(ticket, Reply("", "stop", 100, await self.going[name]))

    async def after(self, name=None, cached_tokens=0):
        """Who is in flight once this one is answered."""
        if name:
            self.going.pop(name).set_result(cached_tokens)
        for _ in range(5):
            await asyncio.sleep(0)
        return " ".join(sorted(self.going))


async def test_other_groups_fill_the_wait_and_a_warm_group_goes_before_a_new_one():
    queue = Queue(3, "a1 a2 a3 a4 a5 b1 b2 c1 d1")
    assert await queue.after() == "a1 b1 c1"
    assert await queue.after("a1") == "a2 b1 c1"
    assert await queue.after("c1") == "a2 b1 d1"
    assert await queue.after("a2", 90) == "a3 b1 d1"
    assert await queue.after("b1") == "a3 a4 d1"
    assert await queue.after("d1") == "a3 a4 a5"


async def test_a_cache_that_never_hits_holds_up_only_three_requests():
    queue = Queue(9, "a1 a2 a3 a4 a5 a6")
    assert [await queue.after(name) for name in (None, "a1", "a2", "a3")] == ["a1", "a2", "a3", "a4 a5 a6"]


@pytest.mark.parametrize(("name", "warmups"), [(LUNA, 1), (MINI, 1), (HAIKU, 1), (GEMINI, 1), (DEEPSEEK, 2)])
async def test_a_prefix_is_warmed_and_then_fanned_out(server, tmp_path, name, warmups):
    await run(tmp_path, name, grouped(3, 20, 4500), route="live")
    assert misses(server) == 3 * warmups


async def test_a_cache_that_is_slow_to_store_is_probed_before_the_fan_out(server, tmp_path):
    server.rules.store_seconds = 0.08
    await run(tmp_path, DEEPSEEK, grouped(1, 40))
    assert misses(server) <= 4


async def test_deepseeks_warm_ups_share_the_prefix_and_no_more(server, tmp_path):
    tails = [f"{'alike ' * 100}{n}" for n in range(3)] + [f"{n} is different" for n in range(20)]
    await run(tmp_path, DEEPSEEK, items_of([[Message("user", (prefix(0), tail))] for tail in tails], max_tokens=1))
    assert misses(server) == 2


async def test_a_failing_warm_up_does_not_block_its_group(server, tmp_path):
    server.inject("complete", 400)
    rows = await run(tmp_path, LUNA, grouped(1, 6))
    assert ([row["status"] for row in rows], misses(server)) == (["error"] + ["ok"] * 5, 1)


@pytest.mark.parametrize(("name", "route", "uses"), [(LUNA, "live", 1), (HAIKU, "live", 1), (HAIKU, "batch", 2)])
async def test_a_mark_that_would_cost_more_than_it_saves_is_left_out(server, tmp_path, name, route, uses):
    items = items_of([[Message("user", (prefix(0), f"Question {n}"))] for n in range(uses)], max_tokens=8)
    await run(tmp_path, name, items, route=route)
    assert [charge.written_tokens for charge in server.charges] == [0] * uses


@pytest.mark.parametrize(
    ("write_factor", "hit_rate", "uses_needed"), [(1, 1, 2), (1.25, 1, 2), (2, 1, 3), (2, 0.6, 9), (1.25, 0.3, 4)]
)
def test_when_a_mark_pays(write_factor, hit_rate, uses_needed):
    caching = ImplicitCaching(0, 0, write_factor=write_factor, hit_rate=hit_rate)
    assert (caching.pays(uses_needed - 1), caching.pays(uses_needed)) == (False, True)


async def test_anthropic_batches_are_warmed_by_a_batch_with_the_one_hour_lifetime(server, tmp_path):
    server.rules.warm_hit_rate = 1
    items = grouped(2, 10)
    await run(tmp_path, HAIKU, items, route="batch")
    assert ([batch.size for batch in server.batches], misses(server)) == ([2, 18], 2)
    assert all('"ttl": "1h"' in json.dumps(body) for body in bodies(server))
    assert_answered_once(tmp_path, server, items)


async def test_a_warm_up_that_went_cold_is_repeated_once_and_then_done_without(server, tmp_path, monkeypatch):
    items = grouped(1, 10)
    await run(tmp_path, HAIKU, items, route="batch", wait=False)
    assert [(batch["requests"], batch["purpose"]) for batch in summary_of(tmp_path)["batches"]] == [(1, "warmup")]
    later = type("Clock", (), {"time": staticmethod(lambda: time.time() + 2 * 3600)})
    monkeypatch.setattr(waves, "time", later)
    await run(tmp_path, HAIKU, items, route="batch")
    assert [batch.size for batch in server.batches] == [1, 1, 8]
    assert "cache_control" not in json.dumps(server.batches[-1].bodies)


@pytest.mark.parametrize(("hit_rate", "sizes"), [(0.9, [2, 102, 304]), (0.3, [2, 102])])
@pytest.mark.parametrize("wait", [True, False])
async def test_auto_measures_the_batch_cache_before_it_stakes_a_large_run_on_it(
    server, tmp_path, hit_rate, sizes, wait
):
    server.rules.warm_hit_rate, items = hit_rate, grouped(2, 205, 600, max_tokens=50)
    for _ in range(1 if wait else 4):
        await run(tmp_path, HAIKU, items, wait=wait, budget_usd=10)
    assert [batch.size for batch in server.batches] == sizes
    assert_answered_once(tmp_path, server, items)

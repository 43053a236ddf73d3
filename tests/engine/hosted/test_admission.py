"""The admission queue and its rules, driven with no provider."""

import asyncio

import pytest

from fanshot.engine import Reply, RequestError
from fanshot.engine.hosted.admission.queue import AdmissionQueue, Ticket
from fanshot.engine.hosted.admission.shapes import ShapeRule
from fanshot.engine.hosted.admission.slow_start import SlowStartRule
from fanshot.engine.hosted.admission.warmups import NextStep, WarmupRule
from fanshot.engine.hosted.caching.observations import CacheObservations, HitRateCheck
from fanshot.engine.hosted.prepared import PreparedRequest
from fanshot.engine.hosted.pricing import ImplicitCaching
from fanshot.engine.hosted.prompts import Prefix, Prompt
from fanshot.engine.hosted.replanning import Replanning

PREFIX = Prefix("shared", 1, 90, 90)


def warmup_rule(caching=None):
    return WarmupRule(caching, HitRateCheck(CacheObservations(Replanning()), 0))


def billed(usd, finish_reason="stop"):
    return Reply("", finish_reason, cost_usd=usd)


class Calls:
    """Calls whose shape is the first letter of their name. Each attempt ends when a test says how."""

    def __init__(self, names, slots, budget_usd=None):
        self.slow_start = SlowStartRule(lambda: budget_usd, enforces_output_limit=True)
        self.queue = AdmissionQueue(slots, ShapeRule(), warmup_rule(), self.slow_start)
        self.outcomes = {}
        self.tasks = {name: asyncio.create_task(self._call(name)) for name in names.split()}

    async def _call(self, name):
        ticket = Ticket(PreparedRequest(name, Prompt((), 1, 1), (), 1, shape=name[0]), lambda: True, lambda: 0)
        async with self.queue.slot(ticket):
            outcome = "retry"
            while outcome == "retry":
                async with self.queue.attempt(ticket):
                    self.outcomes[name] = asyncio.get_running_loop().create_future()
                    outcome = await self.outcomes[name]
                    if outcome == "answer":
                        self.slow_start.record_bill(billed(0), 1)
            if outcome == "answer":
                self.queue.accept_shape(ticket)
            else:
                self.queue.record_failure(ticket, RequestError("No."))

    async def after(self, name=None, outcome="answer"):
        """Return who is in flight once this call's attempt has ended."""
        if name:
            self.outcomes.pop(name).set_result(outcome)
        for _ in range(5):
            await asyncio.sleep(0)
        return " ".join(sorted(name for name, future in self.outcomes.items() if not future.done()))


async def test_one_call_of_a_new_shape_goes_alone_while_accepted_shapes_go_on():
    calls = Calls("a1 a2 b1 b2 a3", slots=9)
    assert await calls.after() == "a1"
    assert await calls.after("a1") == "a2 a3 b1"
    assert await calls.after("b1") == "a2 a3 b2"


async def test_after_a_rejection_the_next_lone_call_comes_from_the_far_end():
    calls = Calls("a1 a2 a3 a4", slots=9)
    await calls.after()
    assert await calls.after("a1", "reject") == "a4"
    assert await calls.after("a4", "reject") == "a2"


async def test_a_streak_of_rejections_makes_calls_go_alone_again():
    calls = Calls("a0 a1 a2 a3 a4 a5 a6 a7 a8 a9", slots=2)
    await calls.after()
    assert await calls.after("a0") == "a1 a2"
    for name in ("a1", "a2", "a3"):
        await calls.after(name, "reject")
    assert await calls.after("a4", "reject") == "a5"
    assert len((await calls.after("a5", "reject")).split()) == 1


async def test_under_a_budget_each_reply_lets_two_more_go_at_once():
    calls = Calls("a0 a1 a2 a3 a4 a5 a6 a7 a8", slots=9, budget_usd=1)
    assert await calls.after() == "a0"
    assert await calls.after("a0") == "a1 a2 a3"
    assert await calls.after("a1") == "a2 a3 a4 a5 a6"


async def test_a_retry_keeps_its_slot_and_goes_before_new_calls():
    calls = Calls("a0 a1 a2 a3 a4 a5", slots=9, budget_usd=1)
    await calls.after()
    await calls.after("a0")
    assert await calls.after("a1", "retry") == "a2 a3 a4"
    assert await calls.after("a2", "reject") == "a1 a3 a4"


@pytest.mark.parametrize("budget_usd", [None, 1])
async def test_a_cancelled_call_holds_nothing(budget_usd):
    calls = Calls("a1 a2 a3 a4", slots=1, budget_usd=budget_usd)
    await calls.after()
    calls.tasks["a2"].cancel()
    calls.tasks["a1"].cancel()
    assert await calls.after() == "a3"
    assert await calls.after("a3") == "a4"


def test_until_a_server_keeps_a_limit_the_budget_must_cover_every_call_running_away():
    rule = SlowStartRule(lambda: 10, enforces_output_limit=False)
    rule.record_bill(billed(1), worst_usd=1)
    assert [rule.has_room(in_flight, lambda: 4) for in_flight in (0, 1, 2)] == [True, True, False]
    rule.record_bill(billed(1, "length"), worst_usd=1)
    assert rule.has_room(2, lambda: 4)


def test_a_bill_above_its_worst_case_raises_every_later_reservation():
    rule = SlowStartRule(lambda: 10, enforces_output_limit=True)
    rule.record_bill(billed(3), worst_usd=1)
    assert rule.excess_usd == 4


def test_a_prefix_is_warm_from_its_first_hit_until_its_lifetime_ends():
    rule = warmup_rule(ImplicitCaching(0, 60, warmups=2, settle_seconds=1))
    steps = [rule.record_reply(PREFIX, hit=hit, was_warmup=True, now=0) for hit in (False, False, True)]
    assert steps == [NextStep.WARM_AGAIN, NextStep.SETTLE, NextStep.CARRY_ON]
    assert [rule.cold_prefixes([PREFIX], now) for now in (59, 60)] == [[], [PREFIX]]

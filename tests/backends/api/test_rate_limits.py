import asyncio
import time

import pytest
from hosted import DEEPSEEK, GEMINI, HAIKU, LUNA, grouped, run, short, statuses

from fanshot.backends.api import rate_limits


@pytest.fixture(autouse=True)
def short_minute(server, monkeypatch):
    server.rules.minute_seconds = 0.3
    monkeypatch.setattr(rate_limits, "MINUTE_SECONDS", 0.3)


def refused(server):
    return sum(call.status == 429 for call in server.calls)


@pytest.mark.parametrize("limit", [{"rpm": 20}, {"tpm": 600}])
async def test_the_users_limits_are_kept(server, tmp_path, limit):
    server.url("deepseek")
    for name, value in limit.items():
        setattr(server.rules, name, value)
    margin = {name: 0.9 * value for name, value in limit.items()}
    assert statuses(await run(tmp_path, DEEPSEEK, short(60), **margin)) == {"ok": 60}
    assert refused(server) == 0


@pytest.mark.quick_cases(name=[LUNA])
@pytest.mark.parametrize("name", [LUNA, HAIKU])
@pytest.mark.parametrize("limit", [{"rpm": 20}, {"tpm": 400}])
async def test_limits_are_learned_from_headers(server, tmp_path, name, limit):
    server.url(name.partition(":")[0])
    for rule, value in limit.items():
        setattr(server.rules, rule, value)
    assert statuses(await run(tmp_path, name, short(80), route="live", concurrency=4)) == {"ok": 80}
    assert refused(server) <= 4


async def test_anthropics_cache_reads_take_nothing_from_the_limit(server, tmp_path, monkeypatch):
    monkeypatch.setattr(rate_limits, "MINUTE_SECONDS", 3600)  # Nothing comes back, and 20 whole prompts would not fit.
    server.rules.tpm, server.rules.minute_seconds = 4000, 3600
    rows = await asyncio.wait_for(run(tmp_path, HAIKU, grouped(1, 20), route="live"), 60)
    assert (statuses(rows), refused(server)) == ({"ok": 20}, 0)


@pytest.mark.parametrize("name", [GEMINI, DEEPSEEK])
async def test_without_headers_429s_slow_the_run_and_use_up_no_attempt(server, tmp_path, name):
    server.rules.rpm = 30
    assert statuses(await run(tmp_path, name, short(100), route="live")) == {"ok": 100}
    assert 0 < refused(server) < 400


async def test_a_429_holds_every_call_and_halves_those_in_flight():
    pace, started = rate_limits.RateLimiter(None, None, None), []

    async def call():
        async with pace.paced({}):
            started.append(time.monotonic())
            await asyncio.Event().wait()

    first = [asyncio.create_task(call()) for _ in range(8)]
    await asyncio.sleep(0)
    throttled_at = time.monotonic()
    pace.throttled(throttled_at, 0.1)
    later = [asyncio.create_task(call()) for _ in range(8)]
    for task in first:
        task.cancel()
    while len(started) < 12:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    assert (len(started), min(started[8:]) >= throttled_at + 0.1) == (12, True)
    for task in later:
        task.cancel()


async def test_a_request_larger_than_the_limit_costs_its_row(server, tmp_path):
    server.rules.tpm = 500
    assert statuses(await run(tmp_path, LUNA, grouped(1, 1))) == {"error": 1}

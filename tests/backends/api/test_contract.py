"""What every host must do, on each of its routes."""

import json

import pytest
from hosted import (
    AZURE,
    AZURE_BATCH,
    BEDROCK,
    BEDROCK_LLAMA,
    DEEPSEEK,
    EVERY_BATCH_API,
    GEMINI,
    GROK,
    GROQ,
    GROQ_OSS,
    HAIKU,
    LUNA,
    MISTRAL,
    PRO,
    ROUTED_HAIKU,
    ROUTED_LUNA,
    TOGETHER,
    VERTEX,
    VERTEX_HAIKU,
    assert_answered_once,
    bodies,
    everything_in,
    prefix,
    run,
    short,
    statuses,
    summary_of,
    with_room,
)
from scripted import items_of, rows_in
from standin import Canned

from fanshot.backends.api.providers import PROVIDERS
from fanshot.engine import Message, UsageError
from fanshot.engine.errors import FatalError

CACHING = [
    LUNA,
    HAIKU,
    GEMINI,
    DEEPSEEK,
    AZURE,
    ROUTED_HAIKU,
    ROUTED_LUNA,
    BEDROCK,
    VERTEX,
    VERTEX_HAIKU,
    MISTRAL,
    GROK,
]
LIVE = [*CACHING, GROQ_OSS, PRO, BEDROCK_LLAMA, GROQ, TOGETHER]
WAYS = [
    *((name, "live") for name in LIVE),
    *((name, "flex") for name in (LUNA, PRO, GEMINI, VERTEX)),
    *((name, "batch") for name in (*EVERY_BATCH_API, ROUTED_LUNA)),
]
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}


def test_no_host_is_left_out():
    assert {name.partition(":")[0] for name in LIVE} == set(PROVIDERS)


@pytest.mark.parametrize(("name", "route"), WAYS)
async def test_each_request_is_billed_once_and_the_books_equal_the_bill(server, tmp_path, name, route):
    shared = [Message("system", prefix(0, 4200)), Message("user", "An example."), Message("assistant", "Yes.")]
    prompts = [[*shared, Message("user", f"{n} is next\u2028語")] for n in range(6)]
    items = items_of(prompts, **{"max_tokens": 20, **with_room(name)})
    rows = await run(tmp_path, name, items, route=route)
    assert_answered_once(tmp_path, server, items)
    assert {row["route"] for row in rows} == {charge.route for charge in server.charges} == {route}
    assert sum(row["cached_tokens"] or 0 for row in rows) == sum(charge.cached_tokens for charge in server.charges)
    if route != "batch" and name in (*CACHING, GROQ_OSS):
        assert sum(row["cached_tokens"] > 0.95 * row["prompt_tokens"] for row in rows) >= 4
    calls = len(server.calls)
    assert (await run(tmp_path, name, items), len(server.calls)) == (rows, calls)


@pytest.mark.quick_cases(name=[LUNA, HAIKU, GEMINI])
@pytest.mark.parametrize(("name", "route"), [way for way in WAYS if way[1] != "flex"])
async def test_an_overlong_prompt_costs_its_row_and_faults_cost_none(server, tmp_path, name, route):
    server.rules.context_tokens, server.rules.line_fault_rate = 400, 0.3
    for fault in (429, 500, 503, "reset"):
        server.inject("complete", fault)
    items = items_of([prefix(0), *map(str, range(9))], **{"max_tokens": 8, **with_room(name)})
    rows = await run(tmp_path, name, items, route=route)
    assert [row["status"] for row in rows] == ["context_overflow"] + ["ok"] * 9
    assert (len(server.charges), server.violations) == (9, [])


@pytest.mark.quick_cases(name=[LUNA, HAIKU, GEMINI])
@pytest.mark.parametrize(("name", "route"), [way for way in WAYS if way[1] != "flex"])
@pytest.mark.parametrize("fault", ["key", "model", "credit"])
async def test_a_fault_that_would_hit_every_item_stops_the_run_at_once(
    server, tmp_path, monkeypatch, caplog, name, route, fault
):
    if fault == "key":
        monkeypatch.setattr(server._gateway, "key", "sk-the-right-key-0123456789")
    server.rules.credit = fault != "credit"
    cause = {"key": "refused.*; check", "model": "Unknown model", "credit": "no credit"}[fault]
    with pytest.raises(FatalError, match=cause) as stop:
        await run(tmp_path, f"{name}-nope" if fault == "model" else name, short(10, **with_room(name)), route=route)
    assert isinstance(stop.value, UsageError) == (fault != "credit")
    assert (statuses(rows_in(tmp_path)), len(server.calls) < 12) == ({"pending": 10}, True)
    assert (summary_of(tmp_path)["batches"], summary_of(tmp_path)["spent_usd"] or 0) == ([], 0)
    assert server.key not in f"{stop.value}{caplog.text}{everything_in(tmp_path)}"


@pytest.mark.quick_cases(name=[LUNA, HAIKU, GEMINI])
@pytest.mark.parametrize("name", LIVE)
async def test_the_key_stays_out_of_the_folder_even_when_the_provider_echoes_it(server, tmp_path, caplog, name):
    server.inject("complete", Canned(400, {"error": {"message": f"Bad request from {server.key}"}}))
    await run(tmp_path, name, short(2, **with_room(name)), route="live")
    assert "***" in f"{everything_in(tmp_path)}"
    assert server.key not in f"{caplog.text}{everything_in(tmp_path)}"


@pytest.mark.parametrize("name", [name for name in LIVE if name != DEEPSEEK])
async def test_a_schema_is_sent_and_a_stop_string_ends_the_answer(server, tmp_path, name):
    server.rules.answer = lambda turns: '{"n": 1} and more'
    [row] = await run(tmp_path, name, short(1, max_tokens=300, stop=" and", json_schema=SCHEMA), route="live")
    assert (row["status"], row["text"], server.violations) == ("ok", '{"n": 1}', [])
    assert "additionalProperties" in json.dumps(bodies(server)[-1])


@pytest.mark.parametrize("name", [name for name in (*LIVE, AZURE_BATCH) if not with_room(name)])
async def test_one_token_is_an_answer_and_not_the_start_of_reasoning(server, tmp_path, name):
    [row] = await run(tmp_path, name, short(1, max_tokens=1), route="batch" if name == AZURE_BATCH else "live")
    assert (row["status"], row["text"] in ("0", "1"), row["reasoning_tokens"] or 0) == ("ok", True, 0)

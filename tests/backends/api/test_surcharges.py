"""The plan, the reservation and the bill count every byte that is sent and every surcharge that can be known."""

import json

import pytest
from commands import invoke
from hosted import (
    GEMINI,
    GROK,
    HAIKU,
    LUNA,
    MINI,
    MISTRAL,
    PLAIN,
    ROUTED_HAIKU,
    TOGETHER,
    VERTEX_HAIKU,
    assert_answered_once,
    bodies,
    completion,
    plan,
    run,
    short,
    summary_of,
)
from standin import Canned
from standin.providers.anthropic import Anthropic

from fanshot.engine import BudgetError

ESSAY = "word " * 20_000
VERTEX_AT = "https://aiplatform.googleapis.com/v1/projects/p/locations/"


async def quote_of(folder, name, items=None, **options):
    return (await plan(folder, name, items or short(10), **{"route": "live", **options})).quote.chosen


def test_long_template_variables_cannot_pass_the_budget(server, tmp_path):
    lines = []
    for number in range(55):
        body = {"messages": [{"role": "user", "content": f"{number}"}], "max_tokens": 8}
        body["chat_template_kwargs"] = {"documents": ESSAY}
        lines.append(json.dumps({"custom_id": f"{number}", "url": "/v1/chat/completions", "body": body}))
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    options = ["--model", PLAIN, "--price", "3,3,3", "--budget", 0.05, "--out", tmp_path / "run"]
    server.rules.validate, server.plan.price_factor = False, 3
    assert invoke("run", tmp_path / "in.jsonl", *options) == 3
    assert server.bill_usd <= 0.05


@pytest.mark.parametrize(
    "settings",
    [
        {"chat_template_kwargs": {"documents": ESSAY}},
        {"stop": [ESSAY]},
        {"json_schema": {"name": "reply", "description": ESSAY, "schema": {"type": "string"}}},
    ],
)
async def test_any_long_setting_is_in_the_worst_case(server, tmp_path, settings):
    quote = await quote_of(tmp_path, PLAIN, short(1, **settings), price=[1, 1, 1])
    assert quote.reserved_usd > len(ESSAY) / 1e6


async def test_the_plans_range_includes_template_variables(server, tmp_path):
    server.rules.validate = False
    items = short(2, chat_template_kwargs={"documents": ESSAY})
    quote = await quote_of(tmp_path, PLAIN, items, price=[1, 1, 2])
    await run(tmp_path, PLAIN, items)
    assert quote.high_usd == pytest.approx(server.bill_usd, rel=0.1)


@pytest.mark.parametrize(
    ("name", "usual", "regional", "factor"),
    [
        (LUNA, "https://api.openai.com/v1", "https://eu.api.openai.com/v1", 1.1),
        (MINI, "https://api.openai.com/v1", "https://eu.api.openai.com/v1", 1),  # It is older than the surcharge.
        (TOGETHER, "https://api.together.ai/v1", "https://us-api.together.ai/v1", 1.25),
        (TOGETHER.replace("together:", "openai:"), "https://api.together.ai/v1", "https://ca-api.together.ai/v1", 1.25),
        (MISTRAL, "https://api.mistral.ai/v1", "https://api.eu.mistral.ai/v1", 1.1),
        (VERTEX_HAIKU, VERTEX_AT + "global", VERTEX_AT + "europe-west4", 1.1),
    ],
)
async def test_a_regional_address_is_planned_and_reserved_at_its_price(server, tmp_path, name, usual, regional, factor):
    """A plan makes no call."""
    listed, dearer = [await quote_of(tmp_path, name, base_url=url) for url in (usual, regional)]
    assert dearer.high_usd == pytest.approx(factor * listed.high_usd)
    assert dearer.reserved_usd == pytest.approx(factor * listed.reserved_usd)


@pytest.mark.parametrize("route", ["live", "batch"])
async def test_and_billed_at_it(server, tmp_path, sent_to, route):
    server.plan.price_factor = 1.1
    await run(tmp_path, LUNA, short(3), route=route, base_url="https://eu.api.openai.com/v1")
    assert_answered_once(tmp_path, server, short(3))


async def test_claudes_us_only_inference_is_in_the_plan_if_asked_for_and_else_in_the_reservation(server, tmp_path):
    anywhere = await quote_of(tmp_path, HAIKU, extra_body={"inference_geo": "global"})
    us_only = await quote_of(tmp_path, HAIKU, extra_body={"inference_geo": "us"})
    unknown = await quote_of(tmp_path, HAIKU)
    assert (us_only.high_usd, unknown.high_usd) == pytest.approx((1.1 * anywhere.high_usd, anywhere.high_usd))
    assert unknown.reserved_usd > 1.02 * anywhere.reserved_usd


@pytest.mark.parametrize("route", ["live", "batch"])
async def test_a_workspace_that_keeps_claude_in_the_us_is_billed_so(server, tmp_path, monkeypatch, route):
    write = Anthropic.write

    def write_with_geography(*arguments):
        reply = write(*arguments)
        reply["usage"]["inference_geo"] = "us"
        return reply

    monkeypatch.setattr(Anthropic, "write", write_with_geography)
    server.plan.price_factor = 1.1
    await run(tmp_path, HAIKU, short(3), route=route)
    assert_answered_once(tmp_path, server, short(3))


async def test_web_searches_are_in_the_bill_and_hold_the_budget(server, tmp_path):
    """A search costs a cent."""
    usage = {"input_tokens": 10, "output_tokens": 2, "server_tool_use": {"web_search_requests": 2}}
    reply = {"content": [{"type": "text", "text": "Yes"}], "stop_reason": "end_turn", "usage": usage}
    server.inject("complete", Canned(200, reply), times=50)
    with pytest.raises(BudgetError):
        await run(tmp_path, HAIKU, short(50), route="live", budget_usd=0.1)
    assert summary_of(tmp_path)["spent_usd"] == pytest.approx(len(server.calls) * 0.020002)
    assert summary_of(tmp_path)["spent_usd"] <= 0.1


@pytest.mark.parametrize(
    ("name", "route", "extra_body"),
    [
        (HAIKU, "live", {"tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 3}]}),
        (HAIKU, "batch", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (GEMINI, "batch", {"tools": [{"googleSearch": {}}]}),
        (ROUTED_HAIKU, "live", {"plugins": [{"id": "web"}]}),
    ],
)
async def test_no_call_goes_whose_searches_the_budget_cannot_pay(server, tmp_path, name, route, extra_body):
    with pytest.raises(BudgetError):
        await run(tmp_path, name, short(5), route=route, extra_body=extra_body, budget_usd=0.009)
    assert bodies(server) == []


@pytest.mark.parametrize(("name", "extra_body"), [(MINI, {"web_search_options": {}}), ("openai:gpt-5-search-api", {})])
async def test_a_search_that_no_reply_shows_is_in_the_bill_and_holds_the_budget(server, tmp_path, name, extra_body):
    server.inject("complete", completion("Yes"), times=50)
    with pytest.raises(BudgetError):
        await run(tmp_path, name, short(50, max_tokens=300), route="live", extra_body=extra_body, budget_usd=0.1)
    assert 0.05 < len(server.calls) * 0.01 < summary_of(tmp_path)["spent_usd"] <= 0.1


async def test_a_batch_reserves_for_reasoning_that_its_limit_does_not_cover(server, tmp_path):
    """A thousand tokens of reasoning for each row would cost 2 cents in all."""
    with pytest.raises(BudgetError):
        await run(tmp_path, GROK, short(10, max_tokens=300), route="batch", thinking=True, budget_usd=0.015)
    assert server.batches == []


def served_fast(output_tokens):
    reply = completion("Yes", usage={"completion_tokens": output_tokens})
    reply.body["service_tier"] = "priority"
    return reply


@pytest.mark.parametrize(("name", "usd_in", "usd_out"), [(LUNA, 0.2, 1), (MINI, 0.25, 1)])
async def test_a_reply_of_the_fast_tier_is_billed_at_its_price(server, tmp_path, name, usd_in, usd_out):
    server.inject("complete", served_fast(5))
    fast, usual = await run(tmp_path, name, short(2), route="live", concurrency=1)
    assert fast["cost_usd"] == pytest.approx((9 * usd_in + 5 * usd_out) / 1e6)
    assert usual["cost_usd"] == pytest.approx(server.bill_usd)


async def test_and_later_calls_are_reserved_at_it(server, tmp_path):
    server.inject("complete", served_fast(10_000), times=100)
    with pytest.raises(BudgetError):
        await run(tmp_path, LUNA, short(100, max_tokens=10_000), route="live", budget_usd=0.057)
    assert 0.04 < len(server.calls) * 0.01 <= 0.057
    assert summary_of(tmp_path)["spent_usd"] <= 0.057


async def test_a_row_that_asks_for_the_fast_tier_is_planned_and_reserved_at_it(server, tmp_path):
    usual, fast = [
        await quote_of(tmp_path, LUNA, short(3, host_fields={"service_tier": tier})) for tier in ("auto", "fast")
    ]
    assert (fast.high_usd, fast.reserved_usd) == pytest.approx((2 * usual.high_usd, 2 * usual.reserved_usd), rel=0.02)


@pytest.mark.parametrize(
    ("url", "share"),
    [("https://api.deepinfra.com/v1/openai", 0.8), ("https://api.moonshot.ai/v1", 0.6), ("http://localhost:9/v1", 1)],
)
async def test_a_compatible_servers_batch_has_its_own_discount_or_none(server, tmp_path, url, share):
    options = {"base_url": url, "price": [1, 1, 2]}
    live, batch = [await quote_of(tmp_path, PLAIN, route=route, **options) for route in ("live", "batch")]
    assert batch.high_usd == pytest.approx(share * live.high_usd)

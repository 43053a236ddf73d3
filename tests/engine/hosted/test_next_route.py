"""When the route that `auto` picks cannot be used, the run takes the next. Choices of host hold on every route."""

import json

import pytest
from hosted import (
    GROQ,
    LUNA,
    MINI,
    ROUTED_HAIKU,
    assert_answered_once,
    bodies,
    hosted,
    plan,
    run,
    short,
    statuses,
)
from scripted import items_of
from standin import Canned
from standin.account import Account
from standin.models import LITE, MODELS
from standin.providers.openai import OpenAI

from fanshot.engine import Engine, Request, UsageError
from fanshot.engine.study import Item

PIXEL = "data:image/png;base64,iVBORw0KGgo="


def routes(rows):
    return {row["route"] for row in rows}


@pytest.mark.parametrize("name", [GROQ, ROUTED_HAIKU])
async def test_an_account_without_batches_goes_live(server, tmp_path, caplog, name):
    assert (await plan(tmp_path, name, short(30))).quote.route == "batch"
    server.plan.has_batches = False
    assert routes(await run(tmp_path, name, short(30))) == {"live"}
    assert_answered_once(tmp_path, server, short(30))
    assert "still at the provider" not in caplog.text


async def test_when_batches_were_asked_for_the_plan_is_blamed_and_not_the_key(server, tmp_path):
    server.plan.has_batches = False
    with pytest.raises(UsageError, match=r"^The account's plan does not include.*another --route"):
        await run(tmp_path, GROQ, short(3), route="batch")


async def test_so_does_a_balance_that_does_not_cover_openrouters_estimate(server, tmp_path):
    server.plan.covers_estimate = False
    assert routes(await run(tmp_path, ROUTED_HAIKU, short(5))) == {"live"}


@pytest.mark.parametrize(
    ("step", "status"), [("upload", 403), ("upload", 404), ("upload", 405), ("create", 400), ("create", 429)]
)
async def test_so_does_any_other_refusal_of_a_batch(server, tmp_path, step, status):
    server.inject(step, Canned(status, {"error": {"message": "Not for you."}}), times=10**6)
    assert routes(await run(tmp_path, MINI, short(3))) == {"live"}
    assert_answered_once(tmp_path, server, short(3))


async def test_and_a_batch_that_turns_out_on_resume_to_have_failed_as_a_whole(server, tmp_path):
    server.rules.hold = True
    await run(tmp_path, MINI, short(3), wait=False)
    server.batches[0].details["errors"] = {"data": [{"code": "unsupported", "message": "Not in a batch."}]}
    server.batches[0].end("failed")
    assert routes(await run(tmp_path, MINI, short(3))) == {"live"}


async def test_direct_calls_that_flex_refuses_go_live(server, tmp_path):
    server.rules.reject = {"service_tier=flex"}
    async with Engine(tmp_path) as engine:
        reply = await engine.model(hosted(LUNA)).complete(Request("Hello", max_tokens=8))
    assert reply.route == "live"


@pytest.mark.parametrize("name", [ROUTED_HAIKU, MINI])
async def test_a_batch_over_the_accounts_cap_is_split(server, tmp_path, name):
    server.rules.batch_requests = 4
    assert routes(await run(tmp_path, name, short(15), route="batch")) == {"batch"}
    assert_answered_once(tmp_path, server, short(15))


async def test_one_request_that_is_too_large_does_not_keep_the_later_batches_small(server, tmp_path):
    server.rules.batch_bytes = 20_000
    items = items_of(["word " * 5000, *(f"Question {n}" for n in range(15))], max_tokens=8)
    assert statuses(await run(tmp_path, MINI, items, route="batch")) == {"error": 1, "ok": 15}
    assert len([batch for batch in server.batches if batch.outcome == "completed"]) <= 5


def test_openrouters_batches_begin_at_its_usual_cap(server):
    assert hosted(ROUTED_HAIKU).batches.limits.requests == 5000


async def test_a_pinned_host_pins_openrouters_batch(server, tmp_path):
    pin = {"only": ["anthropic"], "allow_fallbacks": False}
    assert routes(await run(tmp_path, ROUTED_HAIKU, short(3), extra_body={"provider": pin})) == {"batch"}
    assert [call.body.get("provider") for call in server.calls if call.step == "create"] == [pin]
    assert not any("provider" in body for body in bodies(server))


@pytest.mark.parametrize(
    "choice", [{"zdr": True}, {"data_collection": "deny"}, {"ignore": ["azure"]}, {"order": ["anthropic"]}]
)
async def test_a_choice_that_a_batch_would_ignore_keeps_the_data_out_of_batches(server, tmp_path, choice):
    with pytest.raises(UsageError, match=f"provider.{next(iter(choice))}"):
        await run(tmp_path, ROUTED_HAIKU, short(3), route="batch", extra_body={"provider": choice})
    assert routes(await run(tmp_path, ROUTED_HAIKU, short(3), extra_body={"provider": choice})) == {"live"}
    assert server.batches == []
    assert all(body["provider"].items() >= choice.items() for body in bodies(server))


async def test_rows_with_inline_images_go_live_and_the_others_in_openrouters_batch(server, tmp_path, monkeypatch):
    read_parts = OpenAI.read_parts
    monkeypatch.setattr(OpenAI, "read_parts", lambda self, content: read_parts(self, json.dumps(content)))
    picture = {"type": "image_url", "image_url": {"url": PIXEL}}
    pictured = [{"role": "user", "content": [{"type": "text", "text": "What is this?"}, picture]}]
    items = items_of([pictured, *(f"{'Question ' * 600}{n}"[::-1] for n in range(3))], max_tokens=8)
    rows = await run(tmp_path / "auto", ROUTED_HAIKU, items)
    assert [(row["status"], row["route"]) for row in rows] == [("ok", "live")] + [("ok", "batch")] * 3
    rows = await run(tmp_path / "asked", ROUTED_HAIKU, items, route="batch")
    assert statuses(rows) == {"ok": 3, "error": 1}
    assert "only by its web address" in rows[0]["error"]


async def test_each_response_format_has_its_own_batch_on_googles_models(server, tmp_path, monkeypatch):
    name = "google/gemini-3.1-flash-lite"
    monkeypatch.setitem(MODELS, f"openrouter:{name}", LITE.at("openrouter", name, "live", "batch"))
    items = []
    for number, label in enumerate("abab"):
        schema = {"type": "object", "properties": {"label": {"enum": [label]}}}
        schema |= {"required": ["label"], "additionalProperties": False}
        items.append(Item(str(number), Request(f"Question {number}", max_tokens=50, json_schema=schema)))
    assert statuses(await run(tmp_path, f"openrouter:{name}", items, route="batch")) == {"ok": 4}
    assert [batch.size for batch in server.batches] == [2, 2]


async def test_auto_takes_no_batches_where_a_region_is_promised_only_for_live_calls(server, tmp_path):
    name = "together:meta-llama/Llama-3.3-70B-Instruct-Turbo"
    quote = (await plan(tmp_path, name, short(3), base_url="https://us-api.together.ai/v1")).quote
    assert quote.route == "live"


@pytest.mark.parametrize("status", [429, 503])
async def test_flex_with_no_capacity_gives_way_to_the_next_route(server, tmp_path, monkeypatch, status):
    monkeypatch.setattr("fanshot.engine.hosted.live.retries.STALL_SECONDS", 0.2)
    admit = Account.admit

    def admit_all_but_flex(self, dialect, body, *arguments):
        if body.get("service_tier") == "flex":
            raise dialect.error(status, "Resource unavailable.")
        return admit(self, dialect, body, *arguments)

    monkeypatch.setattr(Account, "admit", admit_all_but_flex)
    assert (await plan(tmp_path, LUNA, short(5))).quote.route == "flex"
    assert routes(await run(tmp_path, LUNA, short(5))) == {"batch"}
    assert_answered_once(tmp_path, server, short(5))

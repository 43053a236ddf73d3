"""What sets one host or model apart from the others."""

import pytest
from hosted import (
    AZURE,
    BEDROCK,
    BEDROCK_LLAMA,
    GROK,
    GROQ,
    HAIKU,
    LUNA,
    MISTRAL,
    OLD_HAIKU,
    PLAIN,
    PRO,
    ROUTED_HAIKU,
    TOGETHER,
    assert_answered_once,
    bodies,
    completion,
    grouped,
    hosted,
    plan,
    prefix,
    run,
    short,
    statuses,
)
from scripted import items_of

from fanshot.backends import load
from fanshot.backends.api.model_facts import facts_of
from fanshot.engine import Message, Request, UsageError
from fanshot.engine.hosted.pricing import Route
from fanshot.engine.hosted.protocol import HostedCall


@pytest.mark.parametrize(
    ("name", "settings", "options", "cause"),
    [
        (HAIKU, {"temperature": 0.2}, {}, "takes no temperature"),
        (HAIKU, {"temperature": 0}, {}, "takes no temperature"),
        (HAIKU, {"seed": 1}, {}, "takes no seed"),
        (OLD_HAIKU, {"temperature": 0.2, "top_p": 0.5}, {}, "but not both"),
        ("gemini:gemini-3.5-flash", {"temperature": 0.2}, {}, "takes no temperature"),
        (LUNA, {"temperature": 0.2, "max_tokens": 300}, {"thinking": True}, "while it reasons"),
    ],
)
async def test_a_setting_that_the_user_gave_is_refused_and_not_dropped(
    server, tmp_path, name, settings, options, cause
):
    for action in (plan, run):
        with pytest.raises(UsageError, match=f"{cause}.*--drop-settings"):
            await action(tmp_path, name, short(3, **settings), **options)
    assert not server.calls
    rows = await run(tmp_path, name, short(3, **settings), drop_settings=True, **options)
    assert all(list(settings.keys() - {"max_tokens"} & set(row["dropped_settings"].split(","))) for row in rows)


@pytest.mark.parametrize("route", ["live", "batch"])
async def test_one_that_the_provider_rejects_is_refused_in_its_words(server, tmp_path, route):
    server.rules.reject = {"seed"}
    with pytest.raises(UsageError, match=r"takes no seed.*Unsupported parameter: 'seed'"):
        await run(tmp_path, LUNA, short(100, seed=1, temperature=0.5), route=route)
    assert (len(server.calls), server.charges) == (1, [])


@pytest.mark.parametrize(
    ("name", "settings", "temperature"),
    [
        (OLD_HAIKU, {"temperature": 0.2}, 0.2),
        (OLD_HAIKU, {"top_p": 0.5, "seed": 3}, 0),  # Greedy decoding has no use for these.
        (OLD_HAIKU, {"top_p": 0.5, "temperature": 1}, None),
        ("bedrock:global.anthropic.claude-haiku-4-5-20251001-v1:0", {"temperature": 0.2}, 0.2),
        (HAIKU, {"temperature": 1}, None),
        (MISTRAL, {"temperature": 0.2, "seed": 3}, 0.2),
        (MISTRAL, {"top_p": 0.5}, 0),
    ],
)
async def test_what_a_model_takes_is_sent(server, tmp_path, name, settings, temperature):
    assert statuses(await run(tmp_path, name, short(1, **settings), route="live")) == {"ok": 1}
    assert ([charge.temperature for charge in server.charges], server.violations) == ([temperature], [])


@pytest.mark.parametrize(("name", "words", "hits"), [(OLD_HAIKU, 3000, 0), (OLD_HAIKU, 4500, 9), (HAIKU, 600, 9)])
async def test_the_plan_knows_each_claudes_least_prefix(server, tmp_path, name, words, hits):
    quote = (await plan(tmp_path, name, grouped(1, 10, words), route="live")).quote.chosen
    await run(tmp_path, name, grouped(1, 10, words), route="live")
    assert (bool(quote.cached_tokens), sum(bool(charge.cached_tokens) for charge in server.charges)) == (
        bool(hits),
        hits,
    )


@pytest.mark.parametrize("model", ["gemini-3.5-flash", "gemini-3.7-flash"])
def test_the_flash_models_that_the_list_has_no_batch_price_for_have_one(model):
    backend = load(f"gemini:{model}")
    for route in (Route.FLEX, Route.BATCH):
        assert backend.offers[route].confirmed
        assert backend.rates(route, 0).input == backend.rates(Route.LIVE, 0).input / 2


@pytest.mark.parametrize(
    ("name", "fact", "value"),
    [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "off_words", ()),
        ("anthropic/claude-sonnet-5.5", "off_words", ("between_tools",)),
        ("claude-opus-4-20250514", "min_cached_tokens", 1024),
        ("claude-opus-4-5@20251101", "min_cached_tokens", 4096),
        ("claude-opus-5", "always_reasons", False),
        ("claude-opus-5-6", "always_reasons", True),
        ("gpt-5-2025-08-07", "off_words", ("minimal",)),
        ("gpt-5.2-2025-12-11", "off_words", ("none",)),
        ("gpt-4.1-mini", "max_output_tokens", None),
        ("gpt-4-0613", "max_output_tokens", 4096),
        ("ft:gpt-4o-mini-2024-07-18:acme::o3x", "always_reasons", False),
        ("openai/o3", "always_reasons", True),
        ("openai/gpt-oss-20b", "maker", ""),
        ("gpt-5.3-codex", "responses_only", True),
        ("gemini-2.5-pro", "lowest_effort", "128"),
        ("gemini-4-hydrogen", "min_explicit_tokens", None),
        ("grok-4.20-0309-non-reasoning", "always_reasons", False),
    ],
)
def test_a_models_facts_are_found_under_any_hosts_name_for_it(name, fact, value):
    assert getattr(facts_of(name), fact) == value


@pytest.mark.parametrize("name", ["groq:acme/thinker", "openrouter:acme/thinker"])
async def test_a_model_that_cannot_stop_reasoning_is_asked_for_the_least(server, tmp_path, name):
    rows = await run(tmp_path, name, short(10, max_tokens=300), route="live")
    assert (statuses(rows), len(bodies(server))) == ({"ok": 10}, 11)
    assert '"low"' in str(bodies(server)[-1]).replace("'", '"')
    with pytest.raises(UsageError, match="reason"):
        await run(tmp_path / "short", name, short(100, max_tokens=1), route="live")
    assert len(server.charges) <= 11


async def test_one_that_has_no_such_field_is_asked_without_it(server, tmp_path):
    assert statuses(await run(tmp_path, "groq:acme/plain", short(10, max_tokens=1), route="live")) == {"ok": 10}
    assert len(server.calls) == 11


async def test_openrouter_is_not_left_to_ignore_a_setting_or_to_shorten_a_prompt(server, tmp_path):
    assert statuses(await run(tmp_path, "openrouter:acme/plain", short(2, max_tokens=1))) == {"ok": 2}
    assert [body["plugins"] for body in bodies(server)] == [[{"id": "context-compression", "enabled": False}]] * 2
    with pytest.raises(UsageError, match="takes no seed"):
        await run(tmp_path, "openrouter:acme/plain", short(2, seed=1, temperature=0.5))


async def test_a_batch_route_that_openrouter_lists_but_refuses_is_left_out(server, tmp_path):
    server.rules.reject = {"batch"}
    assert {row["route"] for row in await run(tmp_path, ROUTED_HAIKU, short(5), budget_usd=1)} == {"live"}


@pytest.mark.parametrize("deployment", ["prod", "gpt-4o-mini"])
async def test_azure_learns_from_the_first_reply_which_model_a_deployment_holds(server, tmp_path, deployment):
    await run(tmp_path, f"azure:{deployment}", items := grouped(1, 30, max_tokens=300))
    assert statuses(rows := await run(tmp_path, f"azure:{deployment}", items)) == {"ok": 30}
    assert sum(row["cost_usd"] for row in rows) == pytest.approx(server.bill_usd)
    assert sum(bool(row["cached_tokens"]) for row in rows) == 28


@pytest.mark.parametrize(
    "endpoint",
    [
        "https://acme.openai.azure.com",
        "https://ACME.openai.azure.com/openai/v1/",
        "https://acme.openai.azure.com/openai/deployments/prod/chat/completions?api-version=2025-01-01-preview",
    ],
)
def test_azures_address_is_taken_as_its_portal_shows_it(monkeypatch, endpoint):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", endpoint)
    assert load(AZURE).identity["endpoint"] == "https://acme.openai.azure.com/openai/v1"
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT")
    with pytest.raises(UsageError, match="set AZURE_OPENAI_ENDPOINT"):
        load(AZURE)


@pytest.mark.parametrize(
    ("name", "url", "field"),
    [
        ("anthropic/claude-haiku-5.5", "https://openrouter.ai/api/v1", "cache_control"),
        ("gpt-6-luna", "https://acme.openai.azure.com/openai/v1", "prompt_cache_breakpoint"),
    ],
)
def test_a_known_host_behind_openai_and_a_base_url_gets_its_cache_marks_and_keeps_its_keys(name, url, field):
    backend = load(f"openai:{name}", base_url=url)
    assert backend.identity == {"backend": "openai", "name": name, "endpoint": url}
    call = HostedCall(Request([Message("user", ("Shared. ", "Own."))], max_tokens=8), "", [], breakpoints=(1,))
    assert field in backend.remote.body(call)[0]["messages"][0]["content"][0]
    assert backend.remote.provider.headers("key") == {"authorization": "Bearer key"}


@pytest.mark.parametrize(("route", "count"), [("live", 30), ("batch", 30), ("batch", 3)])
async def test_a_new_model_that_has_only_responses_is_found_out(server, tmp_path, monkeypatch, sent_to, route, count):
    monkeypatch.delenv("OPENAI_BASE_URL")
    rows = await run(tmp_path, "openai:gpt-7-unheard-of", short(count, max_tokens=300), route=route, thinking=True)
    assert (statuses(rows), len(server.charges), server.violations) == ({"ok": count}, count, [])


async def test_responses_are_not_kept_at_openai(server, tmp_path):
    await run(tmp_path, PRO, short(1, max_tokens=300))
    assert [body["store"] for body in bodies(server)] == [False]


async def test_groqs_498_is_a_wait_and_its_daily_limit_is_no_pace(server, tmp_path):
    server.rules.rpm = 100_000
    server.inject("complete", 498, times=12)
    backend = hosted(GROQ)
    assert statuses(await run(tmp_path, GROQ, short(5), route="live")) == {"ok": 5}
    limiter = backend._live_calls._rate_limiter
    limiter.learn({"x-ratelimit-limit-requests": "120"})
    assert (limiter._request_throttler, backend.batches.limits.bytes <= 100e6) == (None, True)


async def test_reasoning_that_is_only_in_the_total_is_billed(server, tmp_path):
    [row] = await run(tmp_path, GROK, short(1, max_tokens=300), route="live", thinking=True)
    assert (row["output_tokens"], row["reasoning_tokens"]) == (server.charges[0].output_tokens, 30)


async def test_mistrals_thinking_parts_are_kept_and_an_empty_finish_reason_is_a_stop(server, tmp_path):
    [row] = await run(
        tmp_path, MISTRAL, short(1, max_tokens=300), route="live", extra_body={"reasoning_effort": "high"}
    )
    assert (row["status"], row["reasoning"]) == ("ok", "Let me see.")
    server.inject("complete", completion("Yes", finish=""))
    assert [row["finish_reason"] for row in await run(tmp_path, MISTRAL, short(1), route="live")] == ["stop"]


async def test_a_prompt_that_the_server_cut_is_an_overflow(server, tmp_path):
    server.rules.truncates_at = 2048
    rows = await run(tmp_path, PLAIN, items_of([prefix(0, 4000), "Hello"], max_tokens=8))
    assert [row["status"] for row in rows] == ["context_overflow", "ok"]


async def test_together_scores_choices_in_its_own_form(server, tmp_path):
    [row] = await run(tmp_path, TOGETHER, items_of(["Hello"], choices=["0", "1"]), route="live")
    assert (row["status"], row["text"] in ("0", "1"), server.violations) == ("ok", True, [])


async def test_bedrock_gets_turns_that_alternate(server, tmp_path):
    items = items_of([[Message("user", "One. "), Message("user", "Two.")]], max_tokens=8)
    assert statuses(await run(tmp_path, BEDROCK_LLAMA, items)) == {"ok": 1}


async def test_a_bedrock_model_that_refuses_cache_points_is_asked_without_them(server, tmp_path):
    server.rules.reject = {"cachePoint"}
    await run(tmp_path, BEDROCK, items := grouped(1, 4))
    assert_answered_once(tmp_path, server, items)

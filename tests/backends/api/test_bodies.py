"""What is sent. The stand-in checks every body against the official SDKs' types."""

import json

import pytest
from hosted import (
    BATCHING,
    DEEPSEEK,
    GEMINI,
    HAIKU,
    LUNA,
    MINI,
    PLAIN,
    PROVIDERS,
    assert_answered_once,
    bodies,
    grouped,
    prefix,
    run,
    short,
)
from hypothesis import given
from hypothesis import strategies as st
from scripted import items_of

from fanshot.backends import load
from fanshot.backends.api.providers.caching import with_breakpoints
from fanshot.engine import Message, Request, UsageError
from fanshot.engine.hosted.protocol import HostedCall

PARTS = st.lists(st.sampled_from(["", " ", "\n", "a", "b c"]), min_size=1, max_size=4).map(tuple)
MESSAGES = st.lists(st.builds(Message, st.sampled_from(["user", "assistant"]), PARTS), min_size=1, max_size=4)


@given(MESSAGES, st.sets(st.integers(1, 12), max_size=4))
def test_cache_breakpoints_change_no_text_and_leave_no_blank_block(messages, breakpoints):
    result = with_breakpoints(
        HostedCall(Request(messages), "", [], breakpoints=tuple(breakpoints)), {"mark": 1}, excluded_roles=["assistant"]
    )
    for message, content in zip(messages, result, strict=True):
        if isinstance(content, list):
            assert message.role == "user"
            assert all(block["text"].strip() for block in content)
            content = "".join(block["text"] for block in content)
        assert content == message.text
    assert json.dumps(result).count("mark") <= len(breakpoints)


@pytest.mark.parametrize("name", [*PROVIDERS, MINI])
async def test_shared_system_prompts_and_example_turns_are_cached(server, tmp_path, name):
    shared = [Message("system", prefix(0, 3000)), Message("user", prefix(1)), Message("assistant", "Yes.")]
    items = items_of([[*shared, Message("user", f"{n} is next")] for n in range(6)], max_tokens=8)
    rows = await run(tmp_path, name, items, route="live")
    assert rows[-1]["cached_tokens"] > 0.95 * rows[-1]["prompt_tokens"]
    assert_answered_once(tmp_path, server, items)


async def test_a_compatible_server_gets_whole_strings_and_nothing_of_openais_own(server, tmp_path):
    await run(tmp_path, PLAIN, grouped(1, 3))
    for body in bodies(server):
        assert set(body) == {"model", "messages", "max_tokens", "temperature", "reasoning_effort"}
        assert isinstance(body["messages"][0]["content"], str)


@pytest.mark.parametrize("name", [HAIKU, GEMINI])
async def test_a_conversation_that_cannot_be_expressed_costs_its_row(server, tmp_path, name):
    late_system = [Message("user", "Hello"), Message("system", "Be brief.")]
    rows = await run(tmp_path, name, items_of([late_system, "Hello"], max_tokens=8), route="batch")
    assert [row["status"] for row in rows] == ["error", "ok"]
    assert "system messages first" in rows[0]["error"]


@pytest.mark.parametrize("name", PROVIDERS)
async def test_hidden_reasoning_is_off_unless_asked_for(server, tmp_path, name):
    [plain] = await run(tmp_path, name, short(1, max_tokens=1), route="live")
    assert (plain["text"] in "01", plain["finish_reason"], plain["reasoning_tokens"] or 0) == (True, "length", 0)
    [starved] = await run(tmp_path, name, short(1, max_tokens=20), route="live", thinking=True)
    assert (starved["status"], starved["text"], starved["finish_reason"]) == ("unusable", "", "length")
    [thought] = await run(tmp_path, name, short(1, max_tokens=200), route="live", thinking=True)
    assert (thought["finish_reason"], thought["output_tokens"]) == ("stop", server.charges[-1].output_tokens)
    assert thought["reasoning_tokens"] == 30
    assert [row["cost_usd"] for row in (plain, starved, thought)] == pytest.approx([c.usd for c in server.charges])


@pytest.mark.parametrize(
    ("name", "rejected", "dropped"),
    [
        (LUNA, set(), "stop"),
        (LUNA, {"seed"}, "seed,stop"),
        (LUNA, {"reasoning_effort=none"}, "reasoning_effort=none,temperature,top_p"),
        (PLAIN, {"reasoning_effort", "top_p"}, "reasoning_effort=low,reasoning_effort=none,top_p"),
        (HAIKU, set(), "seed,temperature,top_p"),
        (HAIKU, {"thinking=disabled"}, "seed,temperature,thinking=between_tools,thinking=disabled,top_p"),
        (GEMINI, {"thinkingLevel=minimal"}, "thinkingLevel=minimal"),
        (GEMINI, {"topP"}, "top_p"),
        (GEMINI, set(), None),
    ],
)
@pytest.mark.parametrize("route", ["live", "batch"])
async def test_a_rejected_setting_is_reported_and_recorded(server, tmp_path, caplog, name, rejected, dropped, route):
    server.rules.reject, server.rules.answer = rejected, lambda turns: "yes, because"
    items = short(3, max_tokens=300, temperature=0.2, top_p=0.9, seed=42, stop=",")
    for _ in range(6):  # Each command learns from the batch before.
        rows = await run(tmp_path, name, items, route=route, wait=False, drop_settings=True)
    assert {(row["status"], row["text"], row["dropped_settings"]) for row in rows} == {("ok", "yes", dropped)}
    assert all(setting in caplog.text for setting in (dropped or "").split(","))
    assert len(server.charges) == 3


async def test_a_line_break_stops_a_reply_on_anthropic_too(server, tmp_path):
    server.rules.answer = lambda turns: "yes\nbecause"
    [row] = await run(tmp_path, HAIKU, short(1, stop="\n"))
    assert (row["text"], "stop_sequences" in bodies(server)[0]) == ("yes", False)


async def test_deepseek_ignores_sampling_while_it_thinks_and_that_is_said(server, tmp_path):
    [row] = await run(tmp_path, DEEPSEEK, short(1, temperature=0.5), thinking=True, drop_settings=True)
    assert row["dropped_settings"] == "temperature"


async def test_a_proxy_that_rejects_cache_breakpoints_is_asked_without_them(server, tmp_path):
    server.rules.reject = {"prompt_cache_options"}
    assert {row["dropped_settings"] for row in await run(tmp_path, LUNA, grouped(1, 3))} == {"prompt_cache"}


async def test_extra_fields_pass_through_and_change_the_key(server, tmp_path):
    [plain] = await run(tmp_path, GEMINI, short(1))
    extra = {"generationConfig": {"topK": 5, "thinkingConfig": {"thinkingBudget": 0}}}
    [row] = await run(tmp_path, GEMINI, short(1), extra_body=extra)
    assert bodies(server)[-1]["generationConfig"] == {"maxOutputTokens": 8, **extra["generationConfig"]}
    assert row["key"] != plain["key"]


@pytest.mark.parametrize("name", BATCHING)
async def test_an_extra_field_that_the_provider_rejects_stops_the_run(server, tmp_path, name):
    server.rules.validate, server.rules.reject = False, {"flavour"}
    with pytest.raises(UsageError, match="rejects --extra-body flavour"):
        await run(tmp_path, name, short(200), route="live", concurrency=2, extra_body={"flavour": 1})
    assert len(server.calls) <= 2


async def test_a_missing_flex_tier_stops_a_run_that_asked_for_it_and_is_left_out_of_any_other(server, tmp_path):
    server.rules.reject = {"serviceTier"}
    with pytest.raises(UsageError, match=r"has no flex route.*another --route"):
        await run(tmp_path, GEMINI, short(3), route="flex")
    assert [row["route"] for row in await run(tmp_path, GEMINI, short(3))] == ["batch"] * 3


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        (LUNA, {"extra_body": {"n": 5}}, "cannot set n"),
        (GEMINI, {"extra_body": {"generationConfig": {"maxOutputTokens": 5}}}, "cannot set generationConfig.max"),
        (LUNA, {"extra_body": {"max_completion_tokens": None}}, "cannot set max_completion_tokens"),
        (GEMINI, {"extra_body": {"generationConfig": None}}, "cannot set generationConfig"),
        (LUNA, {"extra_body": {"x": float("nan")}}, "must be JSON"),
        (LUNA, {"base_url": "localhost:8000"}, "http or https"),
        (LUNA, {"base_url": "http://me:secret@localhost/v1"}, "has a login"),
        (LUNA, {"base_url": "http://localhost/v1?key=secret"}, "has a login or a query"),
        (LUNA, {"price": [1, 2]}, "three figures"),
        (LUNA, {"price": [1, -2, 3]}, "three figures"),
        (LUNA, {"rpm": 0}, "rpm must be above 0"),
        (LUNA, {"route": "bach"}, "did you mean 'batch'"),
        (MINI, {"route": "flex"}, "no flex route; use --route live or batch"),
        (DEEPSEEK, {"route": "batch"}, "no batch route; use --route live"),
    ],
)
def test_mistakes_are_refused_before_any_call(name, options, cause):
    with pytest.raises(UsageError, match=cause) as refusal:
        load(name, **options)
    assert "secret" not in str(refusal.value)


def test_only_what_changes_an_answer_is_in_the_identity():
    plain = load(HAIKU).identity
    same = {"route": "live", "rpm": 5, "price": [1, 1, 1], "base_url": "https://API.anthropic.com:443/v1/"}
    assert load(HAIKU, **same).identity == plain
    for options in ({"thinking": True}, {"base_url": "http://localhost:1"}, {"extra_body": {"top_k": 1}}):
        assert load(HAIKU, **options).identity != plain

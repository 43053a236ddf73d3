"""What comes back, when it is not an answer."""

import copy
import socket
import time
from email.utils import formatdate

import pytest
from hosted import (
    BEDROCK,
    DEEPSEEK,
    EVERY_BATCH_API,
    GEMINI,
    HAIKU,
    LUNA,
    PLAIN,
    PRO,
    ROUTED_HAIKU,
    everything_in,
    hosted,
    run,
    short,
    statuses,
    summary_of,
    with_room,
)
from hypothesis import given
from hypothesis import strategies as st
from standin import Canned, StandIn

from fanshot.backends.api.errors import ErrorResponse, seconds_in
from fanshot.engine import RequestError, UsageError
from fanshot.engine.errors import FatalError
from fanshot.engine.hosted.faults import ThrottledError

REPLIES = {
    LUNA: {
        "choices": [{"message": {"content": "1"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 9, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 2}},
    },
    HAIKU: {
        "content": [{"type": "text", "text": "1"}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 7, "cache_read_input_tokens": 2, "output_tokens": 1},
    },
    GEMINI: {
        "candidates": [{"content": {"parts": [{"text": "1"}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 9, "cachedContentTokenCount": 2, "candidatesTokenCount": 1},
    },
    PRO: {
        "object": "response",
        "status": "completed",
        "output": [{"type": "message", "content": [{"type": "output_text", "text": "1"}]}],
        "usage": {"input_tokens": 9, "output_tokens": 1, "input_tokens_details": {"cached_tokens": 2}},
    },
    BEDROCK: {
        "output": {"message": {"content": [{"text": "1"}]}},
        "stopReason": "end_turn",
        "usage": {"inputTokens": 7, "cacheReadInputTokens": 2, "outputTokens": 1},
    },
}
ODD = [None, True, -1, 1.5, 10**30, float("nan"), "", "\ud800", "7", [], [[]], {}, {"a": None}]


def spoiled(document):
    """The document with each of its values in turn replaced by each odd one."""
    yield from ODD
    for at in range(len(document)) if isinstance(document, list) else document if isinstance(document, dict) else ():
        for value in spoiled(document[at]):
            changed = copy.copy(document)
            changed[at] = value
            yield changed


@pytest.mark.parametrize(
    ("name", "status", "error"),
    [
        (LUNA, 429, {"code": "project_spend_limit_exceeded"}),
        (LUNA, 429, {"type": "insufficient_quota"}),
        (HAIKU, 400, {"message": "You have reached your specified API usage limits."}),
        (HAIKU, 429, {"details": {"error_code": "enforced_spend_limit_reached"}}),
        (GEMINI, 429, {"details": [{"violations": [{"quotaId": "RequestsPerDayPerModel"}]}, {"retryDelay": "3s"}]}),
    ],
)
async def test_money_trouble_is_not_retried_whatever_its_status(server, tmp_path, name, status, error):
    server.inject("complete", Canned(status, {"error": error}))
    with pytest.raises(FatalError, match="no credit or quota"):
        await run(tmp_path, name, short(1), route="live")


@pytest.mark.parametrize("name", REPLIES)
def test_no_reply_however_malformed_is_more_than_a_failed_request(server, name):
    backend = hosted(name)
    sound = backend.remote.read(REPLIES[name])
    assert (sound.text, sound.finish_reason, sound.prompt_tokens, sound.cached_tokens) == ("1", "stop", 9, 2)
    failed = 0
    for document in spoiled(REPLIES[name]):
        try:
            reply = backend.remote.read(document)
        except RequestError:
            failed += 1
            continue
        assert (reply.text + reply.finish_reason).encode() is not None
        assert reply.prompt_tokens is None or 0 <= (reply.cached_tokens or 0) <= reply.prompt_tokens < 2**41
        assert reply.output_tokens is None or 0 <= reply.output_tokens < 2**41
    assert failed >= len(ODD)


@pytest.mark.parametrize(
    "fault",
    [
        "blank",
        Canned(200, b"<html>Sign in to the network</html>"),
        Canned(200, b"[" * 100_000),
        Canned(200, {"error": {"code": 502, "message": "Upstream failed"}}),
        Canned(200, {"choices": [{"message": {"content": "Hal"}, "finish_reason": "insufficient_system_resource"}]}),
        Canned(200, b"not gzip", {"content-encoding": "gzip"}),
        Canned(503, b"\xff\xfe", {"retry-after": "soon"}),
    ],
)
async def test_a_malformed_reply_is_asked_again(server, tmp_path, fault):
    server.inject("complete", fault, times=2)
    assert statuses(await run(tmp_path, DEEPSEEK, short(1))) == {"ok": 1}
    assert len(server.calls) == 3


async def test_a_proxys_error_page_in_mid_run_is_tried_again(server, tmp_path):
    for status in (403, 404):
        server.inject("complete", Canned(status, b"<html>No.</html>"), skip=1)
    assert statuses(await run(tmp_path, LUNA, short(4), concurrency=1)) == {"ok": 4}


async def test_a_reply_without_usage_has_no_cost_and_counts_at_its_worst(server, tmp_path):
    server.inject("complete", Canned(200, REPLIES[LUNA] | {"usage": None}))
    [row] = await run(tmp_path, LUNA, short(1))
    assert (row["text"], row["cost_usd"]) == ("1", None)
    assert summary_of(tmp_path)["unconfirmed_usd"] > 0


async def test_a_request_that_always_fails_costs_one_row_and_an_outage_stops_the_run(server, tmp_path):
    server.inject("complete", 500, times=10)
    assert [row["status"] for row in await run(tmp_path / "a", LUNA, short(2), concurrency=1)] == ["error", "ok"]
    server.inject("complete", 500, times=10**6)
    with pytest.raises(FatalError, match="Every call is failing"):
        await run(tmp_path / "b", LUNA, short(500), concurrency=16)
    assert len(server.calls) < 300


async def test_an_address_where_nothing_listens_is_named_at_once(server, tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match=r"Cannot reach http://127\.0\.0\.1"):
            await run(tmp_path, LUNA, short(5), base_url=f"http://127.0.0.1:{reserved.getsockname()[1]}/v1")


async def test_a_missing_key_is_named(server, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(UsageError, match="set ANTHROPIC_API_KEY"):
        await hosted(HAIKU).start()
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-line\nbreak")
    with pytest.raises(UsageError, match="no key has") as refusal:
        await hosted(HAIKU).start()
    assert "sk-line" not in str(refusal.value)


@pytest.mark.quick_cases(name=[LUNA, HAIKU, GEMINI])
@pytest.mark.parametrize("name", EVERY_BATCH_API)
async def test_the_key_stays_out_of_the_log_when_a_batchs_error_echoes_it(server, tmp_path, caplog, name):
    step = "list" if name == ROUTED_HAIKU else "check"
    server.inject(step, Canned(500, f"Oops {server.key}".encode()), times=10, skip=step == "list")
    await run(tmp_path, name, short(2, **with_room(name)), route="batch")
    assert "***" in f"{caplog.text}{everything_in(tmp_path)}"
    assert server.key not in f"{caplog.text}{everything_in(tmp_path)}"


@pytest.mark.parametrize(("name", "route", "step"), [(HAIKU, "live", "complete"), (GEMINI, "batch", "check")])
async def test_a_redirect_to_another_origin_is_not_followed(server, tmp_path, name, route, step):
    with StandIn() as other:
        server.inject(step, Canned(307, b"", {"location": other.url("anthropic") + "/v1/messages"}))
        with pytest.raises(UsageError, match="where the key is not sent"):
            await run(tmp_path, name, short(1), route=route)
    assert not other.calls


async def test_an_upload_address_on_another_origin_is_held_to_ours(server, tmp_path):
    with StandIn() as other:
        server.inject(
            "upload", Canned(200, {}, {"x-goog-upload-url": other.url("gemini") + "/upload/v1beta/files?a=1"})
        )
        with pytest.raises(FatalError, match="not accepted"):
            await run(tmp_path, GEMINI, short(1), route="batch")
    assert not other.calls
    assert {"a": "1"} in [call.query for call in server.calls]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2", 2), ("1500ms", 1.5), ("6m0.5s", 360.5), ("99h", 3600), ("", None), ("-1", None), ("nan", None)],
)
def test_durations(text, seconds):
    assert seconds_in(text) == seconds


@given(st.text(max_size=40) | st.from_regex(r"\A[\d.hms:TZ+-]{1,25}\Z"))
def test_any_hint_is_a_bounded_wait_or_none(text):
    assert 0 <= (seconds_in(text) or 0) <= 3600


@pytest.mark.parametrize(
    ("headers", "error"),
    [
        ({"retry-after-ms": "30000", "retry-after": "1"}, {}),
        ({"retry-after": "30"}, {}),
        ({"retry-after": "date"}, {}),
        ({}, {"details": [{"retryDelay": "30s"}]}),
    ],
)
def test_each_form_of_retry_hint_is_read(headers, error):
    headers = {name: formatdate(time.time() + 30) if value == "date" else value for name, value in headers.items()}
    throttled = hosted(GEMINI).remote.explain(ErrorResponse(429, error, headers))
    assert isinstance(throttled, ThrottledError)
    assert 25 < throttled.wait_seconds <= 30


@pytest.mark.parametrize("status", [401, 403])
async def test_a_denial_of_the_first_row_alone_costs_that_row(server, tmp_path, status):
    server.rules.validate = False
    server.plan.fails = lambda turns: (status, "This input is not allowed.") if "0" in turns[-1][1] else None
    assert statuses(await run(tmp_path, PLAIN, short(5))) == {"error": 1, "ok": 4}

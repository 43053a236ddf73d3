"""Choices on APIs, which show only their likeliest first tokens."""

import math

import pyarrow as pa
import pytest
from hosted import DEEPSEEK, GEMINI, HAIKU, LUNA, MINI, PLAIN, bodies, plan, run, short, statuses
from standin import answer

from fanshot.backends.api.providers.reply_parts import top_tokens
from fanshot.engine import UsageError
from fanshot.engine.study import Row, Study

CHOICES = ["0", "1", "zebra"]


async def scores(item, model):
    reply = await model.complete(item.request)
    return [Row(reply, {"scores": reply.logprobs})]


STUDY = Study("scores", scores, [pa.field("scores", pa.list_(pa.float64()))])


@pytest.mark.parametrize(
    ("name", "route"),
    [
        *((name, route) for name in (LUNA, GEMINI) for route in ("live", "flex", "batch")),
        *((name, "live") for name in (MINI, PLAIN, DEEPSEEK)),
    ],
)
async def test_every_route_scores_by_the_first_token(server, tmp_path, name, route):
    server.rules.gemini_logprobs = True
    items = short(4, choices=CHOICES)
    if route == "batch":  # A later command collects it.
        server.rules.hold = True
        assert statuses(await run(tmp_path, name, items, study=STUDY, route=route, wait=False)) == {"pending": 4}
        server.rules.hold = False
    rows = await run(tmp_path, name, items, study=STUDY, route=route)
    for item, row in zip(items, rows, strict=True):
        label = answer([("user", item.request.messages[0].text)], 1)
        expected = [math.log(0.75 if choice == label else 0.75 / 4) for choice in "01"]
        assert (row["text"], row["route"], row["scores"]) == (label, route, pytest.approx([*expected, -math.inf]))
    assert (len(server.charges), server.violations) == (4, [])
    assert {body.get("generationConfig", body)["temperature"] for body in bodies(server)} == {1}


@pytest.mark.parametrize(
    ("name", "choices", "options", "cause"),
    [
        (HAIKU, CHOICES, {}, "returns no log-probabilities"),
        (LUNA, CHOICES, {"thinking": True}, "leave out --thinking"),
        (DEEPSEEK, ["very good", "bad", "very bad"], {}, "'very good' and 'very bad' apart"),
        (DEEPSEEK, ["cats", "cat"], {}, "'cats' and 'cat' apart"),
    ],
)
async def test_what_cannot_be_scored_stops_the_plan_and_the_run(server, tmp_path, name, choices, options, cause):
    for command in (plan, run):
        with pytest.raises(UsageError, match=cause):
            await command(tmp_path, name, short(2, choices=choices), **options)
    assert not server.calls


async def test_a_tokenizer_decides_which_choices_begin_alike(server, tmp_path, tiny):
    tokenizer = str(tiny() / "tokenizer.json")
    assert (await plan(tmp_path, PLAIN, short(1, choices=[" a", " ab"]), tokenizer=tokenizer)).requests == 1
    with pytest.raises(UsageError, match="apart"):
        await plan(tmp_path, PLAIN, short(1, choices=["negative", "neutral"]), tokenizer=tokenizer)


@pytest.mark.parametrize("route", ["live", "batch"])
@pytest.mark.parametrize("name", [LUNA, GEMINI])
async def test_a_model_that_rejects_logprobs_stops_the_run_unbilled(server, tmp_path, name, route):
    server.rules.reject = {"top_logprobs"}
    with pytest.raises(UsageError, match="rejects log-probabilities"):
        await run(tmp_path, name, short(3, choices=CHOICES), route=route)
    assert not server.charges


async def test_a_server_that_ignores_logprobs_stops_the_run(server, tmp_path):
    server.rules.ignore_logprobs = True
    with pytest.raises(UsageError, match="without log-probabilities"):
        # Under a budget a call waits for the journal, so it cannot overtake the check of earlier replies.
        await run(tmp_path, PLAIN, short(50, choices=CHOICES), concurrency=1, budget_usd=1, price=[1, 0.1, 2])
    assert len(server.charges) < 5


def test_only_readable_figures_are_kept():
    entries = [{"token": "a"}, *({"token": "b", "p": p} for p in (-1, -9999.0, math.nan, "-1", 2)), {"p": -1}, None]
    assert top_tokens(entries, "p") == (("b", -1),)
    assert top_tokens(entries, "p", omitted=0) == (("a", 0), ("b", -1))

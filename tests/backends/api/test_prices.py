from dataclasses import astuple
from datetime import UTC, datetime

import pytest
import tiktoken
from hosted import DEEPSEEK, GEMINI, HAIKU, LUNA, MINI, SMOL, grouped, hosted, plan, run, short, statuses

from fanshot.backends import load
from fanshot.backends.api import prices
from fanshot.engine import UsageError
from fanshot.engine.hosted.pricing import Route
from fanshot.engine.message import Piece

MONDAY, SATURDAY = 21, 26


def december(day, hour, minute=0):
    return datetime(2026, 12, day, hour, minute, tzinfo=UTC)


@pytest.mark.parametrize(
    ("name", "options", "route", "tokens", "rates"),
    [
        (MINI, {}, "batch", 10, (0.075, 0.075, 0.075, 0.3)),
        (LUNA, {}, "flex", 10, (0.05, 0.005, 0.0625, 0.25)),
        (LUNA, {}, "live", 300_000, (0.2, 0.02, 0.25, 0.75)),
        (HAIKU, {}, "live", 10, (0.1, 0.01, 0.125, 0.5)),
        (HAIKU, {}, "batch", 10, (0.05, 0.005, 0.1, 0.25)),
        (GEMINI, {}, "flex", 10, (0.125, 0.0125, 0.125, 0.75)),  # The list would give its standard prices.
        (HAIKU, {"price": [2, 1, 4]}, "batch", 10, (1, 0.5, 2, 2)),
    ],
)
def test_rates(name, options, route, tokens, rates):
    assert astuple(load(name, **options).rates(Route(route), tokens)) == pytest.approx(rates)


@pytest.mark.parametrize(
    ("day", "hour", "usd"),
    [(MONDAY, 2, 0.3), (MONDAY, 5, 0.15), (MONDAY, 9, 0.3), (MONDAY, 10, 0.15), (SATURDAY, 2, 0.15)],
)
def test_deepseek_peaks_on_weekdays_only_and_is_reserved_at_its_peak(day, hour, usd):
    model = load(DEEPSEEK)
    assert model.rates(Route.LIVE, 10, december(day, hour).timestamp()).input == usd
    assert model.max_rates(Route.LIVE, 10).input == 0.3


def test_a_price_comes_from_the_host_at_the_address():
    name = "openai:openai/gpt-oss-20b"
    assert load(name, base_url="https://api.groq.com/openai/v1").rates(Route.LIVE, 10).input > 0
    for local in (name, "openai:gpt-oss-20b"):
        assert load(local, base_url="http://localhost:8000/v1").rates(Route.LIVE, 10) is None


def test_a_retired_model_is_pointed_out():
    assert "retire" in load("deepseek:deepseek-chat").assumptions[-1]


async def test_off_peak_waits_for_the_cheaper_hours(server, tmp_path, monkeypatch, caplog):
    class Clock(datetime):
        time = december(MONDAY, 3, 30)

        @classmethod
        def now(cls, zone):
            return cls.time

    monkeypatch.setattr(prices, "datetime", Clock)
    caplog.set_level("INFO")
    assert hosted(DEEPSEEK, off_peak=True).seconds_until_open() == 30 * 60
    dear, cheap = [(await plan(tmp_path, DEEPSEEK, short(3), off_peak=flag)).quote.chosen for flag in (False, True)]
    assert cheap.high_usd == pytest.approx(dear.high_usd / 2)
    assert statuses(await run(tmp_path, DEEPSEEK, short(3), off_peak=True, wait=False)) == {"pending": 3}
    assert (server.calls, "resume then" in caplog.text) == ([], True)

    times = iter([datetime(2026, 12, MONDAY, 3, 59, 59, 950_000, tzinfo=UTC)] * 12)
    monkeypatch.setattr(Clock, "now", lambda zone: next(times, december(MONDAY, 4)))
    assert statuses(await run(tmp_path, DEEPSEEK, short(3), off_peak=True)) == {"ok": 3}
    assert "; waiting." in caplog.text


async def test_tokens_are_counted_with_a_tokenizer_and_else_called_estimates(server, tmp_path):
    items = grouped(1, 5)
    counted, estimated = [await plan(tmp_path, MINI, items, **options) for options in ({"tokenizer": SMOL}, {})]
    assert (counted.quote.tokens_estimated, estimated.quote.tokens_estimated) == (False, True)
    assert "only estimated" in estimated.quote.assumptions[0]
    await run(tmp_path, MINI, items)
    assert counted.prompt_tokens == pytest.approx(sum(charge.prompt_tokens for charge in server.charges), rel=0.005)


def test_a_models_own_tokenizer_counts_and_bounds_but_shapes_no_prompt(monkeypatch):
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"aa": 256}
    pairs = tiktoken.Encoding("pairs", pat_str=r"\S+|\s", mergeable_ranks=ranks, special_tokens={"<|end|>": 257})
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: pairs)
    model = load(MINI)
    assert model.size((Piece(None, "aa" * 100 + "<|end|>"),), opening=False) == (107, 123)
    assert (model.tokenizer, model.context_limit) == (None, 128_000)
    assert "aa" in load(MINI, tokenizer="o200k_base").tokenizer.vocabulary()


def test_a_bad_tokenizer_file_is_named(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(UsageError, match="Cannot read the tokenizer"):
        load(LUNA, tokenizer=str(tmp_path))

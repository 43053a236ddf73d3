"""Python calls share a model safely, and say what went unanswered."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from scripted import Scripted

from fanshot.backends import load
from fanshot.engine import Engine, Item, Request, Row, Study, UsageError, open_run, run_prompts, run_study


def from_three_threads(model, folder):
    def ask(number):
        prompts = [f"Thread {number}, prompt {each}" for each in range(4)]
        return run_prompts(model, prompts, out=folder / str(number), max_tokens=4, progress=False)

    with ThreadPoolExecutor(3) as pool:
        return [table["status"].to_pylist() for table in pool.map(ask, range(3))]


def test_three_threads_share_a_local_model(tiny, tmp_path):
    assert from_three_threads(load(f"hf:{tiny()}"), tmp_path) == [["ok"] * 4] * 3


def test_no_thread_closes_a_model_that_another_is_using(tmp_path):
    model = Scripted()
    model.delay = 0.05
    assert from_three_threads(model, tmp_path) == [["ok"] * 4] * 3
    assert [event for event in model.events if event in ("start", "close")] == ["start", "close"] * 3


def test_a_model_that_an_open_engine_has_is_refused_until_that_closes(tmp_path):
    model = Scripted()

    async def main():
        async with Engine(tmp_path / "first") as first, Engine(tmp_path / "second") as second:
            first.model(model)
            with pytest.raises(UsageError, match="in use by another call"):
                run_prompts(model, ["a"], out=tmp_path / "run")
            with pytest.raises(UsageError, match="in use by another call"):
                second.model(model)

    asyncio.run(main())
    assert len(run_prompts(model, ["a"], out=tmp_path / "run")) == 1


def test_a_study_that_runs_its_own_model_is_refused_and_does_not_wait_for_itself(tmp_path):
    model = Scripted()

    async def solve(item, completer):
        run_prompts(model, ["a"], out=tmp_path / "inner")
        return [Row(await completer.complete(item.request))]

    with pytest.raises(UsageError, match="in use by another call"):
        run_study(model, Study("nested", solve), [Item("1", Request("a"))], out=tmp_path / "outer")


def test_a_warning_counts_the_rows_with_no_answer(tmp_path, caplog):
    run_prompts(load("scripted:toy"), ["a", "b FAIL", "c FAIL"], out=tmp_path / "run")
    open_run(tmp_path / "run").resume()
    run_prompts(load("scripted:toy"), ["a"], out=tmp_path / "whole")
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert warnings == ["No answer in 2 of 3 rows: 2 error. The first reason: ValueError: asked to fail"] * 2

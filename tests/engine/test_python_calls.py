"""Python calls share a model safely, and say what went unanswered."""

import asyncio
import threading
from functools import partial

import pyarrow as pa
import pytest
from hosted import LUNA
from scripted import Scripted

from fanshot.backends import load
from fanshot.engine import Engine, Item, Request, Row, Study, UsageError, open_run, run_prompts, run_study, threads


def from_three_threads(model, folder):
    def ask(number):
        prompts = [f"Thread {number}, prompt {each}" for each in range(4)]
        return run_prompts(model, prompts, out=folder / str(number), max_tokens=4, progress=False)

    calls = [threads.in_background(partial(ask, number)) for number in range(3)]
    return [call.result(timeout=60)["status"].to_pylist() for call in calls]


def test_a_column_of_results_is_a_list_of_prompts(tmp_path):
    rows = run_prompts(Scripted(), pa.chunked_array([["Hi"], [None]]), out=tmp_path).to_pylist()
    assert [row["status"] for row in rows] == ["ok", "error"]
    assert "it is None" in rows[1]["error"]


def test_three_threads_share_a_local_model(tiny, tmp_path):
    assert from_three_threads(load(f"hf:{tiny()}"), tmp_path) == [["ok"] * 4] * 3


def test_three_threads_share_a_hosted_model(server, tmp_path):
    assert from_three_threads(load(LUNA, route="live"), tmp_path) == [["ok"] * 4] * 3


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


def test_an_interrupt_does_not_wait_for_a_study_that_is_stuck(tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "_UNRESPONSIVE_SECONDS", 0, raising=False)
    released = threading.Event()
    gave_up = threading.Event()

    async def solve(item, completer):
        threads.interrupt()
        if not released.wait(30):
            gave_up.set()
        return []

    with pytest.raises(KeyboardInterrupt):
        run_study(Scripted(), Study("stuck", solve), [Item("1", Request("a"))], out=tmp_path, progress=False)
    released.set()
    assert not gave_up.is_set()


def test_a_prompt_that_is_not_text_costs_its_own_row(tmp_path):
    prompts = ["a", float("nan"), b"\x89PNG", tmp_path / "prompt.txt", "b"]
    table = run_prompts(Scripted(), prompts, out=tmp_path / "run")
    assert table["status"].to_pylist() == ["ok", "error", "error", "error", "ok"]
    assert "prompt 2 is not text" in table["error"][1].as_py()
    with_options = run_prompts(Scripted(), prompts[:3], system="Be brief.", out=tmp_path / "other")
    assert with_options["status"].to_pylist() == ["ok", "error", "error"]


@pytest.mark.parametrize("options", [{}, {"system": "Be brief."}])
def test_a_blank_prompt_in_a_list_costs_its_own_row(tmp_path, options):
    table = run_prompts(Scripted(), ["a", "", " \n"], out=tmp_path, **options)
    assert table["status"].to_pylist() == ["ok", "error", "error"]
    assert "is empty" in table["error"][1].as_py()


def test_a_warning_counts_the_rows_with_no_answer(tmp_path, caplog):
    run_prompts(load("scripted:toy"), ["a", "b FAIL", "c FAIL"], out=tmp_path / "run")
    open_run(tmp_path / "run").resume()
    run_prompts(load("scripted:toy"), ["a"], out=tmp_path / "whole")
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert warnings == ["No answer in 2 of 3 rows: 2 error. The first reason: ValueError: asked to fail"] * 2


@pytest.mark.parametrize("setting", [{"sample": 1}])
@pytest.mark.parametrize(("prompts", "options"), [(["a"], {"system": "Be brief."}), (pa.table({"prompt": ["a"]}), {})])
def test_a_setting_that_needs_a_plain_list_says_so(tmp_path, prompts, options, setting):
    with pytest.raises(UsageError, match="does not go with a table, or with an option such as `system`"):
        run_prompts(Scripted(), prompts, out=tmp_path, **options, **setting)
    table = run_prompts(Scripted(), prompts, out=tmp_path, **options, **dict.fromkeys(setting))
    assert table["status"].to_pylist() == ["ok"]


async def test_mistakes_with_an_engine_are_named(tmp_path):
    async with Engine(tmp_path) as engine:
        model = engine.model(Scripted())
        with pytest.raises(TypeError, match="takes a Request, not 'Hi'"):
            await model.complete("Hi")
        await model.complete(Request("Hi"))
    with pytest.raises(UsageError, match="only an Engine's direct calls"):
        open_run(tmp_path).results()


def test_a_resume_exports_only_if_it_is_given_the_file_again(tiny, tmp_path):
    exported = tmp_path / "rows.csv"
    run_prompts(load(f"hf:{tiny()}"), ["Hi"], out=tmp_path / "run", max_tokens=2, output=exported)
    exported.unlink()
    open_run(tmp_path / "run").resume()
    assert not exported.exists()
    open_run(tmp_path / "run").resume(output=exported)
    assert exported.exists()


def test_a_conversation_that_is_not_in_a_list_of_prompts_is_named(tmp_path):
    with pytest.raises(UsageError, match="in a list of their own"):
        run_prompts(Scripted(), [{"role": "user", "content": "Hi"}], out=tmp_path)

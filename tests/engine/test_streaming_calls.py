"""Rows as they finish, the async call, and weights that stay loaded."""

import asyncio
import os
import subprocess
import sys
import time

import pyarrow as pa
import pytest
from commands import SUPPORT
from hosted import HAIKU, LUNA
from scripted import Scripted

from fanshot import (
    Engine,
    FatalError,
    Item,
    Request,
    Row,
    Study,
    UsageError,
    load,
    open_run,
    run_prompts,
    run_prompts_async,
    run_study,
    stream_prompts,
)

QUIET = {"progress": False, "max_tokens": 2}


def in_order(rows):
    return sorted(rows, key=lambda row: (row["model"], row["id"], row["sample"]))


def test_streamed_rows_are_the_results_whether_new_or_stored(tmp_path):
    frame = pa.table({"id": range(40), "body": [f"Text {n}" for n in range(40)], "note": list(map(str, range(40)))})
    models = [Scripted("a"), Scripted("b")]
    options = {"out": tmp_path, "template": "Rate {body}", "samples": 2, **QUIET}
    run_prompts(models, frame[:15], **options)

    rows = list(stream_prompts(models, frame, **options))
    assert in_order(rows) == in_order(open_run(tmp_path).results().to_pylist())
    assert (len(rows), len(models[0].calls)) == (160, 80)


def test_they_have_derived_columns_failures_and_each_cost_once(server, tmp_path):
    prompts = [Request("Cold?", choices=["Yes", "No"]), "Please FAIL", None]
    rows = in_order(stream_prompts(Scripted(), prompts, out=tmp_path / "a", **QUIET))
    assert rows == open_run(tmp_path / "a").results().to_pylist()
    assert [row["status"] for row in rows] == ["ok", "error", "error"]
    assert sum(rows[0]["probabilities"]) == pytest.approx(1)

    rows = list(stream_prompts(load(LUNA, route="live"), ["Hi"] * 3, out=tmp_path / "b", temperature=0, progress=False))
    assert sorted(row["cost_usd"] > 0 for row in rows) == [False, False, True]


def test_leaving_the_loop_stops_the_run_and_keeps_what_finished(tmp_path):
    model = Scripted()
    for row in stream_prompts(model, ["Hi", "Then HANG"], out=tmp_path, **QUIET):
        assert row["id"] == "1"
        break
    status = open_run(tmp_path).status()
    assert (status["ok"], status["pending"], status["running"]) == (1, 1, False)
    assert model.events[-1] == "close"


def test_a_program_ends_although_a_stream_is_left_open(tmp_path):
    code = (
        "from fanshot import load, stream_prompts\n"
        "rows = stream_prompts(load('scripted:toy'), ['Hi', 'Then HANG'], out='run', progress=False)\n"
        "print(next(rows)['status'])"
    )
    environment = os.environ | {"PYTHONPATH": SUPPORT}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, timeout=60) == b"ok\n"


def test_a_fatal_error_comes_after_the_rows_that_finished(tmp_path):
    rows = stream_prompts(Scripted(), ["Hi", "Then DIE"], out=tmp_path, concurrency=1, **QUIET)
    assert next(rows)["status"] == "ok"
    with pytest.raises(FatalError):
        list(rows)


@pytest.mark.parametrize("keywords", [{"max_token": 3}, {"dry_run": True}])
def test_a_wrong_argument_is_refused_before_the_first_row(keywords, tmp_path):
    with pytest.raises(UsageError):
        stream_prompts(Scripted(), ["Hi"], out=tmp_path, **keywords)


async def test_async_calls_share_a_model_and_give_the_blocking_calls_table(tmp_path):
    model = Scripted()
    calls = [run_prompts_async(model, ["Hi", "Ho"], out=tmp_path / name, **QUIET) for name in "ab"]
    first, second = await asyncio.gather(*calls)
    assert first == second == run_prompts(model, ["Hi", "Ho"], out=tmp_path / "c", **QUIET)

    plan = await run_prompts_async(model, ["Hi"], out=tmp_path / "d", dry_run=True)
    assert plan["models"][0]["requests"] == 1
    with pytest.raises(FatalError):
        await run_prompts_async(model, ["Then DIE"], out=tmp_path / "e", **QUIET)


async def test_cancelling_the_task_stops_the_run_and_keeps_what_finished(tmp_path):
    model = Scripted()
    task = asyncio.create_task(run_prompts_async(model, ["Hi", "Then HANG"], out=tmp_path, concurrency=1, **QUIET))
    async with asyncio.timeout(60):
        while len(model.calls) < 2:
            await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    status = open_run(tmp_path).status()
    assert (status["ok"], status["pending"], status["running"]) == (1, 1, False)


def test_a_study_cannot_await_a_call_with_its_own_model(tmp_path):
    model = Scripted()

    async def solve(item, completer):
        await run_prompts_async(model, ["Hi"], out=tmp_path / "inner")
        return [Row(await completer.complete(item.request))]

    with pytest.raises(UsageError, match="in use"):
        run_study(model, Study("nested", solve), [Item("1", Request("Hi"))], out=tmp_path / "outer")


def test_a_local_model_keeps_its_weights_until_it_is_unloaded(tiny, tmp_path, monkeypatch):
    starts = []

    def counting(model):
        start = model.start
        monkeypatch.setattr(model, "start", lambda: starts.append(model) or start())
        return model

    def ask(model):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        assert run_prompts(model, ["Hi"], out=folder, **QUIET)["status"].to_pylist() == ["ok"]

    async def ask_directly(model):
        async with Engine(tmp_path / "direct") as engine:
            await engine.model(model).complete(Request("Hi", max_tokens=2))

    with counting(load(f"hf:{tiny()}")) as model:
        ask(model)
        ask(model)
        assert len(list(stream_prompts(model, ["Ho"], out=tmp_path / "stream", **QUIET))) == 1
        asyncio.run(run_prompts_async(model, ["Ho"], out=tmp_path / "async", **QUIET))
        assert len(starts) == 1

        model.unload()
        ask(model)
        assert len(starts) == 2
    ask(model)
    assert len(starts) == 3

    with counting(load(f"hf:{tiny()}")) as other:
        ask(other)
    ask(model)
    asyncio.run(ask_directly(model))
    assert starts[3:] == [other, model, model]


def test_a_job_that_a_budget_interrupts_yields_each_row_once(server, tmp_path):
    server.rules.answer = lambda text: "word " * 150
    models = [load(LUNA, route="live"), load(HAIKU, route="batch", poll_seconds=0.05)]
    prompts = [f"q {number}" for number in range(10)]
    rows = stream_prompts(models, prompts, out=tmp_path, max_tokens=200, budget_usd=0.0015, progress=False)
    names = [(row["model"], row["id"]) for row in rows]
    assert (len(names), len(set(names))) == (20, 20)


def test_a_stop_that_comes_after_the_last_row_leaves_the_weights_within_reach(tmp_path):
    model = Scripted()
    model.holds_weights = True
    for number in range(5):
        for _ in stream_prompts(model, [f"Hi {number}"], out=tmp_path, **QUIET):
            time.sleep(0.01 * number)
            break
    model.unload()
    lifetime = [event for event in model.events if event in ("start", "close")]
    assert lifetime == ["start", "close"] * (len(lifetime) // 2)


async def test_a_call_that_waits_for_its_turn_can_be_cancelled(tmp_path):
    model = Scripted()
    first = asyncio.create_task(run_prompts_async(model, ["Then HANG"], out=tmp_path / "first", **QUIET))
    async with asyncio.timeout(60):
        while not model.calls:
            await asyncio.sleep(0.01)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(run_prompts_async(model, ["Hi"], out=tmp_path / "second", **QUIET), 0.1)
    assert not (tmp_path / "second").exists()
    first.cancel()
    await asyncio.gather(first, return_exceptions=True)


def test_a_forked_child_leaves_the_kept_weights_to_its_parent(tmp_path):
    code = (
        "import multiprocessing\n"
        "from fanshot import load, run_prompts\n"
        "model = load('scripted:toy')\n"
        "model.holds_weights = True\n"
        "run_prompts(model, ['Hi'], out='run', progress=False)\n"
        "child = multiprocessing.get_context('fork').Process(target=int, daemon=True)\n"
        "child.start()\n"
        "child.join(30)\n"
        "print(child.exitcode, model.events[-1] == 'close')"
    )
    environment = os.environ | {"PYTHONPATH": SUPPORT}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment) == b"0 False\n"

import asyncio
import json
import os
import signal
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from commands import fanshot, fanshot_json, refusal, wait_until
from hosted import MINI, bodies, hosted
from scripted import Scripted, rows_in

from fanshot.backends import load
from fanshot.engine import Item, Request, Row, Study, UsageError, run_prompts, run_study
from fanshot.engine.api.functions import open_run
from fanshot.engine.reply import Reply


async def twice(item, model):
    reply = await model.complete(item.request)
    return [Row(reply, {"length": len(reply.text)})] * 2


TWICE = Study("flare", twice, [pa.field("length", pa.int64()), pa.field("tag", pa.string())])


async def test_it_works_inside_a_running_loop_and_asks_only_what_is_new(tmp_path):
    prompts = ["a", [{"role": "user", "content": "b"}], Request("c", max_tokens=5)]
    table = run_prompts(backend := Scripted(), prompts, out=tmp_path, max_tokens=1)
    assert table.to_pylist() == rows_in(tmp_path)
    assert [(call.request.messages[0].text, call.request.max_tokens) for call in backend.calls] == [
        ("a", 1),
        ("b", 1),
        ("c", 5),
    ]
    grown = run_prompts([backend := Scripted(), Scripted("other")], ["new", *prompts], out=tmp_path, max_tokens=1)
    assert (len(backend.calls), grown["text"].to_pylist()[1:4]) == (1, table["text"].to_pylist())
    assert grown["model"].to_pylist() == ["toy"] * 4 + ["other"] * 4


def test_an_interrupt_keeps_what_finished_and_the_command_line_resumes(tmp_path):
    backend = load("scripted:toy", max_model_len=600)

    def interrupt():
        wait_until(lambda: len(backend.calls) == 2 and backend.in_flight == 1)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        run_prompts(backend, ["a", "HANG"], out=tmp_path, progress=False)
    assert ([row["status"] for row in rows_in(tmp_path)], backend.events[-1]) == (["ok", "pending"], "close")
    assert fanshot_json("resume", tmp_path, env={"SCRIPTED_MENDED": "1"})["ok"] == 2


def test_a_hosted_model_serves_one_call_after_another(server, tmp_path):
    model = hosted(MINI, route="live", rpm=1200)
    for seed in np.arange(2):
        table = run_prompts(model, map(str, range(25)), out=tmp_path, seed=seed, stop=iter(["so"]))
        assert set(table["status"].to_pylist()) == {"ok"}
    assert [body["stop"] for body in bodies(server)] == [["so"]] * 50


def test_a_study_may_find_no_rows(tmp_path):
    async def nothing(item, model):
        return []

    assert run_study(Scripted(), Study("none", nothing), [Item("a", Request("a"))], out=tmp_path).shape == (0, 20)
    assert fanshot_json("status", tmp_path)["rows"] == 0


def test_the_commands_read_a_study_that_only_its_program_has(tmp_path):
    table = run_study(Scripted(), TWICE, [Item("x", Request("a"), {"tag": "t"})], out=tmp_path)
    assert table.select(["id", "length", "tag"]).to_pylist() == [{"id": "x", "length": 11, "tag": "t"}] * 2
    exported = fanshot("export", tmp_path, "--format", "jsonl").stdout
    assert list(map(json.loads, exported.splitlines())) == table.to_pylist()
    assert "2 ok" in fanshot("status", tmp_path).stdout
    assert "run that program again" in refusal("resume", tmp_path)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda out: run_prompts("hf:name", ["a"], out=out), "pass fanshot.load"),
        (lambda out: run_prompts(object(), ["a"], out=out), "needs `identity`"),
        (lambda out: run_prompts([Scripted()] * 2, ["a"], out=out), "each once"),
        (lambda out: run_prompts(Scripted(), "abc", out=out), "put one prompt in a list"),
        (lambda out: run_prompts(Scripted(), [], out=out), "nothing to ask"),
        (lambda out: run_prompts(Scripted(), [None, float("nan")], out=out), "prompt 1 is not text"),
        (lambda out: run_prompts(Scripted(), ["a"], out=out, max_token=1), "max_token"),
        (lambda out: run_prompts(Scripted(), ["a"], out=out, temperature="hot"), "temperature must be a number"),
        (lambda out: run_study(Scripted(), TWICE, [Item(1, Request("a"))], out=out), "text for its id"),
        (lambda out: run_study(Scripted(), TWICE, [Item("1", Request("a"), {"tag": 1})], out=out), "fits the study's"),
        (lambda out: run_study(Scripted(), Study("s", twice, [pa.field("text", "string")]), [], out=out), "'text'"),
        (lambda out: run_study(Scripted(), Study("s", twice, [pa.field("on", pa.date32())]), [], out=out), "is date32"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tmp_path, call, cause):
    with pytest.raises(UsageError, match=cause):
        call(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_data_frame_is_never_asked_as_its_column_names(tmp_path):
    frame, backend = pd.DataFrame({"prompt": ["a", "b", "c"]}), Scripted()
    for whole in (frame, pa.Table.from_pandas(frame)):
        assert run_prompts(backend, whole, out=tmp_path)["prompt"].to_pylist() == ["a", "b", "c"]
    assert len(run_prompts(backend, frame["prompt"], out=tmp_path)) == len(backend.calls) == 3


def test_equal_prompts_are_separate_draws(tmp_path):
    assert len(set(run_prompts(Scripted(), ["a"] * 5, temperature=1, out=tmp_path)["text"])) == 5


def test_choices_come_back_with_their_probabilities(tmp_path):
    prompts = [Request("a", choices=["Yes", "No", "Maybe"]), "b"]
    scored, plain = run_prompts(Scripted(), prompts, out=tmp_path / "mixed").to_pylist()
    weights = np.exp(scored["logprobs"])
    assert scored["probabilities"] == pytest.approx(weights / weights.sum())
    assert scored["text"] == ["Yes", "No", "Maybe"][weights.argmax()]
    assert (plain["probabilities"], plain["logprobs"]) == (None, None)
    assert open_run(tmp_path / "mixed").results().to_pylist() == [scored, plain]
    assert len(run_prompts(Scripted(), ["a"], out=tmp_path / "all", choices=["x", "y"])["probabilities"][0]) == 2
    assert "probabilities" not in run_prompts(Scripted(), ["a"], out=tmp_path / "none").column_names


@pytest.mark.parametrize("name", ["context_limit", "logprobs", "top_logprobs", "reasoning", "correct", "turn"])
def test_a_column_may_have_any_name_that_the_results_lack(tmp_path, name):
    async def solve(item, model):
        return [Row(await model.complete(item.request), {name: 1})]

    study = Study("named", solve, [pa.field(name, pa.int64())])
    items = [Item("fits", Request("a", max_tokens=1)), Item("long", Request("a b c d", max_tokens=1))]
    table = run_study(Scripted(max_model_len=3), study, items, out=tmp_path)
    assert (table["status"].to_pylist(), table[name].to_pylist()) == (["ok", "context_overflow"], [1, None])
    plan = run_study(Scripted(max_model_len=9), study, items, out=tmp_path, dry_run=True)
    assert plan["models"][0]["finished_items"] == 1
    assert open_run(tmp_path).report().is_file()


def test_a_backend_may_count_in_numpys_numbers(tmp_path):
    class Counting(Scripted):
        async def complete(self, call):
            counts = np.array([3, 2, 1], np.int32)
            return Reply(np.str_("Yes"), "stop", *counts, np.float32(0.5), logprobs=np.log(np.float32([0.5, 0.25])))

    backend = Counting(max_model_len=np.int64(3))
    first, long = run_prompts(backend, ["a", "a b c d"], out=tmp_path, choices=["Yes", "No"]).to_pylist()
    assert [first[name] for name in ("prompt_tokens", "cached_tokens", "output_tokens", "cost_usd")] == [3, 2, 1, 0.5]
    assert (first["probabilities"], long["status"]) == (pytest.approx([2 / 3, 1 / 3]), "context_overflow")


def test_an_interrupt_does_not_wait_for_a_thread_that_is_loading(tmp_path):
    loaded = threading.Event()

    class Slow(Scripted):
        async def start(self):
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.to_thread(lambda: loaded.wait(60) or loaded.set())

    with pytest.raises(KeyboardInterrupt):
        run_prompts(Slow(), ["a"], out=tmp_path)
    assert not loaded.is_set()
    loaded.set()

import asyncio
import shutil
from dataclasses import replace
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scripted import Scripted, essence, items_of, plan_of, rows_in, run_study

from fanshot.engine import Message, Request, UsageError
from fanshot.engine.errors import FatalError
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.store.journal import Journal, Kind
from fanshot.engine.study import ONE_REPLY, Row, Study


async def converse(item, model):
    messages, rows = list(item.request.messages), []
    for turn in range(3):
        reply = await model.complete(Request(messages))
        messages += [Message("assistant", reply.text), Message("user", "Go on.")]
        rows.append(Row(reply, {"turn": turn}))
    return rows


CHAT = Study("chat", converse, [pa.field("turn", pa.int64())])


async def test_rows_come_in_input_order_and_requests_by_prefix(tmp_path):
    prompts = [f"{'ab'[n % 2] * 300} {n}" for n in range(20)]
    backend = Scripted()
    rows = await run_study(tmp_path, ONE_REPLY, items_of(prompts), backend)
    assert [row["id"] for row in rows] == [str(n) for n in range(20)]
    asked = {call.key: call.request.messages[0].text for call in backend.calls}
    assert [asked[row["key"]] for row in rows] == prompts
    assert "".join(text[0] for text in asked.values()) == "a" * 10 + "b" * 10


async def test_the_window_is_bounded_and_the_backend_kept_full(tmp_path):
    open_items, most_open = set(), 0

    async def solve(item, model):
        nonlocal most_open
        open_items.add(item.id)
        most_open = max(most_open, len(open_items))
        rows = await converse(item, model)
        open_items.remove(item.id)
        return rows

    backend = Scripted()
    backend.delay = 0.02
    rows = await run_study(tmp_path, replace(CHAT, solve=solve), items_of(map(str, range(30))), backend, concurrency=3)
    assert (len(rows), most_open, backend.most_in_flight) == (90, 6, 3)


async def test_one_bad_item_costs_one_row_and_is_tried_again(tmp_path, monkeypatch):
    items = items_of(["FAIL", "long " * 10, *map(str, range(98))], max_tokens=1)
    rows = await run_study(tmp_path, ONE_REPLY, items, Scripted(max_model_len=10))
    assert [row["status"] for row in rows] == ["error", "context_overflow", *["ok"] * 98]
    assert (rows[0]["error"], rows[0]["text"], rows[1]["prompt_tokens"]) == ("ValueError: asked to fail", None, 10)

    monkeypatch.setenv("SCRIPTED_MENDED", "1")
    backend = Scripted(max_model_len=11)
    mended = await run_study(tmp_path, ONE_REPLY, items, backend)
    assert {(row["status"], row["error"]) for row in mended} == {("ok", None)}
    assert [call.key for call in backend.calls] == [row["key"] for row in rows[:2]]


@pytest.mark.parametrize("columns", [{"turn": "not a number"}, {"undeclared": 1}])
async def test_a_wrong_value_from_a_study_costs_its_row_alone(tmp_path, columns):
    async def solve(item, model):
        return [Row(await model.complete(item.request), columns if item.id == "0" else {"turn": 1})]

    rows = await run_study(tmp_path, replace(CHAT, solve=solve), items_of("ab"), Scripted())
    assert [row["status"] for row in rows] == ["error", "ok"]


async def test_a_fatal_fault_leaves_results_with_the_rest_pending(tmp_path):
    with pytest.raises(FatalError, match="died"):
        await run_study(tmp_path, ONE_REPLY, items_of(["a", "b", "DIE", "c"]), Scripted(), concurrency=1)
    assert [row["status"] for row in rows_in(tmp_path)] == ["ok", "ok", "pending", "pending"]


async def test_a_stopped_conversation_resumes_where_it_was(tmp_path):
    class Stalling(Scripted):
        async def complete(self, call):
            if len(call.request.messages) == 5:
                run.cancel()
                await asyncio.Event().wait()
            return await super().complete(call)

    run = asyncio.create_task(run_study(tmp_path / "broken", CHAT, items_of("a"), Stalling()))
    with pytest.raises(asyncio.CancelledError):
        await run
    backend = Scripted()
    rows = await run_study(tmp_path / "broken", CHAT, items_of("a"), backend)
    assert [len(call.request.messages) for call in backend.calls] == [5]
    assert rows == await run_study(tmp_path / "whole", CHAT, items_of("a"), Scripted())


async def test_a_damaged_journal_resumes_to_the_same_rows(tmp_path):
    items, rng, asked_again = items_of("abcdef"), Random(0), 0
    whole = await run_study(tmp_path / "whole", CHAT, items, Scripted(), concurrency=1)
    for trial in range(90):
        folder = shutil.copytree(tmp_path / "whole", tmp_path / str(trial))
        [segment] = (folder / "journal").iterdir()
        data = segment.read_bytes()
        at = rng.randrange(len(data))
        flipped = data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :]
        segment.write_bytes([data[:at], data[:at].ljust(len(data), b"\0"), flipped][trial % 3])
        survivors, backend = Journal(folder / "journal"), Scripted()
        assert essence(await run_study(folder, CHAT, items, backend)) == essence(whole)
        assert not any(survivors.has(Kind.REPLY, bytes.fromhex(call.key)) for call in backend.calls)
        asked_again += len(backend.calls)
    assert asked_again


async def test_changed_items_extend_a_run(tmp_path):
    await run_study(tmp_path, ONE_REPLY, items_of("ab"), Scripted())
    for prompts, settings, new in [("bc", {}, 1), ("bc", {"temperature": 1}, 2), ("abc", {}, 0)]:
        backend = Scripted()
        rows = await run_study(tmp_path, ONE_REPLY, items_of(prompts, **settings), backend)
        assert (len(rows), len(backend.calls)) == (len(prompts), new)
    assert len(RunFolder(tmp_path).earlier_results()) == 3
    await run_study(tmp_path, ONE_REPLY, items_of("abcd"), Scripted())
    assert len(RunFolder(tmp_path).earlier_results()) == 3


async def test_a_new_version_of_a_study_scores_again_with_no_model(tmp_path):
    async def solve(item, model):
        return [Row(await model.complete(item.request), {"turn": 7})]

    await run_study(tmp_path, CHAT, items_of("a"), Scripted())
    backend = Scripted()
    [row] = await run_study(tmp_path, replace(CHAT, solve=solve, version=2), items_of("a"), backend)
    assert (row["turn"], backend.events) == (7, [])


async def test_another_study_is_refused(tmp_path):
    rows = await run_study(tmp_path, CHAT, items_of("a"), Scripted())
    with pytest.raises(UsageError, match="belongs to `fanshot chat`"):
        await run_study(tmp_path, ONE_REPLY, items_of("a"), Scripted())
    assert rows_in(tmp_path) == rows


async def test_a_cost_goes_to_the_first_row_and_is_null_when_unknown(tmp_path):
    paid = Scripted()
    paid.cost_usd = 0.5
    for name, backend, costs in [("paid", paid, [0.5, 0.5, 0.0]), ("local", Scripted(), [None] * 3)]:
        assert [
            row["cost_usd"] for row in await run_study(tmp_path / name, ONE_REPLY, items_of("aba"), backend)
        ] == costs


async def test_the_schema_does_not_depend_on_the_values(tmp_path):
    for prompt in ("FAIL", "fine"):
        await run_study(tmp_path / prompt, CHAT, items_of([prompt]), Scripted())
    assert pq.read_schema(tmp_path / "FAIL/results.parquet") == pq.read_schema(tmp_path / "fine/results.parquet")


async def test_a_plan_counts_what_is_left_to_ask(tmp_path):
    shared = "word " * 100
    items = items_of([shared + tail for tail in ("a", "b b", "c", "c", "d " * 50)], max_tokens=5)
    await run_study(tmp_path, ONE_REPLY, items[:1], Scripted())
    backend = Scripted(max_model_len=120)
    plan = await plan_of(tmp_path, ONE_REPLY, items, backend)
    assert (plan.items, plan.finished_items, plan.requests, plan.max_output_tokens) == (5, 1, 2, 10)
    assert (plan.prompt_tokens, plan.prompt_tokens_with_sharing) == (203, 103)
    assert (plan.overflow, plan.context_needed, backend.events) == (["4"], 155, [])


async def test_an_overflow_is_pending_again_once_the_limit_changes(tmp_path):
    items = items_of(["a DIE", "b b"], max_tokens=1)
    await run_study(tmp_path, ONE_REPLY, items, Scripted(max_model_len=2))
    with pytest.raises(FatalError):
        await run_study(tmp_path, ONE_REPLY, items, Scripted(max_model_len=9), concurrency=1)
    assert [row["status"] for row in rows_in(tmp_path)] == ["pending", "pending"]


async def test_a_command_that_cannot_begin_leaves_the_previous_one_standing(tmp_path):
    class Unloadable(Scripted):
        async def start(self):
            raise UsageError("No weights.")

    rows, manifest = (
        await run_study(tmp_path, ONE_REPLY, items_of("ab"), Scripted()),
        (tmp_path / "run.json").read_text(),
    )
    with pytest.raises(UsageError):
        await run_study(tmp_path, ONE_REPLY, items_of("c"), Unloadable("other"))
    assert (rows_in(tmp_path), (tmp_path / "run.json").read_text()) == (rows, manifest)

"""Items that take turns, fork, or build on another model's replies."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest
from hosted import HAIKU, job_of, plan, short
from scripted import Scripted, items_of, rows_in, run_jobs, run_study

from fanshot.engine import Message, Request
from fanshot.engine.backend import ModelSpec
from fanshot.engine.errors import FatalError
from fanshot.engine.items.table import ItemTable
from fanshot.engine.keys import request_key
from fanshot.engine.spec import Job
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.study import Item, Row, Study, fork


async def solve(item, model):
    if "key" in item.data:
        reply = await model.recall(item.data["key"])
        return [Row(await model.complete(Request(f"Judge: {reply.text}", max_tokens=8)))]
    return [Row(await model.complete(item.request))]


JUDGED = Study("judged", solve, placeholder=lambda item, request: f"a reply for {item.id}")


def judge_items(backend, items):
    return [Item(item.id, Request("Judge"), {"key": request_key(backend.identity, item.request)}) for item in items]


def local_job(label, backend, items):
    return Job(ModelSpec(label=label, backend="scripted", arguments={}), backend, ItemTable.build(lambda: items))


async def test_an_item_that_recalls_shares_the_fate_of_the_reply_that_it_needs(tmp_path, monkeypatch):
    items, judge = items_of(["fine", "FAIL", "long " * 50], max_tokens=8), Scripted("judge")

    async def run(solver):
        jobs = [local_job("solver", solver, items), local_job("judge", judge, judge_items(solver, items))]
        jobs[1] = replace(jobs[1], depends_on=["solver"])
        await run_jobs(RunFolder(tmp_path), JUDGED, jobs, {})
        return rows_in(tmp_path)

    rows = await run(Scripted(max_model_len=30))
    assert [row["status"] for row in rows] == ["ok", "error", "context_overflow", "ok", "pending", "context_overflow"]
    monkeypatch.setenv("SCRIPTED_MENDED", "1")
    rows = await run(Scripted())
    assert [row["status"] for row in rows] == ["ok"] * 6
    assert [call.request.messages[0].text for call in judge.calls] == [f"Judge: {row['text']}" for row in rows[:3]]


async def test_a_model_can_judge_its_own_batch_and_is_planned_before_it(tmp_path, server):
    items = short(5)
    solver = job_of(HAIKU, items, route="batch")
    judge = job_of(HAIKU, judge_items(solver.backend, items), route="batch")
    judge = replace(judge, depends_on=[solver.label], model_spec=judge.model_spec.model_copy(update={"label": "judge"}))
    assert (await plan(tmp_path, HAIKU, judge_items(solver.backend, items), study=JUDGED)).requests == 5
    await run_jobs(RunFolder(tmp_path), JUDGED, [solver, judge], {})
    assert [row["status"] for row in rows_in(tmp_path)] == ["ok"] * 10
    assert (len(server.charges), len(server.batches)) == (10, 2)


async def test_a_fork_that_fails_keeps_its_other_replies(tmp_path):
    async def forking(item, model):
        return [Row(reply) for reply in await fork(model, map(Request, ["FAIL", *"abcdefghijk"]))]

    backend = Scripted()
    backend.delay = 0.005
    for _ in range(2):
        [row] = await run_study(tmp_path, Study("forking", forking), items_of(["a"]), backend)
    assert (row["status"], len(backend.calls)) == ("error", 12 + 1)


@pytest.mark.parametrize(("cache_tokens", "turns", "at_once"), [(600, 5, 2), (10, 5, 1), (None, 5, 8), (10, 1, 8)])
async def test_no_more_conversations_run_than_the_cache_holds(tmp_path, cache_tokens, turns, at_once):
    running, most = set(), 0

    async def converse(item, model):
        nonlocal most
        messages = []
        running.add(item.id)
        for _ in range(turns):
            messages.append(Message("user", f"{item.id} " * 30))
            reply = await model.complete(Request(messages, max_tokens=4))
            messages.append(Message("assistant", reply.text))
            most = max(most, len(running))
            await asyncio.sleep(0)
        running.remove(item.id)
        return [Row(reply)]

    backend = Scripted()
    backend.keeps_conversations = True
    backend.cache_tokens = lambda: cache_tokens
    await run_study(tmp_path, Study("chat", converse), items_of(map(str, range(12))), backend)
    assert most == at_once


@pytest.mark.parametrize(
    ("second", "status"), [("FAIL", "error"), ("long " * 50, "context_overflow"), ("DIE", "pending")]
)
async def test_the_rows_of_a_stage_outlast_what_ends_their_item(tmp_path, monkeypatch, second, status):
    async def in_stages(item, model):
        yield [Row(await model.complete(item.request))]
        yield [Row(await model.complete(Request(second, max_tokens=8)))]

    study, items = Study("staged", in_stages), items_of(["first"], max_tokens=8)
    with suppress(FatalError):
        await run_study(tmp_path, study, items, Scripted(max_model_len=30))
    assert [row["status"] for row in rows_in(tmp_path)] == ["ok", status]
    monkeypatch.setenv("SCRIPTED_MENDED", "1")
    rows = await run_study(tmp_path, study, items, backend := Scripted())
    assert ([row["status"] for row in rows], len(backend.calls)) == (["ok", "ok"], 1)

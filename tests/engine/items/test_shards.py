import asyncio
from collections import Counter
from random import Random

import numpy as np
import pytest
from hosted import HAIKU, LUNA, assert_answered_once, grouped, job_of, prefix, run, short
from hypothesis import given
from hypothesis import strategies as st
from scripted import Scripted, Words, items_of, rows_in

from fanshot.engine import Item, Message, Request, UsageError
from fanshot.engine.backend import ModelSpec
from fanshot.engine.items.shards import Shard, assign_shards
from fanshot.engine.items.table import ItemTable
from fanshot.engine.options import RunOptions
from fanshot.engine.runner import Runner
from fanshot.engine.spec import Job, RunSpec
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.study import ONE_REPLY


def split(prompts, count, **settings):
    """Each prompt is its parts."""
    items = items_of([[Message("user", parts)] for parts in prompts], **{"max_tokens": 1, **settings})
    return assign_shards(ItemTable.build(lambda: items), count, Words().encode).tolist()


def test_small_groups_stay_whole_and_a_large_one_evens_out_the_loads():
    sizes = {"a": 600, "b": 200, "c": 150, "d": 50}
    prompts = [("Be brief. ", name, f" {n:03} x y z") for name, size in sizes.items() for n in range(size)]
    Random(0).shuffle(prompts)
    shards = split(prompts, 4)
    homes = Counter(name for name, _ in {(parts[1], shard) for parts, shard in zip(prompts, shards, strict=True)})
    assert homes == {"a": 4, "b": 1, "c": 1, "d": 1}
    assert all(abs(size - 250) <= 2 for size in Counter(shards).values())


def test_tokens_count_and_not_characters():
    long_words = [(name, f" {n:040}") for name in "abc" for n in range(100)]
    many_words = [("d", f" {n} x y z w") for n in range(100)]
    loads = np.bincount(split(long_words + many_words, 2), [2] * 300 + [6] * 100)  # With the one of output.
    assert loads == pytest.approx([600, 600], abs=12)


def test_the_draws_of_one_prompt_are_divided():
    items = [Item("a", Request(prefix(0), sample=n)) for n in range(90)]
    assert np.bincount(assign_shards(ItemTable.build(lambda: items), 3, None)).tolist() == [30, 30, 30]


@given(
    st.lists(st.lists(st.sampled_from(["", "a ", "b c "]), min_size=1, max_size=4).map(tuple), min_size=1),
    st.integers(1, 9),
)
def test_equal_prompts_meet_in_one_shard(prompts, count):
    shards = split(prompts, count)
    assert set(shards) <= set(range(count))
    assert len(set(zip(prompts, shards, strict=True))) == len(set(prompts))


def test_stored_items_split_as_fresh_ones_do(tmp_path):
    items = [
        Item(str(n), Request(f"{prefix(n % 3, 100)}{n % 7}", max_tokens=9 - n % 5, seed=n % 4)) for n in range(200)
    ]
    folder, fresh = RunFolder(tmp_path), ItemTable.build(lambda: items)
    assert (
        assign_shards(folder.read_items(folder.write_items(fresh)), 7, None).tolist()
        == assign_shards(fresh, 7, None).tolist()
    )


@pytest.mark.parametrize("text", ["4/4", "1", "-1/2", "0/0", "a/b", "1/2/3", "0/10001", "/4"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(UsageError, match="takes I/N"):
        Shard.parse(text)


async def shard_of(folder, job, shard, *, wait=True, budget_usd=None):
    spec = RunSpec(RunFolder(folder), ONE_REPLY, [job], {}, RunOptions(budget_usd=budget_usd, shard=shard, wait=wait))
    [journal] = await Runner().run([spec])
    return spec.shard_is_complete(journal)


def scripted(prompts):
    model_spec = ModelSpec(label="toy", backend="scripted", arguments={})
    return Job(model_spec, Scripted(), ItemTable.build(lambda: items_of(prompts)))


async def test_while_a_shard_lives_only_its_siblings_may_join(tmp_path, monkeypatch):
    monkeypatch.setattr("fanshot.engine.store.locks._PATIENCE_SECONDS", 0.01)
    prompts = ["a HANG", "b"]
    hanging = asyncio.create_task(shard_of(tmp_path, job := scripted(prompts), "0/2"))
    while not job.backend.calls:
        await asyncio.sleep(0.01)
    for other in ("0/2", "1/3", None):
        with pytest.raises(UsageError, match="as shard 0/2"):
            await shard_of(tmp_path, scripted(prompts), other)
    with pytest.raises(UsageError, match="other items or models"):
        await shard_of(tmp_path, scripted([*prompts, "c"]), "1/2")
    assert await shard_of(tmp_path, scripted(prompts), "1/2")
    assert [row["status"] for row in rows_in(tmp_path)] == ["pending", "ok"]
    hanging.cancel()
    await asyncio.wait([hanging])
    assert [row["status"] for row in rows_in(tmp_path)] == ["pending", "ok"]
    async with RunFolder(tmp_path).opened():
        with pytest.raises(UsageError, match="Another process"):
            await shard_of(tmp_path, scripted(prompts), "1/2")


@pytest.mark.parametrize(("name", "route"), [(LUNA, "live"), (LUNA, "batch"), (HAIKU, "batch")])
async def test_hosted_shards_pay_once(server, tmp_path, name, route):
    items = grouped(2, 6)
    items += [Item(f"again {item.id}", item.request) for item in items]
    shards = (shard_of(tmp_path, job_of(name, items, route=route), f"{index}/3") for index in range(3))
    assert await asyncio.gather(*shards) == [True] * 3
    assert_answered_once(tmp_path, server, items)


async def test_open_batches_hold_their_split(server, tmp_path):
    items, server.rules.hold = short(12), True
    for shard in ("0/2", "1/2", "0/2"):
        assert not await shard_of(tmp_path, job_of(LUNA, items, route="batch"), shard, wait=False)
    assert [len(batch.bodies) for batch in server.batches] == [6, 6]
    for shard, asked in [("0/3", items), ("0/2", short(20))]:
        with pytest.raises(UsageError, match="batches open from before this split"):
            await shard_of(tmp_path, job_of(LUNA, asked, route="batch"), shard)
    server.rules.hold = False
    await run(tmp_path, LUNA, items, route="batch")
    assert_answered_once(tmp_path, server, items)


async def test_a_budget_is_refused_whether_given_or_recorded(server, tmp_path):
    await run(tmp_path, LUNA, short(1), budget_usd=1)
    for budget_usd in (None, 2):
        with pytest.raises(UsageError, match="cannot keep a budget"):
            await shard_of(tmp_path, job_of(LUNA, short(5)), "0/2", budget_usd=budget_usd)
    assert len(server.charges) == 1


async def test_a_shard_waits_while_its_sibling_fills_the_providers_queue(server, tmp_path):
    name, items, server.rules.hold = HAIKU, short(40), True
    await shard_of(tmp_path, job_of(name, items, route="batch"), "0/2", wait=False)
    server.rules.queue_tokens = server.batches[0].tokens + 1
    waiting = asyncio.create_task(shard_of(tmp_path, job_of(name, items, route="batch"), "1/2"))
    while len([call for call in server.calls if call.step == "create"]) < 80:  # More than would end a lone run.
        assert not (await asyncio.wait([waiting], timeout=0.02))[0]
    server.rules.hold = False
    assert await waiting
    assert await shard_of(tmp_path, job_of(name, items, route="batch"), "0/2")
    assert_answered_once(tmp_path, server, items)


async def test_a_shard_that_changes_the_command_says_so(tmp_path, caplog):
    await shard_of(tmp_path, scripted("ab"), "0/2")
    await shard_of(tmp_path, scripted("ab"), "1/2")
    assert not caplog.text
    await shard_of(tmp_path, scripted("cd"), "1/2")
    assert "every shard must run its command" in caplog.text


async def test_a_shard_does_not_write_again_what_a_sibling_has_written(tmp_path):
    await shard_of(tmp_path, scripted("ab"), "1/2")
    written = (tmp_path / "results.parquet").stat().st_ino
    async with RunFolder(tmp_path).opened(Shard(0, 2)):
        await shard_of(tmp_path, scripted("ab"), "1/2")
        assert (tmp_path / "results.parquet").stat().st_ino == written
    async with RunFolder(tmp_path).opened(Shard(1, 2)):
        await shard_of(tmp_path, scripted("ab"), "0/2")
    assert [row["status"] for row in rows_in(tmp_path)] == ["ok", "ok"]

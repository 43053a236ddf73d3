import itertools
import os
import shutil
from pathlib import Path

import pytest
from scripted import Scripted, essence, items_of, run_study

from fanshot.engine import open_run
from fanshot.engine.backend import ModelSpec
from fanshot.engine.engine import Engine
from fanshot.engine.hosted.budget import read_spending
from fanshot.engine.items.shards import Shard
from fanshot.engine.items.table import ItemTable
from fanshot.engine.options import RunOptions
from fanshot.engine.spec import Job, RunSpec
from fanshot.engine.store import compaction
from fanshot.engine.store.compaction import compact
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.store.frames import scan_frames
from fanshot.engine.store.journal import Journal, Kind
from fanshot.engine.study import ONE_REPLY

SEGMENTS = compaction.MAX_SEGMENTS + 1


async def scatter(folder):
    """Each segment adds a reply, and revises the one batch."""
    for number in range(SEGMENTS):
        journal = Journal(folder)
        await journal.put(Kind.REPLY, number.to_bytes(32), {"text": str(number), "cost_usd": 1.0})
        await journal.put(Kind.BATCH, bytes(32), {"batch": str(number)})
        await journal.close()


def assert_whole(journal):
    assert sorted(int(reply["text"]) for reply in journal.latest(Kind.REPLY)) == list(range(SEGMENTS))
    assert journal.get(Kind.BATCH, bytes(32))["batch"] == str(SEGMENTS - 1)
    assert read_spending(journal, []).spent_usd == SEGMENTS


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
async def test_a_crash_or_a_full_disk_at_any_step_loses_and_doubles_nothing(tmp_path, monkeypatch, fault):
    await scatter(tmp_path / "before")
    for step in itertools.count():
        folder, steps = shutil.copytree(tmp_path / "before", tmp_path / str(step)), itertools.count()

        def failing(function, steps=steps, step=step):
            def call(*arguments, **options):
                if next(steps) >= step:  # Nothing works afterwards, as nothing would clean up after a kill.
                    raise fault
                return function(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for owner, name in [(os, "fsync"), (os, "utime"), (Path, "replace"), (Path, "unlink")]:
                patch.setattr(owner, name, failing(getattr(owner, name)))
            try:
                compact(Journal(folder))
            except KeyboardInterrupt:
                assert fault is KeyboardInterrupt
        assert_whole(journal := Journal(folder))
        compact(journal)
        assert_whole(Journal(folder))
        assert not list(folder.glob(".*"))
        if next(steps) <= step:
            break
    assert step > SEGMENTS
    assert len(list(folder.iterdir())) == 1


async def test_a_reader_outlives_a_compaction_and_later_records_still_count(tmp_path):
    await scatter(tmp_path)
    one, other = Journal(tmp_path), Journal(tmp_path)
    compact(Journal(tmp_path))
    assert one.get(Kind.REPLY, bytes(32))["text"] == "0"
    assert_whole(other)
    await one.put(Kind.BATCH, bytes(32), {"batch": "later"})
    await one.close()
    assert Journal(tmp_path).get(Kind.BATCH, bytes(32))["batch"] == "later"


async def test_nothing_is_removed_if_a_record_no_longer_reads(tmp_path, caplog):
    await scatter(tmp_path)
    journal, before = Journal(tmp_path), sorted(tmp_path.iterdir())
    before[3].write_bytes(bytes(before[3].stat().st_size))
    compact(journal)
    assert sorted(tmp_path.iterdir()) == before
    assert "was not compacted" in caplog.text


async def test_it_waits_for_the_last_shard(tmp_path):
    job = Job(ModelSpec(label="toy", backend="", arguments={}), Scripted(), ItemTable.build(lambda: items_of("a")))
    spec = RunSpec(RunFolder(tmp_path), ONE_REPLY, [job], options=RunOptions(shard="0/2"))
    async with Engine.for_run(spec, {}):
        await scatter(tmp_path / "journal")
        async with (other := RunFolder(tmp_path)).opened(Shard(1, 2)) as journal:
            await other.compact(journal)
        assert len(list(tmp_path.glob("journal/*"))) == SEGMENTS
    assert len(list(tmp_path.glob("journal/*"))) == 1
    assert_whole(Journal(tmp_path / "journal"))


async def test_a_slow_runs_sparse_frames_are_filled_as_it_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "_MAX_SPARSE_FRAMES", 20)
    items = items_of(map(str, range(50)))
    rows = await run_study(tmp_path, ONE_REPLY, items, Scripted(), concurrency=1)
    [segment] = tmp_path.glob("journal/*")
    assert [len(batch) for _, _, batch in scan_frames(segment)] == [50, 50]
    assert open_run(tmp_path).status()["results"]
    assert essence(await run_study(tmp_path, ONE_REPLY, items, again := Scripted())) == essence(rows)
    assert not again.events

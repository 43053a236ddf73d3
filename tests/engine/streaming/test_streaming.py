"""Where batches and buffers end changes nothing."""

import json
import tracemalloc
from random import Random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import Scripted, Words, items_of, rows_in, run_jobs

from fanshot.engine import Message, Request, UsageError
from fanshot.engine.backend import ModelSpec
from fanshot.engine.hosted.batch.spool import Spool
from fanshot.engine.hosted.prepared import PreparedRequest
from fanshot.engine.hosted.prompts import Prefix, Prompt
from fanshot.engine.items.shards import assign_shards
from fanshot.engine.items.table import ItemTable
from fanshot.engine.spec import Job
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.streaming import scratch, tables
from fanshot.engine.streaming.tables import Cursor, StreamedTable
from fanshot.engine.study import ONE_REPLY
from fanshot.engine.tasks.prompts.table import PromptTable


def shrink(monkeypatch):
    monkeypatch.setattr(scratch, "BUFFER_BYTES", 700)
    monkeypatch.setattr(tables, "BATCH_BYTES", 500)


def read(path, rows, **options):
    path.write_text("\n".join(map(json.dumps, rows)))
    return PromptTable(path, **options).read()


async def run(folder, items):
    job = Job(ModelSpec(label="toy", backend="scripted", arguments={}), Scripted(), items)
    await run_jobs(RunFolder(folder), ONE_REPLY, [job], {})
    return rows_in(folder)


@given(st.lists(st.integers(0, 9)))
def test_a_cursor_takes_any_rows(rows):
    batches = [pa.record_batch({"n": pa.array(range(*ends), pa.int64())}) for ends in [(0, 3), (3, 3), (3, 4), (4, 10)]]
    taken = Cursor(StreamedTable(batches[0].schema, lambda: batches)).take(np.array(rows, np.intp))
    assert [n for batch in taken for n in batch["n"].to_pylist()] == rows


def test_a_long_row_that_repeats_is_taken_a_few_times_a_batch():
    batch = pa.record_batch({"text": ["x" * (tables.BATCH_BYTES // 3)]})
    taken = StreamedTable(batch.schema, lambda: [batch]).take(np.zeros(9, np.intp))
    assert [len(part) for part in taken.batches()] == [2, 2, 2, 2, 1]


def test_prefixes_and_shards_are_the_same_from_disk(tmp_path, monkeypatch):
    rng = Random(0)
    parts = ["".join(rng.choices("ab é文😀\n", k=length)) for length in (1, 31, 33, 90, 199, 201, 400)]
    items = items_of("".join(rng.choices(parts, k=rng.randint(1, 5))) for _ in range(300))

    def found(table):
        return [item.request.spans for item in table.read(range(300))], assign_shards(table, 5, Words().encode).tolist()

    with monkeypatch.context() as patch:
        patch.setattr("fanshot.engine.items.prefixes._MAX_EDGE_CHARS_IN_MEMORY", 10_000)
        in_memory = found(ItemTable.build(lambda: items))
    assert max(map(len, in_memory[0])) > 2
    shrink(monkeypatch)
    folder, table = RunFolder(tmp_path), ItemTable.build(lambda: items)
    assert found(table) == found(folder.read_items(folder.write_items(table))) == in_memory


async def test_carried_cells_stay_with_their_rows_and_the_last_row_decides_a_type(tmp_path, monkeypatch):
    shrink(monkeypatch)
    rows = [{"prompt": f"group {n % 3} " * 40 + str(n), "whole": n, "share": n, "mixed": n} for n in range(40)]
    rows.append({"prompt": "last", "share": 0.5, "mixed": "many", "late": True})
    results = await run(tmp_path / "run", read(tmp_path / "in", rows, settings={"samples": 3}))
    wanted = [
        (row["prompt"], row.get("whole"), float(row["share"]), str(row["mixed"]), row.get("late")) for row in rows
    ]
    found = [tuple(row[name] for name in ("prompt", "whole", "share", "mixed", "late")) for row in results]
    assert repr(found) == repr([row for row in wanted for _ in range(3)])


async def test_reordered_rows_displace_no_results_and_a_changed_cell_does(tmp_path, monkeypatch):
    shrink(monkeypatch)
    folder, rows = RunFolder(tmp_path / "run"), [{"id": n, "prompt": f"p{n}", "note": f"{n:099}"} for n in range(30)]
    await run(folder.path, read(tmp_path / "in", rows))
    await run(folder.path, read(tmp_path / "in", rows[::-1]))
    assert not folder.earlier_results()
    rows[17]["note"] = "changed"
    await run(folder.path, read(tmp_path / "in", rows))
    assert len(folder.earlier_results()) == 1


def test_stored_items_are_read_only_as_far_as_the_ids_that_are_wanted(tmp_path, monkeypatch):
    shrink(monkeypatch)
    folder, items = RunFolder(tmp_path), items_of(f"{number} " * 30 for number in range(100))
    head = folder.read_items(folder.write_items(ItemTable.build(lambda: items)), ["40", "3"])
    assert 40 < len(head) < 60
    assert list(head.read(range(len(head)))) == items[: len(head)]


def test_items_that_are_damaged_after_they_were_opened_are_not_read(tmp_path):
    folder = RunFolder(tmp_path)
    stored = folder.read_items(folder.write_items(ItemTable.build(lambda: items_of("ab"))))
    stored.stored_at.write_bytes(stored.stored_at.read_bytes().replace(b"PAR1", b"PAR2", 1))
    with pytest.raises(UsageError, match="damaged"):
        next(stored.read([0]))


def test_requests_that_wait_for_a_batch_keep_their_prefixes_on_disk(tmp_path, monkeypatch):
    shrink(monkeypatch)

    def request(number):
        return Request([Message("user", (f"{number:050000}", "Why?"))])

    spool = Spool(tmp_path)
    waiting = [PreparedRequest(str(n), Prompt((Prefix(str(n), 1, 1, 1),), 2, 2), (), 1) for n in range(100)]
    tracemalloc.start()
    try:
        for number, outgoing in enumerate(waiting):
            spool.add(request(number), outgoing)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 100 * 5000
    assert spool.read(waiting[7]) == request(7)

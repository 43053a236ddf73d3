"""Memory does not follow the length of the input."""

import json
import os
import resource
import subprocess
import sys
from random import Random

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from commands import SUPPORT, fanshot, write_prompts
from scripted import Scripted

from fanshot.engine import Reply, run_prompts
from fanshot.engine.streaming.tables import BATCH_BYTES, open_parquet, parquet_batches

ROW_CHARS = 60_000
MODEL = ["--model", "sleeper:0", "--concurrency", "8", "--out", "run"]
TEMPLATE = ["--template", "Sum up: {text}"]
COMMANDS = {
    "samples": [["run", "in.jsonl", "--samples", "2", *MODEL]],
    "parquet": [["run", "in.parquet", *TEMPLATE, *MODEL]],
    "classify": [["classify", "--examples", "examples.csv", "--inputs", "in.csv", *MODEL, "--dry-run"]],
    "resume": [
        ["run", "in.csv", *TEMPLATE, *MODEL, "--shard", "0/2"],
        ["resume", "run", "--concurrency", "8"],
        ["status", "run"],
        ["export", "run", "--out", "out.parquet"],
    ],
}


def long_rows(count):
    return [Random(number).randbytes(ROW_CHARS // 2).hex() for number in range(count)]


def peak_bytes(folder, commands, count):
    folder.mkdir()
    table = pa.table({"text": (rows := long_rows(count))})
    writers = {
        "in.jsonl": lambda path: write_prompts(path, rows),
        "in.csv": lambda path: pyarrow.csv.write_csv(table, path),
        "in.parquet": lambda path: pq.write_table(table, path, write_batch_size=16),
        "examples.csv": lambda path: path.write_text("text,label\ngood,yes\nbad,no\n"),
    }
    for name in writers.keys() & set(commands[0]):
        writers[name](folder / name)
    printed = subprocess.check_output(
        [sys.executable, f"{SUPPORT}/peak.py", json.dumps(commands)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": SUPPORT},
    )
    return int(printed.split()[-1])


@pytest.mark.quick_cases(name=["parquet"])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_long_row_adds_far_less_memory_than_its_length(tmp_path, name):
    """The smaller input already fills every buffer. Holding the text even once would exceed the limit."""
    few, many = (peak_bytes(tmp_path / str(count), COMMANDS[name], count) for count in (300, 900))
    assert (many - few) / 600 < 0.75 * ROW_CHARS


@pytest.mark.parametrize("kind", [pa.string(), pa.dictionary(pa.int32(), pa.string())], ids=str)
def test_long_cells_that_repeat_are_decoded_a_few_at_a_time(tmp_path, kind):
    pq.write_table(pa.table({"text": pa.array(long_rows(3) * 400, kind)}), tmp_path / "in.parquet")
    with (tmp_path / "in.parquet").open("rb") as file:
        rows = [len(batch) for batch in parquet_batches(open_parquet(file))]
    assert (sum(rows), max(rows) * ROW_CHARS <= BATCH_BYTES) == (1200, True)


def test_long_replies_are_written_a_few_at_a_time(tmp_path):
    class Wordy(Scripted):
        async def complete(self, call):
            return Reply(text="a" * ROW_CHARS, finish_reason="stop")

    run_prompts(Wordy(), map(str, range(300)), out=tmp_path, progress=False)
    groups = pq.read_metadata(tmp_path / "results.parquet")
    rows = [groups.row_group(number).num_rows for number in range(groups.num_row_groups)]
    assert (sum(rows), (max(rows) - 1) * ROW_CHARS <= BATCH_BYTES) == (300, True)


def test_a_dry_run_leaves_no_scratch_file_and_a_full_disk_names_the_remedy(tmp_path):
    prompts, scratch = write_prompts(tmp_path / "in.jsonl", long_rows(200)), tmp_path / "scratch"
    scratch.mkdir()
    command, options = ["run", prompts, *MODEL, "--dry-run"], {"cwd": tmp_path, "env": {"TMPDIR": str(scratch)}}
    fanshot(*command, **options)
    full = fanshot(
        *command, **options, code=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)
    )
    assert " ".join(full.stderr.split()).endswith("(File too large); set TMPDIR to a folder with room.")
    assert "Traceback" not in full.stderr
    assert set(tmp_path.rglob("*")) == {prompts, scratch}

"""No command makes results disappear."""

import shutil

import pyarrow.parquet as pq
import pytest
from commands import fanshot, fanshot_json, invoke, write_prompts
from scripted import essence, rows_in

from fanshot.engine import UsageError

TOY = ["--model", "scripted:toy"]


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """Gives the keys that the model was asked for since it was last called."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCRIPTED_LOG", str(log := tmp_path / "log"))

    def asked():
        keys = [event for event in log.read_text().split() if len(event) == 64]
        log.write_text("")
        return keys

    return asked


@pytest.fixture
def folder(tmp_path, asked):
    invoke("run", write_prompts(tmp_path / "data.jsonl", "abc"), *TOY, "--samples", 2)
    assert len(asked()) == 6
    return tmp_path / "runs/data"


@pytest.mark.parametrize("change", ["file", "template", "model"])
def test_another_command_leaves_the_earlier_results_as_a_table(folder, tmp_path, change):
    before, other = rows_in(folder), tmp_path / "b"
    other.mkdir()
    file = write_prompts(other / "data.jsonl", "xyz") if change == "file" else "data.jsonl"
    more = {"file": TOY, "template": [*TOY, "--template", "Say {prompt}"], "model": ["--model", "scripted:other"]}
    summary = fanshot_json("run", file, *more[change], "--samples", 2)
    [earlier] = summary["earlier_results"]
    assert pq.read_table(earlier).to_pylist() == before != rows_in(folder)
    assert earlier in fanshot("status", "runs/data").stdout


@pytest.mark.parametrize("second", ["prompt,gold,note\nhi,neg,sure", "prompt,gold\nhi,pos"])
def test_the_inputs_own_columns_are_kept_too(tmp_path, asked, second):
    for table in ("prompt,gold,note\nhi,pos,sure", second):
        (tmp_path / "data.csv").write_text(table)
        invoke("run", "data.csv", *TOY)
    [earlier] = tmp_path.glob("runs/data/earlier/*")
    assert pq.read_table(earlier, columns=["gold", "note"]).to_pylist() == [{"gold": "pos", "note": "sure"}]


def test_repeating_or_extending_a_command_keeps_no_copy(folder, tmp_path):
    invoke("run", "data.jsonl", *TOY, "--samples", 2)
    invoke("run", write_prompts(tmp_path / "data.jsonl", "abcd"), *TOY, "--samples", 3)
    assert not (folder / "earlier").exists()


def test_a_folder_without_its_journal_loses_nothing(folder, tmp_path, asked):
    before = rows_in(folder)
    shutil.rmtree(folder / "journal")
    assert fanshot_json("status", folder)["ok"] == 6
    invoke("export", folder, "--out", "copy.parquet")
    assert invoke("resume", folder) == 0
    assert rows_in(folder) == before == pq.read_table("copy.parquet").to_pylist()
    invoke("run", write_prompts(tmp_path / "data.jsonl", "cbad"), *TOY, "--samples", 2)
    assert len(asked()) == 2


def test_a_folder_without_part_of_its_journal_keeps_the_table(folder, tmp_path):
    invoke("run", write_prompts(tmp_path / "data.jsonl", "abcd"), *TOY, "--samples", 2)
    before = rows_in(folder)
    max(folder.glob("journal/*.journal")).unlink()
    fanshot("resume", folder, env={"SCRIPTED_LIFE": "0"}, code=3)
    tables = [pq.read_table(path).to_pylist() for path in folder.glob("**/results*.parquet")]
    assert before in tables


def test_a_folder_without_run_json_serves_the_repeated_command(folder, asked):
    before = essence(rows_in(folder))
    (folder / "run.json").unlink()
    assert invoke("run", "data.jsonl", *TOY, "--samples", 2) == 0
    assert (essence(rows_in(folder)), asked()) == (before, [])


@pytest.mark.parametrize("name", ["times.jsonl", "report/index.html", "earlier/results-001.parquet", "codes/ada.json"])
def test_an_export_never_writes_among_a_runs_files(folder, name):
    with pytest.raises(UsageError, match="is part of the run"):
        invoke("export", folder, "--out", folder / name, "--format", "csv", "--overwrite")
    assert invoke("export", folder, "--out", folder / "mine.csv") == 0


def test_a_run_with_no_answer_exits_2(tmp_path):
    command = ["run", tmp_path / "in.jsonl", *TOY, "--max-model-len", 10, "--out", tmp_path / "run"]
    write_prompts(command[1], ["word " * 20, "word " * 30])
    assert "No row could be answered" in fanshot(*command, code=2).stdout
    write_prompts(command[1], ["word " * 20, "word"])
    assert fanshot_json(*command)["context_overflow"] == 1

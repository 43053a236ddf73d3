"""All that the command line does with a run folder, from Python."""

import csv
import io
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from commands import fanshot, fanshot_json, write_prompts
from hosted import LUNA, hosted
from scripted import Scripted, essence, rows_in

from fanshot.backends import load
from fanshot.engine import BudgetError, Engine, Request, UsageError, classify, open_run, run_prompts, run_study
from fanshot.engine.store.frames import scan_frames

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def unfinished(tmp_path):
    prompts = write_prompts(tmp_path / "in.jsonl", ["a", "FAIL", "=1+1"])
    fanshot("run", prompts, "--model", "scripted:toy", "--out", tmp_path / "run", code=3)
    return open_run(tmp_path / "run")


def test_status_and_plan_are_what_the_commands_print(unfinished):
    assert unfinished.status() == fanshot_json("status", unfinished.path)
    plan = unfinished.resume(dry_run=True)
    assert plan == fanshot_json("resume", unfinished.path, "--dry-run")
    assert (plan["models"][0]["requests"], unfinished.status()["error"]) == (1, 1)


def test_resume_asks_only_what_is_left(unfinished, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRIPTED_MENDED", "1")
    monkeypatch.setenv("SCRIPTED_LOG", str(log := tmp_path / "log"))
    table = unfinished.resume(progress=False, concurrency=1, max_model_len=9000)
    assert table["status"].to_pylist() == ["ok"] * 3
    assert log.read_text().split() == ["start", table["key"][1].as_py(), "close"]
    assert (unfinished.status()["complete"], unfinished.results()) == (True, table)


def test_resume_refuses_an_option_that_changes_answers(unfinished):
    with pytest.raises(UsageError, match="--thinking does not apply"):
        unfinished.resume(thinking=True)


def test_results_need_no_results_file(unfinished):
    rows = rows_in(unfinished.path)
    (unfinished.path / "results.parquet").unlink()
    assert (unfinished.results().to_pylist(), unfinished.status()["results"]) == (rows, None)


def test_export_writes_a_file_or_a_stream_and_replaces_nothing(unfinished, tmp_path):
    unfinished.export(str(file := tmp_path / "out.csv"))
    with file.open(encoding="utf-8-sig") as text:
        assert [row["prompt"] for row in csv.DictReader(text)] == ["a", "FAIL", "'=1+1"]
    with pytest.raises(UsageError, match="exists"):
        unfinished.export(file, format="jsonl")
    unfinished.export(stream := io.BytesIO(), format="jsonl")
    assert [json.loads(line)["id"] for line in stream.getvalue().splitlines()] == ["p0", "p1", "p2"]


def test_report_returns_its_page(unfinished, tmp_path):
    assert unfinished.report() == unfinished.path / "report/index.html"
    assert "answered 2 of 3" in unfinished.report(out=str(tmp_path / "elsewhere")).read_text()


def test_a_budget_is_raised_and_batches_are_left_and_cancelled(server, tmp_path):
    with pytest.raises(BudgetError):
        run_prompts(hosted(LUNA, route="live"), ["a"], out=tmp_path / "poor", budget_usd=1e-9)
    assert open_run(tmp_path / "poor").resume(budget_usd=5)["status"].to_pylist() == ["ok"]

    server.rules.hold = True
    table = run_prompts(hosted(LUNA, route="batch"), ["a", "b"], out=tmp_path / "left", wait=False)
    run = open_run(tmp_path / "left")
    assert (table["status"].to_pylist(), len(run.status()["batches"])) == (["pending"] * 2, 1)
    assert (run.cancel(), run.status()["batches"], run.cancel()) == (True, [], False)


def test_a_dry_run_asks_and_writes_nothing(tmp_path):
    plan = run_prompts(backend := Scripted(), ["a b", "a c"], out=tmp_path / "run", max_tokens=3, dry_run=True)
    [figures] = plan["models"]
    assert (figures["requests"], figures["prompt_tokens_with_sharing"], figures["max_output_tokens"]) == (2, 3, 6)
    assert (backend.events, list(tmp_path.iterdir())) == ([], [])


def test_a_registered_study_takes_its_commands_options(tmp_path):
    options = {"languages": "first,parity", "encodings": ["one-one"], "shots": 4, "tests": 2, "max_tokens": 3}
    table = run_study(load("scripted:toy"), "flare", out=tmp_path / "python", **options)
    flags = ["--languages", "first,parity", "--encodings", "one-one", "--shots", 4, "--tests", 2, "--max-tokens", 3]
    fanshot("flare", "--model", "scripted:toy", *flags, "--out", tmp_path / "command")
    assert essence(table.to_pylist()) == essence(rows_in(tmp_path / "command"))
    assert len(open_run(tmp_path / "python").status()["cells"]) == 4


def test_classify_is_the_command(tmp_path):
    files = EXAMPLES / "labelled.csv", str(EXAMPLES / "tickets.csv")
    table = classify(load("scripted:toy"), *files, out=tmp_path / "python", shots=6, seed=1)
    flags = ["--examples", files[0], "--inputs", files[1], "--shots", 6, "--seed", 1, "--out", tmp_path / "command"]
    fanshot("classify", "--model", "scripted:toy", *flags)
    assert table.to_pylist() == rows_in(tmp_path / "command")


@pytest.mark.parametrize(
    ("study", "options", "cause"),
    [
        ("flair", {}, "did you mean 'flare'"),
        ("flare", {"test": 2}, "did you mean 'tests'"),
        ("flare", {"tests": "two"}, "tests must be a whole number"),
        ("flare", {"tests": 0}, "1 or more"),
        ("flare", {"top_p": 2}, "top_p must be from 0 to 1"),
        ("classify", {"inputs": "in.csv"}, "needs the option examples"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, study, options, cause):
    with pytest.raises(UsageError, match=cause):
        run_study(Scripted(), study, out=tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


async def test_only_a_run_is_opened(tmp_path):
    with pytest.raises(UsageError, match="No run is recorded"):
        open_run(tmp_path / "none")
    async with Engine(tmp_path / "direct") as engine:
        await engine.model(Scripted()).complete(Request("a"))
    assert open_run(tmp_path / "direct").status()["replies"] == 1


def test_results_are_kept_if_the_middle_of_the_journal_is_damaged(tmp_path):
    before = run_prompts(Scripted(), ["a", "b"], out=tmp_path)
    [segment] = tmp_path.glob("journal/*")
    offset, size, _ = next(scan_frames(segment))
    content = bytearray(segment.read_bytes())
    content[offset + size - 1] ^= 1
    segment.write_bytes(content)
    run_prompts(Scripted(), ["a", "b"], out=tmp_path)
    [kept] = open_run(tmp_path).status()["earlier_results"]
    assert pq.read_table(kept) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"revision": "other"}, "cannot change revision"),
        ({"max_tokens": 3}, "cannot change max_tokens"),
        ({"concurrency": -1}, "from 1 up"),
        ({"shard": (0, 2)}, "text such as 0/4"),
    ],
)
def test_a_resume_records_no_option_that_it_cannot_honour(unfinished, options, cause):
    before = (unfinished.path / "run.json").read_bytes()
    with pytest.raises(UsageError, match=cause):
        unfinished.resume(**options)
    assert (unfinished.path / "run.json").read_bytes() == before


def test_blm_takes_its_option_items(tmp_path):
    options = {"problems": "causative", "languages": "en", "types": "I", "prompts": "letter"}
    assert len(run_study(Scripted(), "blm", items=2, out=tmp_path, **options)) == 2

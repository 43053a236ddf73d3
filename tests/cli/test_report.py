import csv
import shutil

import pytest
from commands import fanshot, fanshot_json, refusal, write_prompts
from hosted import PLAIN, prefix

from fanshot.engine import UsageError, open_run
from fanshot.engine.store.folder import RunFolder

TOY = ["--model", "scripted:toy"]
SWEEP = [*TOY, "--languages", "first", "--encodings", "one-one", "--prompts", "immediate,probability", "--tests", 4]
SWEEP += ["--shots", "4,6", "--seeds", "1,2"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "one"
    assert f"Report: {folder}/report/index.html" in fanshot("flare", *SWEEP, "--out", folder).stderr
    return folder


def table(report, name):
    return list(csv.DictReader((report / f"tables/{name}.csv").read_text().splitlines()))


def test_a_run_ends_with_its_report_and_does_not_redo_it(finished):
    report = finished / "report"
    figures = ("overview", "recognized", "cells-1", "length", "reliability", "shots")
    assert {path.name for path in (report / "figures").iterdir()} == {
        f"{f}.{e}" for f in figures for e in ("svg", "png")
    }
    assert table(report, "best")[0]["Baseline bigram filter"]
    assert float(table(report, "time-and-bill")[0]["Time"]) > 0
    assert "generated data" in (report / "index.html").read_text()
    written = (report / "index.html").stat().st_mtime_ns
    assert "Report: " in fanshot("resume", finished).stderr
    assert (report / "index.html").stat().st_mtime_ns == written


async def test_one_label_in_two_folders_stays_two_models_even_while_one_runs(finished, tmp_path):
    begun = tmp_path / "two"
    shutil.copytree(finished, begun, ignore=shutil.ignore_patterns("journal", "report", "results.parquet"))
    async with RunFolder(begun).opened():
        page = open_run(begun).report(open_run(finished), open_run(finished), out=tmp_path / "both")
    assert "“two” is still running: 0 of 32 rows answered" in page.read_text()
    usage = [(row["Model"], row["Answered"], row["Not answered Pending"]) for row in table(page.parent, "usage")]
    assert usage == [("scripted:toy (two)", "0", "32"), ("scripted:toy (one)", "32", "0")]
    assert "Baseline 5-NN" in table(page.parent, "best")[0]


def test_a_run_that_stops_early_is_reported_and_a_report_that_fails_is_a_warning(finished, tmp_path):
    out = tmp_path / "run"
    command = ["run", write_prompts(tmp_path / "in.jsonl", ["DIE"]), *TOY, "--out", out]
    fanshot(*command, code=3)
    assert "“run” is unfinished" in (out / "report/index.html").read_text()
    with pytest.raises(UsageError, match="different studies"):
        open_run(finished).report(open_run(out))

    shutil.rmtree(out / "report")
    fanshot(*command, "--dry-run")
    (out / "report").touch(exist_ok=False)
    assert "the report was not written" in fanshot(*command, env={"SCRIPTED_MENDED": "1"}).stderr


def test_a_run_stopped_by_its_budget_reports_what_it_cost(server, tmp_path):
    prompts = write_prompts(tmp_path / "in.jsonl", [f"{prefix(0)}{number}" for number in range(60)])
    terms = ["--model", PLAIN, "--max-tokens", 8, "--price", "1,1,2", "--budget", 0.02]
    summary = fanshot_json("run", prompts, *terms, "--out", tmp_path / "run", code=3)
    [usage], [bill] = (table(tmp_path / "run/report", name) for name in ("usage", "time-and-bill"))
    assert int(usage["Not answered Pending"]) == summary["pending"] > 0
    assert float(usage["Cost (USD)"]) == pytest.approx(summary["cost_usd"])
    assert float(bill["Bill (USD) Replies"]) == pytest.approx(summary["spent_usd"])


def test_a_folder_with_no_run_is_refused(tmp_path):
    assert "No run is recorded" in refusal("report", tmp_path / "nothing")

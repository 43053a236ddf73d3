"""Folders that earlier releases stored. They are never made anew: every later release must open and resume them.

In `1/`, each study was stopped in mid-run by a dying backend, and `rows.json` has the rows of an unbroken run.
`hosted` was answered by a batch, and has another still open.
"""

import json
import shutil
from pathlib import Path

import pytest
from commands import fanshot, fanshot_json, refusal
from scripted import essence, rows_in

from fanshot.engine.journal import Journal, Kind

STORED = Path(__file__).parent / "1"


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("study", ["run", "classify", "flare", "equivalence", "blm"])
def test_a_folder_of_format_1_resumes_and_asks_only_what_is_missing(study, tmp_path):
    folder, log = shutil.copytree(STORED / study, tmp_path / study), tmp_path / "log"
    answered = {reply["key"].hex() for reply in Journal(folder / "journal").latest(Kind.REPLY)}
    assert "Report: " in fanshot("resume", folder, env={"SCRIPTED_LOG": str(log)}).stderr
    assert list(map(list, essence(rows_in(folder)))) == json.loads((STORED / "rows.json").read_text())[study]
    asked = set(log.read_text().split()) - {"start", "close"}
    assert len(answered) >= 7
    assert asked
    assert not asked & answered


def test_the_books_of_format_1_open(tmp_path):
    summary = fanshot_json("status", shutil.copytree(STORED / "hosted", tmp_path / "hosted"))
    assert (summary["ok"], summary["pending"], summary["budget_usd"]) == (3, 2, 1)
    assert summary["spent_usd"] == pytest.approx(sum(row["cost_usd"] or 0 for row in rows_in(STORED / "hosted")))
    assert min(summary["spent_usd"], summary["reserved_usd"]) > 0
    assert [batch["requests"] for batch in summary["batches"]] == [2]


def test_a_newer_format_is_refused_untouched(tmp_path):
    folder, prompts = shutil.copytree(STORED / "run", tmp_path / "run"), tmp_path / "in.csv"
    (folder / "run.json").write_text('{"format": 2, "jobs": "of a kind yet unknown"}')
    prompts.write_text("prompt\nHello")
    before = files_in(folder)
    commands = [[name, folder] for name in ("resume", "status", "report", "export", "cancel")]
    for command in [*commands, ["run", prompts, "--model", "scripted:toy", "--out", folder, "--shard", "0/2"]]:
        assert "format 2, from a newer fanshot" in refusal(*command)
    assert files_in(folder) == before

"""Folders that earlier releases stored. They are never made anew: every later release must open and resume them.

Each format has a folder. In it, each study was stopped in mid-run by a dying backend, and `rows.json` has the rows of
an unbroken run. `hosted` was answered by a batch, and has another still open. `mixed` has a reply to each line of
`mixed.jsonl`, and judged some of them wrongly. `1/scratch` was stopped in the second of its two languages, and
`2/scratch` is whole.
"""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from commands import fanshot_json, invoke, refusal
from hosted import OPUS, PLAIN, bodies
from scripted import essence, rows_in

from fanshot.backends import load
from fanshot.benchmarks.flare.scratch import backend as scratch
from fanshot.benchmarks.flare.scratch import training
from fanshot.engine import Engine, Request
from fanshot.engine.api.functions import open_run
from fanshot.engine.errors import UsageError
from fanshot.engine.keys import keyer
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.store.journal import Journal, Kind
from fanshot.engine.store.records import item_keys

STORED = Path(__file__).parent / "1"
SERVER = "https://stored.example/v1"


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("study", ["run", "classify", "flare", "equivalence", "blm"])
@pytest.mark.parametrize("version", ["1", "2"])
def test_a_stored_folder_resumes_and_asks_only_what_is_missing(version, study, tmp_path, monkeypatch):
    stored, log = STORED.with_name(version), tmp_path / "log"
    folder = shutil.copytree(stored / study, tmp_path / study)
    monkeypatch.setenv("SCRIPTED_LOG", str(log))
    answered = {reply["key"].hex() for reply in Journal(folder / "journal").latest(Kind.REPLY)}
    assert invoke("resume", folder) == 0
    assert (folder / "report/index.html").is_file()
    assert list(map(list, essence(rows_in(folder)))) == json.loads((stored / "rows.json").read_text())[study]
    asked = set(log.read_text().split()) - {"start", "close"}
    assert len(answered) >= 7
    assert asked
    assert not asked & answered


def test_a_transformer_of_format_1_keeps_its_answers_and_says_how_it_was_trained(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "MAX_EPOCHS", 2)
    folder = shutil.copytree(STORED / "scratch", tmp_path / "scratch")

    def answers(rows):
        return [(row["key"], row["probability"]) for row in rows if row["status"] == "ok"]

    before = answers(rows_in(folder))
    with pytest.raises(UsageError, match="a recipe that fanshot no longer has"):
        invoke("resume", folder)
    assert (len(before), len(rows_in(folder)), answers(rows_in(folder))) == (6, 8, before)
    assert invoke("report", folder) == 0
    assert "the best of 2 by validation loss" in (folder / "report/text/methods.txt").read_text()
    assert "training seeds" not in (folder / "report/index.html").read_text()

    options = ["--languages", "first,majority", "--shots", 4, "--tests", 4, "--out", folder]
    assert invoke("flare", "--model", "scratch:transformer-2", *options) == 0
    assert len(answers(rows_in(folder))) == 16
    earlier = max((folder / "earlier").glob("*.parquet"))
    assert answers(pq.read_table(earlier).to_pylist()) == before


def test_a_transformer_of_format_2_is_not_trained_again(tmp_path, monkeypatch):
    monkeypatch.delattr(scratch, "train")
    folder = shutil.copytree(STORED.with_name("2") / "scratch", tmp_path / "scratch")
    options = ["--languages", "first", "--shots", 4, "--tests", 4, "--out", folder]
    assert invoke("flare", "--model", "scratch:transformer-1", *options) == 0
    assert essence(rows_in(folder)) == essence(rows_in(STORED.with_name("2") / "scratch"))
    assert "training seeds has their mean" in (folder / "report/index.html").read_text()


@pytest.mark.parametrize("version", ["1", "2"])
def test_stored_books_open(version, tmp_path):
    hosted = STORED.with_name(version) / "hosted"
    summary = open_run(shutil.copytree(hosted, tmp_path / "hosted")).status()
    assert (summary["ok"], summary["pending"], summary["budget_usd"]) == (3, 2, 1)
    assert summary["spent_usd"] == pytest.approx(sum(row["cost_usd"] or 0 for row in rows_in(hosted)))
    assert min(summary["spent_usd"], summary["reserved_usd"]) > 0
    assert [batch["requests"] for batch in summary["batches"]] == [2]


@pytest.mark.parametrize("lost", [(), ("journal",)])
def test_repeating_a_command_of_format_1_asks_only_what_was_wrong(server, sent_to, tmp_path, lost):
    folder = shutil.copytree(STORED / "mixed", tmp_path / "mixed", ignore=shutil.ignore_patterns(*lost))
    before = {row["id"]: row for row in rows_in(folder)}
    assert fanshot_json("status", folder)["ok"] == 7
    command = ["run", STORED / "mixed.jsonl", "--model", PLAIN, "--base-url", SERVER, "--out", folder]
    assert invoke(*command) == invoke(*command) == 0
    after = {row["id"]: row for row in rows_in(folder)}
    assert [name for name in after if after[name]["key"] != before[name]["key"]] == [
        "cut",
        "broken",
        "developer",
        "prefill",
    ]
    assert len(bodies(server)) == 4
    kept = [(after[name]["status"], after[name]["text"], after[name]["reasoning"]) for name in list(after)[:3]]
    assert kept == [("ok", "Yes.", None), ("unusable", "", None), ("ok", "B", "Maybe A.")]
    [earlier] = folder.glob("earlier/*")
    assert pq.read_table(earlier)["text"].to_pylist() == [row["text"] for row in before.values()]


def test_resuming_a_folder_of_format_1_keeps_its_items_and_their_limits(server, sent_to, tmp_path):
    folder = shutil.copytree(STORED / "mixed", tmp_path / "mixed")
    assert invoke("resume", folder, "--base-url", SERVER) == invoke("resume", folder) == 0
    assert [body["max_tokens"] for body in bodies(server)] == [512] * 3
    assert [row["text"] for row in rows_in(folder)[:4]] == ["Yes.", "", "B", "On and on"]
    assert list(folder.glob("earlier/*"))


def statuses_in(folder):
    return {row["id"]: row["status"] for row in rows_in(folder) if row["status"] != "ok"}


def prompts_sent(server):
    return sorted(body["messages"][-1]["content"][:9] for body in bodies(server))


def test_resuming_a_folder_of_format_2_checks_its_replies_again(server, sent_to, tmp_path):
    folder = shutil.copytree(STORED.with_name("2") / "mixed", tmp_path / "mixed")
    assert statuses_in(folder) == {"miscased": "unusable"}
    assert fanshot_json("status", folder)["ok"] == 6
    assert invoke("resume", folder, "--base-url", SERVER) == invoke("resume", folder) == 0
    assert statuses_in(folder) == {"broken-call": "unusable"}
    assert prompts_sent(server) == ["1, 1, 1, "]
    assert list(folder.glob("earlier/*"))


@pytest.mark.parametrize("lost", [(), ("journal",)])
def test_repeating_a_command_of_format_2_asks_only_what_the_model_did_not_see(server, sent_to, tmp_path, lost):
    stored = STORED.with_name("2")
    folder = shutil.copytree(stored / "mixed", tmp_path / "mixed", ignore=shutil.ignore_patterns(*lost))
    server.rules.answer = lambda turns: '{"team": "billing"}'
    command = ["run", stored / "mixed.jsonl", "--model", PLAIN, "--base-url", SERVER, "--out", folder]
    assert invoke(*command) == invoke(*command) == 0
    assert prompts_sent(server) == ["1, 1, 1, ", "Where is "]
    assert statuses_in(folder)["broken-call"] == "unusable"


def test_a_newer_format_is_refused_untouched(tmp_path):
    folder, prompts = shutil.copytree(STORED / "run", tmp_path / "run"), tmp_path / "in.csv"
    (folder / "run.json").write_text('{"format": 4, "jobs": "of a kind yet unknown"}')
    prompts.write_text("prompt\nHello")
    before = files_in(folder)
    commands = [[name, folder] for name in ("resume", "status", "report", "export", "cancel")]
    for command in [*commands, ["run", prompts, "--model", "scripted:toy", "--out", folder, "--shard", "0/2"]]:
        assert "format 4, from a newer fanshot" in refusal(*command)
    assert files_in(folder) == before


async def test_a_reply_that_was_whole_in_a_short_limit_serves_a_model_that_now_gets_room(server, tmp_path):
    backend, journal = load(OPUS), Journal(tmp_path / "journal")
    key = keyer(backend.identity)(Request("Hi", max_tokens=12))
    journal.add(Kind.REPLY, bytes.fromhex(key), {"text": "billing", "finish_reason": "stop"}, in_format=1)
    await journal.close()
    async with Engine(tmp_path) as engine:
        reply = await engine.model(backend).complete(Request("Hi", max_tokens=4096))
    assert (reply.text, server.calls) == ("billing", [])


async def test_an_overflow_of_format_1_is_pending_under_a_longer_context(tmp_path):
    folder = RunFolder(shutil.copytree(STORED / "run", tmp_path / "run"))
    manifest, journal = folder.read_manifest(), Journal(folder.journal)
    [job] = manifest.jobs
    last = item_keys("run", 1, job.identity, folder.read_items(job.items))[-1].tobytes()
    statuses = []
    for limit in (job.context_limit, 5):
        rows = json.dumps([{"status": "context_overflow", "context_limit": limit}])
        journal.add("rows", last, {"rows": rows}, in_format=1)
        await journal.synced()
        statuses.append(open_run(folder.path).results()["status"][-1].as_py())
    await journal.close()
    assert statuses == ["context_overflow", "pending"]

"""Real processes, really killed."""

import resource
import signal
from functools import partial
from random import Random
from time import sleep

import pytest
from commands import fanshot, fanshot_json, finish, refusal, start, wait_until, write_prompts
from scripted import essence, rows_in

from fanshot.engine.store.journal import Journal, Kind

SWEEP = ["flare", "--model", "scripted:toy", "--languages", "first,parity", "--shots", 4, "--tests", 20]


def events(log):
    return log.read_text().split() if log.exists() else []


@pytest.mark.exhaustive
def test_a_run_killed_at_random_moments_ends_with_the_same_rows(tmp_path):
    fanshot(*SWEEP, "--out", tmp_path / "whole")
    rng, out, killed_midway = Random(0), tmp_path / "killed", 0
    for turn in range(16):
        log, stored = tmp_path / f"{turn}.log", Journal(out / "journal")
        process = start(*SWEEP, "--out", out, env={"SCRIPTED_LOG": str(log), "SCRIPTED_DELAY": "0.01"})
        if turn < 4:  # While the folder is being made.
            wait_until((out / ["", "run.json", "items", "results.parquet"][turn]).exists)
        else:
            calls = rng.randint(1, 40)
            wait_until(lambda: len(events(log)) > calls or process.poll() is not None)  # noqa: B023
            sleep(rng.random() / 100)
        process.kill()
        process.communicate()
        asked = set(events(log)) - {"start", "close"}
        assert not any(stored.has(Kind.REPLY, bytes.fromhex(key)) for key in asked)
        killed_midway += bool(asked) and process.returncode == -signal.SIGKILL
    assert killed_midway >= 6
    assert fanshot_json("status", out)["ok"] > 0
    fanshot("resume", out, "--concurrency", 7)
    assert essence(rows_in(out)) == essence(rows_in(tmp_path / "whole"))


@pytest.mark.slow
def test_a_real_model_killed_while_sampling_ends_with_the_same_rows(tiny, tmp_path):
    prompts = write_prompts(tmp_path / "in.jsonl", [f"{'the same old prefix ' * 20}{n}" for n in range(60)])
    command = ["run", prompts, "--model", f"hf:{tiny()}", "--temperature", 1, "--max-tokens", 40]
    fanshot(*command, "--out", tmp_path / "whole")
    process = start(*command, "--out", tmp_path / "killed", "--concurrency", 1)
    wait_until(lambda: sum(path.stat().st_size for path in tmp_path.glob("killed/journal/*")) > 5000)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert 0 < fanshot_json("status", tmp_path / "killed")["ok"] < 60
    fanshot("resume", tmp_path / "killed")
    assert essence(rows_in(tmp_path / "killed")) == essence(rows_in(tmp_path / "whole"))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_the_finished_rows_and_frees_the_folder(tmp_path, number, code):
    out, log = tmp_path / "run", tmp_path / "log"
    command = [
        "run",
        write_prompts(tmp_path / "in.jsonl", ["a", "b", "HANG", "c"]),
        "--model",
        "scripted:toy",
        "--out",
        out,
    ]
    process = start(*command, "--concurrency", 1, env={"SCRIPTED_LOG": str(log)})
    wait_until(lambda: len(events(log)) == 4)
    assert "Another process is writing" in refusal(*command)
    assert fanshot_json("status", out)["running"]
    process.send_signal(number)
    process.send_signal(number)
    assert f"fanshot resume {out}" in finish(process, code).stderr
    assert [row["status"] for row in rows_in(out)] == ["ok", "ok", "pending", "pending"]
    assert events(log)[-1] == "close"
    assert fanshot_json("resume", out, env={"SCRIPTED_MENDED": "1"})["ok"] == 4


@pytest.mark.exhaustive
def test_a_disk_that_fills_leaves_a_folder_that_resumes(tmp_path):
    def limit_files(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    fanshot(*SWEEP, "--out", tmp_path / "whole")
    for size in (10, 1000, 100_000):
        result = fanshot(*SWEEP, "--out", tmp_path / "full", code=3, preexec_fn=partial(limit_files, size))
        assert "Cannot write to" in result.stderr
        assert "Traceback" not in result.stderr
    assert {row["status"] for row in rows_in(tmp_path / "full")} == {"ok", "pending"}
    fanshot("resume", tmp_path / "full")
    assert essence(rows_in(tmp_path / "full")) == essence(rows_in(tmp_path / "whole"))

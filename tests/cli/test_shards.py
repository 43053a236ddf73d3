import asyncio
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from commands import FANSHOT, SUPPORT, fanshot, fanshot_json, finish, start, wait_until
from scripted import Sleeper, essence, rows_in

from fanshot.benchmarks.equivalence import embedding
from fanshot.engine import Engine, Reply, Request
from fanshot.engine.items.shards import Shard
from fanshot.engine.loading.opening import ModelGroup
from fanshot.engine.options import RunOptions
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.tasks.task import Command, find_task

SWEEP = ["flare", "--model", "scripted:toy", "--languages", "first,parity", "--shots", 4, "--tests", 20]


def asked(log):
    return [line for line in (log.read_text().split() if log.exists() else []) if len(line) == 64]


@pytest.mark.exhaustive
def test_four_shards_with_one_killed_and_resumed_as_three_equal_one_process(tmp_path):
    out, logs = tmp_path / "run", [tmp_path / f"{number}.log" for number in range(5)]
    whole = start(*SWEEP, "--out", tmp_path / "whole")
    victim, *others = (
        start(*SWEEP, "--out", out, "--shard", f"{n}/4", env={"SCRIPTED_LOG": str(logs[n]), "SCRIPTED_DELAY": delay})
        for n, delay in enumerate(["0.5", "0", "0", "0"])
    )
    wait_until(lambda: len(asked(logs[0])) > 8)
    victim.kill()
    finish(victim, -9)
    assert all("belong to other shards" in finish(process).stdout for process in others)
    first = [key for log in logs[:4] for key in asked(log)]
    assert len(first) == len(set(first))
    assert {row["status"] for row in rows_in(out)} == {"ok", "pending"}

    for process in [start("resume", out, "--shard", f"{n}/3", env={"SCRIPTED_LOG": str(logs[4])}) for n in range(3)]:
        finish(process)
    finish(whole)
    assert essence(rows_in(out)) == essence(rows_in(tmp_path / "whole"))
    assert len(set(first) & set(asked(logs[4]))) <= 8  # Those in flight at the kill.
    assert "unfinished" not in (out / "report/index.html").read_text()


def test_a_judge_codes_its_own_shards_explanations(tmp_path):
    puzzles = ["blm", "--problems", "causative", "--languages", "en", "--types", "I", "--items", 6]
    command = [*puzzles, "--model", "scripted:toy", "--judge", "scripted:judge", "--out", tmp_path]
    summary = fanshot_json(*command, "--shard", "1/2")
    assert (summary["complete"], summary["shard"], summary["shard_complete"]) == (False, "1/2", True)
    assert [model["ok"] for model in summary["models"]] == [3, 3]
    plans = fanshot_json("resume", tmp_path, "--shard", "0/2", "--dry-run")["models"]
    assert [(plan["items"], plan["finished_items"]) for plan in plans] == [(3, 0), (3, 0)]


def test_a_shard_waits_for_the_one_that_embeds_to_leave_the_folder(tmp_path, monkeypatch):
    class Embedder(Sleeper):
        async def complete(self, call):
            return Reply("[1, 2]", "stop")

    async def first_shard():
        async with RunFolder(tmp_path).lock("embedding"), Engine(tmp_path) as engine:
            await engine.model(Embedder("0")).complete(Request("cat", max_tokens=1))
            stored.set()
            await asyncio.sleep(0.5)

    monkeypatch.setattr(embedding, "load_embedder", lambda *_: Embedder("0"))
    stored = threading.Event()
    (first := threading.Thread(target=asyncio.run, args=[first_shard()])).start()
    assert stored.wait(60)
    command = Command(
        find_task("equivalence"), {}, {}, [ModelGroup({"toy": "scripted:toy"})], tmp_path, RunOptions(shard=Shard(1, 2))
    )
    embedding.embed("hf:any", ["cat"], command)
    assert not RunFolder(tmp_path).in_use()
    first.join()


def test_the_slurm_example_passes_a_signal_on_and_requeues(tmp_path):
    """With stand-ins for Slurm's own commands."""
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    (tmp_path / "scontrol").chmod(0o755)
    (tmp_path / "in.csv").write_text("prompt\na\nb\nc\nd HANG\n")
    environment = os.environ | {
        "PATH": f"{tmp_path}:{FANSHOT.parent}:{os.environ['PATH']}",
        "PYTHONPATH": SUPPORT,
        "SCRIPTED_LOG": str(log := tmp_path / "log"),
        "SLURM_ARRAY_TASK_ID": "1",
        "SLURM_ARRAY_TASK_COUNT": "2",
        "SLURM_ARRAY_JOB_ID": "77",
    }
    script = ["bash", Path(__file__).parents[2] / "examples/array.sbatch", "run", "in.csv", "--model", "scripted:toy"]
    job = subprocess.Popen(script, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: len(asked(log)) == 2)
    job.send_signal(signal.SIGUSR1)
    assert "--shard 1/2" in finish(job, 143).stderr
    assert (tmp_path / "requeued").read_text() == "requeue 77_1\n"
    (tmp_path / "requeued").unlink()
    subprocess.run(script, cwd=tmp_path, env=environment | {"SCRIPTED_MENDED": "1"}, check=True)
    assert [row["status"] for row in rows_in(tmp_path / "runs/in")] == ["pending", "pending", "ok", "ok"]
    assert not (tmp_path / "requeued").exists()
    assert "2 pending" in fanshot("status", tmp_path / "runs/in").stdout


def test_a_sweeps_shards_begin_its_folders_together(tmp_path):
    (tmp_path / "in.csv").write_text("prompt\na\nb\nc\nd\n")
    studies = "".join(f'[[studies]]\ncommand = "run"\nname = "{name}"\nfile = "in.csv"\n' for name in "xy")
    (tmp_path / "sweep.toml").write_text(f'models = ["scripted:toy"]\n{studies}')
    for process in [start("sweep", "sweep.toml", "--shard", f"{n}/2", cwd=tmp_path) for n in range(2)]:
        assert "2/2 done" in finish(process).stderr
    assert [row["status"] for name in "xy" for row in rows_in(tmp_path / "runs/sweep" / name)] == ["ok"] * 8

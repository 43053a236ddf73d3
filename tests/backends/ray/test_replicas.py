"""A real Ray. `make test-ray` runs these in a network namespace."""

import asyncio
import os
import signal
from collections import Counter
from pathlib import Path

import psutil
import pytest
from commands import SUPPORT, fanshot, fanshot_json, finish, start, wait_until, write_prompts
from isolated import attempts_to_leave, is_isolated
from scripted import essence, rows_in

from fanshot.backends import load
from fanshot.engine import ContextOverflowError, Engine, FatalError, Message, Reply, Request, RequestError
from fanshot.engine.errors import FailedError
from fanshot.engine.study import fork

pytestmark = pytest.mark.ray


@pytest.fixture(autouse=True)
def _isolation(monkeypatch):
    assert is_isolated(), "Ray is tested only in a network namespace; use `make test-ray`."
    monkeypatch.setenv("PYTHONPATH", SUPPORT)
    monkeypatch.setenv("RAY_worker_niceness", "0")  # Or they starve beside the other tests.


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    from ray.cluster_utils import Cluster

    node = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "object_store_memory": 100 << 20}
    made = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    made.add_node(**node)
    yield made
    made.shutdown()


def test_two_nodes_give_the_rows_of_one_process_even_if_one_dies(cluster, tiny, tmp_path):
    sweep = ["flare", "--model", f"hf:{tiny()}", "--languages", "first,parity,majority,even-pairs", "--shots", 6]
    sweep += ["--encodings", "many-one", "--prompts", "reasoning", "--tests", 24, "--max-tokens", 24]
    on_ray = [*sweep, "--ray", 2, "--ray-address", cluster.address]
    alone = start(*sweep, "--out", tmp_path / "alone")
    fanshot(*on_ray, "--out", tmp_path / "whole")
    finish(alone)
    rows = rows_in(tmp_path / "whole")
    assert essence(rows) == essence(rows_in(tmp_path / "alone"))
    assert len({row["text"] for row in rows}) > len(rows) / 2
    shared = {row["language"]: 0 for row in rows}
    for row in rows:
        shared[row["language"]] = max(shared[row["language"]], row["cached_tokens"])
    cold = Counter(row["language"] for row in rows if row["cached_tokens"] < shared[row["language"]] / 2)
    assert cold == dict.fromkeys(shared, 1)

    process = start(*on_ray, "--out", tmp_path / "cut", "--concurrency", 4)
    wait_until(lambda: sum(path.stat().st_size for path in tmp_path.glob("cut/journal/*")) > 30_000)
    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
    assert "its work goes to the others" in finish(process).stderr
    assert essence(rows_in(tmp_path / "cut")) == essence(rows)


async def test_a_local_ray_restarts_replicas_sends_a_prefix_once_and_stays_on_loopback(tmp_path):
    def request(number):
        return Request([Message("user", ("A long prefix. " * 200, str(number)))])

    async def sources(numbers):
        """Each replica's process, and its copies of the prefix."""
        replies = await asyncio.gather(*(model.complete(request(number)) for number in numbers))
        return Counter(int(text.split()[0]) for text in {reply.text for reply in replies})

    attempts = attempts_to_leave()
    async with Engine(tmp_path) as engine:
        model = engine.model(load("sleeper:0.05", capacity=2, ray=2))
        first = await sources(range(40))
        assert list(first.values()) == [1, 1]
        later = asyncio.create_task(sources(range(40, 80)))
        await asyncio.sleep(0.1)
        for process in first:
            os.kill(process, signal.SIGKILL)
        assert (await later).keys() - first

    async with Engine(tmp_path) as engine:  # A second Ray in one process.
        frail = engine.model(load("scripted:toy", max_model_len=600, ray=1))
        with pytest.raises(RequestError, match="asked to fail"):
            await frail.complete(Request("FAIL"))
        with pytest.raises(ContextOverflowError):
            await frail.complete(Request("word " * 100, max_tokens=512))
        outcomes = await asyncio.gather(*map(frail.complete, map(Request, ["DIE", *"abcdef"])), return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [FailedError, *[Reply] * 6]
        with pytest.raises(FatalError, match="The backend died"):
            await fork(frail, [Request(f"{number} DIE") for number in range(8)])
    assert attempts_to_leave() == attempts
    assert not [child for child in psutil.Process().children(recursive=True) if "ray" in child.name()]


def test_a_signal_ends_ray_and_the_run_resumes_without_it(tmp_path):
    prompts, log = write_prompts(tmp_path / "in.jsonl", ["a", "b", "HANG"]), tmp_path / "log"
    command = ["run", prompts, "--model", "scripted:toy", "--out", tmp_path / "run", "--ray", 1]
    process = start(*command, "--concurrency", 1, env={"SCRIPTED_LOG": str(log)})
    wait_until(lambda: log.exists() and len(log.read_text().split()) == 4)
    family = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    finish(process, 143)
    wait_until(lambda: not any(map(_lives, family)), 20)
    assert log.read_text().split()[-1] == "close"
    assert [row["status"] for row in rows_in(tmp_path / "run")] == ["ok", "ok", "pending"]
    assert fanshot_json("resume", tmp_path / "run", "--ray", 0, env={"SCRIPTED_MENDED": "1"})["ok"] == 3


def _lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

"""The compatible route, against a real `vllm serve`."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from commands import fanshot, fanshot_json, wait_until, write_prompts
from models import SMOL
from scripted import rows_in

from fanshot.backends import load
from fanshot.engine import Engine, Request

pytestmark = pytest.mark.vllm

KEY = "a-key-for-this-server"
FLAGS = "--dtype float32 --max-model-len 1024 --enforce-eager --enable-prompt-tokens-details"
MEMORY = f"--kv-cache-memory-bytes {1 << 29} --gpu-memory-utilization 0.2"


@pytest.fixture
def url(tmp_path, vllm_environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("vllm"), "serve", SMOL, "--host", "127.0.0.1", "--port", str(port)]
    log = tmp_path / "serve.log"
    with log.open("w") as output:
        arguments = [*command, "--api-key", KEY, *FLAGS.split(), *MEMORY.split()]
        process = subprocess.Popen(
            arguments, stdout=output, stderr=output, env=vllm_environment, start_new_session=True
        )
    try:
        wait_until(lambda: process.poll() is not None or "startup complete" in log.read_text(), 300)
        assert process.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


async def test_a_served_model_answers_as_it_does_locally(url, tmp_path, monkeypatch):
    facts = "".join(f"Box {n} holds {n * 3} apples. " for n in range(40))
    prompts = [f"{facts}How many apples are in box {n}?" for n in range(4)] + [facts * 4]
    command = ["run", write_prompts(tmp_path / "in.jsonl", prompts), "--max-tokens", 12, "--seed", 1]
    served = [*command, "--model", f"openai:{SMOL}", "--base-url", url, "--price", "1,0.1,2", "--out", tmp_path / "api"]

    assert "key was refused" in fanshot(*served, code=2, env={"OPENAI_API_KEY": "wrong"}).stderr
    summary = fanshot_json(*served, "--budget", 0.1, "--extra-body", "top_k=5", env={"OPENAI_API_KEY": KEY})
    unknown = [*command, "--model", "openai:nope", "--base-url", url, "--out", tmp_path / "nope"]
    assert "Unknown model 'nope'" in fanshot(*unknown, code=2, env={"OPENAI_API_KEY": KEY}).stderr
    fanshot(*command, "--model", f"hf:{SMOL}", "--dtype", "float32", "--max-model-len", 1024, "--out", tmp_path / "hf")

    rows, columns = rows_in(tmp_path / "api"), ("status", "text", "finish_reason", "output_tokens")
    assert [[row[c] for c in columns] for row in rows] == [
        [row[c] for c in columns] for row in rows_in(tmp_path / "hf")
    ]
    assert [row["status"] for row in rows] == ["ok"] * 4 + ["context_overflow"]
    assert sum(row["cached_tokens"] >= 256 for row in rows[:4]) == 3
    plain, cached = summary["prompt_tokens"] - summary["cached_tokens"], summary["cached_tokens"]
    assert summary["cost_usd"] == pytest.approx((plain + 0.1 * cached + 2 * summary["output_tokens"]) / 1e6)
    assert (summary["dropped_settings"], summary["overhead_usd"]) == ([], 0)

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    question = Request("Is ice cold? Answer Yes or No.", choices=["No", "Yes"])
    async with Engine(tmp_path / "scores") as engine:
        theirs = await engine.model(load(f"openai:{SMOL}", base_url=url)).complete(question)
        ours = await engine.model(load(f"hf:{SMOL}", dtype="float32")).complete(question)
    assert (theirs.text, theirs.logprobs) == (ours.text, pytest.approx(ours.logprobs, abs=1e-3))

"""`fanshot run` and `export`, against a real `vllm run-batch`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from commands import fanshot
from models import SMOL
from openai.types.chat import ChatCompletion

pytestmark = pytest.mark.vllm

EXAMPLE = Path(__file__).parents[2] / "examples/batch.jsonl"
FLAGS = "--dtype float32 --max-model-len 512 --enforce-eager --gpu-memory-utilization 0.2"


def answers(output):
    lines = list(map(json.loads, output.splitlines()))
    bodies = {line["custom_id"]: ChatCompletion.model_validate(line["response"]["body"], strict=True) for line in lines}
    return {
        name: (body.choices[0].message.content, body.choices[0].finish_reason, body.model, body.usage.total_tokens)
        for name, body in bodies.items()
    }


def test_one_batch_file_gives_the_same_answers(tmp_path, vllm_environment):
    lines = list(map(json.loads, EXAMPLE.read_text().splitlines()))
    parts = [{"type": "text", "text": text} for text in ("Name a fruit.", "One word, café style.")]
    for name, change in {
        "cut": {"max_completion_tokens": 3},
        "parts": {"messages": [{"role": "user", "content": parts}]},
    }.items():
        lines.append(lines[0] | {"custom_id": name, "body": lines[0]["body"] | change})
    (batch := tmp_path / "batch.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command = ["run-batch", "-i", batch, "-o", tmp_path / "theirs.jsonl", "--model", SMOL, *FLAGS.split()]
    command += ["--kv-cache-memory-bytes", str(1 << 28)]
    subprocess.run([Path(sys.executable).with_name("vllm"), *command], env=vllm_environment, check=True, timeout=600)
    fanshot("run", batch, "--model", f"hf:{SMOL}", "--dtype", "float32", cwd=tmp_path)
    ours = answers(fanshot("export", "runs/batch", cwd=tmp_path).stdout)
    assert (len(ours), ours) == (5, answers((tmp_path / "theirs.jsonl").read_text()))

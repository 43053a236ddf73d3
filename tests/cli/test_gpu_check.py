"""`make gpu-check` on the CPU, with a small shape."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from fanshot.benchmarks.speed.gpu_check.supervisor import Workload, run_parts

SMALL = {"shape": "SmolLM2-135M", "layers": 1, "prefix-tokens": 300, "strings": 4, "string-tokens": 20}
OPTIONS = " ".join(f"--{name} {value}" for name, value in (SMALL | {"max-tokens": 16, "repeats": 1}).items())


@pytest.mark.exhaustive
def test_it_runs_end_to_end_and_a_part_that_fails_loses_no_other(tmp_path):
    options = f"OPTIONS={OPTIONS} --device cpu --dtype float32 --vllm {tmp_path}/no-python --out {tmp_path}/out.json"
    command = ["make", "gpu-check", f"BIN={Path(sys.executable).parent}", options]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    report = json.loads((tmp_path / "out.json").read_text())
    correctness, ours, unshared, launches, vllm = report["parts"].values()
    assert [errors["correct"] for errors in correctness["models"].values()] == [True] * 4
    assert [part["warnings"] for part in (correctness, ours, unshared, launches)] == [[]] * 4
    assert 4 * 320 < ours["prompt_tokens"] < 4 * 350
    assert report["ratios"][0]["value"] == ours["seconds"]["immediate"] / ours["floor_seconds"]["immediate"]
    assert launches["fused"]["launches"] < launches["unfused"]["launches"]
    assert ("Cannot run" in vllm["log"], report["correct"], bool(result.returncode)) == (True, False, True)
    assert "Unshared, immediate" in result.stdout
    assert "The part vllm FAILED" in result.stdout


def test_a_part_that_outlasts_its_time_is_stopped(tmp_path):
    workload = Workload("SmolLM2-135M", 1, 300, 4, 20, 16, 1, "cpu", "float32", None)
    run_parts(workload, ["hf", "unshared"], 0.2, tmp_path / "out.json")
    parts = json.loads((tmp_path / "out.json").read_text())["parts"]
    assert [part["failure"] for part in parts.values()] == ["It was stopped after 0 s."] * 2

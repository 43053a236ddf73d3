"""`make gpu-kit` and `make gpu-check` on the CPU, with a small shape."""

import json
import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from fanshot import UsageError
from fanshot.benchmarks.speed.gpu_check import kit, supervisor
from fanshot.benchmarks.speed.gpu_check.command import GpuCheckOptions, _parts_in_order
from fanshot.benchmarks.speed.gpu_check.ratios import ratios_of
from fanshot.benchmarks.speed.gpu_check.workloads import RAGGED, Setup

SMALL = Setup(
    shape="SmolLM2-135M",
    layers=1,
    prefix_tokens=300,
    strings=4,
    string_tokens=20,
    short_strings=6,
    short_string_tokens=5,
    max_tokens=16,
    repeats=1,
    device="cpu",
    dtype="float32",
)


def make(*arguments, **variables):
    command = ["make", "--silent", *arguments]
    return subprocess.run(command, cwd=kit.CLONE, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.exhaustive
def test_it_runs_end_to_end_and_a_part_that_fails_loses_no_other(tmp_path):
    options = [f"--vllm {tmp_path}/no-python --out {tmp_path}/out.json"]
    for name, value in vars(SMALL).items():
        if value:
            options.append(f"--{name.replace('_', '-')} {value}")
    for name in ("plug-in", "correctness", "vllm", "hf", "attention", "unshared", "launches"):
        options.append(f"--part {name}")
    result = make("gpu-check", f"PYTHON={sys.executable}", f"OPTIONS={' '.join(options)}")

    report = json.loads((tmp_path / "out.json").read_text())
    parts = report["parts"]
    assert "Cannot run" in parts.pop("vllm")["log"]
    assert "The part vllm FAILED" in result.stdout
    assert (report["correct"], report["finished"], bool(result.returncode)) == (False, True, True)

    assert [(part["warnings"], part.get("failure")) for part in parts.values()] == [([], None)] * 6
    assert parts["plug-in"]["correct"]
    assert [model["correct"] for model in parts["correctness"]["models"].values()] == [True] * 4
    assert parts["correctness"]["sampler_agrees"]
    assert list(parts["hf"]["seconds"]) == list(SMALL.workloads())
    assert parts["launches"]["fused"]["launches"] < parts["launches"]["unfused"]["launches"]
    assert "hf:, unshared" in result.stdout


def test_a_part_that_outlasts_its_share_fails_and_one_that_the_deadline_cuts_is_unfinished(tmp_path):
    report = supervisor.run_parts(SMALL, ["hf", "unshared"], 0.4, tmp_path / "out.json")
    assert report["parts"]["hf"]["failure"] == "It was stopped after 0 s."
    assert report["parts"]["unshared"]["unfinished"]
    assert json.loads((tmp_path / "out.json").read_text()) == report


def test_the_help_names_every_part():
    [flag] = GpuCheckOptions.model_fields["part"].metadata
    assert [name for name in supervisor.PARTS if f" {name}" not in flag.help] == []


def test_ragged_replies_differ_in_length_and_no_turn_repeats_a_prompt():
    workload = SMALL.workloads()[RAGGED]
    assert len({item.request.max_tokens for item in workload.items()}) > 3
    prefixes = {workload.items(turn)[0].request.messages[0].text[:100] for turn in range(3)}
    assert len(prefixes) == 3


def test_a_ratio_needs_both_of_its_times():
    parts = {"generate": {"seconds": {"short prompts": 10, "one token": 4}}, "vllm": {"seconds": {"short prompts": 4}}}
    [ratio] = ratios_of(parts)
    assert (ratio.workload, ratio.value, ratio.at_least) == ("short prompts", 2.5, 2.5)


@pytest.fixture
def bare_python(tmp_path):
    """A Python with no packages at all."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    return tmp_path / "bare/bin/python"


def test_a_python_without_torch_is_named(bare_python, tmp_path):
    result = make("gpu-check", f"PYTHON={bare_python}", GPU_KIT=str(tmp_path), PYTHONPATH="")
    assert "Name a Python that has PyTorch and transformers" in result.stderr


def test_what_neither_the_machine_nor_the_kit_has_is_named_with_its_remedy(bare_python, tmp_path):
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    wheels = Path(tmp_path, "kits", f"{version}-{platform.machine()}")
    wheels.mkdir(parents=True)
    with zipfile.ZipFile(wheels / "most.whl", "w") as wheel:
        for package in {*kit.MACHINE_PACKAGES, *kit.SMALL_PACKAGES} - {"yarl"}:
            wheel.writestr(f"{package.replace('-', '_')}.py", "")

    result = make("gpu-check", f"PYTHON={bare_python}", GPU_KIT=str(tmp_path / "kits"), PYTHONPATH="")
    assert "The check needs pyarrow, yarl, which" in result.stderr
    assert f"make gpu-kit PYTHON_VERSION={version} PROCESSOR={platform.machine()} WITH='pyarrow'" in result.stderr


def test_a_kit_needs_a_python_version():
    assert "make gpu-kit PYTHON_VERSION=3.12" in make("gpu-kit").stderr


def test_a_named_part_that_cannot_run_is_refused():
    with pytest.raises(UsageError, match="The part vllm needs vLLM"):
        _parts_in_order(["host", "vllm"], has_vllm=False)

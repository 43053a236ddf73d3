import json
from functools import partial

import pytest
import torch
from models import SMOL, TINY
from transformers import AutoConfig
from typer.testing import CliRunner

from fanshot.backends.hf import model_runner
from fanshot.benchmarks.speed import floor
from fanshot.benchmarks.speed.bench import parts
from fanshot.benchmarks.speed.bench.contest import rank_peers
from fanshot.benchmarks.speed.floor import Costs, Rates
from fanshot.benchmarks.speed.random_models import random_model
from fanshot.benchmarks.speed.shapes import SHAPES
from fanshot.benchmarks.speed.timing import Generation, Timing
from fanshot.cli.app import make_app

BENCH = ["bench", "--shape", "tiny", "--shots", "10", "--tests", "5", "--max-tokens", "4", "--repeats", "2"]


@pytest.fixture(autouse=True)
def tiny_shape(monkeypatch):
    monkeypatch.setitem(SHAPES, "tiny", {**TINY, "model_type": "qwen2"})
    monkeypatch.setattr(floor, "_PROBE_SECONDS", 0)
    monkeypatch.setattr(floor, "_CPU_MATRIX_SIZE", 64)


def test_a_shape_is_measured_and_checked():
    result = CliRunner().invoke(make_app(), [*BENCH, "--dtype", "float32", "--json"], catch_exceptions=False)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["correct"], report["equal_outputs"]) == (0, True, 5)
    rounds = [(len(t["seconds"]), t["scaled_from_prompts"]) for t in report["timings"]]
    assert (rounds[:2], [count for count, _ in rounds[2:]]) == ([(2, None)] * 2, [1, 1])
    assert report["times_floor"] == report["timings"][0]["median_seconds"] / report["floor_seconds"]
    assert report["computed_prompt_tokens"] < report["prompt_tokens"] / 2


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_wrong_logits_fail_the_benchmark(dtype, monkeypatch):
    class Shifted(model_runner.Layout):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.positions = self.positions + (self.positions >= 700)

    assert "Logits agree" in CliRunner().invoke(make_app(), [*BENCH, "--dtype", dtype]).stdout
    monkeypatch.setattr(model_runner, "Layout", Shifted)
    result = CliRunner().invoke(make_app(), [*BENCH, "--dtype", dtype])
    assert (result.exit_code, "Logits DISAGREE" in result.stdout) == (1, True)


def test_the_host_is_measured_with_equal_ids(monkeypatch):
    monkeypatch.setattr(parts, "ENGINE_REQUESTS", 30)
    monkeypatch.setattr(parts, "API_REQUESTS", 20)
    report = json.loads(
        CliRunner().invoke(make_app(), [*BENCH, "--part", "host", "--json"], catch_exceptions=False).stdout
    )
    assert [(race["count"], race["agree"]) for race in report["races"]] == [
        (5, True),
        (30, True),
        (20, True),
        (5, True),
    ]


async def test_no_peer_leads_or_comes_close_on_a_scaled_time():
    async def really(seconds, timing):
        return Generation(seconds, [])

    guesses = {"flattered": (1, 30), "wronged": (12, 8), "right": (10, 10), "slow": (40, 40)}
    turns = {Timing(name, [guess], 2): partial(really, real) for name, (guess, real) in guesses.items()}
    ranked = [(timing.system, timing.scaled_from_prompts) for timing in await rank_peers(turns)]
    assert ranked == [("wronged", None), ("right", None), ("flattered", None), ("slow", 2)]


def test_the_floor_equals_a_worked_example():
    costs = Costs(trunk_weights=100, head_weights=10, pair_flops=7, slot_values=3, value_bytes=2)
    prompts = [[1, 2, 3], [1, 2, 4, 5]]  # Five distinct tokens, at positions 1, 2, 3, 3 and 4.
    prefill, decode = 2 * 100 * 5 + 2 * 10 * 2 + 7 * 13, 2 * 100 * 2 + 2 * 10 * 2 + 7 * (4 + 5)
    assert costs.floor_seconds(prompts, 2, Rates(1, 1e9)) == prefill + decode
    assert costs.floor_seconds(prompts, 2, Rates(1e9, 1)) == 2 * (110 + 5 * 3) + 2 * (110 + 7 * 3)
    smol = random_model(AutoConfig.for_model(**SHAPES["SmolLM2-135M"]), torch.float32, torch.device("meta"))
    assert Costs.of(smol) == Costs(134_515_008 - 49_152 * 576, 49_152 * 576, 4 * 576 * 30, 2 * 192 * 30, 4)


def parameters(config):
    return random_model(config, torch.float32, torch.device("meta")).num_parameters()


def test_the_shapes_have_their_models_sizes():
    smol, qwen = (AutoConfig.for_model(**SHAPES[name]) for name in ("SmolLM2-135M", "Qwen2.5-7B"))
    assert parameters(smol) == parameters(AutoConfig.from_pretrained(SMOL))
    assert parameters(qwen) == pytest.approx(7.61e9, rel=0.001)

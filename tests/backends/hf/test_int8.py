"""`--dtype int8`: its products are exact after the rounding, its logits are near the true ones, and it has own keys."""

import platform
from dataclasses import replace

import pytest
import torch
from families import FAMILIES, PATH_OF
from models import SMOL, TUNED_SHAPES, Reference, Watched, save_tiny, tokens
from torch import nn
from torch.nn import functional

from fanshot import UsageError, load, run_prompts
from fanshot.backends.hf.cpu_kernels import cpu_kernels
from fanshot.backends.hf.cpu_kernels.launchers import CpuKernels
from fanshot.backends.hf.cpu_kernels.target import Target
from fanshot.backends.hf.int8 import conversion, reference
from fanshot.backends.hf.int8.linear import Int8Linear

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="int8 needs an x86 processor.")

REFUSED = {"gpt2", "openai-gpt", "gpt_oss", "mixtral", "olmoe", "qwen3_next", "llama4_text", "jamba"}


@pytest.fixture
def kernels():
    torch.manual_seed(0)
    return cpu_kernels(torch.bfloat16)


def linear_of(weight, *, bias=False):
    linear = nn.Linear(weight.shape[1], len(weight), bias=bias, dtype=torch.bfloat16)
    linear.weight.data = weight.bfloat16()
    return linear.requires_grad_(False)


def relative_error(actual, expected):
    return float((actual.float() - expected).norm() / expected.norm())


@pytest.mark.parametrize("rows", [0, 1, 5, 300])
@pytest.mark.parametrize("width", [64, 960, 1536])
def test_projections_equal_the_reference(kernels, rows, width, monkeypatch):
    monkeypatch.setattr("fanshot.backends.hf.int8.linear._MAX_BLOCK_SUMS", 0)  # 300 rows are then two blocks.
    inputs = torch.randn(rows, width).bfloat16()
    gate = linear_of(torch.randn(48, width) / width**0.5)
    up = linear_of(torch.randn(48, width) / width**0.5, bias=True)
    gate_outputs = reference.linear(inputs, gate.weight)
    up_outputs = reference.linear(inputs, up.weight) + up.bias
    both_outputs = torch.cat([gate_outputs, up_outputs], dim=1)
    residual = torch.randn(rows, 96).bfloat16()

    int8_gate = Int8Linear(gate, kernels)
    int8_up = Int8Linear(up, kernels)
    both = int8_gate.projection_with(int8_up)
    for actual, expected in [
        (int8_up(inputs[None])[0], up_outputs),
        (both(inputs), both_outputs),
        (both.plus(inputs, residual.clone()), both_outputs + residual),
        (int8_up.gated_by(int8_gate)(inputs), functional.silu(gate_outputs) * up_outputs),
    ]:
        torch.testing.assert_close(actual.float(), expected, rtol=0.008, atol=0.01)


@pytest.mark.exhaustive
@pytest.mark.parametrize("lanes", [4, 16])
def test_other_vector_widths_pass_the_start_up_check(lanes):
    target = replace(Target.of_this_machine("bfloat16"), lanes=lanes, registers=32, elements_per_word=1)
    assert conversion._error(CpuKernels(target), rows=9) < 0.005


@pytest.mark.parametrize("rows", [1, 2, 7, 100])
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_the_largest_inputs_clip_no_sum(kernels, rows, threads):
    layer = Int8Linear(linear_of(torch.randn(32, 4160)), kernels)
    weights = layer._packed_weights.to_dense().reshape(4160, 32)
    input_bytes = torch.full((rows, 4160), 255, dtype=torch.uint8)
    expected = (input_bytes.double() - 128) @ weights.double() * layer._scales

    usual_threads = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        sums = layer.sums(input_bytes)
    finally:
        torch.set_num_threads(usual_threads)
    torch.testing.assert_close(sums.double(), expected, rtol=1e-6, atol=0)


def test_a_large_feature_leaves_the_others_their_precision(kernels):
    inputs = torch.randn(8, 1024).bfloat16()
    inputs[:, 7] = 100
    weight = torch.randn(64, 1024)
    weight[:, 7] = 0
    expected = inputs.float() @ weight.T
    assert relative_error(Int8Linear(linear_of(weight), kernels)(inputs), expected) < 0.06  # Unmixed, it is 0.23.


def test_a_row_depends_on_no_other_and_nan_stays_nan(kernels):
    layer = Int8Linear(linear_of(torch.randn(32, 128)), kernels)
    inputs = torch.randn(5, 128).bfloat16()
    inputs[1, 3] = torch.nan
    inputs[2, 100] = torch.inf
    inputs[3] = 0
    outputs = layer(inputs)
    assert outputs[1:3].isnan().all()
    assert not outputs[3].any()
    assert torch.equal(outputs[[0, 4]], torch.cat([layer(inputs[:1]), layer(inputs[4:])]))


@pytest.mark.quick_cases(family=["qwen2", "gemma2", "lfm2", "gpt2"])
@pytest.mark.parametrize("family", [*TUNED_SHAPES, *FAMILIES])
async def test_a_family_keeps_its_path_and_its_logits_or_is_refused(tiny, family):
    if family in REFUSED:
        with pytest.raises(UsageError, match="int8 would take only"):
            load(f"hf:{tiny(family)}", dtype="int8")
        return

    watched = Watched(tiny(family), dtype="int8")
    prompts = [tokens(90, "prefix") + tokens(3 + number, number) for number in range(4)]
    async with watched:
        replies = await watched.ask(prompts, max_tokens=4)
    true_model = Reference(tiny(family))
    actual = []
    expected = []
    for prompt, steps in watched.logits.items():
        for output, logits in steps:
            actual.append(logits)
            expected.append(true_model.logits([*prompt, *output])[0])
    assert relative_error(torch.stack(actual), torch.stack(expected)) < 0.3  # Random weights amplify errors.
    assert {reply.prefix_sharing for reply in replies} == {PATH_OF.get(family, "tuned attention")}


def test_a_real_model_answers_and_has_the_dtype_in_its_keys(tmp_path):
    model = load(f"hf:{SMOL}", dtype="int8")
    table = run_prompts(model, ["What is the capital of France?"], out=tmp_path, max_tokens=10)
    assert "Paris" in table["text"][0].as_py()
    assert model.identity["dtype"] == "int8"


async def test_a_wrong_product_is_refused(tiny, monkeypatch):
    right = Int8Linear.sums
    monkeypatch.setattr(Int8Linear, "sums", lambda *arguments: right(*arguments) * 0.95)
    conversion._checked_kernels.cache_clear()
    with pytest.raises(UsageError, match="Products in int8 are off by 5"):
        await load(f"hf:{tiny('llama')}", dtype="int8").start()


def test_widths_that_the_kernels_do_not_take_are_refused(tmp_path):
    folder = save_tiny(tmp_path, model_type="llama", hidden_size=72, intermediate_size=100)
    with pytest.raises(UsageError, match=r"only 0% of the weights .* a multiple of 64 inputs"):
        load(f"hf:{folder}", dtype="int8")


def test_a_gpu_is_refused():
    with pytest.raises(UsageError, match="int8 is for CPUs"):
        conversion.require_x86([torch.device("cuda")])

"""Without a GPU, the CUDA operators are checked for shapes on meta tensors, and our use of them against stand-ins."""

from functools import partial

import pytest
import torch
from cuda_standins import efficient_stand_in, flash_stand_in

from fanshot.backends.hf import attention, kernel_check
from fanshot.backends.hf.kv_cache import Extent
from fanshot.backends.hf.layout import AttentionOptions, Chunk, Layout

CPU, META, CUDA = map(torch.device, ("cpu", "meta", "cuda"))
PYTORCH_KERNELS = ["CUDA flash", "CUDA memory-efficient"]
HEADS = [(2, 3, 16), (4, 1, 32), (1, 4, 16)]


@pytest.mark.parametrize("heads", HEADS)
@pytest.mark.parametrize("name", PYTORCH_KERNELS)
def test_cuda_kernels_are_right_on_stand_ins(name, heads, monkeypatch):
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash_stand_in)
    monkeypatch.setattr(torch.ops.aten, "_scaled_dot_product_efficient_attention", efficient_stand_in)
    assert (
        kernel_check.kernel_error(attention.fused_kernels(CUDA, torch.bfloat16, 64)[name], CPU, torch.float32, heads)
        < 1e-4
    )


@pytest.mark.parametrize("name", PYTORCH_KERNELS)
def test_cuda_kernels_have_the_right_shapes(name):
    prefix = Extent(0, 0, 100)
    layout = Layout([Chunk([prefix], Extent(100, 100, 5), 1), Chunk([prefix], Extent(200, 100, 0), 40)], META)
    keys = torch.empty(2, 300, 64, dtype=torch.bfloat16, device=META)
    queries = keys.new_empty(41, 2, 3, 64)
    step = attention.PackedStep(layout, attention.fused_kernels(CUDA, torch.bfloat16, 64)[name])
    output = step.attend(queries, keys, keys, AttentionOptions(0.1))
    assert (output.shape, output.dtype) == (queries.shape, queries.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("device", [CPU, CUDA], ids=str)
def test_the_fastest_kernel_passes_its_start_up_check(device, dtype, caplog):
    if device == CUDA and not torch.cuda.is_available():
        pytest.skip("There is no GPU.")
    assert kernel_check.choose_kernel(device, dtype, (4, 7, 128)) is not attention.PLAIN
    assert not caplog.text


def faulty(fault, *arguments):
    output, lse = attention.plain(*arguments)
    if fault == "raises":
        raise RuntimeError("no kernel image")
    return (output, lse / 0.6931) if fault == "base 2" else (output * torch.nan, lse)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("fault", ["raises", "base 2", "not a number"])
def test_a_faulty_kernel_is_passed_over(fault, dtype, monkeypatch, caplog):
    sound = attention.fused_kernels(CPU, dtype, 16)["CPU flash"]
    monkeypatch.setattr(
        kernel_check, "fused_kernels", lambda *_: {"faulty": attention.merging(partial(faulty, fault)), "sound": sound}
    )
    assert kernel_check.choose_kernel(CPU, dtype, HEADS[0]) is sound
    assert "faulty attention kernel failed its start-up check" in caplog.text


def test_a_prefix_is_one_block_however_many_read_it():
    chunks = [Chunk([Extent(0, 0, 1000)], Extent(1000 + 10 * n, 1000, 3), 1) for n in range(50)]
    prefix, tails = Layout(chunks, CPU).levels(None)
    assert [(block.queries, block.keys) for block in prefix.blocks] == [(slice(0, 50), slice(0, 1000))]
    assert [block.keys for block in tails.blocks] == [slice(1000 + 10 * n, 1004 + 10 * n) for n in range(50)]

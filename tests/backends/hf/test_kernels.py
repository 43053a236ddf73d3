"""Without a GPU, the CUDA operators are checked for shapes on meta tensors, and our use of them against stand-ins."""

from functools import partial

import pytest
import torch
from cuda_standins import efficient_stand_in, flash_stand_in
from models import Reference, Watched, tokens

from fanshot.backends.hf import attention, kernels, native, operators
from fanshot.backends.hf.cache import Extent
from fanshot.backends.hf.layout import Chunk, Layout

CPU, META, CUDA = map(torch.device, ("cpu", "meta", "cuda"))
HEADS = [(2, 3, 16), (4, 1, 32), (1, 4, 16)]


@pytest.mark.parametrize("heads", HEADS)
@pytest.mark.parametrize("name", kernels.fused_kernels(CUDA, torch.bfloat16, 64))
def test_cuda_kernels_are_right_on_stand_ins(name, heads, monkeypatch):
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash_stand_in)
    monkeypatch.setattr(torch.ops.aten, "_scaled_dot_product_efficient_attention", efficient_stand_in)
    assert (
        attention.kernel_error(kernels.fused_kernels(CUDA, torch.bfloat16, 64)[name], CPU, torch.float32, heads) < 1e-4
    )


@pytest.mark.parametrize("name", kernels.fused_kernels(CUDA, torch.bfloat16, 64))
def test_cuda_kernels_have_the_right_shapes(name):
    prefix = Extent(0, 0, 100)
    layout = Layout([Chunk([prefix], Extent(100, 100, 5), 1), Chunk([prefix], Extent(200, 100, 0), 40)], META)
    keys = torch.empty(2, 300, 64, dtype=torch.bfloat16, device=META)
    queries = keys.new_empty(41, 2, 3, 64)
    step = attention.PackedStep(layout, kernels.fused_kernels(CUDA, torch.bfloat16, 64)[name])
    output = step.attend(queries, keys, keys, 0.1, None)
    assert (output.shape, output.dtype) == (queries.shape, queries.dtype)


@pytest.fixture(scope="module", params=["native", "haswell", "x86-64"])
def compiled(request):
    """At each vector width."""
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if native.native() is None or not (x86 or request.param == "native"):
        pytest.skip("It needs a C compiler with OpenMP, and for the other widths an x86 processor.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "_FLAGS", [*native._FLAGS, f"-march={request.param}"])
        return native.native.__wrapped__()


@pytest.mark.parametrize("heads", [*HEADS, (3, 3, 64), (4, 7, 128), (1, 16, 256), (2, 1, 18)])
def test_compiled_attention_is_right(compiled, heads):
    assert attention.kernel_error(compiled.attend, CPU, torch.float32, heads) < 2e-5


@pytest.mark.parametrize("rows", [1, 5, 6, 201])
@torch.no_grad()
def test_compiled_products_are_right(compiled, rows):
    torch.manual_seed(0)
    gate, up, inputs, residual = (
        torch.nn.Linear(37, 192),
        torch.nn.Linear(37, 192),
        30 * torch.randn(rows, 37),
        torch.randn(rows, 384),
    )
    both, expected = operators._Panels([gate, up], compiled), torch.cat([gate(inputs), up(inputs)], dim=1)
    close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-3)
    close(both(inputs), expected)
    close(both.plus(inputs, residual), expected + residual)
    close(
        operators._Panels([gate, up], compiled, gated=True)(inputs), torch.nn.functional.silu(gate(inputs)) * up(inputs)
    )


async def test_without_a_compiler_the_answers_are_the_same(tiny, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setenv("CC", "no-such-compiler")
    for module in (kernels, operators):
        monkeypatch.setattr(module, "native", native.native.__wrapped__)
    async with Watched(tiny("qwen3")) as watched:
        await watched.ask([tokens(100, 0) + tokens(20, n) for n in range(3)], max_tokens=3)
    assert Reference(tiny("qwen3")).error(watched) < 1e-3
    assert "need a C compiler" in caplog.text


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("device", [CPU, CUDA], ids=str)
def test_the_fastest_kernel_passes_its_start_up_check(device, dtype, caplog):
    if device == CUDA and not torch.cuda.is_available():
        pytest.skip("There is no GPU.")
    assert attention.choose_kernel(device, dtype, (4, 7, 128)) is not kernels.PLAIN
    assert not caplog.text


def faulty(fault, *arguments):
    output, lse = kernels.plain(*arguments)
    if fault == "raises":
        raise RuntimeError("no kernel image")
    return (output, lse / 0.6931) if fault == "base 2" else (output * torch.nan, lse)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("fault", ["raises", "base 2", "not a number"])
def test_a_faulty_kernel_is_passed_over(fault, dtype, monkeypatch, caplog):
    sound = kernels.fused_kernels(CPU, dtype, 16)["CPU flash"]
    monkeypatch.setattr(
        attention, "fused_kernels", lambda *_: {"faulty": kernels.blended(partial(faulty, fault)), "sound": sound}
    )
    assert attention.choose_kernel(CPU, dtype, HEADS[0]) is sound
    assert "faulty attention kernel failed its start-up check" in caplog.text


def test_a_prefix_is_one_block_however_many_read_it():
    chunks = [Chunk([Extent(0, 0, 1000)], Extent(1000 + 10 * n, 1000, 3), 1) for n in range(50)]
    prefix, tails = Layout(chunks, CPU).levels(None)
    assert [(block.queries, block.keys) for block in prefix.blocks] == [(slice(0, 50), slice(0, 1000))]
    assert [block.keys for block in tails.blocks] == [slice(1000 + 10 * n, 1004 + 10 * n) for n in range(50)]

"""Without a GPU, the CUDA operators are checked for shapes on meta tensors, and our use of them against stand-ins."""

from functools import cache, partial

import pytest
import torch
from cuda_standins import efficient_stand_in, flash_stand_in
from models import Reference, Watched, tokens
from scripted import items_of

from fanshot.backends.hf import attention, kernel_check, native
from fanshot.backends.hf.kv_cache import Extent
from fanshot.backends.hf.layout import AttentionOptions, Chunk, Layout
from fanshot.backends.hf.models import operators, projections
from fanshot.benchmarks.speed.exactness import exactness
from fanshot.benchmarks.speed.hooks import HookedBackend
from fanshot.benchmarks.speed.timing import through_the_engine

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


@pytest.fixture(scope="module", params=[torch.float32, torch.bfloat16], ids=str)
def dtype(request):
    return request.param


@pytest.fixture(scope="module", params=["native", "haswell", "x86-64"])
def compiled(request, dtype):
    """At each vector width. The narrower ones widen bfloat16, on any processor."""
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if native.cpu_kernels(dtype) is None or not (x86 or request.param == "native"):
        pytest.skip("It needs a C compiler with OpenMP, and for the other widths an x86 processor.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "_FLAGS", [*native._FLAGS, f"-march={request.param}"])
        return native.cpu_kernels.__wrapped__(dtype)


@pytest.mark.parametrize("heads", [*HEADS, (3, 3, 64), (4, 7, 128), (1, 16, 256), (2, 1, 18), (1, 6, 80)])
def test_compiled_attention_is_right(compiled, dtype, heads):
    """A bfloat16 between 2 and 4 is rounded to a 64th."""
    assert kernel_check.kernel_error(compiled.attend, CPU, dtype, heads) < (2e-5 if dtype == torch.float32 else 0.02)


@pytest.mark.parametrize("keys", [1, 2, 17, 95, 97])
@pytest.mark.parametrize("rows", [1, 40])
def test_compiled_attention_reads_no_slot_beyond_its_own(compiled, dtype, keys, rows):
    torch.manual_seed(0)
    layout, kv_cache = Layout([Chunk([], Extent(1, 0, keys), rows)], CPU), torch.full((2, 1, 200, 32), torch.nan)
    kv_cache[:, :, 1 : 1 + keys + rows].normal_()
    arguments = torch.randn(rows, 1, 3, 32).to(dtype), *kv_cache.to(dtype), AttentionOptions(0.2)
    ours, plain = (attention.PackedStep(layout, k).attend(*arguments) for k in (compiled.attend, attention.PLAIN))
    torch.testing.assert_close(ours, plain, rtol=0, atol=2e-5 if dtype == torch.float32 else 0.02)


@pytest.mark.parametrize("rows", [1, 5, 6, 201])
@torch.no_grad()
def test_compiled_products_are_right(compiled, dtype, rows):
    """Sums are float32, so the result is rounded only once."""
    torch.manual_seed(0)
    gate, up = (torch.nn.Linear(38, 192, dtype=dtype) for _ in range(2))
    inputs, residual = 30 * torch.randn(rows, 38, dtype=dtype), torch.randn(rows, 384, dtype=dtype)
    both, gated = (
        projections.CompiledProjection([gate, up], compiled),
        projections.CompiledProjection([gate, up], compiled, gated=True),
    )
    first, second = gate.float()(inputs.float()), up.float()(inputs.float())
    close = partial(
        torch.testing.assert_close, rtol=max(1e-4, torch.finfo(dtype).eps / 2), atol=1e-3, check_dtype=False
    )
    close(both(inputs), torch.cat([first, second], dim=1))
    close(both.plus(inputs, residual), torch.cat([first, second], dim=1) + residual)
    close(gated(inputs), torch.nn.functional.silu(first) * second)


@pytest.mark.parametrize("way", ["compiled", "widened", "no compiler"])
async def test_bfloat16_is_no_further_from_float32_than_plain_transformers_is(tiny, monkeypatch, way):
    if way != "compiled":
        monkeypatch.setenv("CC", "cc -mno-avx512bf16" if way == "widened" else "no-such-compiler")
        for module in (attention, operators):
            monkeypatch.setattr(module, "cpu_kernels", cache(native.cpu_kernels.__wrapped__))
    if way == "widened":
        monkeypatch.setattr(operators, "cpu_has_bfloat16", lambda: False)
    seen, backend = {}, HookedBackend(str(tiny("qwen3")), dtype="bfloat16")
    backend.logits_observer = lambda prompt, _, logits: seen.setdefault(tuple(prompt), []).append(logits.clone())
    await through_the_engine(backend, items_of([f"{'shared ' * 60}{n}" for n in range(6)], max_tokens=8))
    errors = exactness(backend.load_weights(), seen)
    assert 0 < errors.logit_error < 1.5 * errors.plain_logit_error


async def test_without_a_compiler_the_answers_are_the_same(tiny, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setenv("CC", "no-such-compiler")
    for module in (attention, operators):
        monkeypatch.setattr(module, "cpu_kernels", native.cpu_kernels.__wrapped__)
    async with Watched(tiny("qwen3")) as watched:
        await watched.ask([tokens(100, 0) + tokens(20, n) for n in range(3)], max_tokens=3)
    assert Reference(tiny("qwen3")).error(watched) < 1e-3
    assert "need a C compiler" in caplog.text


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

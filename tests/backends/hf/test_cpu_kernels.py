"""The CPU kernels' values against PyTorch's, on this processor's own vectors and on those of other processors."""

import ctypes
import mmap
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace

import pytest
import torch
from models import Reference, Watched, tokens
from scripted import items_of
from torch.nn import functional

from fanshot.backends.hf import attention, kernel_check
from fanshot.backends.hf.cpu_kernels.launchers import CpuKernels
from fanshot.backends.hf.cpu_kernels.target import Target
from fanshot.backends.hf.kv_cache import Extent
from fanshot.backends.hf.layout import AttentionOptions, Chunk, Layout
from fanshot.backends.hf.models import operators
from fanshot.backends.hf.models.projections import CompiledProjection
from fanshot.benchmarks.speed.exactness import exactness
from fanshot.benchmarks.speed.hooks import HookedBackend
from fanshot.benchmarks.speed.timing import through_the_engine

CPU = torch.device("cpu")
# LLVM splits or narrows vectors to fit this processor, and pairs are emulated where it has no instruction for them.
VARIANTS = {
    "float32": ("float32", {}),
    "bfloat16": ("bfloat16", {}),
    "float32 as on Arm": ("float32", {"lanes": 4, "registers": 32}),
    "bfloat16 as on AVX2": ("bfloat16", {"lanes": 8, "registers": 16, "elements_per_word": 1}),
    "float32 as on AVX-512": ("float32", {"lanes": 16, "registers": 32}),
    "bfloat16 in pairs": ("bfloat16", {"lanes": 16, "registers": 32, "elements_per_word": 2}),
}
pytestmark = pytest.mark.quick_cases(variant=["float32", "bfloat16"])
each_variant = pytest.mark.parametrize("variant", VARIANTS)


@cache
def kernels_of(variant):
    dtype, changes = VARIANTS[variant]
    return CpuKernels(replace(Target.of_this_machine(dtype), **changes))


@pytest.fixture
def kernels(variant):
    torch.manual_seed(0)
    return kernels_of(variant)


@pytest.fixture
def dtype(variant):
    return getattr(torch, VARIANTS[variant][0])


def attention_tolerance(dtype):
    """A bfloat16 between 2 and 4 is rounded to a 64th."""
    return {torch.float32: 2e-5, torch.bfloat16: 0.02}[dtype]


def assert_attends_plainly(kernels, chunks, queries, kv_cache, options):
    layout = Layout(chunks, CPU)
    actual = attention.PackedStep(layout, kernels.attend).attend(queries, *kv_cache, options)
    expected = attention.PackedStep(layout, attention.PLAIN).attend(queries, *kv_cache, options)
    torch.testing.assert_close(actual, expected, rtol=0, atol=attention_tolerance(queries.dtype))


def assert_rounded_once(actual, expected):
    tolerance = max(1e-4, torch.finfo(actual.dtype).eps / 2)
    torch.testing.assert_close(actual.float(), expected, rtol=tolerance, atol=1e-3)


@each_variant
@pytest.mark.parametrize(
    "heads",
    [(2, 3, 16), (4, 1, 32), (1, 2, 32), (1, 4, 96), (3, 3, 64), (4, 7, 128), (1, 16, 256), (2, 1, 18), (1, 6, 80)],
)
def test_attention_is_right(kernels, dtype, heads):
    assert kernel_check.kernel_error(kernels.attend, CPU, dtype, heads) < attention_tolerance(dtype)


@each_variant
@pytest.mark.parametrize("keys", [1, 2, 17, 31, 47, 48, 95, 97])
@pytest.mark.parametrize("rows", [1, 40])
def test_attention_uses_no_slot_beyond_its_own(kernels, dtype, keys, rows):
    kv_cache = torch.full((2, 1, 200, 32), torch.nan)
    kv_cache[:, :, 1 : 1 + keys + rows].normal_()
    chunks = [Chunk([], Extent(1, 0, keys), rows)]
    queries = torch.randn(rows, 1, 3, 32).to(dtype)
    assert_attends_plainly(kernels, chunks, queries, kv_cache.to(dtype), AttentionOptions(0.2))


@each_variant
@pytest.mark.parametrize("options", [{}, {"window": 70}, {"softcap": 1.5}, {"sinks": torch.ones(2, 3)}], ids=str)
@pytest.mark.parametrize("threads", [1, 3])
def test_attention_is_right_in_tasks_of_several_tiles(kernels, dtype, options, threads, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    prefix = Extent(0, 0, 110)
    chunks = [Chunk([prefix], Extent(110, 110, 0), 451), Chunk([prefix], Extent(600, 110, 40), 1)]
    queries = torch.randn(452, 2, 3, 32).to(dtype)
    kv_cache = torch.randn(2, 2, 700, 32).to(dtype)
    assert_attends_plainly(kernels, chunks, queries, kv_cache, AttentionOptions(0.2, **options))


@each_variant
@pytest.mark.parametrize("rows", [1, 40])
def test_attention_takes_scores_far_apart_and_passes_on_a_nan(kernels, dtype, rows):
    chunks = [Chunk([], Extent(0, 0, 200), rows)]
    queries = torch.randint(-9, 9, (rows, 1, 2, 32)).to(dtype)
    kv_cache = torch.randn(2, 1, 240, 32).to(dtype)
    kv_cache[0] = torch.randint(-9, 9, (240, 32))
    actual = attention.PackedStep(Layout(chunks, CPU), kernels.attend).attend
    expected = attention.PackedStep(Layout(chunks, CPU), attention.PLAIN).attend
    arguments = (queries, *kv_cache, AttentionOptions(1.0))
    torch.testing.assert_close(actual(*arguments), expected(*arguments), rtol=0, atol=0.02)

    kv_cache[0, 0, 77, 5] = torch.nan
    assert actual(*arguments).isnan().all()


@each_variant
@pytest.mark.parametrize(("rows", "depth"), [(0, 38), (1, 38), (5, 38), (6, 38), (201, 38), (9, 16500)])
@torch.no_grad()
def test_products_are_right(kernels, dtype, rows, depth):
    gate = torch.nn.Linear(depth, 192, dtype=dtype)
    up = torch.nn.Linear(depth, 192, dtype=dtype)
    both = CompiledProjection([gate, up], kernels)
    gated = CompiledProjection([gate, up], kernels, gated=True)
    inputs = 30 * torch.randn(rows, depth, dtype=dtype)
    residual = torch.randn(rows, 384, dtype=dtype)

    first = gate.double()(inputs.double()).float()
    second = up.double()(inputs.double()).float()
    assert_rounded_once(both(inputs), torch.cat([first, second], dim=1))
    assert_rounded_once(both.plus(inputs, residual), torch.cat([first, second], dim=1) + residual)
    if depth < 100:  # A long sum's rounding grows with the other factor.
        assert_rounded_once(gated(inputs), functional.silu(first) * second)


@each_variant
@pytest.mark.parametrize("width", [3, 64, 70])
def test_norms_are_right(kernels, dtype, width):
    inputs = torch.randn(7, 2, width).to(dtype)
    weight = torch.randn(width).to(dtype)
    expected = functional.rms_norm(inputs.float(), [width], weight.float(), 0.1)
    assert_rounded_once(kernels.normalize(inputs, weight, 0.1), expected)


@each_variant
@pytest.mark.parametrize("head_size", [18, 128])
@pytest.mark.parametrize("has_norms", [False, True])
def test_rotating_and_storing_is_right(kernels, dtype, head_size, has_norms):
    heads = torch.randn(5, 10, head_size).to(dtype)
    angles = tuple(torch.rand(2, 5, head_size // 2).repeat(1, 1, 2).to(dtype))
    slots = torch.tensor([7, 0, 3, 4, 8])
    norms = None
    if has_norms:
        norms = [SimpleNamespace(weight=weight, variance_epsilon=0.1) for weight in torch.rand(2, head_size).to(dtype)]

    results = []
    for implementation in (kernels, operators.Operators(torch.device("meta"), dtype)):
        rotated = heads.clone()
        kv_cache = torch.ones(2, 2, 9, head_size, dtype=dtype)
        implementation.rotate_and_store(rotated, angles, slots, kv_cache, norms)
        results.append((rotated[:, :6], kv_cache))
    torch.testing.assert_close(*results, rtol=0, atol=2 * attention_tolerance(dtype))


def before_a_guard_page(tensor):
    """Return a copy that ends where memory does, so that touching the next byte kills the process."""
    usable_bytes = (tensor.nbytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, usable_bytes + mmap.PAGESIZE), dtype=torch.uint8)
    guard = ctypes.c_void_p(memory.data_ptr() + usable_bytes)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory[usable_bytes - tensor.nbytes : usable_bytes].view(tensor.dtype).view(tensor.shape).copy_(tensor)


@each_variant
@pytest.mark.parametrize("head_size", [2, 18, 64, 254, 256])
@pytest.mark.parametrize("rows", [1, 37])
def test_attention_stays_within_its_tensors_and_a_stack_of_a_megabyte(kernels, dtype, head_size, rows, request):
    chunks = [Chunk([], Extent(0, 0, 50), rows)]
    queries = before_a_guard_page(torch.randn(rows, 1, 3, head_size).to(dtype))
    kv_cache = [before_a_guard_page(part) for part in torch.randn(2, 1, 50 + rows, head_size).to(dtype)]
    request.addfinalizer(partial(threading.stack_size, threading.stack_size(1 << 20)))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(assert_attends_plainly, kernels, chunks, queries, kv_cache, AttentionOptions(0.05)).result()


@each_variant
@torch.no_grad()
def test_a_product_takes_strided_inputs_and_stays_within_its_tensors(kernels, dtype):
    linear = torch.nn.Linear(38, 64, dtype=dtype)
    projection = CompiledProjection([linear], kernels)
    projection._panels = before_a_guard_page(projection._panels)
    inputs = before_a_guard_page(torch.randn(7, 38).to(dtype))
    residual = before_a_guard_page(torch.randn(7, 64).to(dtype))
    expected = linear.float()(inputs.float()) + residual
    assert_rounded_once(projection.plus(inputs, residual), expected)
    assert_rounded_once(projection.plus(inputs.T.contiguous().T, residual.T.contiguous().T), expected)


@pytest.mark.parametrize("variant", ["float32"])
def test_a_slot_beyond_the_cache_is_refused(kernels):
    kv_cache = torch.zeros(2, 1, 9, 16)
    angles = (torch.ones(1, 16), torch.zeros(1, 16))
    for slot in (-1, 9):
        with pytest.raises(AssertionError):
            kernels.rotate_and_store(torch.ones(1, 3, 16), angles, torch.tensor([slot]), kv_cache, None)

    step = attention.PackedStep(Layout([Chunk([], Extent(0, 0, 9), 1)], CPU), kernels.attend)
    with pytest.raises(AssertionError):
        step.attend(torch.ones(1, 1, 1, 16), *kv_cache, AttentionOptions(1.0))


def use_kernels(monkeypatch, kernels):
    for module in (attention, operators):
        monkeypatch.setattr(module, "cpu_kernels", lambda dtype: kernels)


@pytest.mark.parametrize("variant", ["bfloat16", "bfloat16 as on AVX2", "bfloat16 in pairs", None])
async def test_bfloat16_is_no_further_from_float32_than_plain_transformers_is(tiny, monkeypatch, variant, caplog):
    use_kernels(monkeypatch, variant and kernels_of(variant))
    seen = {}
    backend = HookedBackend(str(tiny("qwen3")), dtype="bfloat16")
    backend.logits_observer = lambda prompt, _, logits: seen.setdefault(tuple(prompt), []).append(logits.clone())
    await through_the_engine(backend, items_of([f"{'shared ' * 60}{n}" for n in range(6)], max_tokens=8))
    errors = exactness(backend.load_weights(), seen)
    assert 0 < errors.logit_error < 1.5 * errors.plain_logit_error
    assert "start-up check" not in caplog.text


@pytest.mark.parametrize("variant", ["float32"])
@pytest.mark.parametrize("operator", ["multiply", "normalize", "rotate_and_store"])
async def test_a_faulty_operator_is_passed_over(tiny, monkeypatch, kernels, operator, caplog):
    sound = getattr(kernels, operator)
    monkeypatch.setattr(kernels, operator, lambda inputs, *rest, **options: sound(inputs + 0.1, *rest, **options))
    use_kernels(monkeypatch, kernels)
    async with Watched(tiny("qwen3")) as watched:
        await watched.ask([tokens(100, 0) + tokens(20, n) for n in range(3)], max_tokens=3)
    assert Reference(tiny("qwen3")).error(watched) < 1e-3
    assert "The compiled CPU kernel failed its start-up check" in caplog.text

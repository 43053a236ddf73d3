"""Each kernel against PyTorch, on a GPU or else in Triton's interpreter, which is wrong in bfloat16."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from commands import SUPPORT
from cuda_standins import cudnn_stand_in, flash_stand_in

from fanshot.backends.hf import attention, cuda_attention, drawing, fixed_step, kernel_check
from fanshot.backends.hf.cuda_attention import CudaAttention
from fanshot.backends.hf.kv_cache import Extent
from fanshot.backends.hf.layout import AttentionOptions, Chunk, Layout
from fanshot.backends.hf.models.operators import Operators
from fanshot.backends.hf.triton_kernels.launchers import GpuKernels

DEVICE, KERNELS = torch.device("cuda" if torch.cuda.is_available() else "cpu"), GpuKernels()
TOLERANCE = {torch.float32: 1e-4, torch.float16: 5e-3}
PREFIX, NESTED = Extent(400, 0, 150), Extent(200, 150, 9)
DECODING = [Chunk([PREFIX, NESTED][: 1 + n % 2], Extent(10 * n, 150 + 9 * (n % 2), n), 1) for n in range(5)]
PREFILLING = [Chunk([PREFIX, NESTED], Extent(250, 159, 3), 23), Chunk([], Extent(600, 0, 0), 2)]
CASES = [
    (torch.float32, (1, 7, 24), {}),
    (torch.float16, (2, 1, 16), {"window": 20}),
    (torch.float32, (1, 20, 16), {"window": 70, "softcap": 3.0}),
]


def planned_step(chunks, group):
    shape, table = fixed_step.plan_step(chunks, [0] * len(chunks), 0, group)
    return fixed_step.FixedShapeStep(shape, torch.from_numpy(table).to(DEVICE), KERNELS)


@pytest.mark.parametrize(("dtype", "heads", "options"), CASES)
@pytest.mark.parametrize("has_flash", [False, True])
def test_a_packed_step_equals_plain_attention(dtype, heads, options, has_flash, monkeypatch):
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash_stand_in)
    chunks, sinks = DECODING[:2] + PREFILLING, torch.linspace(-1, 3, heads[0] * heads[1], device=DEVICE).view(heads[:2])
    step = attention.PackedStep(Layout(chunks, DEVICE), CudaAttention(KERNELS, has_flash))
    error = kernel_check.step_error(step, chunks, dtype, heads, **options, sinks=None if options else sinks)
    assert error < (4 if has_flash else 1) * TOLERANCE[dtype]  # The stand-in's softmax is in the tensors' dtype.


class NotingKernels(GpuKernels):
    """Launches nothing, and keeps the grid of each launch of attention."""

    def __init__(self):
        self.grids = []

    def launch(self, kernel, grid, *arguments, **options):
        if kernel.__name__ == "attend_tiles":
            self.grids.append(grid)


def attend_on_meta(chunks, kernel):
    """Run a step with the heads of Qwen2.5-7B through PyTorch's own rules for the shapes of its CUDA operators."""
    layout = Layout(chunks, torch.device("meta"))
    keys = torch.empty(4, 200_000, 128, dtype=torch.bfloat16, device="meta")
    queries = keys.new_empty(len(layout.slots), 4, 7, 128)
    attention.PackedStep(layout, kernel).attend(queries, keys, keys, AttentionOptions(0.1))


@pytest.mark.parametrize("options", [{}, {"window": 70, "softcap": 3.0}])
def test_a_prefix_that_is_read_in_parts_equals_plain_attention(options, monkeypatch):
    monkeypatch.setattr(cuda_attention, "MIN_PART_KEYS", 20)
    chunks = [*DECODING[:3], Chunk([], Extent(600, 0, 30), 1)]  # The last is so short that some of its parts are empty.
    step = attention.PackedStep(Layout(chunks, DEVICE), CudaAttention(KERNELS))
    assert kernel_check.step_error(step, chunks, torch.float32, (2, 3, 16), **options) < 1e-4


@pytest.mark.parametrize("sequences", [1, 50, 256])
def test_a_long_prefix_keeps_a_gpu_busy_however_few_decode(sequences):
    chunks = [Chunk([Extent(0, 0, 11_000)], Extent(11_000 + 200 * n, 11_000, 100), 1) for n in range(sequences)]
    kernels = NotingKernels()
    attend_on_meta(chunks, CudaAttention(kernels, uses_flash=True, uses_cudnn=True))
    [(tiles, key_heads)] = kernels.grids
    assert 132 <= tiles * key_heads <= 512


@pytest.mark.parametrize("options", [{}, {"window": 70}])
def test_the_pieces_that_cudnn_takes_and_the_rest_equal_plain_attention(options, monkeypatch):
    key_counts = []

    def cudnn(queries, keys, *arguments, **named):
        key_counts.append(keys.shape[2])
        return cudnn_stand_in(queries, keys, *arguments, **named)

    monkeypatch.setattr(torch.ops.aten, "_scaled_dot_product_cudnn_attention", cudnn)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash_stand_in)
    monkeypatch.setattr(cuda_attention, "CUDNN_ROW_MULTIPLE", 16)
    monkeypatch.setattr(cuda_attention, "CUDNN_KEY_COUNTS", (64, 16))
    chunks = [Chunk([], Extent(600, 0, 40), 1), *DECODING[:2], PREFILLING[0], Chunk([], Extent(700, 0, 32), 12)]
    step = attention.PackedStep(Layout(chunks, DEVICE), CudaAttention(KERNELS, uses_flash=True, uses_cudnn=True))
    assert kernel_check.step_error(step, chunks, torch.float32, (2, 3, 16), **options) < 1e-4
    assert sorted(key_counts) == ([16, 16] if options else [16, 16, 16, 64, 64])


@pytest.mark.parametrize("lse_factor", [1, 1.4427], ids=["sound", "in base 2"])
def test_hopper_gets_cudnn_only_if_it_passes_the_start_up_check(lse_factor, monkeypatch, caplog):
    def cudnn(*arguments, **named):
        output, lse = cudnn_stand_in(*arguments, **named)
        return output, lse * lse_factor

    monkeypatch.setattr(torch.ops.aten, "_scaled_dot_product_cudnn_attention", cudnn)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash_stand_in)
    monkeypatch.setattr(attention, "gpu_kernels", lambda device: KERNELS)
    monkeypatch.setattr(attention, "has_fast_cudnn", lambda device, head_size: True)
    offered = attention.fused_kernels(torch.device("cuda"), torch.bfloat16, 16)
    monkeypatch.setattr(kernel_check, "fused_kernels", lambda *_: offered)
    # The interpreter is slow, so everything is made small. The check's other steps still do not reach cuDNN.
    monkeypatch.setattr(kernel_check, "DECODE_CHUNKS", DECODING[:1])
    monkeypatch.setattr(kernel_check, "_PREFILL_CHUNKS", [])
    monkeypatch.setattr(cuda_attention, "CUDNN_ROW_MULTIPLE", 16)
    monkeypatch.setattr(cuda_attention, "CUDNN_KEY_COUNTS", (64,))

    chosen = kernel_check.choose_kernel(DEVICE, torch.float32, (1, 1, 16))
    assert chosen.uses_flash
    assert chosen.uses_cudnn == (lse_factor == 1)
    assert ("cuDNN with flash and Triton attention kernel failed" in caplog.text) == (lse_factor != 1)


def test_cudnn_sees_few_shapes_and_the_start_up_check_reaches_it(monkeypatch):
    operator, shapes = torch.ops.aten._scaled_dot_product_cudnn_attention, set()

    def cudnn(*tensors, **named):
        shapes.add(tuple((tensor.shape, tensor.stride()) for tensor in tensors))
        return operator(*tensors, **named)

    kernel = CudaAttention(NotingKernels(), uses_flash=True, uses_cudnn=True)
    attend_on_meta(DECODING, kernel)  # The first use of meta tensors imports code that needs the real operator.
    monkeypatch.setattr(torch.ops.aten, "_scaled_dot_product_cudnn_attention", cudnn)
    attend_on_meta([cuda_attention.chunk_for_cudnn(first_slot=0)], kernel)
    assert len(shapes) == 1
    for rows in range(2, 8192, 410):
        for prefix_tokens in (500, 7000, 11_000, 30_000):
            attend_on_meta([Chunk([], Extent(3, 0, prefix_tokens), rows)], kernel)
    assert len(shapes) == 12


def test_the_fused_draw_equals_pytorchs():
    assert drawing.noisy_argmax_error(KERNELS, DEVICE) < 1e-5


def test_a_fused_draw_that_is_wrong_is_passed_over(monkeypatch, caplog):
    faulty = SimpleNamespace(noisy_argmax=lambda logits, seeds, steps: logits.argmax(dim=1))
    monkeypatch.setattr(drawing, "gpu_kernels", lambda device: faulty)
    assert drawing._checked_kernels.__wrapped__(DEVICE) is None
    assert "sampling kernel failed" in caplog.text


@pytest.mark.parametrize(("dtype", "heads", "options"), CASES)
def test_a_fixed_step_equals_plain_attention(dtype, heads, options, monkeypatch):
    monkeypatch.setattr(fixed_step, "PART_KEYS", 100)
    assert (
        kernel_check.step_error(planned_step(DECODING, heads[1]), DECODING, dtype, heads, **options) < TOLERANCE[dtype]
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_one_sequences_overflow_stays_its_own_and_no_other_slot_is_read():
    step = planned_step([Chunk([], Extent(start, 0, 4), 1) for start in (0, 10, 20)], 2)
    queries, (keys, values) = torch.ones(4, 1, 2, 16, device=DEVICE), torch.ones(2, 1, 31, 16, device=DEVICE)
    values[0, 0] = torch.inf
    keys[0, 15:20] = values[0, 15:20] = torch.nan
    outputs = step.attend(queries, keys, values, AttentionOptions(1))
    assert outputs.isfinite().flatten(1).all(dim=1).tolist() == [False, True, True, True]


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("is_normalized", [False, True])
def test_rotating_and_storing_equals_pytorchs(dtype, is_normalized):
    torch.manual_seed(0)
    heads, angles = torch.randn(3, 10, 24).to(dtype), torch.randn(3, 12).repeat(1, 2)
    weights, results = torch.rand(2, 24).to(dtype), []
    for device, operators in ((torch.device("cpu"), Operators(torch.device("meta"), dtype)), (DEVICE, KERNELS)):
        own, cache = heads.to(device, copy=True), torch.zeros(2, 2, 9, 24, dtype=dtype, device=device)
        norms = tuple(SimpleNamespace(weight=weight.to(device), variance_epsilon=0.1) for weight in weights)
        tables, slots = (angles.cos().to(device, dtype), angles.sin().to(device, dtype)), torch.tensor([7, 0, 3])
        operators.rotate_and_store(own, tables, slots.to(device), cache, norms if is_normalized else None)
        results.append((own[:, :6].cpu(), cache.cpu()))
    torch.testing.assert_close(*results, rtol=0, atol=TOLERANCE[dtype])


def test_the_gated_activation_equals_pytorchs():
    gate, up = (both := torch.linspace(-9, 9, 3 * 3000, device=DEVICE).view(3, 3000)).chunk(2, dim=1)
    torch.testing.assert_close(KERNELS.silu_and_multiply(both), torch.nn.functional.silu(gate) * up)


@pytest.mark.exhaustive
def test_every_kernel_compiles_for_ampere_hopper_and_blackwell(tmp_path):
    """Within the shared memory of the smallest such GPU."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    compiled = json.loads(subprocess.check_output([sys.executable, f"{SUPPORT}/compile_kernels.py"], env=environment))
    names = {"attend_tiles", "merge_parts", "merge_level", "rotate_and_store", "silu_and_multiply", "noisy_argmax"}
    assert {(name, arch) for name, arch, _ in compiled} == {(name, arch) for name in names for arch in (80, 90, 100)}
    assert max(shared_bytes for _, arch, shared_bytes in compiled if arch == 80) <= 99 << 10
    assert max(shared_bytes for _, _, shared_bytes in compiled) <= 227 << 10

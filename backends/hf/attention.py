"""Exact shared-prefix attention: the kernels, and the start-up check that picks one.

The method is that of Hydragen (Juravsky et al., 2024): attend to each part of the context separately, and weigh the
parts by their log-sum-exp. A kernel attends over one level's blocks, and merges that into the output so far.

With H key heads, G query heads to each, and head size D, a `Kernel` takes the step's queries and output as (rows, H, G,
D), and keys and values as (H, slots, D). A `_PartialAttention` takes and gives a level's own rows as (H, rows, G, D).
The log-sum-exp lacks the last axis. It and a kernel's output are float32.
"""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor

from ...engine.errors import describe
from .kv_cache import Extent
from .layout import AttentionOptions, Chunk, Layout, Level
from .native import MAX_HEAD_SIZE, cpu_kernels
from .triton_kernels import gpu_kernels

if TYPE_CHECKING:
    from .triton_kernels.launchers import GpuKernels

log = logging.getLogger(__name__)

Kernel = Callable[[Tensor, Tensor, Tensor, Level, AttentionOptions, Tensor, Tensor], None]
_PartialAttention = Callable[[Tensor, Tensor, Tensor, Level, AttentionOptions], tuple[Tensor, Tensor]]
_Dense = Callable[[Tensor, Tensor, Tensor, bool, float], tuple[Tensor, Tensor]]
PLAIN_SCORES = 1 << 22
"""The most attention scores that `plain` holds at once."""
_MOST_FLASH_HEAD_SIZE = 256


def merging(part: _PartialAttention) -> Kernel:
    """The kernel that computes `part` and merges it into the output. Windows and soft caps take `plain`."""

    def kernel(
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        level: Level,
        options: AttentionOptions,
        output: Tensor,
        total: Tensor,
    ) -> None:
        rows, attend = level.rows, part if level.hidden_keys is None and not options.softcap else plain
        attended, lse = (x.transpose(0, 1) for x in attend(queries[rows].transpose(0, 1), keys, values, level, options))
        output[rows] = output[rows].lerp_(attended.float(), (lse - total[rows]).sigmoid_()[..., None])
        total[rows] = torch.logaddexp(total[rows], lse)

    return kernel


def plain(
    queries: Tensor, keys: Tensor, values: Tensor, level: Level, options: AttentionOptions
) -> tuple[Tensor, Tensor]:
    """Matrix products in float32: the reference for the fused kernels."""
    heads, _, group, _ = queries.shape
    outputs, sums = [], []
    for block in level.blocks:
        k, v = keys[:, block.keys].float(), values[:, block.keys].float()
        numbers = torch.arange(k.shape[1], device=k.device)
        step = max(1, PLAIN_SCORES // (heads * group * len(numbers)))
        for start in range(block.queries.start, block.queries.stop, step):
            rows = slice(start, min(start + step, block.queries.stop))
            scores = torch.einsum("hqgd,hkd->hqgk", queries[:, rows].float() * options.scale, k)
            if cap := options.softcap:
                scores.div_(cap).tanh_().mul_(cap)
            if level.causal:
                own = numbers[rows.start - block.queries.start : rows.stop - block.queries.start]
                scores.masked_fill_(numbers > own[:, None, None], -torch.inf)
            if (hidden := level.hidden_keys_on_device) is not None:
                scores.masked_fill_(numbers < hidden[rows, None, None], -torch.inf)
            sums.append(scores.logsumexp(dim=-1))
            outputs.append(torch.einsum("hqgk,hkd->hqgd", scores.softmax(dim=-1), v))
    return torch.cat(outputs, dim=1), torch.cat(sums, dim=1)


PLAIN = merging(plain)


def _blockwise(
    dense: _Dense, queries: Tensor, keys: Tensor, values: Tensor, level: Level, options: AttentionOptions
) -> tuple[Tensor, Tensor]:
    """One call of a (batch, heads, tokens, D) operator for each block. Keys are never copied."""
    group, scale = queries.shape[2], options.scale
    if level.causal:
        by_head = queries.transpose(1, 2)
        keys, values = keys[:, None].expand(-1, group, -1, -1), values[:, None].expand(-1, group, -1, -1)
        parts = [
            dense(by_head[:, :, b.queries], keys[:, :, b.keys], values[:, :, b.keys], True, scale) for b in level.blocks
        ]
        output, lse = _joined(parts)
        return output.transpose(1, 2), lse.transpose(1, 2)
    # With no mask, a group's heads are just more queries, and the keys are read once for all of them.
    folded, keys, values = queries.flatten(1, 2)[None], keys[None], values[None]
    parts = []
    for b in level.blocks:
        rows = slice(b.queries.start * group, b.queries.stop * group)
        parts.append(dense(folded[:, :, rows], keys[:, :, b.keys], values[:, :, b.keys], False, scale))
    output, lse = _joined(parts)
    return output[0].unflatten(1, (-1, group)), lse[0].unflatten(1, (-1, group))


def _joined(parts: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    if len(parts) == 1:
        return parts[0]
    return torch.cat([output for output, _ in parts], dim=2), torch.cat([lse for _, lse in parts], dim=2)


def _cpu_flash(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float) -> tuple[Tensor, Tensor]:
    # This operator kills the process on empty queries or keys. A layout has no such block.
    output, lse = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, is_causal=causal, scale=scale)
    return output, lse


def _cuda_efficient(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float) -> tuple[Tensor, Tensor]:
    output, lse, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
        q, k, v, None, True, is_causal=causal, scale=scale
    )
    return output, lse[:, :, : q.shape[2]]  # It pads the queries to a multiple of 32.


def flash(
    queries: Tensor, keys: Tensor, values: Tensor, level: Level, options: AttentionOptions
) -> tuple[Tensor, Tensor]:
    """All blocks in one call of CUDA's flash attention, which reads keys where they lie. Half precision only."""
    (heads, rows, group, size), bounds, causal = queries.shape, level.bounds, level.causal
    fold = 1 if causal else group
    packed = queries.transpose(0, 1).flatten(1, 2) if causal else queries.flatten(1, 2).transpose(0, 1).contiguous()
    output, lse, *_ = torch.ops.aten._flash_attention_forward(
        packed,
        keys.transpose(0, 1),
        values.transpose(0, 1),
        bounds.query_offsets * fold,
        bounds.key_offsets,
        max_q=bounds.most_queries * fold,
        max_k=bounds.most_keys,
        dropout_p=0.0,
        is_causal=causal,
        return_debug_mask=False,
        scale=options.scale,
        seqused_k=bounds.key_counts,
    )  # output is (tokens, heads, D) and lse is (heads, tokens).
    if causal:
        return output.reshape(rows, heads, group, size).transpose(0, 1), lse.reshape(heads, group, rows).transpose(1, 2)
    return output.transpose(0, 1).unflatten(1, (rows, group)), lse.reshape(heads, rows, group)


def _with_triton(
    gpu: "GpuKernels",
    has_flash: bool,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    level: Level,
    options: AttentionOptions,
    output: Tensor,
    total: Tensor,
) -> None:
    """Triton merges in one launch, and attends where flash attention cannot."""
    rows = level.row_numbers_on_device
    if has_flash and level.hidden_keys is None and not options.softcap:
        attended, lse = flash(queries[level.rows].transpose(0, 1), keys, values, level, options)
    else:
        tables = level.tiles(queries.shape[2]), rows, level.positions
        attended, lse = (x.transpose(0, 1) for x in gpu.attend_tiles(queries, (keys, values), tables, options))
    gpu.merge_level(attended, lse, rows, output, total)


def fused_kernels(device: torch.device, dtype: torch.dtype, head_size: int) -> dict[str, Kernel]:
    """The kernels that may work here, fastest first."""
    kernels: dict[str, Kernel] = {}
    if device.type == "cpu":
        if head_size <= MAX_HEAD_SIZE and (compiled := cpu_kernels(dtype)):
            kernels["compiled CPU"] = compiled.attend
        kernels["CPU flash"] = merging(partial(_blockwise, _cpu_flash))
    elif device.type == "cuda":
        has_flash = dtype != torch.float32 and head_size <= _MOST_FLASH_HEAD_SIZE
        if (gpu := gpu_kernels(device)) and has_flash:
            kernels["CUDA flash with Triton"] = partial(_with_triton, gpu, True)
        if gpu:
            kernels["Triton"] = partial(_with_triton, gpu, False)
        if has_flash:
            kernels["CUDA flash"] = merging(flash)
        kernels["CUDA memory-efficient"] = merging(partial(_blockwise, _cuda_efficient))
    return kernels


class Step(Protocol):
    """The tokens of one forward pass, packed end to end, and how they attend."""

    positions: Tensor
    slots: Tensor
    """Where each token's key and value go in the KV cache."""
    output_rows: Tensor
    """The rows that give logits."""

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
        """Queries and output are (rows, key heads, group, head size); the cache is (key heads, slots, head size)."""

    def outputs_only(self) -> "Step":
        """The step of the output rows alone."""


class PackedStep:
    """A step with any mixture of prefill and decode."""

    def __init__(self, layout: Layout, kernel: Kernel) -> None:
        self.layout, self.kernel = layout, kernel
        self.positions, self.slots, self.output_rows = layout.positions, layout.slots, layout.output_rows

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
        output = queries.new_zeros(queries.shape, dtype=torch.float32)
        total = queries.new_full(queries.shape[:-1], -torch.inf, dtype=torch.float32)
        if options.sinks is not None:
            total.copy_(options.sinks)
        for level in self.layout.levels(options.window):
            self.kernel(queries, keys, values, level, options, output, total)
        return output.to(queries.dtype)

    def outputs_only(self) -> Step:
        return PackedStep(self.layout.outputs_only(), self.kernel)


# The start-up check

Heads = tuple[int, int, int]
"""Key heads, query heads to each, and head size."""
_PREFIX, _NESTED = Extent(400, 0, 301), Extent(200, 301, 45)
DECODE_CHUNKS = [
    Chunk([_PREFIX], Extent(120, 301, 37), 1),
    Chunk([_PREFIX, _NESTED], Extent(90, 346, 0), 1),
    Chunk([], Extent(768, 0, 1100), 1),
]
_PREFILL_CHUNKS = [Chunk([_PREFIX, _NESTED], Extent(250, 346, 9), 70), Chunk([], Extent(3, 0, 0), 33)]
_CHECKED_SLOTS = 1900


def choose_kernel(device: torch.device, dtype: torch.dtype, heads: Heads) -> Kernel:
    """The fastest kernel that agrees with plain attention on this machine, for this model's heads."""
    for name, kernel in fused_kernels(device, dtype, heads[2]).items():
        if passes_check(f"{name} attention", dtype, partial(kernel_error, kernel, device, dtype, heads)):
            return kernel
    return PLAIN


def choose_kernels(device: torch.device, dtype: torch.dtype, layers: Iterable[Heads]) -> Kernel:
    """One kernel for a whole model. If its layers' heads differ, that hands each layer to the fastest for it."""
    kernels = {heads: choose_kernel(device, dtype, heads) for heads in set(layers)}
    if len(distinct := set(kernels.values())) == 1:
        return distinct.pop()
    return lambda queries, *rest: kernels[queries.shape[1], queries.shape[2], queries.shape[3]](queries, *rest)


def passes_check(name: str, dtype: torch.dtype, error_of: Callable[[], float]) -> bool:
    """Whether a kernel's error is within rounding. If not, or if it raises, a warning says so."""
    try:
        if (error := error_of()) <= max(1e-4, 8 * torch.finfo(dtype).eps):
            return True
        fault = f"it is off by {error:.2g}"
    except Exception as failure:  # Triton's errors of compilation have no common class.
        fault = describe(failure)
    log.warning("The %s kernel failed its start-up check (%s), so a slower one is used.", name, fault)
    return False


def kernel_error(kernel: Kernel, device: torch.device, dtype: torch.dtype, heads: Heads) -> float:
    """The largest difference from plain attention, on steps with nested, scattered, prefill and decode blocks."""
    mixed = DECODE_CHUNKS + _PREFILL_CHUNKS
    cases: list[tuple[list[Chunk], dict[str, Any]]] = [
        (DECODE_CHUNKS, {}),
        (mixed, {}),
        (mixed, {"window": 60, "softcap": 5.0}),
    ]
    errors = [step_error(PackedStep(Layout(c, device), kernel), c, dtype, heads, **options) for c, options in cases]
    return float(torch.tensor(errors).max())  # Unlike Python's max, it keeps a NaN.


def step_error(step: Step, chunks: list[Chunk], dtype: torch.dtype, heads: Heads, **given: Any) -> float:
    (key_heads, group, size), device = heads, step.slots.device
    generator, plain = torch.Generator().manual_seed(0), PackedStep(Layout(chunks, device), PLAIN)
    keys, values = torch.randn(2, key_heads, _CHECKED_SLOTS, size, generator=generator).to(device, dtype)
    queries = torch.randn(len(step.slots), key_heads, group, size, generator=generator).to(device, dtype)
    options = AttentionOptions(2 * size**-0.5, **given)
    expected = plain.attend(queries[: len(plain.slots)], keys, values, options)
    fused = step.attend(queries, keys, values, options)[: len(expected)]
    return float((fused.float() - expected.float()).abs().max())

"""Exact shared-prefix attention: a step that attends level by level, and the kernels that it can use.

The method is that of Hydragen (Juravsky et al., 2024): attend to each part of the context separately, and weigh the
parts by their log-sum-exp, which is `lse` here. `layout.py` says what the parts are.

H is the number of key heads, G the number of query heads for each, and D the head size.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from .cpu_kernels import MAX_HEAD_SIZE, cpu_kernels
from .cuda_attention import CudaAttention, changes_scores, flash, has_fast_cudnn
from .layout import AttentionOptions, Block, Layout, Level
from .triton_kernels import gpu_kernels

Kernel = Callable[[Tensor, Tensor, Tensor, Level, AttentionOptions, Tensor, Tensor], None]
"""Attends over one level's blocks, and merges that into the step's output so far, in place.

It takes the step's queries (rows, H, G, D), the keys and the values (H, slots, D), the level, the options, the output
so far (rows, H, G, D) and its lse (rows, H, G). The last two are float32.
"""
_LevelAttention = Callable[[Tensor, Tensor, Tensor, Level, AttentionOptions], tuple[Tensor, Tensor]]
"""Attends over one level's blocks, and merges nothing.

It takes the level's own queries (H, level rows, G, D), the keys, the values, the level and the options. It returns the
output (H, level rows, G, D) and its float32 lse (H, level rows, G).
"""
_DenseAttention = Callable[[Tensor, Tensor, Tensor, bool, float], tuple[Tensor, Tensor]]
"""Takes queries, keys and values as (batch, heads, tokens, D), whether it is causal, and the scale."""

PLAIN_SCORES = 1 << 22
"""The most attention scores that `plain` holds at once."""
_MAX_FLASH_HEAD_SIZE = 256


class Heads(NamedTuple):
    """The dimensions of one attention layer: H, G and D."""

    key_heads: int
    group: int
    """The number of query heads for each key head."""
    head_size: int


class Step(Protocol):
    """The tokens of one forward pass, packed end to end, and how they attend."""

    positions: Tensor
    """Each token's position in its sequence, as (rows,)."""
    slots: Tensor
    """Where each token's key and value go in the KV cache, as (rows,)."""
    output_rows: Tensor
    """The rows that give logits."""

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
        """Return one layer's attention. It and the queries are (rows, H, G, D), and keys and values (H, slots, D)."""

    def outputs_only(self) -> "Step":
        """Return the step of just the rows that give logits."""


class PackedStep:
    """A step with any mixture of prefill and decode."""

    def __init__(self, layout: Layout, kernel: Kernel) -> None:
        self.layout = layout
        self.kernel = kernel
        self.positions = layout.positions
        self.slots = layout.slots
        self.output_rows = layout.output_rows

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
        output = queries.new_zeros(queries.shape, dtype=torch.float32)  # (rows, H, G, D)
        total_lse = queries.new_full(queries.shape[:-1], -torch.inf, dtype=torch.float32)  # (rows, H, G)
        if options.sinks is not None:  # A sink is a part of the context whose output is zero.
            total_lse.copy_(options.sinks)

        for level in self.layout.levels(options.window):
            self.kernel(queries, keys, values, level, options, output, total_lse)
        return output.to(queries.dtype)

    def outputs_only(self) -> Step:
        return PackedStep(self.layout.outputs_only(), self.kernel)


def fused_kernels(device: torch.device, dtype: torch.dtype, head_size: int) -> dict[str, Kernel]:
    """Return the kernels that may work on this device, by name and fastest first."""
    kernels: dict[str, Kernel] = {}
    if device.type == "cpu":
        if head_size <= MAX_HEAD_SIZE:
            compiled = cpu_kernels(dtype)
            if compiled:
                kernels["compiled CPU"] = compiled.attend
        kernels["CPU flash"] = merging(partial(_blockwise, _cpu_flash))
    elif device.type == "cuda":
        gpu = gpu_kernels(device)
        has_flash = dtype != torch.float32 and head_size <= _MAX_FLASH_HEAD_SIZE
        if gpu and has_flash and has_fast_cudnn(device, head_size):
            kernels["cuDNN with flash and Triton"] = CudaAttention(gpu, uses_flash=True, uses_cudnn=True)
        if gpu and has_flash:
            kernels["CUDA flash with Triton"] = CudaAttention(gpu, uses_flash=True)
        if gpu:
            kernels["Triton"] = CudaAttention(gpu)
        if has_flash:
            kernels["CUDA flash"] = merging(flash)
        kernels["CUDA memory-efficient"] = merging(partial(_blockwise, _cuda_efficient))
    return kernels


def merging(level_attention: _LevelAttention) -> Kernel:
    """Return a kernel that calls `level_attention`, and merges its result with PyTorch's operators."""

    def kernel(
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        level: Level,
        options: AttentionOptions,
        output: Tensor,
        total_lse: Tensor,
    ) -> None:
        attend = level_attention
        if changes_scores(level, options):
            attend = plain

        rows = level.rows
        attended, lse = attend(queries[rows].transpose(0, 1), keys, values, level, options)
        attended = attended.transpose(0, 1)  # (level rows, H, G, D)
        lse = lse.transpose(0, 1)  # (level rows, H, G)

        # This level's share of the softmax so far is exp(lse) / (exp(lse) + exp(total_lse)).
        output[rows] = output[rows].lerp_(attended.float(), (lse - total_lse[rows]).sigmoid_()[..., None])
        total_lse[rows] = torch.logaddexp(total_lse[rows], lse)

    return kernel


def plain(
    queries: Tensor, keys: Tensor, values: Tensor, level: Level, options: AttentionOptions
) -> tuple[Tensor, Tensor]:
    """Attend by matrix products in float32. This is the reference for the fused kernels."""
    key_heads, _, group, _ = queries.shape
    outputs = []
    lses = []
    for block in level.blocks:
        block_keys = keys[:, block.keys].float()  # (H, keys, D)
        block_values = values[:, block.keys].float()
        key_numbers = torch.arange(block_keys.shape[1], device=keys.device)
        rows_at_once = max(1, PLAIN_SCORES // (key_heads * group * len(key_numbers)))

        for start in range(block.queries.start, block.queries.stop, rows_at_once):
            rows = slice(start, min(start + rows_at_once, block.queries.stop))
            scores = torch.einsum("hqgd,hkd->hqgk", queries[:, rows].float() * options.scale, block_keys)
            if options.softcap:
                scores.div_(options.softcap).tanh_().mul_(options.softcap)
            _mask_unseen_keys(scores, level, block, rows, key_numbers)
            lses.append(scores.logsumexp(dim=-1))
            outputs.append(torch.einsum("hqgk,hkd->hqgd", scores.softmax(dim=-1), block_values))
    return torch.cat(outputs, dim=1), torch.cat(lses, dim=1)


def _mask_unseen_keys(scores: Tensor, level: Level, block: Block, rows: slice, key_numbers: Tensor) -> None:
    """Set the scores (H, rows, G, keys) of the keys that lie after a query or before its window to -inf."""
    if level.causal:
        own_key_numbers = key_numbers[rows.start - block.queries.start : rows.stop - block.queries.start]
        scores.masked_fill_(key_numbers > own_key_numbers[:, None, None], -torch.inf)

    hidden_keys = level.hidden_keys_on_device
    if hidden_keys is not None:
        scores.masked_fill_(key_numbers < hidden_keys[rows, None, None], -torch.inf)


PLAIN = merging(plain)


def _blockwise(
    dense: _DenseAttention, queries: Tensor, keys: Tensor, values: Tensor, level: Level, options: AttentionOptions
) -> tuple[Tensor, Tensor]:
    """Attend by one call of a dense operator for each block. Keys are never copied."""
    group = queries.shape[2]
    if level.causal:
        queries = queries.transpose(1, 2)  # (H, G, level rows, D)
        keys = keys[:, None].expand(-1, group, -1, -1)  # (H, G, slots, D)
        values = values[:, None].expand(-1, group, -1, -1)
        queries_per_row = 1
    else:
        # With no mask, a group's heads are just more queries, and the keys are read once for all of them.
        queries = queries.flatten(1, 2)[None]  # (1, H, level rows * G, D)
        keys = keys[None]  # (1, H, slots, D)
        values = values[None]
        queries_per_row = group

    outputs = []
    lses = []
    for block in level.blocks:
        block_queries = queries[:, :, block.queries.start * queries_per_row : block.queries.stop * queries_per_row]
        output, lse = dense(
            block_queries, keys[:, :, block.keys], values[:, :, block.keys], level.causal, options.scale
        )
        outputs.append(output)
        lses.append(lse)

    if len(outputs) > 1:
        output = torch.cat(outputs, dim=2)
        lse = torch.cat(lses, dim=2)
    if level.causal:
        return output.transpose(1, 2), lse.transpose(1, 2)
    return output[0].unflatten(1, (-1, group)), lse[0].unflatten(1, (-1, group))


def _cpu_flash(queries: Tensor, keys: Tensor, values: Tensor, causal: bool, scale: float) -> tuple[Tensor, Tensor]:
    # This operator kills the process on empty queries or keys. A layout has no such block.
    output, lse = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        queries, keys, values, is_causal=causal, scale=scale
    )
    return output, lse


def _cuda_efficient(queries: Tensor, keys: Tensor, values: Tensor, causal: bool, scale: float) -> tuple[Tensor, Tensor]:
    # The fourth and fifth arguments are the bias, and whether to compute the lse.
    output, lse, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
        queries, keys, values, None, True, is_causal=causal, scale=scale
    )
    return output, lse[:, :, : queries.shape[2]]  # It pads the queries to a multiple of 32.

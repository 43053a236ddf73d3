"""Check the vLLM plug-in's grouping and graph replay where there is no vLLM, with PyTorch's flash attention.

It runs the plug-in's own start-up check. Only the attention kernel and the merge are not the ones that vLLM ships.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...backends.vllm.shared_attention.check import (
    CHECKED_ROWS,
    MAX_CHECKED_TOKENS,
    Comparison,
    MismatchError,
    SampleSteps,
)
from ...backends.vllm.shared_attention.split import PagedBatch, Splitter, attend_in_two_passes

_BLOCK_TOKENS = 16
# These are the heads of Qwen2.5-7B.
_QUERY_HEADS = 28
_KEY_HEADS = 4
_HEAD_SIZE = 128
_SCALE = _HEAD_SIZE**-0.5


def check_shared_attention(device: torch.device) -> dict[str, Any]:
    """Return whether two passes agree with one, their largest difference, and the failure if there is one."""
    dtype = torch.float32
    if device.type == "cuda":
        dtype = torch.bfloat16

    steps = SampleSteps(_BLOCK_TOKENS, device)
    generator = torch.Generator().manual_seed(0)
    cache = torch.randn(2, steps.blocks, _BLOCK_TOKENS, _KEY_HEADS, _HEAD_SIZE, generator=generator).to(device, dtype)
    attend = partial(_attend_to_pages, cache)
    splitter = Splitter(
        max_rows=CHECKED_ROWS,
        max_tokens=MAX_CHECKED_TOKENS,
        max_keys=steps.max_keys,
        block_tokens=_BLOCK_TOKENS,
        device=device,
    )

    def in_one_pass(step: PagedBatch, tokens: int) -> Callable[[Tensor], Tensor]:
        return lambda queries: attend(queries, step, causal=True)[0]

    def in_two_passes(step: PagedBatch, tokens: int) -> Callable[[Tensor], Tensor]:
        split = splitter.split(step, tokens)

        def run(queries: Tensor) -> Tensor:
            output = torch.empty_like(queries)
            attend_in_two_passes(queries, split, attend, merge, output)
            return output

        return run

    heads = (_QUERY_HEADS, _HEAD_SIZE)
    comparison = Comparison(steps, in_one_pass, in_two_passes, heads=heads, scale=_SCALE, dtype=dtype)
    failure = None
    try:
        comparison.compare_eagerly()
        comparison.compare_replayed(CHECKED_ROWS)
    except MismatchError as error:
        failure = f"Shared attention differs from plain attention: {error}."
    return {"correct": failure is None, "largest_error": comparison.largest_error, "failure": failure}


def merge(output: Tensor, first: Tensor, first_lse: Tensor, second: Tensor, second_lse: Tensor) -> None:
    """Write the weighted mean of two passes' outputs, as `split.Merge` describes."""
    second_share = (second_lse - first_lse).sigmoid().T[..., None]  # (tokens, heads, 1)
    output.copy_(first.float().lerp(second.float(), second_share))


def _attend_to_pages(cache: Tensor, queries: Tensor, batch: PagedBatch, *, causal: bool) -> tuple[Tensor, Tensor]:
    """Attend to a copy of each sequence's blocks, since PyTorch's operator takes no block table."""
    sequences, columns = batch.block_tables.shape
    keys, values = cache[:, batch.block_tables].flatten(1, 3)  # (sequences * columns * block tokens, H, D)
    key_offsets = torch.arange(sequences + 1, dtype=torch.int32, device=cache.device) * (columns * _BLOCK_TOKENS)
    if not queries.is_cuda:
        return _attend_on_cpu(queries, keys, values, batch, key_offsets, causal)

    output, lse, *_ = torch.ops.aten._flash_attention_forward(
        queries,
        keys,
        values,
        batch.query_offsets,
        key_offsets,
        max_q=max(batch.max_queries, 2),  # At 1, the operator takes a shortcut that allows no padding rows.
        max_k=batch.max_keys,
        dropout_p=0.0,
        is_causal=causal,
        return_debug_mask=False,
        scale=_SCALE,
        seqused_k=batch.key_counts,
    )
    return output, lse


def _attend_on_cpu(
    queries: Tensor, keys: Tensor, values: Tensor, batch: PagedBatch, key_offsets: Tensor, causal: bool
) -> tuple[Tensor, Tensor]:
    """Attend with PyTorch's flash attention for a CPU, which takes one sequence at a time."""
    output = torch.zeros_like(queries)
    lse = torch.zeros(queries.shape[1], len(queries))
    query_offsets = batch.query_offsets.tolist()
    for number, key_count in enumerate(batch.key_counts.tolist()):
        rows = slice(query_offsets[number], query_offsets[number + 1])
        query_count = rows.stop - rows.start
        if query_count == 0:
            continue

        mask = torch.zeros(query_count, key_count)
        if causal:
            mask = mask.fill_(-torch.inf).triu(key_count - query_count + 1)
        slots = slice(int(key_offsets[number]), int(key_offsets[number]) + key_count)
        operands = [tensor.transpose(0, 1)[None] for tensor in (queries[rows], keys[slots], values[slots])]
        attended, sums = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            *operands, attn_mask=mask, scale=_SCALE
        )
        output[rows] = attended[0].transpose(0, 1)
        lse[:, rows] = sums[0]
    return output, lse

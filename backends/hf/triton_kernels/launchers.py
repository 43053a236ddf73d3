"""The Triton kernels as functions of tensors. Only a model's dimensions are compiled in, and no step's sizes.

H is the number of key heads, G the number of query heads for each, and D the head size. An *entry* is one row's query
for one block of keys, and `lse` is the log-sum-exp of its scores.
"""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from ..layout import AttentionOptions, tile_queries
from . import kernels

_NO_WINDOW = 1 << 30
_KEY_BLOCK_BYTES = 16_384
"""In half precision, such a block of keys and one of values, each loaded ahead, fit any shared memory since Ampere."""
_ACTIVATION_BLOCK = 1024
_LOGITS_BLOCK = 4096


class GpuKernels:
    """Launches each kernel with its grid and its block sizes."""

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        """Launch on the first argument's GPU. Benchmarks and tests replace this, to count or to compile with no GPU."""
        with torch.cuda.device_of(arguments[0]):
            kernel[grid](*arguments, **options)

    def attend_tiles(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        tiles: Tensor,
        entry_rows: Tensor,
        positions: Tensor,
        options: AttentionOptions,
    ) -> tuple[Tensor, Tensor]:
        """Attend for each entry.

        Args:
            queries: The step's queries, as (rows, H, G, D).
            keys: A layer's cached keys, as (H, slots, D).
            values: Its cached values, laid out as the keys are.
            tiles: Which entries read which keys, from `layout.tiles_of`.
            entry_rows: The row of each entry, as (entries,).
            positions: The position of each row, as (rows,).
            options: The scale, the window and the soft cap.

        Returns:
            The outputs as (entries, H, G, D), and their float32 lse as (entries, H, G).
        """
        _, key_heads, group, head_size = queries.shape
        assert queries[0].is_contiguous()
        outputs = queries.new_empty(len(entry_rows), key_heads, group, head_size)
        lse = queries.new_empty(outputs.shape[:-1], dtype=torch.float32)

        block_size = max(16, next_power_of_2(head_size))
        fitting_keys = _KEY_BLOCK_BYTES // (block_size * queries.itemsize)
        warps = 4
        if block_size > 128:
            warps = 8

        self.launch(
            kernels.attend_tiles,
            (len(tiles), key_heads),
            *(queries, keys, values, tiles, entry_rows, positions, outputs, lse),
            *(queries.stride(0), keys.stride(0), options.scale, options.window or _NO_WINDOW),
            softcap=options.softcap or 0.0,
            key_heads=key_heads,
            group=group,
            head_size=head_size,
            block_size=block_size,
            block_queries=tile_queries(group),
            block_keys=min(64, max(16, fitting_keys)),
            num_warps=warps,
            num_stages=2,
        )
        return outputs, lse

    def merge_parts(self, outputs: Tensor, lse: Tensor, row_entries: Tensor) -> Tensor:
        """Merge what `attend_tiles` gave into (rows, H, G, D). `row_entries` is (rows, parts), padded with -1."""
        _, key_heads, group, head_size = outputs.shape
        rows, parts = row_entries.shape
        merged = outputs.new_empty(rows, key_heads, group, head_size)
        self.launch(
            kernels.merge_parts,
            (rows, key_heads * group),
            *(outputs, lse, row_entries, merged, parts),
            heads=key_heads * group,
            head_size=head_size,
            block_size=next_power_of_2(head_size),
            num_warps=1,
        )
        return merged

    def merge_level(self, outputs: Tensor, lse: Tensor, entry_rows: Tensor, merged: Tensor, total_lse: Tensor) -> None:
        """Merge one level's attention into the step's, in place.

        Args:
            outputs: The level's outputs, as (parts, H, entries, G, D). All axes but the last may have any strides.
            lse: Their lse, as (parts, H, entries, G).
            entry_rows: The row of each entry, as (entries,).
            merged: The step's output so far, as (rows, H, G, D).
            total_lse: Its lse, as (rows, H, G).
        """
        parts, key_heads, entries, group, head_size = outputs.shape
        self.launch(
            kernels.merge_level,
            (entries, key_heads),
            *(outputs, lse, entry_rows, merged, total_lse, parts),
            *outputs.stride()[:4],
            *lse.stride(),
            group=group,
            head_size=head_size,
            block_group=next_power_of_2(group),
            block_size=next_power_of_2(head_size),
        )

    def rotate_and_store(
        self, heads: Tensor, angles: tuple[Tensor, Tensor], slots: Tensor, cache: Tensor, norms: tuple[Any, Any] | None
    ) -> None:
        """Do what `Operators.rotate_and_store` describes, in one launch."""
        _, key_heads, _, head_size = cache.shape
        group = heads.shape[1] // key_heads - 2

        query_weight = None
        key_weight = None
        epsilon = 0.0
        if norms:
            query_norm, key_norm = norms
            query_weight = query_norm.weight
            key_weight = key_norm.weight
            epsilon = query_norm.variance_epsilon

        self.launch(
            kernels.rotate_and_store,
            (len(heads), key_heads),
            *(heads, *angles, slots, cache[0], cache[1], query_weight, key_weight, cache.stride(1), epsilon),
            key_heads=key_heads,
            group=group,
            head_size=head_size,
            block_group=next_power_of_2(group + 1),
            block_half=next_power_of_2(head_size // 2),
        )

    def silu_and_multiply(self, gate_and_up: Tensor) -> Tensor:
        """Return silu(gate) * up as (rows, width), where the two lie side by side as (rows, 2 * width)."""
        rows = len(gate_and_up)
        width = gate_and_up.shape[1] // 2
        outputs = gate_and_up.new_empty(rows, width)
        grid = (rows, cdiv(width, _ACTIVATION_BLOCK))
        self.launch(kernels.silu_and_multiply, grid, gate_and_up, outputs, width, block=_ACTIVATION_BLOCK)
        return outputs

    def noisy_argmax(self, logits: Tensor, seeds: Tensor, steps: Tensor) -> Tensor:
        """Return each row's highest token after `drawing.gumbel_noise` is added, without storing the noise.

        The logits are float32, as (rows, vocabulary), and the seeds and the steps are int64, as (rows, 1).
        """
        rows, vocabulary_size = logits.shape
        tokens = seeds.new_empty(rows)
        tensors = (logits.contiguous(), seeds.contiguous(), steps.contiguous(), tokens)
        self.launch(kernels.noisy_argmax, (rows,), *tensors, vocabulary_size, block=_LOGITS_BLOCK, num_warps=16)
        return tokens

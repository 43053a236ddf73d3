"""The kernels as functions of tensors. Only a model's dimensions are compiled in, and no step's sizes."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from ..layout import AttentionOptions, tile_queries
from . import kernels

_NO_WINDOW = 1 << 30
_KEY_BLOCK_BYTES = 16_384
"""Then a block of keys and one of values, each loaded ahead, fit any shared memory since Ampere's in half precision."""
_ACTIVATION_BLOCK = 1024


class GpuKernels:
    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        """Benchmarks and tests replace this, to count or to compile with no GPU."""
        with torch.cuda.device_of(arguments[0]):
            kernel[grid](*arguments, **options)

    def attend_tiles(
        self, queries: Tensor, cache: tuple[Tensor, Tensor], tables: tuple[Tensor, ...], options: AttentionOptions
    ) -> tuple[Tensor, Tensor]:
        """Each entry's output, (entries, H, G, D), and log-sum-exp. `tables` are tiles, entries' rows and positions."""
        (_, key_heads, group, size), (tiles, entry_rows, _) = queries.shape, tables
        assert queries[0].is_contiguous()
        outputs = queries.new_empty(len(entry_rows), key_heads, group, size)
        log_sums = queries.new_empty(outputs.shape[:-1], dtype=torch.float32)
        block_size = max(16, next_power_of_2(size))
        self.launch(
            kernels.attend_tiles,
            (len(tiles), key_heads),
            *(queries, *cache, *tables, outputs, log_sums),
            *(queries.stride(0), cache[0].stride(0), options.scale, options.window or _NO_WINDOW),
            softcap=options.softcap or 0.0,
            key_heads=key_heads,
            group=group,
            size=size,
            block_size=block_size,
            block_queries=tile_queries(group),
            block_keys=min(64, max(16, _KEY_BLOCK_BYTES // (block_size * queries.itemsize))),
            num_warps=4 if block_size <= 128 else 8,
            num_stages=2,
        )
        return outputs, log_sums

    def merge_parts(self, outputs: Tensor, log_sums: Tensor, parts: Tensor) -> Tensor:
        """`parts` is (rows, the most entries of one)."""
        _, key_heads, group, size = outputs.shape
        merged = outputs.new_empty(len(parts), key_heads, group, size)
        self.launch(
            kernels.merge_parts,
            (len(parts), key_heads * group),
            *(outputs, log_sums, parts, merged, parts.shape[1]),
            heads=key_heads * group,
            size=size,
            block_size=next_power_of_2(size),
            num_warps=1,
        )
        return merged

    def merge_level(self, outputs: Tensor, log_sums: Tensor, entry_rows: Tensor, merged: Tensor, total: Tensor) -> None:
        """In place. `outputs` is (H, entries, G, D), in any order of the first three."""
        key_heads, entries, group, size = outputs.shape
        self.launch(
            kernels.merge_level,
            (entries, key_heads),
            *(outputs, log_sums, entry_rows, merged, total, *outputs.stride()[:3], *log_sums.stride()),
            group=group,
            size=size,
            block_group=next_power_of_2(group),
            block_size=next_power_of_2(size),
        )

    def rotate_and_store(
        self, heads: Tensor, angles: tuple[Tensor, Tensor], slots: Tensor, cache: Tensor, norms: tuple[Any, Any] | None
    ) -> None:
        """`heads` is (rows, all heads, D), and `norms` are those of queries and keys."""
        _, key_heads, _, size = cache.shape
        group = heads.shape[1] // key_heads - 2
        weights, epsilon = ([norm.weight for norm in norms], norms[0].variance_epsilon) if norms else ([None] * 2, 0.0)
        self.launch(
            kernels.rotate_and_store,
            (len(heads), key_heads),
            *(heads, *angles, slots, cache[0], cache[1], *weights, cache.stride(1), epsilon),
            key_heads=key_heads,
            group=group,
            size=size,
            block_group=next_power_of_2(group + 1),
            block_half=next_power_of_2(size // 2),
        )

    def silu_and_multiply(self, both: Tensor) -> Tensor:
        rows, width = len(both), both.shape[1] // 2
        outputs, grid = both.new_empty(rows, width), (rows, cdiv(width, _ACTIVATION_BLOCK))
        self.launch(kernels.silu_and_multiply, grid, both, outputs, width, block=_ACTIVATION_BLOCK)
        return outputs

"""The attention of a packed step on CUDA, which gives each block of a level to the operator that suits it.

- Very many queries on a long prefix, as in prefill, go to cuDNN. PyTorch's flash attention is FlashAttention 2, which
  uses none of the instructions that came with Hopper.
- A few queries on a long prefix, as in decoding, would keep few multiprocessors busy. The prefix is cut into parts, and
  a Triton kernel reads them side by side.
- The rest goes to flash attention, or to the Triton kernel if a window or a soft cap changes the scores.

H is the number of key heads, G the number of query heads for each, D the head size, and `lse` a log-sum-exp.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .kv_cache import Extent
from .layout import AttentionOptions, Block, Chunk, Level, tile_queries

if TYPE_CHECKING:
    from .triton_kernels.launchers import GpuKernels

# cuDNN compiles a kernel for each new shape, which takes as long as a whole step or longer. So it gets few shapes: the
# rows are padded to a multiple of one number, and the keys are cut into pieces of three lengths.
CUDNN_ROW_MULTIPLE = 2048
CUDNN_KEY_COUNTS = (8192, 4096, 2048)
_MAX_PADDING_SHARE = 0.3
_MAX_CUDNN_HEAD_SIZE = 128
_HOPPER = (9, 0)

_BUSY_PROGRAMS = 512
"""How many of the Triton kernel's programs keep a GPU busy. An H100 has 132 multiprocessors."""
MIN_PART_KEYS = 256
_MAX_SPLIT_ENTRIES = 4096
"""A level's rows times its parts are at most this many, which bounds the memory of the parts' outputs."""
_CACHED_LEVELS = 32
"""Every layer of a step has the same few levels, so what is worked out for one is kept."""


@dataclass(frozen=True)
class CudaAttention:
    """An `attention.Kernel` that merges each operator's result into the step's output in one Triton launch."""

    gpu: "GpuKernels"
    uses_flash: bool = False
    uses_cudnn: bool = False

    def __call__(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        level: Level,
        options: AttentionOptions,
        output: Tensor,
        total_lse: Tensor,
    ) -> None:
        rest: Level | None = level
        if self.uses_cudnn and not level.causal and not changes_scores(level, options):
            dense_blocks, rest = _take_dense_blocks(level)
            for block in dense_blocks:
                for attended, lse in _cudnn(queries, keys, values, block, options.scale):
                    self.gpu.merge_level(attended[None], lse[None], block.rows, output, total_lse)

        if rest:
            attended, lse = self._attend(queries, keys, values, rest, options)
            self.gpu.merge_level(attended, lse, rest.row_numbers_on_device, output, total_lse)

    def _attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, level: Level, options: AttentionOptions
    ) -> tuple[Tensor, Tensor]:
        """Return the output as (parts, H, level rows, G, D), and its lse as (parts, H, level rows, G)."""
        _, key_heads, group, _ = queries.shape
        parts, split = _split_keys(level, key_heads, group)
        if parts == 1 and self.uses_flash and not changes_scores(level, options):
            attended, lse = flash(queries[level.rows].transpose(0, 1), keys, values, level, options)
            return attended[None], lse[None]

        attended, lse = self.gpu.attend_tiles(
            queries, keys, values, split.tiles(group), split.row_numbers_on_device, split.positions, options
        )
        return attended.unflatten(0, (parts, -1)).transpose(1, 2), lse.unflatten(0, (parts, -1)).transpose(1, 2)


def changes_scores(level: Level, options: AttentionOptions) -> bool:
    """Return whether a window's mask or a soft cap applies. PyTorch's fused operators are used for neither."""
    return level.hidden_keys is not None or bool(options.softcap)


# Few queries on a long prefix


@lru_cache(maxsize=_CACHED_LEVELS)
def _split_keys(level: Level, key_heads: int, group: int) -> tuple[int, Level]:
    """Return into how many parts the level's keys are cut, and a level that has all its rows once for each part.

    A block that is shorter than the longest has no keys in its last parts.
    """
    parts = _useful_parts(level, key_heads, group)
    if parts == 1:
        return 1, level

    part_keys = math.ceil(max(_length(block.keys) for block in level.blocks) / parts)
    blocks = []
    for part in range(parts):
        first_row = part * len(level.row_numbers)
        skipped_keys = part * part_keys
        for block in level.blocks:
            queries = slice(first_row + block.queries.start, first_row + block.queries.stop)
            first_slot = min(block.keys.start + skipped_keys, block.keys.stop)
            keys = slice(first_slot, min(first_slot + part_keys, block.keys.stop))
            blocks.append(Block(queries, keys, block.position + skipped_keys))

    # The Triton kernel applies a window by the positions, and needs no `hidden_keys`.
    return parts, Level(np.tile(level.row_numbers, parts), level.positions, blocks, False, None)


def _useful_parts(level: Level, key_heads: int, group: int) -> int:
    """Return the number of parts that keeps a GPU busy until the level's longest block is done."""
    if level.causal:
        return 1
    _, row_counts, _, key_counts = level.table.T
    max_keys = int(key_counts.max())
    tile_counts = np.ceil(row_counts / (tile_queries(group) // group))
    mean_programs = key_heads * float(tile_counts @ key_counts) / max_keys

    wanted_parts = int(_BUSY_PROGRAMS / mean_programs)
    return max(1, min(wanted_parts, max_keys // MIN_PART_KEYS, _MAX_SPLIT_ENTRIES // len(level.row_numbers)))


def _length(span: slice) -> int:
    return int(span.stop - span.start)


# Very many queries on a long prefix


class _DenseBlock(NamedTuple):
    """As much of a block as fits cuDNN's shapes."""

    rows: Tensor
    """The step's rows that attend."""
    padded_rows: int
    pieces: list[slice]
    """The ranges of slots that they attend to."""


def has_fast_cudnn(device: torch.device, head_size: int) -> bool:
    """Return whether cuDNN takes heads of this size, and has kernels for this GPU that flash attention lacks."""
    if not torch.cuda.is_available() or torch.version.hip or not torch.backends.cudnn.is_available():
        return False
    takes_heads = head_size <= _MAX_CUDNN_HEAD_SIZE and head_size % 8 == 0
    return takes_heads and torch.cuda.get_device_capability(device) >= _HOPPER


def chunk_for_cudnn(first_slot: int) -> Chunk:
    """Return a chunk for the start-up check. cuDNN takes it with padded rows, and leaves the last keys to the rest."""
    prefix = Extent(first_slot, position=0, length=min(CUDNN_KEY_COUNTS) + 5)
    return Chunk([], prefix, length=CUDNN_ROW_MULTIPLE - 3)


@lru_cache(maxsize=_CACHED_LEVELS)
def _take_dense_blocks(level: Level) -> tuple[list[_DenseBlock], Level | None]:
    """Return what cuDNN takes of a level that has no mask, and a level of what is left, if anything is."""
    dense_blocks = []
    other_blocks = []
    for block in level.blocks:
        rows = _length(block.queries)
        padded_rows = math.ceil(rows / CUDNN_ROW_MULTIPLE) * CUDNN_ROW_MULTIPLE
        pieces = []
        if padded_rows - rows <= _MAX_PADDING_SHARE * padded_rows:
            pieces = _cudnn_pieces(block.keys)
        if not pieces:
            other_blocks.append(block)
            continue

        dense_blocks.append(_DenseBlock(level.row_numbers_on_device[block.queries], padded_rows, pieces))
        other_keys = slice(pieces[-1].stop, block.keys.stop)
        if _length(other_keys):
            other_blocks.append(Block(block.queries, other_keys, block.position + other_keys.start - block.keys.start))

    if not dense_blocks:
        return [], level
    if not other_blocks:
        return dense_blocks, None
    return dense_blocks, _level_of(level, other_blocks)


def _cudnn_pieces(keys: slice) -> list[slice]:
    """Cut pieces of cuDNN's lengths from the start of a range of slots, the longest first."""
    pieces = []
    start = keys.start
    for key_count in CUDNN_KEY_COUNTS:
        while start + key_count <= keys.stop:
            pieces.append(slice(start, start + key_count))
            start += key_count
    return pieces


def _level_of(level: Level, blocks: list[Block]) -> Level:
    """Return the level of only these blocks, whose queries are ranges of the given level's rows."""
    renumbered = []
    first_query = 0
    for block in blocks:
        queries = slice(first_query, first_query + _length(block.queries))
        renumbered.append(replace(block, queries=queries))
        first_query = queries.stop

    row_numbers = np.concatenate([level.row_numbers[block.queries] for block in blocks])
    return Level(row_numbers, level.positions, renumbered, False, None)


def _cudnn(
    queries: Tensor, keys: Tensor, values: Tensor, block: _DenseBlock, scale: float
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the output (H, block rows, G, D) and its lse (H, block rows, G) for each piece of a block's keys."""
    _, key_heads, group, head_size = queries.shape
    rows = len(block.rows)
    padded = queries.new_zeros(key_heads, block.padded_rows, group, head_size)
    padded[:, :rows] = queries[block.rows].transpose(0, 1)
    packed = padded.view(1, key_heads, -1, head_size)  # With no mask, a group's heads are just more queries.

    for piece in block.pieces:
        # Strides are part of cuDNN's shape. These small copies have the ones that the start-up check had.
        piece_keys = keys[None, :, piece].clone(memory_format=torch.contiguous_format)  # (1, H, keys, D)
        piece_values = values[None, :, piece].clone(memory_format=torch.contiguous_format)
        output, lse, *_ = torch.ops.aten._scaled_dot_product_cudnn_attention(
            packed, piece_keys, piece_values, attn_bias=None, compute_log_sumexp=True, scale=scale
        )
        yield output.reshape(padded.shape)[:, :rows], lse.reshape(padded.shape[:-1])[:, :rows]


# Everything else


def flash(
    queries: Tensor, keys: Tensor, values: Tensor, level: Level, options: AttentionOptions
) -> tuple[Tensor, Tensor]:
    """Attend by one call of CUDA's flash attention, which reads keys where they lie. It takes only half precision."""
    key_heads, rows, group, head_size = queries.shape
    bounds = level.bounds
    if level.causal:
        packed = queries.transpose(0, 1).flatten(1, 2)  # (level rows, H * G, D)
        queries_per_row = 1
    else:  # With no mask, a group's heads are just more queries, and the keys are read once for all of them.
        packed = queries.flatten(1, 2).transpose(0, 1).contiguous()  # (level rows * G, H, D)
        queries_per_row = group

    # The output has the shape of `packed`, (tokens, heads, D), and the lse is (heads, tokens).
    output, lse, *_ = torch.ops.aten._flash_attention_forward(
        packed,
        keys.transpose(0, 1),
        values.transpose(0, 1),
        bounds.query_offsets * queries_per_row,
        bounds.key_offsets,
        max_q=bounds.max_queries * queries_per_row,
        max_k=bounds.max_keys,
        dropout_p=0.0,
        is_causal=level.causal,
        return_debug_mask=False,
        scale=options.scale,
        seqused_k=bounds.key_counts,
    )

    if level.causal:
        output = output.reshape(rows, key_heads, group, head_size).transpose(0, 1)
        lse = lse.reshape(key_heads, group, rows).transpose(1, 2)
    else:
        output = output.transpose(0, 1).unflatten(1, (rows, group))
        lse = lse.reshape(key_heads, rows, group)
    return output, lse

"""Paged attention on a CPU with the kernel of `hf:`, which takes each sequence's keys in one piece.

vLLM's cache is (blocks, H, block tokens, 2 * D). Here the same memory is read as (blocks, H, 2, block tokens, D): each
head's keys, and then its values. The blocks of a few sequences at a time are copied end to end, and attended to there.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...hf.attention import Heads
from ...hf.kernel_check import choose_kernel
from ...hf.layout import AttentionOptions, Block, Level
from .split import PagedBatch

_COPIED_BYTES = 4 << 20
"""About how much is copied at a time. This little stays in the processor's cache until the kernel reads it."""


class _Sequence(NamedTuple):
    queries: range
    keys: int
    blocks: list[int]


class Read(NamedTuple):
    """Blocks to copy end to end, and the levels in which queries attend to that copy."""

    blocks: Tensor
    levels: list[Level]


def write_pages(cache: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    """Store keys and values, which are (tokens, H, D). A negative slot is padding, and goes to the unused block 0."""
    blocks, key_heads, block_tokens, _ = cache.shape
    pages = cache.view(blocks, key_heads, 2, block_tokens, -1)
    slots = slots.clamp(min=0)
    block_numbers = slots // block_tokens
    offsets = slots % block_tokens
    pages[block_numbers, :, 0, offsets] = keys[: len(slots)]
    pages[block_numbers, :, 1, offsets] = values[: len(slots)]


class PageReader:
    """Plans a pass once a step, and carries it out for each layer."""

    def __init__(self, heads: Heads, block_tokens: int, dtype: torch.dtype) -> None:
        self._heads = heads
        self._block_tokens = block_tokens
        self._kernel = choose_kernel(torch.device("cpu"), dtype, heads)
        self._copy = torch.empty(0, block_tokens * heads.head_size, dtype=dtype)
        block_bytes = 2 * heads.key_heads * block_tokens * heads.head_size * dtype.itemsize
        self._blocks_at_once = _COPIED_BYTES // block_bytes

    def plan(self, batch: PagedBatch, *, causal: bool) -> list[Read]:
        """Return the reads of one pass."""
        offsets = batch.query_offsets.tolist()
        reads = []
        waiting: list[_Sequence] = []
        waiting_blocks = 0
        for number, keys in enumerate(batch.key_counts.tolist()):
            queries = range(offsets[number], offsets[number + 1])
            if not queries:
                continue
            block_count = -(-keys // self._block_tokens)
            waiting.append(_Sequence(queries, keys, batch.block_tables[number, :block_count].tolist()))
            waiting_blocks += block_count
            if waiting_blocks >= self._blocks_at_once:
                reads.append(self._read_of(waiting, causal))
                waiting = []
                waiting_blocks = 0

        if waiting:
            reads.append(self._read_of(waiting, causal))
        return reads

    def attend(
        self, queries: Tensor, cache: Tensor, reads: list[Read], options: AttentionOptions
    ) -> tuple[Tensor, Tensor]:
        """Return one layer's output as (tokens, heads, D), and its lse as (heads, tokens)."""
        grouped_queries = queries.unflatten(1, (self._heads.key_heads, -1))  # (tokens, H, G, D)
        output = torch.zeros(grouped_queries.shape, dtype=torch.float32)
        lse = torch.full(grouped_queries.shape[:-1], -torch.inf, dtype=torch.float32)
        if options.sinks is not None:
            lse.copy_(options.sinks)

        for read in reads:
            keys, values = self._copy_blocks(cache, read.blocks)
            for level in read.levels:
                self._kernel(grouped_queries, keys, values, level, options, output, lse)
        return output.flatten(1, 2), lse.flatten(1).T

    def _read_of(self, sequences: list[_Sequence], causal: bool) -> Read:
        blocks: list[int] = []
        earlier = []
        own = []
        for sequence in sequences:
            first_slot = len(blocks) * self._block_tokens
            end_slot = first_slot + sequence.keys
            blocks += sequence.blocks

            # A lone query sees every key, so only a chunk of a prompt has keys that some of its queries must not see.
            own_slot = end_slot
            if causal and len(sequence.queries) > 1:
                own_slot -= len(sequence.queries)
                own.append((sequence.queries, slice(own_slot, end_slot)))
            if own_slot > first_slot:
                earlier.append((sequence.queries, slice(first_slot, own_slot)))

        levels = []
        if earlier:
            levels.append(_level_of(earlier, causal=False))
        if own:
            levels.append(_level_of(own, causal=True))
        return Read(torch.tensor(blocks), levels)

    def _copy_blocks(self, cache: Tensor, blocks: Tensor) -> Tensor:
        """Return the keys and the values of these blocks, as (2, H, slots, D)."""
        key_heads, _, head_size = self._heads
        page_size = self._block_tokens * head_size  # A page is one head's keys in one block, or its values.
        pages_per_block, rest = divmod(cache.stride(0), page_size)  # A block may be followed by padding.
        if rest or not cache[0].is_contiguous():
            raise ValueError(f"The KV cache has the strides {cache.stride()}, which do not divide it into pages.")
        all_pages = cache.as_strided(((len(cache) - 1) * pages_per_block + 2 * key_heads, page_size), (page_size, 1))

        pages_of_block = torch.arange(2 * key_heads).view(key_heads, 2).T  # (2, H)
        wanted_pages = (pages_of_block[:, :, None] + blocks * pages_per_block).flatten()
        if len(self._copy) < len(wanted_pages):
            self._copy = self._copy.new_empty(len(wanted_pages), page_size)
        copy = torch.index_select(all_pages, 0, wanted_pages, out=self._copy[: len(wanted_pages)])
        return copy.view(2, key_heads, -1, head_size)


def _level_of(parts: list[tuple[range, slice]], *, causal: bool) -> Level:
    """Return the level in which each of these ranges of queries attends to its slots."""
    rows: list[int] = []
    blocks = []
    for queries, slots in parts:
        blocks.append(Block(slice(len(rows), len(rows) + len(queries)), slots, position=0))
        rows += queries
    # Only a sliding window needs positions, and layers with one are left to vLLM.
    return Level(np.array(rows, np.int64), positions=torch.empty(0), blocks=blocks, causal=causal, hidden_keys=None)

"""Split a step's attention into a pass over the shared blocks and a pass over each row's own, and merge the two."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from .grouping import Groups, group_rows

MAX_GROUPS = 32
"""The most groups in a step. A CUDA graph launches work for every one that it could have, so this is kept small."""


class PagedBatch(NamedTuple):
    """Sequences of queries, each with the keys that it attends to, as a paged attention kernel takes them."""

    query_offsets: Tensor
    """Where each sequence's queries begin, and where the last one's end, as (sequences + 1,)."""
    key_counts: Tensor
    """How many keys each sequence has, as (sequences,)."""
    block_tables: Tensor
    """The blocks that hold those keys, as (sequences, columns)."""
    max_queries: int
    """No sequence has more queries than this."""
    max_keys: int
    """No sequence has more keys than this."""


class Split(NamedTuple):
    """A step as two passes."""

    shared: PagedBatch
    """One sequence for each group, with the queries of all its rows. The last takes the queries that have no group."""
    own: PagedBatch
    """The step's rows, without the blocks that they share."""
    token_order: Tensor
    """The step's tokens in the order of the shared pass, as (tokens,)."""
    token_places: Tensor
    """Where each of the step's tokens is in that order, as (tokens,)."""
    lse_bias: Tensor
    """What to add to each token's lse from the shared pass, as (tokens,). It is -inf if it has no group, or else 0."""


class PagedAttention(Protocol):
    """One layer's attention over its KV cache."""

    def __call__(self, queries: Tensor, batch: PagedBatch, *, causal: bool) -> tuple[Tensor, Tensor]:
        """Return the output, which like the queries is (tokens, heads, D), and its lse as (heads, tokens).

        If it is causal, a sequence's queries belong to its last keys, and the layer's sinks count.
        """


Merge = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], None]
"""Takes the tensor to write to, one pass's output and lse, and the other's, as vLLM's `merge_attn_states` does."""


def attend_in_two_passes(queries: Tensor, split: Split, attend: PagedAttention, merge: Merge, output: Tensor) -> None:
    """Write the attention of a step's queries to `output`. Both are (tokens, heads, D)."""
    grouped_queries = queries.index_select(0, split.token_order)
    grouped_output, grouped_lse = attend(grouped_queries, split.shared, causal=False)
    shared_output = grouped_output.index_select(0, split.token_places)
    shared_lse = grouped_lse.index_select(1, split.token_places).add_(split.lse_bias)

    own_output, own_lse = attend(queries, split.own, causal=True)
    merge(output, shared_output, shared_lse, own_output, own_lse.contiguous())


class Splitter:
    """Makes each step's `Split` in the same buffers, so that a CUDA graph of one step follows the groups of another."""

    min_group_rows = 2
    """Blocks that fewer rows have in common are not shared."""

    def __init__(self, *, max_rows: int, max_tokens: int, max_keys: int, block_tokens: int, device: torch.device):
        """Allocate the buffers for steps of up to this many rows, queries, and keys in a row."""

        def zeros(*shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=device)

        self._block_tokens = block_tokens
        max_columns = self._blocks_for(max_keys)
        self._own_key_counts = zeros(max_rows)
        self._own_tables = zeros(max_rows, max_columns)
        self._group_query_offsets = zeros(MAX_GROUPS + 2)
        self._group_key_counts = zeros(MAX_GROUPS + 1)
        self._group_tables = zeros(MAX_GROUPS + 1, max_columns)
        self._token_order = zeros(max_tokens, dtype=torch.int64)
        self._token_places = zeros(max_tokens, dtype=torch.int64)
        self._lse_bias = zeros(max_tokens, dtype=torch.float32)
        self._numbers = torch.arange(max(max_tokens, max_columns, MAX_GROUPS + 2), device=device)

    def split(self, step: PagedBatch, tokens: int) -> Split:
        """Return the two passes of a step. They hold until the next call.

        Args:
            step: The step's rows. Any after the first may be padding, with no queries and no keys.
            tokens: The number of queries, which may end in padding that belongs to no row.
        """
        columns = min(self._blocks_for(step.max_keys), self._own_tables.shape[1])
        block_tables = step.block_tables[:, :columns]
        earlier_blocks = (step.key_counts - step.query_offsets.diff()) // self._block_tokens
        max_groups = max(1, min(MAX_GROUPS, tokens // 2))
        groups = group_rows(block_tables, earlier_blocks, max_groups, self.min_group_rows)

        query_offsets = self._sort_tokens(step, groups, tokens)
        key_counts, group_tables = self._shared_keys(block_tables, groups)
        return Split(
            shared=PagedBatch(query_offsets, key_counts, group_tables, max_queries=tokens, max_keys=step.max_keys),
            own=self._own_pass(step, block_tables, groups),
            token_order=self._token_order[:tokens],
            token_places=self._token_places[:tokens],
            lse_bias=self._lse_bias[:tokens],
        )

    def _sort_tokens(self, step: PagedBatch, groups: Groups, tokens: int) -> Tensor:
        """Put each group's tokens together, and return the shared pass's query offsets."""
        no_group = len(groups.leaders)
        token_numbers = self._numbers[:tokens]
        row_ends = step.query_offsets[1:].long()
        row_of_token = torch.searchsorted(row_ends, token_numbers, right=True)  # Padding gets the row after the last.
        group_of_token = pad(groups.group_of_row, (0, 1), value=no_group)[row_of_token]

        by_group = group_of_token.sort(stable=True)
        self._token_order[:tokens] = by_group.indices
        self._token_places.scatter_(0, by_group.indices, token_numbers)
        self._lse_bias[:tokens].zero_().masked_fill_(group_of_token == no_group, -torch.inf)

        query_offsets = self._group_query_offsets[: no_group + 2]
        return query_offsets.copy_(torch.searchsorted(by_group.values, self._numbers[: no_group + 2]))

    def _shared_keys(self, block_tables: Tensor, groups: Groups) -> tuple[Tensor, Tensor]:
        """Return the shared pass's key counts and block tables.

        FlashAttention 2 writes out of bounds for a sequence with no keys. So one that is no group gets the first key
        of row 0, which is never padding, and `lse_bias` hides it.
        """
        sequences = len(groups.leaders) + 1
        shared_keys = groups.shared_blocks[groups.leaders] * self._block_tokens
        shared_keys.masked_fill_(~groups.is_used, 1)
        key_counts = self._group_key_counts[:sequences].copy_(pad(shared_keys, (0, 1), value=1))

        group_tables = self._group_tables[:sequences]
        group_tables[:, : block_tables.shape[1]] = block_tables[pad(groups.leaders, (0, 1))]
        return key_counts, group_tables

    def _own_pass(self, step: PagedBatch, block_tables: Tensor, groups: Groups) -> PagedBatch:
        rows, columns = block_tables.shape
        shifted_columns = (self._numbers[:columns] + groups.shared_blocks[:, None]).clamp_(max=columns - 1)
        own_tables = self._own_tables[:rows]
        own_tables[:, :columns] = block_tables.gather(1, shifted_columns)

        # A padding row gets one key too. With none, FlashAttention 2 could write its lse over that of a real row.
        own_keys = step.key_counts - groups.shared_blocks * self._block_tokens
        key_counts = self._own_key_counts[:rows].copy_(own_keys.clamp_(min=1))
        return step._replace(key_counts=key_counts, block_tables=own_tables)

    def _blocks_for(self, keys: int) -> int:
        return max(1, -(-keys // self._block_tokens))

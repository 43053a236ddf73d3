"""The queries of one task of attention: where each is read from, and how its result joins the output."""

import math
from typing import NamedTuple

from numba import float32

from ..language import compiled
from ..language.memory import prefetch
from ..operands import Attention, Elements, Floats
from .words import LINE_FLOATS

_LN_2 = math.log(2)


class Queries(NamedTuple):
    """Consecutive queries of one block and one key head. They are counted through the block's rows, G to a row."""

    first: int
    stop: int
    key_head: int
    first_row: int
    """The block's first row in the level."""
    keys: Elements  # (key_count, D)
    values: Elements  # (key_count, D)
    key_count: int


@compiled
def query_vector(attention: Attention, queries: Queries, query: int) -> Elements:
    row = attention.row_numbers[queries.first_row + query // attention.group]
    head = queries.key_head * attention.group + query % attention.group
    return attention.queries + row * attention.query_stride + head * attention.head_size


@compiled
def _output_index(attention: Attention, queries: Queries, query: int) -> int:
    """Return a query's index in (rows, H, G)."""
    row: int = attention.row_numbers[queries.first_row + query // attention.group]
    return (row * attention.key_heads + queries.key_head) * attention.group + query % attention.group


@compiled
def prefetch_output(attention: Attention, queries: Queries) -> None:
    for query in range(queries.first, queries.stop):
        output = attention.output + _output_index(attention, queries, query) * attention.head_size
        for index in range(0, attention.head_size, LINE_FLOATS):
            prefetch(output + index)


@compiled
def merge(attention: Attention, queries: Queries, query: int, top_score: float, total: float, sums: Floats) -> None:
    """Merge one query's attention to a block into its output so far.

    Args:
        attention: The kernel's operands.
        queries: The task's queries.
        query: The query's number in its block.
        top_score: Its highest score, to base 2. A key's weight is 2 to the power of its score less this.
        total: The sum of its weights.
        sums: Its weighted sum of values, as (D,).
    """
    index = _output_index(attention, queries, query)
    old_lse = attention.total_lse[index]
    own_top = top_score * _LN_2
    highest = max(old_lse, own_top)
    old_weight = math.exp(float32(old_lse - highest))
    own_weight = math.exp(float32(own_top - highest))
    all_weights = old_weight + own_weight * total
    attention.total_lse[index] = highest + math.log(all_weights)

    old_share = old_weight / all_weights
    own_share = own_weight / all_weights
    output = attention.output + index * attention.head_size
    for dimension in range(attention.head_size):
        output[dimension] = output[dimension] * old_share + sums[dimension] * own_share

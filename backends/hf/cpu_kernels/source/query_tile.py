"""A tile of queries, with one query in each lane, and its softmax so far. No sum or maximum then crosses a vector."""

import math
from typing import NamedTuple

from ..language import ELEMENTS_PER_WORD, LANES, compiled
from ..language.memory import load, load_tile, stack_floats, store, store_tile
from ..language.products import paired, rounded
from ..language.shuffles import transposed
from ..language.tiles import Tile, full, maximum, where
from ..operands import MAX_HEAD_SIZE, Attention, Floats, Words
from .functions import LOG2_E, exp2, rough_exp2, soft_capped
from .queries import Queries, merge, query_vector
from .tile_product import TILE_QUERIES
from .words import copy_words

_LANE_HEADS_FLOATS = LANES * MAX_HEAD_SIZE
_STATE_ROWS = 4
TILE_FLOATS = (_STATE_ROWS + 2 * MAX_HEAD_SIZE) * TILE_QUERIES
"""The room that a tile needs."""
_LOWEST_SCORE = -1e30
"""It is finite, since a window may hide all of the first keys, and the difference of two infinities is NaN."""


class QueryTile(NamedTuple):
    """Up to TILE_QUERIES of a task's queries. Lanes beyond the last query repeat it."""

    first: int
    stop: int
    width: int
    """How many vectors the queries fill."""
    top_scores: Floats  # (TILE_QUERIES,)
    totals: Floats  # (TILE_QUERIES,)
    oldest_keys: Floats  # (TILE_QUERIES,): the first key that each query sees
    newest_keys: Floats  # (TILE_QUERIES,): the last
    sums: Floats  # (D, TILE_QUERIES)
    words: Words  # (D in words, TILE_QUERIES): the queries themselves


@compiled
def tile_at(attention: Attention, queries: Queries, number: int, room: Floats) -> QueryTile:
    """Return one of a task's tiles, which lie one after another in `room`."""
    first = queries.first + number * TILE_QUERIES
    stop = min(first + TILE_QUERIES, queries.stop)
    width = (stop - first + LANES - 1) // LANES
    head_rows = (attention.head_size + LANES - 1) // LANES * LANES
    top_scores = room + number * (_STATE_ROWS + 2 * head_rows) * TILE_QUERIES
    totals = top_scores + TILE_QUERIES
    oldest_keys = totals + TILE_QUERIES
    newest_keys = oldest_keys + TILE_QUERIES
    sums = newest_keys + TILE_QUERIES
    words = sums + head_rows * TILE_QUERIES
    return QueryTile(first, stop, width, top_scores, totals, oldest_keys, newest_keys, sums, words)


@compiled
def seen_keys(attention: Attention, queries: Queries, query: int) -> tuple[int, int]:
    """Return the first and the last of the block's keys that a query sees."""
    row = query // attention.group
    oldest = 0
    if attention.hidden_keys:
        oldest = attention.hidden_keys[queries.first_row + row]
    if attention.causal:
        return oldest, row
    return oldest, queries.key_count - 1


@compiled
def start_tile(attention: Attention, queries: Queries, tile: QueryTile) -> None:
    """Read a tile's queries, and start its softmax."""
    lane_heads = stack_floats(_LANE_HEADS_FLOATS)  # (LANES, MAX_HEAD_SIZE)
    head_words = attention.head_size // ELEMENTS_PER_WORD
    for column in range(0, tile.width * LANES, LANES):
        for lane in range(LANES):
            query = min(tile.first + column + lane, tile.stop - 1)
            copy_words(query_vector(attention, queries, query), head_words, lane_heads + lane * MAX_HEAD_SIZE)
            oldest, newest = seen_keys(attention, queries, query)
            tile.oldest_keys[column + lane] = oldest
            tile.newest_keys[column + lane] = newest
        for word in range(0, head_words, LANES):
            square = load_tile(lane_heads + word, MAX_HEAD_SIZE, LANES, 1)
            store_tile(tile.words + word * TILE_QUERIES + column, TILE_QUERIES, transposed(square))
        store(tile.top_scores + column, full(1, 1, _LOWEST_SCORE))
        store(tile.totals + column, full(1, 1, 0.0))
    for index in range(attention.head_size * TILE_QUERIES):
        tile.sums[index] = 0.0


@compiled
def finish_tile(attention: Attention, queries: Queries, tile: QueryTile) -> None:
    """Merge a tile's results into the output."""
    lane_heads = stack_floats(_LANE_HEADS_FLOATS)  # (LANES, MAX_HEAD_SIZE)
    for column in range(0, tile.width * LANES, LANES):
        for dimension in range(0, attention.head_size, LANES):
            square = load_tile(tile.sums + dimension * TILE_QUERIES + column, TILE_QUERIES, LANES, 1)
            store_tile(lane_heads + dimension, MAX_HEAD_SIZE, transposed(square))
        for index in range(column, min(column + LANES, tile.stop - tile.first)):
            sums = lane_heads + (index - column) * MAX_HEAD_SIZE
            merge(attention, queries, tile.first + index, tile.top_scores[index], tile.totals[index], sums)


@compiled
def weigh(attention: Attention, tile: QueryTile, scores: Floats, first_key: int, keys: int, rescale: Floats) -> None:
    """Turn the scores of some keys into weights, in place, and add them to the softmax.

    Args:
        attention: The kernel's operands.
        tile: The queries.
        scores: The products of keys and queries, as (keys + 1, TILE_QUERIES), of which the last row is spare. They
            become the weights, as (keys in words, TILE_QUERIES).
        first_key: The first key's number in its block.
        keys: The number of keys.
        rescale: Receives the factor by which each query's sums so far must shrink, as (TILE_QUERIES,).
    """
    scale = attention.scale * LOG2_E
    for column in range(0, tile.width * LANES, LANES):
        lane_scores = scores + column
        if attention.softcap:
            for key in range(keys):
                address = lane_scores + key * TILE_QUERIES
                store(address, soft_capped(load(address), attention.softcap / attention.scale))
        if attention.hidden_keys or tile.newest_keys[column] < first_key + keys - 1:
            _mask_unseen_keys(tile, column, lane_scores, first_key, keys)
        store(lane_scores + keys * TILE_QUERIES, full(1, 1, -math.inf))  # Keys are taken in twos.

        old_top = load(tile.top_scores + column)
        top = maximum(_highest(lane_scores, keys) * scale, old_top)
        shrinkage = exp2(old_top - top)
        total = _exponentiate(lane_scores, keys, scale, top)
        store(tile.totals + column, load(tile.totals + column) * shrinkage + total)
        store(tile.top_scores + column, top)
        store(rescale + column, shrinkage)


@compiled
def _mask_unseen_keys(tile: QueryTile, column: int, scores: Floats, first_key: int, keys: int) -> None:
    oldest = load(tile.oldest_keys + column)
    newest = load(tile.newest_keys + column)
    for key in range(keys):
        score = load(scores + key * TILE_QUERIES)
        score = where(first_key + key < oldest, -math.inf, score)
        score = where(newest < first_key + key, -math.inf, score)
        store(scores + key * TILE_QUERIES, score)


@compiled
def _highest(scores: Floats, keys: int) -> Tile:
    highest = load(scores)
    for key in range(0, keys, 2):
        first = load(scores + key * TILE_QUERIES)
        second = load(scores + (key + 1) * TILE_QUERIES)
        highest = maximum(maximum(first, second), highest)
    return highest


@compiled
def _exponentiate(scores: Floats, keys: int, scale: float, top: Tile) -> Tile:
    """Replace one vector of each key's scores by its weights, as words, and return the weights' sum."""
    total = full(1, 1, 0.0)
    for key in range(0, keys, 2):
        first = load(scores + key * TILE_QUERIES) * scale - top
        second = load(scores + (key + 1) * TILE_QUERIES) * scale - top
        if ELEMENTS_PER_WORD == 2:
            first = rough_exp2(first)
            second = rough_exp2(second)
            store(scores + key // 2 * TILE_QUERIES, paired(rounded(first), rounded(second)))
        else:
            first = exp2(first)
            second = exp2(second)
            store(scores + key * TILE_QUERIES, first)
            store(scores + (key + 1) * TILE_QUERIES, second)
        total += first + second
    return total

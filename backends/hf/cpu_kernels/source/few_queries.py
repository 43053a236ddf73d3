"""Attention of a few queries to one block, as when a decoding sequence reads its own keys.

They are too few to fill a vector, so here vectors run along a head, and then across keys. The time goes into reading
the keys and values from memory, so each is read once for a *batch* of queries, and is fetched well before its use.
"""

import math
from typing import NamedTuple

from ..language import LANES, compiled
from ..language.memory import load, load_column, load_tile, prefetch, stack_floats, store, store_tile
from ..language.shuffles import lane_numbers, lane_sum, row_maxima, row_sums
from ..language.tiles import full, maximum, where
from ..operands import MAX_HEAD_SIZE, Attention, Elements, Floats
from .functions import LOG2_E, exp2, soft_capped
from .queries import Queries, merge, query_vector
from .words import LINE_ELEMENTS

_MAX_BATCH = 4
_MAX_QUERIES = max(_MAX_BATCH, LANES // 2)
_CHUNK_KEYS = 32
_WIDTH = 2
_STEP = _WIDTH * LANES
"""The number of a head's dimensions that are read at once."""

_HEADS_FLOATS = _MAX_BATCH * MAX_HEAD_SIZE
_PARTS_FLOATS = _MAX_BATCH * _CHUNK_KEYS * _STEP
_WEIGHTS_FLOATS = _MAX_BATCH * _CHUNK_KEYS
_VECTORS_FLOATS = _MAX_BATCH * LANES


class _Batch(NamedTuple):
    """A batch of queries, its softmax so far, and its work on the current chunk of keys."""

    head_size: int
    scaled_queries: Floats  # (batch, MAX_HEAD_SIZE)
    sums: Floats  # (batch, MAX_HEAD_SIZE)
    top_scores: Floats  # (batch, LANES), the same in every lane
    totals: Floats  # (batch, LANES), yet to be summed across the lanes
    score_parts: Floats  # (batch, _CHUNK_KEYS, _STEP), yet to be summed along the last axis
    weights: Floats  # (batch, _CHUNK_KEYS)
    rescale: Floats  # (batch, LANES), the same in every lane


@compiled
def are_few(attention: Attention, queries: Queries) -> bool:
    """Return whether `attend_few` can take these queries, and is the faster way."""
    if attention.causal or attention.hidden_keys or attention.head_size % _STEP:
        return False
    return queries.stop - queries.first <= _MAX_QUERIES


@compiled
def attend_few(attention: Attention, queries: Queries) -> None:
    batch = _Batch(
        head_size=attention.head_size,
        scaled_queries=stack_floats(_HEADS_FLOATS),
        sums=stack_floats(_HEADS_FLOATS),
        top_scores=stack_floats(_VECTORS_FLOATS),
        totals=stack_floats(_VECTORS_FLOATS),
        score_parts=stack_floats(_PARTS_FLOATS),
        weights=stack_floats(_WEIGHTS_FLOATS),
        rescale=stack_floats(_VECTORS_FLOATS),
    )
    for first in range(queries.first, queries.stop, _MAX_BATCH):
        count = min(_MAX_BATCH, queries.stop - first)
        for index in range(count):
            _start(batch, index, query_vector(attention, queries, first + index), attention.scale * LOG2_E)

        for first_key in range(0, queries.key_count, _CHUNK_KEYS):
            key_count = min(_CHUNK_KEYS, queries.key_count - first_key)
            keys = queries.keys + first_key * batch.head_size
            values = queries.values + first_key * batch.head_size
            _attend_to_chunk(batch, count, keys, values, key_count, attention.softcap * LOG2_E)

        for index in range(count):
            top_score = batch.top_scores[index * LANES]
            total = lane_sum(load(batch.totals + index * LANES))
            merge(attention, queries, first + index, top_score, total, batch.sums + index * MAX_HEAD_SIZE)


@compiled
def _start(batch: _Batch, index: int, query: Elements, scale: float) -> None:
    """Read one query, and start its softmax."""
    for dimension in range(0, batch.head_size, LANES):
        offset = index * MAX_HEAD_SIZE + dimension
        store(batch.scaled_queries + offset, load(query + dimension) * scale)
        store(batch.sums + offset, full(1, 1, 0.0))
    store(batch.top_scores + index * LANES, full(1, 1, -math.inf))
    store(batch.totals + index * LANES, full(1, 1, 0.0))


@compiled
def _attend_to_chunk(batch: _Batch, count: int, keys: Elements, values: Elements, key_count: int, cap: float) -> None:
    # The number of queries must be a constant for the sums to stay in registers.
    if count == 1:
        _multiply_keys(1, batch, keys, key_count, values)
    elif count == 2:
        _multiply_keys(2, batch, keys, key_count, values)
    elif count == 3:
        _multiply_keys(3, batch, keys, key_count, values)
    else:
        _multiply_keys(4, batch, keys, key_count, values)

    for index in range(count):
        _weigh(batch, index, key_count, cap)

    next_keys = keys + key_count * batch.head_size
    if count == 1:
        _add_values(1, batch, values, key_count, next_keys)
    elif count == 2:
        _add_values(2, batch, values, key_count, next_keys)
    elif count == 3:
        _add_values(3, batch, values, key_count, next_keys)
    else:
        _add_values(4, batch, values, key_count, next_keys)


@compiled
def _multiply_keys(count: int, batch: _Batch, keys: Elements, key_count: int, ahead: Elements) -> None:
    """Write the parts of the scores for a chunk of keys. Fetch `ahead` meanwhile."""
    for key in range(key_count):
        parts = full(count, _WIDTH, 0.0)
        for dimension in range(0, batch.head_size, _STEP):
            offset = key * batch.head_size + dimension
            _prefetch_step(ahead + offset)
            key_part = load_tile(keys + offset, 0, 1, _WIDTH)
            parts += load_tile(batch.scaled_queries + dimension, MAX_HEAD_SIZE, count, _WIDTH) * key_part
        store_tile(batch.score_parts + key * _STEP, _CHUNK_KEYS * _STEP, parts)


@compiled
def _weigh(batch: _Batch, index: int, key_count: int, cap: float) -> None:
    """Turn one query's scores into weights, and add them to its softmax."""
    weights = batch.weights + index * _CHUNK_KEYS
    old_top = load(batch.top_scores + index * LANES)
    top = old_top
    for key in range(0, key_count, LANES):
        parts = batch.score_parts + (index * _CHUNK_KEYS + key) * _STEP
        scores = row_sums(load_tile(parts, _STEP, LANES, 1) + load_tile(parts + LANES, _STEP, LANES, 1))
        if cap:
            scores = soft_capped(scores, cap)
        scores = where(lane_numbers() < key_count - key, scores, -math.inf)  # The other lanes hold stale numbers.
        store(weights + key, scores)
        top = maximum(scores, top)
    top = row_maxima(top)

    shrinkage = exp2(old_top - top)
    total = load(batch.totals + index * LANES) * shrinkage
    for key in range(0, key_count, LANES):
        key_weights = exp2(load(weights + key) - top)
        store(weights + key, key_weights)
        total += key_weights
    store(batch.top_scores + index * LANES, top)
    store(batch.totals + index * LANES, total)
    store(batch.rescale + index * LANES, shrinkage)


@compiled
def _add_values(count: int, batch: _Batch, values: Elements, key_count: int, ahead: Elements) -> None:
    """Rescale the sums, and add a chunk's weighted values to them. Fetch `ahead` meanwhile."""
    for dimension in range(0, batch.head_size, _STEP):
        sums = load_tile(batch.sums + dimension, MAX_HEAD_SIZE, count, _WIDTH)
        sums *= load_column(batch.rescale, LANES, count, _WIDTH)
        for key in range(key_count):
            _prefetch_step(ahead + dimension * key_count + key * _STEP)
            value_part = load_tile(values + key * batch.head_size + dimension, 0, 1, _WIDTH)
            sums += load_column(batch.weights + key, _CHUNK_KEYS, count, _WIDTH) * value_part
        store_tile(batch.sums + dimension, MAX_HEAD_SIZE, sums)


@compiled
def _prefetch_step(elements: Elements) -> None:
    prefetch(elements)
    if _STEP > LINE_ELEMENTS:
        prefetch(elements + LINE_ELEMENTS)

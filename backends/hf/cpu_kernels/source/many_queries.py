"""Attention of many queries to one block, as in prefill or to a shared prefix.

Vectors run across queries, so both matrix products take the stored keys and values as they lie, a word at a time. The
keys come in *chunks*. A chunk is read from memory once, and stays in the core's own cache for all the task's tiles.
"""

from ..language import ELEMENTS_PER_WORD, LANES, compiled
from ..language.memory import as_words, null_floats, stack_floats
from ..operands import MAX_HEAD_SIZE, Attention, Elements, Floats, Words
from .queries import Queries, prefetch_output
from .query_tile import TILE_FLOATS, QueryTile, finish_tile, seen_keys, start_tile, tile_at, weigh
from .tile_product import TILE_QUERIES, Product, multiply
from .words import words_along_rows, words_down_columns

MAX_TILES = 4
_CHUNK_KEYS = max(48, 6 * LANES)
_TILES_FLOATS = MAX_TILES * TILE_FLOATS
_CHUNK_WORDS = _CHUNK_KEYS * MAX_HEAD_SIZE // ELEMENTS_PER_WORD
_SCORES_FLOATS = (_CHUNK_KEYS + 1) * TILE_QUERIES


@compiled
def attend_many(attention: Attention, queries: Queries) -> None:
    room = stack_floats(_TILES_FLOATS)
    tiles = (queries.stop - queries.first + TILE_QUERIES - 1) // TILE_QUERIES
    for number in range(tiles):
        start_tile(attention, queries, tile_at(attention, queries, number, room))

    oldest_key = queries.key_count
    stop_key = 0
    for query in range(queries.first, queries.stop):
        oldest, newest = seen_keys(attention, queries, query)
        oldest_key = min(oldest_key, oldest)
        stop_key = max(stop_key, newest + 1)

    for first_key in range(oldest_key, stop_key, _CHUNK_KEYS):
        if first_key + _CHUNK_KEYS >= stop_key:
            prefetch_output(attention, queries)
        _attend_to_chunk(attention, queries, tiles, room, first_key, min(_CHUNK_KEYS, stop_key - first_key))

    for number in range(tiles):
        finish_tile(attention, queries, tile_at(attention, queries, number, room))


@compiled
def _attend_to_chunk(
    attention: Attention, queries: Queries, tiles: int, room: Floats, first_key: int, key_count: int
) -> None:
    key_scratch = stack_floats(_CHUNK_WORDS)
    value_scratch = stack_floats(_CHUNK_WORDS)
    scores = stack_floats(_SCORES_FLOATS)  # (key_count + 1, TILE_QUERIES)
    rescale = stack_floats(TILE_QUERIES)
    head_size = attention.head_size
    keys = queries.keys + first_key * head_size
    values = queries.values + first_key * head_size

    key_words = words_along_rows(keys, key_count, head_size, key_scratch)
    value_words = value_scratch
    last_tile = tiles - 1
    for number in range(last_tile, -1, -1):
        tile = tile_at(attention, queries, number, room)
        _, newest_key = seen_keys(attention, queries, tile.stop - 1)
        seen_count = min(key_count, newest_key + 1 - first_key)
        if seen_count <= 0:  # The block is causal, and the earlier tiles see still less.
            return

        _score(tile, key_words, seen_count, head_size, scores, values)
        weigh(attention, tile, scores, first_key, seen_count, rescale)
        if number == last_tile:  # By now the values have been fetched.
            value_words = words_down_columns(values, key_count, head_size, value_scratch)
        _add_values(tile, value_words, seen_count, head_size, scores, rescale, keys + key_count * head_size)


@compiled
def _score(tile: QueryTile, keys: Words, key_count: int, head_size: int, scores: Floats, ahead: Elements) -> None:
    """Write the products of keys and a tile's queries to `scores`. Fetch `ahead` meanwhile."""
    head_words = head_size // ELEMENTS_PER_WORD
    product = Product(
        left=keys,
        row_stride=head_words,
        depth_stride=1,
        rows=key_count,
        depth=head_words,
        right=tile.words,
        output=scores,
        rescale=null_floats(),
        ahead=as_words(ahead),
    )
    multiply(product, tile.width)


@compiled
def _add_values(
    tile: QueryTile, values: Words, key_count: int, head_size: int, weights: Words, rescale: Floats, ahead: Elements
) -> None:
    """Rescale a tile's sums, and add weighted values to them. Fetch `ahead` meanwhile."""
    product = Product(
        left=values,
        row_stride=1,
        depth_stride=head_size,
        rows=head_size,
        depth=(key_count + ELEMENTS_PER_WORD - 1) // ELEMENTS_PER_WORD,
        right=weights,
        output=tile.sums,
        rescale=rescale,
        ahead=as_words(ahead),
    )
    multiply(product, tile.width)

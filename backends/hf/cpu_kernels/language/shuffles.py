"""Operations across the lanes of vectors. A *square* is a tile of LANES rows, each of one vector."""

from typing import Any

from numba import types

from . import LANES, intrinsic
from .tiles import INT32, VECTOR, TileType, shuffle, tile_of, vectors_of

_BLOCK_LANES = [LANES >> halvings for halvings in range(1, LANES.bit_length())]
"""Half of the lanes, a quarter of them, and so on down to one."""


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """Return the vector 0, 1, 2 and so on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return tile_of(builder, [VECTOR([float(lane) for lane in range(LANES)])])

    return TileType(1, 1)(), generate


@intrinsic
def transposed(typing: Any, square: Any) -> Any:
    """Return a square's transpose."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = vectors_of(builder, arguments[0])
        for block_lanes in _BLOCK_LANES:
            for upper in range(LANES):
                if not upper & block_lanes:
                    lower = upper + block_lanes
                    even_blocks, odd_blocks = _swap_blocks(builder, rows[upper], rows[lower], block_lanes)
                    rows[upper] = even_blocks
                    rows[lower] = odd_blocks
        return tile_of(builder, rows)

    return square(square), generate


@intrinsic
def row_sums(typing: Any, square: Any) -> Any:
    """Return a vector that has the sum of each of a square's rows. It is a transposition that adds as it goes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = vectors_of(builder, arguments[0])
        for block_lanes in _BLOCK_LANES:
            for upper in range(block_lanes):
                rows[upper] = builder.fadd(*_swap_blocks(builder, rows[upper], rows[upper + block_lanes], block_lanes))
        return tile_of(builder, rows[:1])

    return TileType(1, 1)(square), generate


@intrinsic
def row_maxima(typing: Any, tile: Any) -> Any:
    """Fill each vector of a tile with its largest lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        maxima = []
        for vector in vectors_of(builder, arguments[0]):
            for block_lanes in _BLOCK_LANES:
                swapped = _swap_neighbours(builder, vector, block_lanes)
                vector = builder.select(builder.fcmp_ordered(">", vector, swapped), vector, swapped)
            maxima.append(vector)
        return tile_of(builder, maxima)

    return tile(tile), generate


@intrinsic
def lane_sum(typing: Any, vector: Any) -> Any:
    """Return the sum of a vector's lanes, as a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = vectors_of(builder, arguments[0])
        for block_lanes in _BLOCK_LANES:
            sums = builder.fadd(sums, _swap_neighbours(builder, sums, block_lanes))
        return builder.extract_element(sums, INT32(0))

    return types.float32(vector), generate


def _swap_neighbours(builder: Any, vector: Any, block_lanes: int) -> Any:
    """Cut a vector into blocks, and swap each even block with the next."""
    return shuffle(builder, vector, vector, [lane ^ block_lanes for lane in range(LANES)])


def _swap_blocks(builder: Any, upper: Any, lower: Any, block_lanes: int) -> tuple[Any, Any]:
    """Cut two vectors into blocks. Return their even blocks, from each vector in turn, and likewise their odd ones."""
    even_lanes = []
    for lane in range(LANES):
        if lane & block_lanes:
            even_lanes.append(LANES + lane - block_lanes)
        else:
            even_lanes.append(lane)
    odd_lanes = [lane + block_lanes for lane in even_lanes]
    return shuffle(builder, upper, lower, even_lanes), shuffle(builder, upper, lower, odd_lanes)

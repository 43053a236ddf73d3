"""The matrix product that attention uses twice: keys by queries, and values by weights."""

from typing import NamedTuple

from ..language import LANES, TARGET, compiled
from ..language.memory import load_tile, prefetch, store_tile
from ..language.products import add_outer_product
from ..language.tiles import full
from ..operands import Floats, Words

MAX_WIDTH = 3
TILE_QUERIES = MAX_WIDTH * LANES
_STRIP_ROWS = TARGET.registers // 4
"""At the full width, the sums of this many rows fill three quarters of the registers."""
_NARROW_STRIP_ROWS = 8
"""At a width of one vector, fewer sums than this would each wait for its last addition."""


class Product(NamedTuple):
    """output = output * rescale + left @ right. The columns of `right`, `rescale` and `output` are a tile's queries."""

    left: Words  # (rows, depth)
    row_stride: int
    depth_stride: int
    rows: int
    depth: int
    right: Words  # (depth, TILE_QUERIES)
    output: Floats  # (rows, TILE_QUERIES)
    rescale: Floats  # (TILE_QUERIES,), or null for an output that starts at zero
    ahead: Words
    """Memory to fetch meanwhile, as many words as `left` has."""


@compiled
def multiply(product: Product, width: int) -> None:
    """Compute the first `width` vectors of each row. The width must be a constant for the sums to stay in registers."""
    if width == 3:
        _multiply_rows(_STRIP_ROWS, 3, product)
    elif width == 2:
        _multiply_rows(_STRIP_ROWS, 2, product)
    else:
        _multiply_rows(_NARROW_STRIP_ROWS, 1, product)


@compiled
def _multiply_rows(strip_rows: int, width: int, product: Product) -> None:
    strips = product.rows // strip_rows
    for strip in range(strips):
        _multiply_strip(strip_rows, width, product, strip * strip_rows)
    for row in range(strips * strip_rows, product.rows):
        _multiply_strip(1, width, product, row)


@compiled
def _multiply_strip(rows: int, width: int, product: Product, first_row: int) -> None:
    ahead = product.ahead + first_row * product.depth
    left = product.left + first_row * product.row_stride
    output = product.output + first_row * TILE_QUERIES
    sums = full(rows, width, 0.0)
    if product.rescale:
        sums = load_tile(output, TILE_QUERIES, rows, width) * load_tile(product.rescale, 0, 1, width)
    for step in range(product.depth):
        prefetch(ahead + step * rows)
        right_row = load_tile(product.right + step * TILE_QUERIES, 0, 1, width)
        sums = add_outer_product(sums, left + step * product.depth_stride, product.row_stride, right_row)
    store_tile(output, TILE_QUERIES, sums)

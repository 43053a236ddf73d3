"""Lay out a tensor's elements as the words of a matrix product. `Target` says what a word is."""

from ..language import ELEMENTS_PER_WORD, LANES, TARGET, compiled
from ..language.memory import CACHE_LINE_BYTES, as_elements, as_words, load, load_tile, store
from ..language.products import paired
from ..language.tiles import Tile
from ..operands import Elements, Words

_ELEMENT_IS_WIDENED = TARGET.dtype != "float32" and ELEMENTS_PER_WORD == 1
LINE_FLOATS = CACHE_LINE_BYTES // 4
ELEMENT_BYTES = {"float32": 4, "bfloat16": 2}[TARGET.dtype]
LINE_ELEMENTS = CACHE_LINE_BYTES // ELEMENT_BYTES


@compiled
def load_words(elements: Elements, width: int) -> Tile:
    """Read a row of words, from elements that are already in their order."""
    if ELEMENTS_PER_WORD == 2:
        return load_tile(as_words(elements), 0, 1, width)
    return load_tile(elements, 0, 1, width)


@compiled
def copy_words(elements: Elements, count: int, words: Words) -> None:
    """Copy `count` words, from elements that are already in their order."""
    for index in range(count):
        if ELEMENTS_PER_WORD == 2:
            words[index] = as_words(elements)[index]
        else:
            words[index] = elements[index]


@compiled
def words_along_rows(matrix: Elements, rows: int, columns: int, scratch: Words) -> Words:
    """Return a matrix as (rows, columns in words), for a product that sums along its rows."""
    if _ELEMENT_IS_WIDENED:
        copy_words(matrix, rows * columns, scratch)
        return scratch
    return as_words(matrix)


@compiled
def words_down_columns(matrix: Elements, rows: int, columns: int, scratch: Words) -> Words:
    """Return a matrix as (rows in words, columns), for a product that sums down its columns.

    An odd last row is paired with itself.
    """
    if ELEMENTS_PER_WORD == 1:
        return words_along_rows(matrix, rows, columns, scratch)

    vector_columns = columns - columns % LANES
    for row in range(0, rows, 2):
        first = matrix + row * columns
        second = matrix + min(row + 1, rows - 1) * columns
        words = scratch + row // 2 * columns
        for column in range(0, vector_columns, LANES):
            store(words + column, paired(load(first + column), load(second + column)))
        for column in range(vector_columns, columns):
            pair = as_elements(words + column)
            pair[0] = first[column]
            pair[1] = second[column]
    return scratch

"""The step of a matrix product, on words. `Target` says what a word is. Tiles and pointers carry one as a float32."""

from typing import Any

from llvmlite import ir
from numba import types

from . import ELEMENTS_PER_WORD, LANES, TARGET, intrinsic
from .memory import row_addresses
from .pointers import FLOATS
from .tiles import BITS, VECTOR, call_llvm, lane_by_lane, splat, tile_of, vectors_of

_UPPER_HALF = BITS(-1 << 16)


class _BFloat16Type(ir.Type):
    """LLVM's bfloat16, for which llvmlite has no class."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat16Type(), 2 * LANES)


@intrinsic
def add_outer_product(typing: Any, sums: Any, column: Any, stride: Any, row: Any) -> Any:
    """Return a tile of sums plus the product of a column of words, which is in memory, and a row of words."""
    assert column == FLOATS
    assert (row.rows, row.width) == (1, sums.width)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old_sums = iter(vectors_of(builder, arguments[0]))
        row_vectors = vectors_of(builder, arguments[3])
        new_sums = []
        # Each word of the column is used up before the next is read, so the column needs only one register.
        for address in row_addresses(builder, arguments[1], arguments[2], sums.rows):
            word = splat(builder, column.read(builder, address))
            for vector in row_vectors:
                new_sums.append(_multiply_add(builder, next(old_sums), word, vector))
        return tile_of(builder, new_sums)

    return sums(sums, column, types.int64, row), generate


@intrinsic
def paired(typing: Any, first: Any, second: Any) -> Any:
    """Return words that hold a lane of `first` and then that of `second`. Each is cut off to a bfloat16."""

    def pair(builder: Any, lower: Any, upper: Any) -> Any:
        lower_bits = builder.lshr(builder.bitcast(lower, BITS), BITS(16))
        upper_bits = builder.and_(builder.bitcast(upper, BITS), _UPPER_HALF)
        return builder.bitcast(builder.or_(lower_bits, upper_bits), VECTOR)

    return first(first, second), lane_by_lane(pair)


@intrinsic
def rounded(typing: Any, tile: Any) -> Any:
    """Add half of a bfloat16's last place, so that `paired` gives the nearest one."""

    def add_half(builder: Any, vector: Any) -> Any:
        return builder.bitcast(builder.add(builder.bitcast(vector, BITS), BITS(1 << 15)), VECTOR)

    return tile(tile), lane_by_lane(add_half)


def _multiply_add(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    """Add the products of two vectors of words to a vector of sums."""
    if ELEMENTS_PER_WORD == 1:
        return _multiply_add_floats(builder, sums, left, right)

    if TARGET.has("avx512bf16"):
        operands = [sums, builder.bitcast(left, _PAIRS), builder.bitcast(right, _PAIRS)]
        return call_llvm(builder, f"llvm.x86.avx512bf16.dpbf16ps.{32 * LANES}", VECTOR, operands)

    # This does what that instruction does, so that any processor can test the code around it.
    left_first, left_second = _unpaired(builder, left)
    right_first, right_second = _unpaired(builder, right)
    sums = _multiply_add_floats(builder, sums, left_second, right_second)
    return _multiply_add_floats(builder, sums, left_first, right_first)


def _multiply_add_floats(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, [left, right, sums])


def _unpaired(builder: Any, words: Any) -> tuple[Any, Any]:
    bits = builder.bitcast(words, BITS)
    first = builder.shl(bits, BITS(16))
    second = builder.and_(bits, _UPPER_HALF)
    return builder.bitcast(first, VECTOR), builder.bitcast(second, VECTOR)

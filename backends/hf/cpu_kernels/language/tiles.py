"""A tile is a small matrix of float32 in vector registers. Its shape is a constant: (rows, width in vectors).

A vector is a tile of one row and of width one. Arithmetic and comparisons work lane by lane. As in NumPy, a number or a
single row is repeated to fit the other operand.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from . import LANES, define_operator, intrinsic

Tile: TypeAlias = Any
"""The annotation for a tile in a kernel."""

INT32 = ir.IntType(32)
VECTOR = ir.VectorType(ir.FloatType(), LANES)
BITS = ir.VectorType(INT32, LANES)
_MAY_FUSE = ("contract",)
"""With this flag a product and a sum become one instruction. Nothing is reordered."""


class TileType(types.Type):
    """Numba's type for a tile of one shape."""

    def __init__(self, rows: int, width: int) -> None:
        self.rows = rows
        self.width = width
        super().__init__(name=f"Tile{rows}x{width}")


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile_type: TileType) -> None:
        super().__init__(manager, tile_type, ir.ArrayType(VECTOR, tile_type.rows * tile_type.width))


def vectors_of(builder: Any, tile: Any) -> list[Any]:
    """Return a tile's vectors, row after row."""
    return list(cgutils.unpack_tuple(builder, tile))


def tile_of(builder: Any, vectors: Sequence[Any]) -> Any:
    return cgutils.pack_array(builder, vectors)


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Return a vector of the given lanes, which are counted through `first` and then `second`."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes)))


def splat(builder: Any, number: Any) -> Any:
    """Return a vector that has a float32 in every lane."""
    vector = builder.insert_element(VECTOR(ir.Undefined), number, INT32(0))
    return shuffle(builder, vector, vector, [0] * LANES)


def call_llvm(builder: Any, name: str, result_type: Any, arguments: Sequence[Any]) -> Any:
    """Call one of LLVM's built-in functions."""
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


@intrinsic
def full(typing: Any, rows: Any, width: Any, number: Any) -> Any:
    """Return a tile that has one number everywhere."""
    tile_type = TileType(rows.literal_value, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return tile_of(builder, _fitted(context, builder, arguments[2], number, tile_type))

    return tile_type(rows, width, number), generate


@intrinsic
def where(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two tiles or numbers, lane by lane. The condition is a comparison of tiles."""

    def select(builder: Any, mask: Any, chosen: Any, other: Any) -> Any:
        is_true = builder.icmp_signed("<", builder.bitcast(mask, BITS), BITS(0))
        return builder.select(is_true, chosen, other)

    return _common_type(condition, if_true, if_false)(condition, if_true, if_false), lane_by_lane(select)


@intrinsic
def maximum(typing: Any, first: Any, second: Any) -> Any:
    """Return the larger in each lane. If either is NaN it gives the second, as x86's one instruction does."""

    def larger(builder: Any, left: Any, right: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", left, right), left, right)

    return _common_type(first, second)(first, second), lane_by_lane(larger)


@intrinsic
def shift_bits_left(typing: Any, tile: Any, places: Any) -> Any:
    """Shift the 32 bits of each number."""

    def shifted(builder: Any, vector: Any, _: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(vector, BITS), BITS(places.literal_value)), VECTOR)

    return tile(tile, places), lane_by_lane(shifted)


def lane_by_lane(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function of a builder and of vectors into one that writes the same instructions for whole tiles."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = []
        for argument, argument_type in zip(arguments, signature.args, strict=True):
            operands.append(_fitted(context, builder, argument, argument_type, signature.return_type))
        return tile_of(builder, [operation(builder, *vectors) for vectors in zip(*operands, strict=True)])

    return generate


def _common_type(*operand_types: Any) -> Any:
    """Return the type of the operand that has the most rows."""
    tile_types = [operand_type for operand_type in operand_types if isinstance(operand_type, TileType)]
    return max(tile_types, key=lambda tile_type: tile_type.rows)


def _fitted(context: Any, builder: Any, value: Any, value_type: Any, tile_type: TileType) -> list[Any]:
    """Return the vectors of a number or a tile, repeated to fill a tile of the given type."""
    if not isinstance(value_type, TileType):
        number = context.cast(builder, value, value_type, types.float32)
        return [splat(builder, number)] * (tile_type.rows * tile_type.width)
    assert value_type.width == tile_type.width
    assert value_type.rows in (1, tile_type.rows)
    return vectors_of(builder, value) * (tile_type.rows // value_type.rows)


def _define_arithmetic(python_operators: Sequence[Any], operation: Callable[[Any, Any, Any], Any]) -> None:
    for python_operator in python_operators:
        for operand_classes in ([TileType, TileType], [TileType, types.Number], [types.Number, TileType]):
            define_operator(python_operator, operand_classes, _common_type, lane_by_lane(operation))


def _less_than(builder: Any, left: Any, right: Any) -> Any:
    """Return a vector that has all its bits set in the lanes where `left` is less."""
    return builder.bitcast(builder.sext(builder.fcmp_ordered("<", left, right), BITS), VECTOR)


_define_arithmetic([operator.add, operator.iadd], lambda builder, *pair: builder.fadd(*pair, flags=_MAY_FUSE))
_define_arithmetic([operator.sub], lambda builder, *pair: builder.fsub(*pair, flags=_MAY_FUSE))
_define_arithmetic([operator.mul, operator.imul], lambda builder, *pair: builder.fmul(*pair, flags=_MAY_FUSE))
_define_arithmetic([operator.truediv], lambda builder, *pair: builder.fdiv(*pair))
_define_arithmetic([operator.lt], _less_than)

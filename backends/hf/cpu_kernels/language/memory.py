"""Move tiles between memory and registers. In memory, a row's vectors are neighbours, and rows are a stride apart."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from . import LANES, intrinsic
from .pointers import ELEMENTS, FLOATS
from .tiles import INT32, TileType, call_llvm, splat, tile_of, vectors_of

CACHE_LINE_BYTES = 64
_INT64 = ir.IntType(64)
_NO_STRIDE = _INT64(0)


@intrinsic
def stack_floats(typing: Any, count: Any) -> Any:
    """Return room for a constant number of float32 on the thread's stack. It lasts until the caller returns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(ir.ArrayType(ir.FloatType(), count.literal_value))
        room.align = CACHE_LINE_BYTES
        return builder.bitcast(room, ir.FloatType().as_pointer())

    return FLOATS(count), generate


@intrinsic
def null_floats(typing: Any) -> Any:
    """Return a pointer to nothing."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant_null(FLOATS)

    return FLOATS(), generate


@intrinsic
def as_words(typing: Any, pointer: Any) -> Any:
    """Return a pointer that reads the same memory 32 bits at a time, and converts nothing."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.FloatType().as_pointer())

    return FLOATS(pointer), generate


@intrinsic
def as_elements(typing: Any, pointer: Any) -> Any:
    """Return a pointer that reads the same memory as numbers of the model's dtype."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ELEMENTS.stored_type.as_pointer())

    return ELEMENTS(pointer), generate


@intrinsic
def load(typing: Any, pointer: Any) -> Any:
    """Read one vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return tile_of(builder, [pointer.read(builder, arguments[0], LANES)])

    return TileType(1, 1)(pointer), generate


@intrinsic
def load_tile(typing: Any, pointer: Any, stride: Any, rows: Any, width: Any) -> Any:
    """Read a tile. With a stride of 0, all its rows are the same."""
    tile_type = TileType(rows.literal_value, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _vector_addresses(builder, arguments[0], arguments[1], tile_type)
        return tile_of(builder, [pointer.read(builder, address, LANES) for address in addresses])

    return tile_type(pointer, types.int64, rows, width), generate


@intrinsic
def load_column(typing: Any, pointer: Any, stride: Any, rows: Any, width: Any) -> Any:
    """Read one number for each row of a tile, and fill the row with it."""
    tile_type = TileType(rows.literal_value, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = []
        for address in row_addresses(builder, arguments[0], arguments[1], tile_type.rows):
            vectors += [splat(builder, pointer.read(builder, address))] * tile_type.width
        return tile_of(builder, vectors)

    return tile_type(pointer, types.int64, rows, width), generate


@intrinsic
def store(typing: Any, pointer: Any, row: Any) -> Any:
    """Write a vector, or a tile of one row."""
    assert row.rows == 1

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _write_tile(builder, pointer, arguments[0], _NO_STRIDE, row, arguments[1])

    return types.none(pointer, row), generate


@intrinsic
def store_tile(typing: Any, pointer: Any, stride: Any, tile: Any) -> Any:
    """Write a tile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _write_tile(builder, pointer, arguments[0], arguments[1], tile, arguments[2])

    return types.none(pointer, types.int64, tile), generate


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Start to fetch a line of memory into the core's second cache. Any address is safe, even an invalid one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(arguments[0], cgutils.voidptr_t)
        # The numbers say that it is for reading, of middling locality, and data.
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [address, INT32(0), INT32(2), INT32(1)])

    return types.none(pointer), generate


def row_addresses(builder: Any, start: Any, stride: Any, rows: int) -> list[Any]:
    return [builder.gep(start, [builder.mul(stride, _INT64(row))]) for row in range(rows)]


def _vector_addresses(builder: Any, start: Any, stride: Any, tile_type: TileType) -> list[Any]:
    addresses = []
    for row_address in row_addresses(builder, start, stride, tile_type.rows):
        for vector in range(tile_type.width):
            addresses.append(builder.gep(row_address, [_INT64(vector * LANES)]))
    return addresses


def _write_tile(builder: Any, pointer_type: Any, start: Any, stride: Any, tile_type: TileType, tile: Any) -> None:
    addresses = _vector_addresses(builder, start, stride, tile_type)
    for address, vector in zip(addresses, vectors_of(builder, tile), strict=True):
        pointer_type.write(builder, address, vector, LANES)

"""Pointers to numbers. Adding to one moves it by elements, indexing reads or writes a number, and null is false.

A kernel computes only in float32. A pointer to bfloat16 widens what is read through it, and rounds what is written.
A pointer to bytes is only written through, with numbers from 0 to 255, whose fractions it drops.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from . import TARGET, define_operator
from .tiles import INT32

_INT8 = ir.IntType(8)
_INT16 = ir.IntType(16)
_STORED_TYPES = {"float32": ir.FloatType(), "bfloat16": _INT16, "int64": ir.IntType(64), "uint8": _INT8}


class PointerType(types.Type):
    """Numba's type for a pointer to numbers of one dtype."""

    def __init__(self, dtype: str) -> None:
        self.dtype_name = dtype
        self.stored_type = _STORED_TYPES[dtype]
        self.number_type = types.float32
        if dtype == "int64":
            self.number_type = types.int64
        super().__init__(name=f"Pointer_{dtype}")

    def read(self, builder: Any, address: Any, lanes: int | None = None) -> Any:
        """Read one number, or a vector of `lanes` numbers."""
        typed_address = builder.bitcast(address, _repeated(self.stored_type, lanes).as_pointer())
        stored = builder.load(typed_address, align=_INT16.width // 8)
        if self.dtype_name != "bfloat16":
            return stored
        bits = _repeated(INT32, lanes)
        return builder.bitcast(builder.shl(builder.zext(stored, bits), bits(16)), _repeated(ir.FloatType(), lanes))

    def write(self, builder: Any, address: Any, value: Any, lanes: int | None = None) -> None:
        """Write one number, or a vector of `lanes` numbers."""
        if self.dtype_name == "bfloat16":  # Round to the nearest, and a tie to the even one.
            bits = _repeated(INT32, lanes)
            exact = builder.bitcast(value, bits)
            is_odd = builder.and_(builder.lshr(exact, bits(16)), bits(1))
            rounded = builder.add(exact, builder.add(is_odd, bits(0x7FFF)))
            value = builder.trunc(builder.lshr(rounded, bits(16)), _repeated(_INT16, lanes))
        elif self.dtype_name == "uint8":
            value = builder.trunc(builder.fptosi(value, _repeated(INT32, lanes)), _repeated(_INT8, lanes))
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=_INT16.width // 8)


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer_type: PointerType) -> None:
        super().__init__(manager, pointer_type, pointer_type.stored_type.as_pointer())


ELEMENTS = PointerType(TARGET.dtype)
FLOATS = PointerType("float32")
INTEGERS = PointerType("int64")
BYTES = PointerType("uint8")


def _repeated(number_type: Any, lanes: int | None) -> Any:
    if lanes is None:
        return number_type
    return ir.VectorType(number_type, lanes)


def _add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(arguments[0], [arguments[1]])


def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return signature.args[0].read(builder, _add(context, builder, signature, arguments))


def _set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer, _, number_type = signature.args
    number = context.cast(builder, arguments[2], number_type, pointer.number_type)
    pointer.write(builder, _add(context, builder, signature, arguments), number)
    return context.get_dummy_value()


def _is_not_null(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.is_not_null(builder, arguments[0])


define_operator(operator.add, [PointerType, types.Integer], lambda pointer, _: pointer, _add)
define_operator(operator.getitem, [PointerType, types.Integer], lambda pointer, _: pointer.number_type, _get_item)
define_operator(operator.setitem, [PointerType, types.Integer, types.Number], lambda *_: types.none, _set_item)
define_operator(bool, [PointerType], lambda _: types.boolean, _is_not_null)

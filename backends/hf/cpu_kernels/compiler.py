"""The program that compiles the kernels for one target, and prints their object file, or with --assembly their text.

Numba turns each kernel into LLVM's intermediate form. LLVM then inlines its functions and optimizes it once.
"""

import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types

from .language.pointers import BYTES, ELEMENTS, FLOATS, INTEGERS
from .language.tasks import TASKS, operands_after
from .operands import (
    Attention,
    Block,
    Blocks,
    Bytes,
    Elements,
    Floats,
    Integers,
    Linear,
    Norm,
    Operands,
    Quantization,
    Rescaling,
    Rotation,
    Words,
)
from .source.attention import attend
from .source.linear import multiply
from .source.quantization import quantize, rescale
from .source.rows import normalize, rotate_and_store
from .target import target_to_compile

_KERNELS: dict[type[Operands], Callable[..., None]] = {
    Attention: attend,
    Linear: multiply,
    Norm: normalize,
    Rotation: rotate_and_store,
    Quantization: quantize,
    Rescaling: rescale,
}
_FIELD_TYPES: dict[Any, Any] = {
    int: types.int64,
    float: types.float64,
    Elements: ELEMENTS,
    Floats: FLOATS,
    Words: FLOATS,
    Integers: INTEGERS,
    Bytes: BYTES,
    Blocks: types.CPointer(types.NamedUniTuple(types.int64, len(Block._fields), Block)),
}
_MATH_FUNCTIONS = ("expf", "logf", "sqrt")
"""Kernels may call these functions of the system's library, which every Python process has loaded."""


def main() -> None:
    target = target_to_compile()
    machine = target.machine()
    module = _all_kernels()
    module.triple = target.triple
    module.data_layout = str(machine.target_data)

    _optimize(module, machine)
    _refuse_calls_to_python(module)
    if "--assembly" in sys.argv:
        sys.stdout.write(machine.emit_assembly(module))
    else:
        sys.stdout.buffer.write(machine.emit_object(module))


def _all_kernels() -> llvm.ModuleRef:
    """Return a module that exports one function for each kernel, and no other."""
    module = llvm.parse_assembly("")
    exported_names = {}
    for operands_type, kernel in _KERNELS.items():
        entry = _entry_point(kernel, operands_type)
        module.link_in(llvm.parse_assembly(entry.inspect_llvm()))
        exported_names[entry.native_name] = operands_type.__name__

    for function in module.functions:
        if function.name in exported_names:
            function.name = exported_names[function.name]
        elif not function.is_declaration:
            function.linkage = "internal"
    for variable in module.global_variables:
        if not variable.is_declaration:
            variable.linkage = "internal"
    return module


def _entry_point(kernel: Callable[..., None], operands_type: type[Operands]) -> Any:
    """Compile a function that OpenMP can call. Its one argument is the memory that `ThreadedKernel` fills in."""
    field_types = [_FIELD_TYPES[annotation] for annotation in operands_type.__annotations__.values()]
    operands = types.NamedTuple(field_types, operands_type)

    def entry(tasks: Any) -> None:
        kernel(operands_after(tasks, operands), tasks)

    return numba.cfunc(types.void(TASKS))(entry)


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = True
    options.loop_interleaving = False
    options.loop_unrolling = False
    options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)


def _refuse_calls_to_python(module: llvm.ModuleRef) -> None:
    """Fail if a kernel can raise or allocate. That needs Numba's runtime, whose absence would crash the loader."""
    for function in module.functions:
        if function.is_declaration and not function.name.startswith("llvm.") and function.name not in _MATH_FUNCTIONS:
            raise RuntimeError(f"A kernel calls {function.name}, which exists only where Numba is imported.")


if __name__ == "__main__":
    main()

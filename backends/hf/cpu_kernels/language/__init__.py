"""What the kernels need beyond Numba's Python: explicit vectors, pointers, and a way to share work among threads.

LLVM vectorizes a plain loop, but it does not keep a matrix product's sums in registers, and so reaches a quarter of the
speed. So a kernel computes on *tiles* (`tiles.py`), which it reads and writes through pointers (`pointers.py`,
`memory.py`). `products.py` has the step of a matrix product, `shuffles.py` moves numbers between lanes, and `tasks.py`
shares out the work.

Each function that is marked `@intrinsic` runs at compile time. It is given the types of its arguments, and returns its
signature and a function that writes its instructions in LLVM's intermediate form.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numba
import numba.extending
from numba.core.typing import templates

from ..target import target_to_compile

_Function = TypeVar("_Function", bound=Callable[..., Any])

TARGET = target_to_compile()
LANES = TARGET.lanes
ELEMENTS_PER_WORD = TARGET.elements_per_word


def compiled(function: _Function) -> _Function:
    """Mark a function of a kernel. It is compiled once for each set of constants that it is called with."""
    decorate = numba.njit(
        error_model="numpy", fastmath={"contract"}, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )
    return cast(_Function, decorate(function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function that writes instructions. An argument that is a constant has its value in its type."""
    return cast(Callable[..., Any], numba.extending.intrinsic(prefer_literal=True)(definition))


@intrinsic
def never_inline(typing: Any) -> Any:
    """Keep the calling function apart, so that its loops have all the registers. Any other function is inlined."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.discard("alwaysinline")
        builder.function.attributes.add("noinline")

    return numba.types.none(), generate


def define_operator(
    python_operator: Callable[..., Any],
    operand_classes: Sequence[type],
    result_type: Callable[..., Any],
    generate: Callable[..., Any],
) -> None:
    """Let kernels apply one of Python's operators to new types.

    Args:
        python_operator: The operator, such as `operator.add`.
        operand_classes: The class of each operand's type.
        result_type: Takes the operands' types, and returns the result's.
        generate: Writes the instructions.
    """

    class Typing(templates.AbstractTemplate):
        def generic(self, operand_types: Sequence[Any], keywords: Any) -> Any:
            if len(operand_types) == len(operand_classes) and all(map(isinstance, operand_types, operand_classes)):
                return templates.signature(result_type(*operand_types), *operand_types)
            return None

    templates.infer_global(python_operator)(Typing)
    numba.extending.lower_builtin(python_operator, *operand_classes)(generate)

"""Kernels for a CPU, written in Python for Numba. One source serves float32, bfloat16 and every vector width.

Read the package in this order:

1. `launchers.py` has the kernels as functions of tensors. It hands each one its operands (`operands.py`), and runs it
   on PyTorch's own threads (`threads.py`).
2. `source/` has the kernels themselves.
3. `language/` adds the vectors and the pointers that they use to Numba.
4. `machine_code.py` keeps the compiled kernels in a cache, for each kind of processor (`target.py`). If they are not
   there, it runs `compiler.py` in a process of its own. Only that process imports Numba, `source/` and `language/`.

The reference for each kernel is plain PyTorch: `attention.plain`, and what `Operators` does when it has no kernels.
"""

import logging
from functools import cache
from typing import TYPE_CHECKING

from ....engine.errors import describe
from .operands import MAX_HEAD_SIZE

if TYPE_CHECKING:
    import torch

    from .launchers import CpuKernels

__all__ = ["MAX_HEAD_SIZE", "cpu_kernels"]

log = logging.getLogger(__name__)


@cache
def cpu_kernels(dtype: "torch.dtype") -> "CpuKernels | None":
    """Return the kernels for a dtype, or None if there are none for it or they cannot run here.

    They are not checked here. Each user of a kernel checks it at start-up.
    """
    dtype_name = str(dtype).removeprefix("torch.")
    if dtype_name not in ("float32", "bfloat16"):
        return None

    try:
        from .launchers import CpuKernels
        from .target import Target

        return CpuKernels(Target.of_this_machine(dtype_name))
    except (ImportError, OSError, RuntimeError) as error:
        log.warning("fanshot's CPU kernels are unavailable (%s), so slower ones are used.", describe(error))
        return None

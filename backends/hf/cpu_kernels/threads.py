"""Run a kernel on PyTorch's OpenMP threads. A second pool would compete with them while they spin between operators."""

import ctypes
import os
import struct
from functools import cache
from typing import Any

import torch

from .operands import Operands


class ThreadedKernel:
    """A compiled kernel. Every thread calls it with the same operands, and they share out the work among themselves."""

    def __init__(self, address: int, operands_type: type[Operands]) -> None:
        self._address = address
        self._run_on_threads = openmp_parallel()

        # As `language.tasks.Tasks` says, two numbers come first: the next task's number, and the number of threads.
        field_formats = "qq"
        for annotation in operands_type.__annotations__.values():
            if annotation is float:
                field_formats += "d"
            else:
                field_formats += "q"
        self._layout = struct.Struct(field_formats)

    def __call__(self, operands: Operands) -> None:
        """Run the kernel to its end, without the GIL. The caller keeps the operands' tensors alive meanwhile."""
        threads = torch.get_num_threads()
        shared = ctypes.create_string_buffer(self._layout.size)
        self._layout.pack_into(shared, 0, 0, threads, *operands)
        self._run_on_threads(self._address, shared, threads, 0)


@cache
def openmp_parallel() -> Any:
    """Return the function that starts a parallel region in the OpenMP library that PyTorch uses.

    GNU's, LLVM's and Intel's libraries all have it. The search follows the dynamic linker's order, so that a preloaded
    library, which vLLM recommends, is found before PyTorch's own.
    """
    if os.name == "posix":
        for library_path in (None, torch._C.__file__):
            function = getattr(ctypes.CDLL(library_path), "GOMP_parallel", None)
            if function:
                function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
                function.restype = None
                return function
    raise RuntimeError("this build of PyTorch has no OpenMP library that they can use")

"""Triton kernels for CUDA, which do the work between a layer's matrix products in one launch each.

Read `launchers.py` first, which has them as functions of tensors, and then `kernels.py`. Unlike the kernels that
`torch.compile` makes, these can be counted, interpreted and compiled with no GPU.
"""

from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from .launchers import GpuKernels


@cache
def gpu_kernels(device: torch.device) -> "GpuKernels | None":
    """Return the kernels, or None without CUDA or Triton, which comes with PyTorch's CUDA builds for Linux.

    They are not checked here. Each user of a kernel checks it at start-up.
    """
    if device.type != "cuda" or find_spec("triton") is None:
        return None

    from .launchers import GpuKernels

    return GpuKernels()

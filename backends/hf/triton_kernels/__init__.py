"""Triton kernels for CUDA: what lies between a layer's matrix products, each in one launch."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, cast

import torch

if TYPE_CHECKING:
    from .launchers import GpuKernels


@cache
def gpu_kernels(device: torch.device) -> "GpuKernels | None":
    """Triton comes with PyTorch's CUDA builds for Linux. Each user of a kernel checks it at start-up."""
    if device.type != "cuda" or find_spec("triton") is None:
        return None
    return cast("GpuKernels", import_module(".launchers", __name__).GpuKernels())

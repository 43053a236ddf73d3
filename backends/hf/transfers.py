"""Copy small arrays between the host and a device, without waiting for the work that is queued on a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

HostCopy = Callable[[], list[Any]]
"""Waits for a copy from the device, and returns its values."""


def to_device(values: NDArray[Any], device: torch.device) -> Tensor:
    """Return the array as a tensor on the device.

    A copy to a GPU goes through pinned memory, because one from ordinary memory would wait for all the work before it.
    """
    tensor = torch.from_numpy(values)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def to_host(tensor: Tensor) -> HostCopy:
    """Start copying a tensor to the host, and return a function that gives its values.

    That function waits only for this copy, where `tolist` would also wait for all the work that was queued since.
    """
    if not tensor.is_cuda:
        return tensor.tolist

    copy = tensor.to("cpu", non_blocking=True)
    copy_finished = torch.cuda.current_stream(tensor.device).record_event()

    def wait_for_values() -> list[Any]:
        copy_finished.synchronize()
        return copy.tolist()

    return wait_for_values

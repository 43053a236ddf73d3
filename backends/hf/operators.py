"""A model's operators other than attention, each in the fastest form that the device has."""

import platform
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .native import native

_PACKED_FOR_ROWS = 512


class Projection:
    """Linear modules that read the same input, as one product."""

    def __init__(self, modules: Sequence[Any]) -> None:
        self._modules = modules

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = [module(inputs) for module in self._modules]
        return torch.cat(outputs, dim=-1) if outputs[1:] else outputs[0]

    def plus(self, inputs: Tensor, other: Tensor) -> Tensor:
        return self(inputs).add_(other)

    def times(self, inputs: Tensor, other: Tensor) -> Tensor:
        return self(inputs).mul_(other)

    def silu(self, inputs: Tensor) -> Tensor:
        return functional.silu(self(inputs), inplace=True)


class _Joined(Projection):
    def __init__(self, modules: Sequence[Any]) -> None:
        self._weight, self._bias = _joined(modules)
        for module, part in zip(modules, self._weight.split([m.out_features for m in modules]), strict=True):
            module.weight.data = part  # So the weights are in memory once.

    def __call__(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self._weight, self._bias)


class _Packed(Projection):
    """PyTorch gives float32 products on x86 to MKL, which cannot fuse and is much slower on AMD's processors."""

    def __init__(self, modules: Sequence[Any]) -> None:
        weight, self._bias = _joined(modules)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, _PACKED_FOR_ROWS)

    def __call__(self, inputs: Tensor, activation: str = "none") -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, activation, [], "")
        return outputs

    def plus(self, inputs: Tensor, other: Tensor) -> Tensor:
        return self._with(inputs, other, "add")

    def times(self, inputs: Tensor, other: Tensor) -> Tensor:
        return self._with(inputs, other, "mul")

    def silu(self, inputs: Tensor) -> Tensor:
        return self(inputs, "swish")

    def _with(self, inputs: Tensor, other: Tensor, operation: str) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise.binary(inputs, other, self._weight, self._bias, operation)
        return outputs


class Operators:
    def __init__(self, device: torch.device, dtype: torch.dtype, *, owns_weights: bool) -> None:
        """If it `owns_weights`, a module whose weights it has packed loses its own."""
        cpu_float = (device.type, dtype) == ("cpu", torch.float32)
        x86 = platform.machine() in ("x86_64", "AMD64")
        self._packs = cpu_float and x86 and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
        self._native, self._owns_weights = native() if cpu_float else None, owns_weights

    def projection(self, *modules: Any) -> Projection:
        if any(type(module) is not torch.nn.Linear or type(module.weight.data) is not Tensor for module in modules):
            return Projection(modules)  # Quantized.
        if not self._packs:
            return _Joined(modules)
        packed = _Packed(modules)
        for module in modules if self._owns_weights else ():
            module.weight = None
        return packed

    def normalize(self, norm: Any, inputs: Tensor) -> Tensor:
        if self._native:
            return self._native.normalize(inputs, norm.weight, norm.variance_epsilon)
        return functional.rms_norm(inputs, norm.weight.shape, norm.weight, norm.variance_epsilon)

    def rotate(self, vectors: Tensor, cos: Tensor, sin: Tensor) -> None:
        """In place. `vectors` are (rows, heads, head size), and the angles (rows, head size)."""
        if self._native:
            return self._native.rotate(vectors, cos, sin)
        first, second = vectors.chunk(2, dim=-1)
        turned = torch.cat([-second, first], dim=-1)
        vectors.mul_(cos[:, None]).addcmul_(turned, sin[:, None])
        return None


def _joined(modules: Sequence[Any]) -> tuple[Tensor, Tensor | None]:
    def join(parts: list[Tensor]) -> Tensor:
        return torch.cat(parts) if parts[1:] else parts[0]

    biased = modules[0].bias is not None
    return join([m.weight.data for m in modules]), join([m.bias.data for m in modules]) if biased else None

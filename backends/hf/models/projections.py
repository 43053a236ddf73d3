"""Linear layers as one matrix product, with their weights laid out for each kind of kernel. `Operators` picks one."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from ..memory import large_tensor

if TYPE_CHECKING:
    from ..cpu_kernels.launchers import CpuKernels

_EXPECTED_ROWS = 512
"""The number of rows for which oneDNN lays out a weight."""


class Projection:
    """Linear modules that read the same input. Their outputs lie side by side.

    This base class calls the modules themselves, so it also suits quantized ones.
    """

    def __init__(self, modules: Sequence[Any]) -> None:
        self._modules = modules

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (rows, input features) to (rows, all the modules' output features)."""
        return _concatenate([module(inputs) for module in self._modules], dim=-1)

    def plus(self, inputs: Tensor, residual: Tensor) -> Tensor:
        """Return the projection of `inputs` plus `residual`, which it may overwrite."""
        return self(inputs).add_(residual)


class CustomLinear(torch.nn.Module):
    """A linear layer that has kernels of its own, and so makes its own projections."""

    def projection_with(self, *others: Any) -> Projection:
        """Return the projection of this layer and of others of its class that read the same input."""
        raise NotImplementedError

    def gated_by(self, gate: Any) -> Callable[[Tensor], Tensor]:
        """Return a function that gives silu(the gate's output) * this layer's. The gate has no bias."""
        raise NotImplementedError


class MergedProjection(Projection):
    """A projection whose modules' weights are concatenated into one matrix."""

    def __init__(self, modules: Sequence[Any]) -> None:
        self._weight, self._bias = _joined_parameters(modules)
        views = self._weight.split([module.out_features for module in modules])
        for module, view in zip(modules, views, strict=True):
            module.weight.data = view  # So the weights are in memory once.

    def __call__(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self._weight, self._bias)

    def plus(self, inputs: Tensor, residual: Tensor) -> Tensor:
        if self._bias is None:
            return residual.addmm_(inputs, self._weight.T)
        return super().plus(inputs, residual)


class OneDnnProjection(Projection):
    """A projection whose weights are packed once for oneDNN.

    Otherwise PyTorch packs bfloat16 weights at every call, and gives float32 ones to MKL, which is much slower on AMD's
    processors.
    """

    def __init__(self, modules: Sequence[Any]) -> None:
        weight, self._bias = _joined_parameters(modules)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, _EXPECTED_ROWS)

    def __call__(self, inputs: Tensor, activation: str = "none") -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, activation, [], "")
        return outputs

    def plus(self, inputs: Tensor, residual: Tensor) -> Tensor:
        return self.combined(inputs, "add", residual)

    def combined(self, inputs: Tensor, operation: str, other: Tensor) -> Tensor:
        """Return the projection of `inputs`, combined with `other` by the operation "add" or "mul"."""
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise.binary(inputs, other, self._weight, self._bias, operation)
        return outputs


class CompiledProjection(Projection):
    """A projection for fanshot's CPU kernel, whose weights are cut into panels of a few output columns each.

    If it is `gated`, it has two modules, and gives silu(the first's output) * the second's.
    """

    def __init__(self, modules: Sequence[Any], kernels: "CpuKernels", *, gated: bool = False) -> None:
        self._kernels = kernels
        self._gated = gated

        if gated:  # A gated panel has half of its columns from each module.
            sources = [_joined_parameters([module]) for module in modules]
        else:
            sources = [_joined_parameters(modules)]
        source_columns = kernels.panel_columns // len(sources)
        first_weight, _ = sources[0]
        output_features, input_features = first_weight.shape
        panel_count = output_features // source_columns
        depth = input_features // kernels.elements_per_word

        shape = (panel_count, depth, kernels.panel_columns, kernels.elements_per_word)
        self._panels = large_tensor(shape, first_weight.dtype, first_weight.device)
        self._bias = torch.zeros(panel_count, kernels.panel_columns, dtype=torch.float32)
        for number, (weight, bias) in enumerate(sources):
            columns = slice(number * source_columns, (number + 1) * source_columns)
            by_panel = weight.reshape(panel_count, source_columns, depth, -1)
            self._panels[:, :, columns] = by_panel.transpose(1, 2)
            if bias is not None:
                self._bias[:, columns] = bias.view(panel_count, source_columns)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._kernels.multiply(inputs, self._panels, self._bias, None, gated=self._gated)

    def plus(self, inputs: Tensor, residual: Tensor) -> Tensor:
        return self._kernels.multiply(inputs, self._panels, self._bias, residual, gated=False)


def nan_placeholder(weight: Tensor) -> torch.nn.Parameter:
    """Return one NaN that has a weight's shape, to stand for it once it is packed.

    A model may still ask for the weight's shape and dtype. One that reads its values fails the start-up check.
    """
    placeholder = weight.new_full((), torch.nan).expand_as(weight)
    return torch.nn.Parameter(placeholder, requires_grad=False)


def _joined_parameters(modules: Sequence[Any]) -> tuple[Tensor, Tensor | None]:
    """Return the modules' weights as (all output features, input features), and their biases if they have any."""
    weight = _concatenate([module.weight.data for module in modules], dim=0)
    if modules[0].bias is None:
        return weight, None
    return weight, _concatenate([module.bias.data for module in modules], dim=0)


def _concatenate(tensors: list[Tensor], dim: int) -> Tensor:
    """Join tensors as `torch.cat` does, but do not copy a single one."""
    if len(tensors) == 1:
        return tensors[0]
    return torch.cat(tensors, dim=dim)

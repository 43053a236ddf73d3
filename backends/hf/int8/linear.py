"""The int8 linear layer. fanshot's kernels round its inputs and scale its sums, and oneDNN multiplies."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..cpu_kernels.operands import MAX_QUANTIZED_WIDTH, MIXED_FEATURES
from ..models.projections import CustomLinear, Projection, nan_placeholder

if TYPE_CHECKING:
    from ..cpu_kernels.launchers import CpuKernels

_ZERO_BYTE = 128
"""The unsigned byte that stands for zero."""
_VECTOR_FEATURES = 16
"""The widest vector holds this many output features."""
_MAX_BLOCK_SUMS = 6_000_000
"""Rows are multiplied in blocks with at most this many sums. A larger result would get fresh pages each time."""
_MIN_BLOCK_ROWS = 256
"""oneDNN copies the weights for each block, which smaller blocks would not make up for."""


def can_quantize(module: Any) -> bool:
    """Return whether a module is an ordinary linear layer with dimensions that the kernels take."""
    if type(module) is not nn.Linear or module.in_features > MAX_QUANTIZED_WIDTH:
        return False
    return module.in_features % MIXED_FEATURES == 0 and module.out_features % _VECTOR_FEATURES == 0


class Int8Linear(CustomLinear):
    """A linear layer with 8-bit weights, which takes and gives bfloat16."""

    def __init__(self, linear: nn.Linear, kernels: "CpuKernels") -> None:
        super().__init__()
        self.kernels = kernels
        self.in_features = linear.in_features
        self.out_features = linear.out_features
        self.weight = nan_placeholder(linear.weight)
        self.bias = linear.bias

        weight_bytes, scales = kernels.quantize(linear.weight.data, limits_pairs=True)
        signed_weights = weight_bytes.bitwise_xor_(_ZERO_BYTE).view(torch.int8)
        self._packed_weights = torch.ops.onednn.qlinear_prepack(signed_weights, None)
        self._scales = scales / MIXED_FEATURES  # The mixing makes every product this many times as large.
        self._zero_points = torch.zeros(1, dtype=torch.int64)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = Int8Projection([self])(inputs.reshape(-1, self.in_features))
        return outputs.view(*inputs.shape[:-1], self.out_features)

    def projection_with(self, *others: "Int8Linear") -> Projection:
        return Int8Projection([self, *others])

    def gated_by(self, gate: "Int8Linear") -> Callable[[Tensor], Tensor]:
        return Int8Projection([gate, self]).gated

    def sums(self, input_bytes: Tensor) -> Tensor:
        """Multiply quantized rows by the weights. The result is float32, and still lacks the rows' own scales."""
        sums: Tensor = torch.ops.onednn.qlinear_pointwise(
            qx=input_bytes,
            x_scale=1.0,
            x_zero_point=_ZERO_BYTE,
            qw=self._packed_weights,
            w_scale=self._scales,
            w_zero_point=self._zero_points,
            bias=None,
            output_scale=1.0,
            output_zero_point=0,
            output_dtype=torch.float32,
            post_op_name="none",
            post_op_args=[],
            post_op_algorithm="",
        )
        return sums


class Int8Projection(Projection):
    """Int8 layers that read the same input, which is quantized once for them all."""

    def __init__(self, modules: Sequence[Int8Linear]) -> None:
        self._modules = modules
        self._kernels = modules[0].kernels
        self._widths = [module.out_features for module in modules]
        self._max_block_rows = max(_MIN_BLOCK_ROWS, _MAX_BLOCK_SUMS // max(self._widths))

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = inputs.new_empty(len(inputs), sum(self._widths))
        self._write(inputs, outputs, accumulates=False)
        return outputs

    def plus(self, inputs: Tensor, residual: Tensor) -> Tensor:
        self._write(inputs, residual, accumulates=True)
        return residual

    def gated(self, inputs: Tensor) -> Tensor:
        """Return silu(the first module's output) * the second's. The first must have no bias."""
        gate, up = self._modules
        outputs = inputs.new_empty(len(inputs), up.out_features)
        for input_bytes, scales, block in self._blocks(inputs, outputs):
            self._kernels.rescale(up.sums(input_bytes), scales, up.bias, block, gate_sums=gate.sums(input_bytes))
        return outputs

    def _write(self, inputs: Tensor, outputs: Tensor, *, accumulates: bool) -> None:
        for input_bytes, scales, block in self._blocks(inputs, outputs):
            for module, columns in zip(self._modules, block.split(self._widths, dim=1), strict=True):
                self._kernels.rescale(module.sums(input_bytes), scales, module.bias, columns, accumulates=accumulates)

    def _blocks(self, inputs: Tensor, outputs: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield blocks of about equal size, each as its quantized inputs, their scales, and its rows of `outputs`."""
        rows = len(inputs)
        blocks = math.ceil(rows / self._max_block_rows)
        for block in range(blocks):
            block_rows = slice(rows * block // blocks, rows * (block + 1) // blocks)
            input_bytes, scales = self._kernels.quantize(inputs[block_rows])
            yield input_bytes, scales, outputs[block_rows]

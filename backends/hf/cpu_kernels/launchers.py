"""The CPU kernels as functions of tensors. The kernels check nothing, so their operands are checked here."""

from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from ..layout import AttentionOptions, Level
from .machine_code import load
from .operands import (
    MAX_HEAD_SIZE,
    MAX_QUANTIZED_WIDTH,
    MIXED_FEATURES,
    Attention,
    Linear,
    Norm,
    Operands,
    Quantization,
    Rescaling,
    Rotation,
)
from .target import Target
from .threads import ThreadedKernel, openmp_parallel


class CpuKernels:
    """The compiled kernels for one target. A tensor has the target's dtype, unless a method says that it is float32."""

    def __init__(self, target: Target) -> None:
        openmp_parallel()  # Without it, compiling would be in vain.
        self._engine = load(target)
        self._kernels = {}
        for operands_type in get_args(Operands):
            address = self._engine.get_function_address(operands_type.__name__)
            self._kernels[operands_type] = ThreadedKernel(address, operands_type)

        self._lanes = target.lanes
        self._dtype: torch.dtype = getattr(torch, target.dtype)
        self.panel_columns = target.panel_vectors * target.lanes
        """How many output features one panel of a weight has."""
        self.elements_per_word = target.elements_per_word
        """It is 2 where the processor multiplies bfloat16 in pairs, and otherwise 1."""

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        level: Level,
        options: AttentionOptions,
        output: Tensor,
        total_lse: Tensor,
    ) -> None:
        """Attend over one level, and merge that into the float32 output. `attention.Kernel` gives the shapes."""
        rows, key_heads, group, head_size = queries.shape
        assert head_size <= MAX_HEAD_SIZE
        assert head_size % self.elements_per_word == 0
        assert keys.shape == values.shape == (key_heads, keys.shape[1], head_size)
        assert queries.dtype == self._dtype
        assert queries[0].is_contiguous()
        assert output.shape == (*total_lse.shape, head_size) == queries.shape
        _, _, first_slots, key_counts = level.table.T
        assert (first_slots + key_counts).max() <= keys.shape[1]
        assert level.row_numbers.max() < rows

        operands = Attention(
            queries=queries.data_ptr(),
            query_stride=queries.stride(0),
            keys=self._address(keys),
            values=self._address(values),
            output=self._address(output, torch.float32),
            total_lse=self._address(total_lse, torch.float32),
            key_heads=key_heads,
            group=group,
            head_size=head_size,
            slots=keys.shape[1],
            scale=options.scale,
            softcap=options.softcap or 0,
            blocks=_address_of_integers(level.table),
            block_count=len(level.table),
            row_numbers=_address_of_integers(level.row_numbers),
            hidden_keys=_address_of_integers(level.hidden_keys),
            causal=level.causal,
        )
        self._run(operands)

    def multiply(self, inputs: Tensor, panels: Tensor, bias: Tensor, residual: Tensor | None, *, gated: bool) -> Tensor:
        """Return a linear layer's output, as (rows, output features).

        Args:
            inputs: The layer's input, as (rows, input features).
            panels: The weights, as (panels, input features in words, columns, elements of a word).
            bias: The biases in float32, as (panels, columns).
            residual: A tensor to add to the output.
            gated: Whether to give silu(the first half of each panel) * its second half.
        """
        rows, input_features = inputs.shape
        panel_count, depth, _, _ = panels.shape
        assert input_features == depth * self.elements_per_word
        assert panels.shape[2:] == (self.panel_columns, self.elements_per_word)
        assert bias.shape == (panel_count, self.panel_columns)
        assert inputs.dtype == self._dtype

        output_features = panel_count * self.panel_columns
        if gated:
            output_features //= 2
        output = inputs.new_empty(rows, output_features)

        if self.elements_per_word == 1:
            inputs = inputs.float()
        inputs = inputs.contiguous()
        if residual is not None:
            assert residual.shape == output.shape
            residual = residual.contiguous()

        operands = Linear(
            inputs=inputs.data_ptr(),
            panels=self._address(panels),
            bias=self._address(bias, torch.float32),
            residual=self._address(residual),
            output=output.data_ptr(),
            rows=rows,
            depth=depth,
            panel_count=panel_count,
            output_features=output_features,
            gated=gated,
        )
        self._run(operands)
        return output

    def normalize(self, inputs: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        """Return the RMS norm of `inputs` along the last axis."""
        width = inputs.shape[-1]
        assert weight.shape == (width,)
        inputs = inputs.contiguous()
        output = torch.empty_like(inputs)

        operands = Norm(
            inputs=self._address(inputs),
            weight=self._address(weight),
            output=output.data_ptr(),
            rows=inputs.numel() // width,
            width=width,
            epsilon=epsilon,
        )
        self._run(operands)
        return output

    def rotate_and_store(
        self, heads: Tensor, angles: tuple[Tensor, Tensor], slots: Tensor, cache: Tensor, norms: tuple[Any, Any] | None
    ) -> None:
        """Do what `Operators.rotate_and_store` describes, in one pass."""
        rows, head_count, head_size = heads.shape
        key_heads = cache.shape[1]
        cos, sin = angles
        assert cos.shape == sin.shape == (rows, head_size)
        assert slots.shape == (rows,)
        assert slots.numpy().min(initial=0) >= 0
        assert slots.numpy().max(initial=0) < cache.shape[2]
        assert cache.dtype == self._dtype
        assert cache.shape[3] == head_size
        assert cache.stride()[2:] == (head_size, 1)

        query_norm_weight = None
        key_norm_weight = None
        epsilon = 0.0
        if norms:
            query_norm, key_norm = norms
            query_norm_weight = query_norm.weight
            key_norm_weight = key_norm.weight
            epsilon = query_norm.variance_epsilon
            assert query_norm_weight.shape == key_norm_weight.shape == (head_size,)

        operands = Rotation(
            heads=self._address(heads),
            cos=self._address(cos),
            sin=self._address(sin),
            row_slots=self._address(slots, torch.int64),
            cached_keys=cache.data_ptr(),
            cached_values=cache[1].data_ptr(),
            cache_head_stride=cache.stride(1),
            query_norm_weight=self._address(query_norm_weight),
            key_norm_weight=self._address(key_norm_weight),
            epsilon=epsilon,
            rows=rows,
            query_heads=head_count - 2 * key_heads,
            key_heads=key_heads,
            head_size=head_size,
        )
        self._run(operands)

    def quantize(self, inputs: Tensor, *, limits_pairs: bool = False) -> tuple[Tensor, Tensor]:
        """Return a matrix as `Quantization` describes, and each row's scale in float32."""
        rows, width = inputs.shape
        assert width % MIXED_FEATURES == 0
        assert width <= MAX_QUANTIZED_WIDTH
        inputs = inputs.contiguous()
        output = torch.empty(rows, width, dtype=torch.uint8)
        scales = torch.empty(rows, dtype=torch.float32)

        operands = Quantization(
            inputs=self._address(inputs),
            output=output.data_ptr(),
            scales=scales.data_ptr(),
            rows=rows,
            width=width,
            limits_pairs=limits_pairs,
        )
        self._run(operands)
        return output, scales

    def rescale(
        self,
        sums: Tensor,
        scales: Tensor,
        bias: Tensor | None,
        output: Tensor,
        *,
        gate_sums: Tensor | None = None,
        accumulates: bool = False,
    ) -> None:
        """Write (sums * scales + bias) * silu(gate_sums * scales) into `output`, or if it `accumulates` add that.

        The sums are float32, as (rows, width), and so are the scales, as (rows,).
        """
        rows, width = sums.shape
        assert width % self._lanes == 0
        assert scales.shape == (rows,)
        assert bias is None or bias.shape == (width,)
        assert gate_sums is None or gate_sums.shape == sums.shape
        assert output.shape == sums.shape
        assert output.dtype == self._dtype
        assert output.stride(1) == 1

        operands = Rescaling(
            sums=self._address(sums, torch.float32),
            gate_sums=self._address(gate_sums, torch.float32),
            scales=self._address(scales, torch.float32),
            bias=self._address(bias),
            output=output.data_ptr(),
            output_stride=output.stride(0),
            rows=rows,
            width=width,
            accumulates=accumulates,
        )
        self._run(operands)

    def _run(self, operands: Operands) -> None:
        self._kernels[type(operands)](operands)

    def _address(self, tensor: Tensor | None, dtype: torch.dtype | None = None) -> int:
        """Return a contiguous tensor's address, or 0 for None. Its dtype must be the target's unless one is given."""
        if tensor is None:
            return 0
        assert tensor.dtype == (dtype or self._dtype)
        assert tensor.is_contiguous()
        return tensor.data_ptr()


def _address_of_integers(array: np.ndarray | None) -> int:
    if array is None:
        return 0
    assert array.dtype == np.int64
    assert array.flags.c_contiguous
    return array.ctypes.data

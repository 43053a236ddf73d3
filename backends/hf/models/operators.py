"""Linear layers, norms and rotary embedding, each in the fastest form that the device has."""

import platform
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from ...local.model_config import cpu_has_bfloat16
from ..cpu_kernels import cpu_kernels
from ..kernel_check import largest_error, passes_check
from ..triton_kernels import gpu_kernels
from .decoder import store_keys_and_values
from .projections import (
    CompiledProjection,
    CustomLinear,
    MergedProjection,
    OneDnnProjection,
    Projection,
    nan_placeholder,
)

if TYPE_CHECKING:
    from ..cpu_kernels.launchers import CpuKernels
    from ..triton_kernels.launchers import GpuKernels


class Operators:
    """The operators for one device and dtype. A module whose weights it has packed loses its own."""

    def __init__(self, device: torch.device, dtype: torch.dtype, gpu: "GpuKernels | None" = None) -> None:
        self._dtype = dtype
        self._cpu = _checked_cpu_kernels(device, dtype)
        self._has_onednn = _can_use_onednn(device, dtype)
        self._gpu = gpu or _checked_gpu_kernels(device, dtype)

    def projection(self, *modules: Any) -> Projection:
        """Return the fastest projection for linear modules that read the same input."""
        if _are_custom(modules):
            first: CustomLinear = modules[0]
            return first.projection_with(*modules[1:])
        if not all(map(_is_plain_linear, modules)):
            return Projection(modules)

        packed: Projection
        kernels = self._panel_kernels(modules)
        if kernels:
            packed = CompiledProjection(modules, kernels)
        elif self._has_onednn:
            packed = OneDnnProjection(modules)
        else:
            return MergedProjection(modules)
        _free_weights(modules)
        return packed

    def gated_projection(self, mlp: Any, *, silu: bool) -> Callable[[Tensor], Tensor]:
        """Return the first half of a feed-forward block, which is its activated gate times its up projection.

        Args:
            mlp: transformers' feed-forward module.
            silu: Whether its activation is SiLU, which the fused kernels have.
        """
        modules = (mlp.gate_proj, mlp.up_proj)
        if silu and _are_custom(modules) and mlp.gate_proj.bias is None:
            up_layer: CustomLinear = mlp.up_proj
            return up_layer.gated_by(mlp.gate_proj)

        kernels = self._panel_kernels(modules)
        if silu and kernels:
            packed = CompiledProjection(modules, kernels, gated=True)
            _free_weights(modules)
            return packed

        gpu = self._gpu
        if silu and gpu:
            gate_and_up = self.projection(*modules)
            return lambda inputs: gpu.silu_and_multiply(gate_and_up(inputs))

        gate = self.projection(mlp.gate_proj)
        up = self.projection(mlp.up_proj)
        if silu and isinstance(gate, OneDnnProjection) and isinstance(up, OneDnnProjection):
            return lambda inputs: up.combined(inputs, "mul", gate(inputs, "swish"))
        return lambda inputs: mlp.act_fn(gate(inputs)).mul_(up(inputs))

    def pack_in_place(self, module: Any) -> None:
        """Make a linear module of transformers' forward pass use packed weights, if this device gains by them."""
        if not _is_plain_linear(module) or module.weight.dtype != self._dtype:
            return
        if not self._has_onednn and not self._panel_kernels([module]):
            return

        packed = self.projection(module)
        output_features = module.out_features

        def forward(inputs: Tensor) -> Tensor:
            outputs = packed(inputs.reshape(-1, inputs.shape[-1]))
            return outputs.view(*inputs.shape[:-1], output_features)

        module.forward = forward

    def normalize(self, norm: Any, inputs: Tensor) -> Tensor:
        """Apply one of transformers' RMS norms along the last axis."""
        if self._cpu:
            return self._cpu.normalize(inputs, norm.weight, norm.variance_epsilon)
        return functional.rms_norm(inputs, norm.weight.shape, norm.weight, norm.variance_epsilon)

    def rotate_and_store(
        self, heads: Tensor, angles: tuple[Tensor, Tensor], slots: Tensor, cache: Tensor, norms: tuple[Any, Any] | None
    ) -> None:
        """Apply the rotary embedding, to the queries in place, and write the keys and values into the KV cache.

        Args:
            heads: The queries, the keys and the values, as (rows, H * G + H + H, D).
            angles: The cosines and the sines, each (rows, D).
            slots: Where each row's key and value go, as (rows,).
            cache: One layer's KV cache, (2, H, slots, D).
            norms: The norms that are first applied to the queries and to the keys, if the model has them.
        """
        kernels = self._gpu or self._cpu
        if kernels:
            kernels.rotate_and_store(heads, angles, slots, cache, norms)
            return

        key_heads = cache.shape[1]
        query_heads = heads.shape[1] - 2 * key_heads
        queries, keys, values = heads.split([query_heads, key_heads, key_heads], dim=1)
        if norms:
            query_norm, key_norm = norms
            queries.copy_(self.normalize(query_norm, queries))
            keys.copy_(self.normalize(key_norm, keys))

        _rotate(heads[:, :-key_heads], *angles)
        store_keys_and_values(cache, slots, keys, values)

    def _panel_kernels(self, modules: Sequence[Any]) -> "CpuKernels | None":
        """Return the CPU kernels if they can multiply by these modules' weights, and oneDNN is not faster."""
        kernels = self._cpu
        if kernels is None or not all(map(_is_plain_linear, modules)):
            return None

        input_features = modules[0].in_features
        output_features = sum(module.out_features for module in modules)
        if input_features % kernels.elements_per_word or output_features % kernels.panel_columns:
            return None

        has_amx = self._dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16", False)
        if has_amx and self._has_onednn:  # Only oneDNN uses those instructions.
            return None
        return kernels


def _can_use_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    is_x86 = device.type == "cpu" and platform.machine() in ("x86_64", "AMD64")
    has_dtype = dtype == torch.float32 or (dtype == torch.bfloat16 and cpu_has_bfloat16())
    return is_x86 and has_dtype and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")


def _is_plain_linear(module: Any) -> bool:
    """Return whether a module is an ordinary linear layer, which a quantized one is not."""
    return type(module) is torch.nn.Linear and type(module.weight.data) is Tensor


def _are_custom(modules: Sequence[Any]) -> bool:
    return all(isinstance(module, CustomLinear) for module in modules)


def _free_weights(modules: Sequence[Any]) -> None:
    for module in modules:
        module.weight = nan_placeholder(module.weight)


def _rotate(vectors: Tensor, cos: Tensor, sin: Tensor) -> None:
    """Apply the rotary embedding to (rows, heads, D) in place, with PyTorch's operators."""
    first_half, second_half = vectors.chunk(2, dim=-1)
    quarter_turned = torch.cat([-second_half, first_half], dim=-1)
    vectors.mul_(cos[:, None]).addcmul_(quarter_turned, sin[:, None])


def _checked_cpu_kernels(device: torch.device, dtype: torch.dtype) -> "CpuKernels | None":
    if device.type != "cpu":
        return None
    cpu = cpu_kernels(dtype)
    if cpu and passes_check("compiled CPU", dtype, partial(_cpu_error, cpu, dtype)):
        return cpu
    return None


def _checked_gpu_kernels(device: torch.device, dtype: torch.dtype) -> "GpuKernels | None":
    gpu = gpu_kernels(device)
    if gpu and passes_check("Triton", dtype, partial(_gpu_error, gpu, device, dtype)):
        return gpu
    return None


@torch.no_grad()
def _cpu_error(cpu: "CpuKernels", dtype: torch.dtype) -> float:
    """Return how far the compiled operators are from PyTorch's."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.rand(11, 64, generator=generator).to(dtype)
    norm_weight = torch.rand(64, generator=generator).to(dtype)
    norm_errors = cpu.normalize(inputs, norm_weight, 1e-6) - functional.rms_norm(inputs, [64], norm_weight, 1e-6)

    linear = torch.nn.Linear(64, 64, bias=False, device="meta")
    weight = torch.randn(64, 64, generator=generator).div_(16).to(dtype)
    linear.weight = torch.nn.Parameter(weight)
    product = inputs.float() @ weight.float().T
    residual_errors = CompiledProjection([linear], cpu).plus(inputs, inputs) - (product + inputs)
    gated_errors = CompiledProjection([linear, linear], cpu, gated=True)(inputs) - functional.silu(product) * product

    rotation_errors = _rotation_errors(cpu, inputs.device, dtype)
    return _largest_magnitude([norm_errors, residual_errors, gated_errors, rotation_errors])


def _gpu_error(gpu: "GpuKernels", device: torch.device, dtype: torch.dtype) -> float:
    """Return how far the Triton operators are from PyTorch's. Above all, this shows that Triton can compile here."""
    generator = torch.Generator().manual_seed(0)
    gate_and_up = torch.rand(3, 64, generator=generator).to(device, dtype)
    gate, up = gate_and_up.chunk(2, dim=1)
    activation_errors = gpu.silu_and_multiply(gate_and_up) - functional.silu(gate) * up
    return _largest_magnitude([activation_errors, _rotation_errors(gpu, device, dtype)])


def _rotation_errors(kernels: "CpuKernels | GpuKernels", device: torch.device, dtype: torch.dtype) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    heads = torch.rand(3, 4, 32, generator=generator).to(device, dtype)  # Each row has two queries, a key and a value.
    # Any numbers will do for the cosines and the sines, if both halves are equal.
    cos, sin = torch.rand(2, 3, 16, generator=generator).repeat(1, 1, 2).to(device, dtype)

    expected = heads.clone()
    _rotate(expected[:, :3], cos, sin)
    cache = heads.new_zeros(2, 1, 3, 32)
    kernels.rotate_and_store(heads, (cos, sin), torch.arange(3, device=device), cache, None)
    key_and_value = cache[:, 0].transpose(0, 1)  # (rows, 2, D)
    return torch.cat([heads[:, :2], key_and_value], dim=1) - expected


def _largest_magnitude(errors: list[Tensor]) -> float:
    return largest_error([float(error.abs().max()) for error in errors])

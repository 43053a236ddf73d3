"""Linear layers, norms and rotary embedding, each in the fastest form that the device has."""

import platform
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from ...local.model_config import cpu_has_bfloat16
from ..attention import passes_check
from ..memory import large_tensor
from ..native import CpuKernels, cpu_kernels
from ..triton_kernels import gpu_kernels
from .decoder import store

if TYPE_CHECKING:
    from ..triton_kernels.launchers import GpuKernels

_PACKED_FOR_ROWS = 512
_MOST_PANEL_DEPTH = 4096
"""Beyond it a panel of float32 does not fit a core's cache, and oneDNN, which also splits the depth, leads."""


class Projection:
    """Linear modules that read the same input, as one product."""

    def __init__(self, modules: Sequence[Any]) -> None:
        self._modules = modules

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = [module(inputs) for module in self._modules]
        return torch.cat(outputs, dim=-1) if len(outputs) > 1 else outputs[0]

    def plus(self, inputs: Tensor, other: Tensor) -> Tensor:
        """It may overwrite `other`."""
        return self(inputs).add_(other)


class _MergedProjection(Projection):
    """The modules' weights concatenated into one matrix."""

    def __init__(self, modules: Sequence[Any]) -> None:
        self._weight, self._bias = _joined(modules)
        for module, part in zip(modules, self._weight.split([m.out_features for m in modules]), strict=True):
            module.weight.data = part  # So the weights are in memory once.

    def __call__(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self._weight, self._bias)

    def plus(self, inputs: Tensor, other: Tensor) -> Tensor:
        return other.addmm_(inputs, self._weight.T) if self._bias is None else super().plus(inputs, other)


class _OneDnnProjection(Projection):
    """Weights packed once for oneDNN.

    Otherwise PyTorch packs bfloat16 weights at every call, and gives float32 ones to MKL, which is much slower on AMD's
    processors.
    """

    def __init__(self, modules: Sequence[Any]) -> None:
        weight, self._bias = _joined(modules)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, _PACKED_FOR_ROWS)

    def __call__(self, inputs: Tensor, activation: str = "none") -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, activation, [], "")
        return outputs

    def plus(self, inputs: Tensor, other: Tensor) -> Tensor:
        return self.combined(inputs, "add", other)

    def combined(self, inputs: Tensor, operation: str, other: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise.binary(inputs, other, self._weight, self._bias, operation)
        return outputs


class _CompiledProjection(Projection):
    """Weights in panels, for the C kernel. If `gated`, it gives silu(first module) * second module."""

    def __init__(self, modules: Sequence[Any], kernels: CpuKernels, *, gated: bool = False) -> None:
        def interleaved(tensor: Tensor) -> Tensor:
            parts = 2 if gated else 1  # A gated panel has half of its columns from each module.
            halves = torch.unflatten(tensor, 0, (parts, -1, kernels.panel_columns // parts))
            return halves.transpose(0, 1).flatten(1, 2)

        weight, bias = _joined(modules)
        panels = torch.unflatten(interleaved(weight), 2, (-1, kernels.elements_per_word)).transpose(1, 2)
        self._panels = large_tensor(panels.shape, weight.dtype, weight.device).copy_(panels)
        self._bias = interleaved(weight.new_zeros(len(weight)) if bias is None else bias).to(torch.float32, copy=True)
        self._kernels, self._gated = kernels, gated

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._kernels.multiply(inputs, self._panels, self._bias, None, gated=self._gated)

    def plus(self, inputs: Tensor, other: Tensor) -> Tensor:
        return self._kernels.multiply(inputs, self._panels, self._bias, other, gated=False)


class Operators:
    """A module whose weights it has packed loses its own."""

    def __init__(self, device: torch.device, dtype: torch.dtype, gpu: "GpuKernels | None" = None) -> None:
        self._kernels, self._dtype = cpu_kernels(dtype) if device.type == "cpu" else None, dtype
        packable = dtype == torch.float32 or (dtype == torch.bfloat16 and cpu_has_bfloat16())
        x86 = device.type == "cpu" and platform.machine() in ("x86_64", "AMD64")
        self._has_onednn = packable and x86 and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
        self._gpu = gpu or _checked_gpu_kernels(device, dtype)

    def projection(self, *modules: Any) -> Projection:
        if kernels := self._panel_kernels(modules):
            return _replacing_weights(modules, _CompiledProjection(modules, kernels))
        if not all(map(_is_plain, modules)):
            return Projection(modules)
        if self._has_onednn:
            return _replacing_weights(modules, _OneDnnProjection(modules))
        return _MergedProjection(modules)

    def speed_up(self, module: Any) -> None:
        """Make a linear module of transformers' forward pass use packed weights, if this device gains by them."""
        if not (_is_plain(module) and module.weight.dtype == self._dtype):
            return
        if self._has_onednn or self._panel_kernels([module]):
            packed, width = self.projection(module), module.out_features
            module.forward = lambda inputs: packed(inputs.reshape(-1, inputs.shape[-1])).view(*inputs.shape[:-1], width)

    def gated(self, mlp: Any, *, silu: bool) -> Callable[[Tensor], Tensor]:
        """The first half of a feed-forward block: its activated gate, times its other projection."""
        modules = mlp.gate_proj, mlp.up_proj
        if silu and (kernels := self._panel_kernels(modules)):
            return _replacing_weights(modules, _CompiledProjection(modules, kernels, gated=True))
        if silu and (gpu := self._gpu):
            both = self.projection(*modules)
            return lambda inputs: gpu.silu_and_multiply(both(inputs))
        gate, up = map(self.projection, modules)
        if silu and isinstance(gate, _OneDnnProjection) and isinstance(up, _OneDnnProjection):
            return lambda inputs: up.combined(inputs, "mul", gate(inputs, "swish"))
        return lambda inputs: mlp.act_fn(gate(inputs)).mul_(up(inputs))

    def normalize(self, norm: Any, inputs: Tensor) -> Tensor:
        if self._kernels:
            return self._kernels.normalize(inputs, norm.weight, norm.variance_epsilon)
        return functional.rms_norm(inputs, norm.weight.shape, norm.weight, norm.variance_epsilon)

    def rotate_and_store(
        self, heads: Tensor, angles: tuple[Tensor, Tensor], slots: Tensor, cache: Tensor, norms: tuple[Any, Any] | None
    ) -> None:
        """Turn queries in place, and write keys and values into a layer's KV cache.

        `heads` is (rows, the heads of queries, keys and values, head size). Cosines and sines are (rows, head size).
        `norms` are first applied to queries and keys.
        """
        if self._gpu:
            return self._gpu.rotate_and_store(heads, angles, slots, cache, norms)
        key_heads = cache.shape[1]
        queries, keys, values = heads.split([heads.shape[1] - 2 * key_heads, key_heads, key_heads], dim=1)
        for norm, vectors in zip(norms or (), (queries, keys), strict=False):
            vectors.copy_(self.normalize(norm, vectors))
        (self._kernels.rotate if self._kernels else _rotate)(heads[:, :-key_heads], *angles)
        return store(cache, slots, keys, values)

    def _panel_kernels(self, modules: Sequence[Any]) -> CpuKernels | None:
        if not ((kernels := self._kernels) and all(map(_is_plain, modules))):
            return None
        depth, width = modules[0].in_features, sum(module.out_features for module in modules)
        if depth % kernels.elements_per_word or width % kernels.panel_columns:
            return None
        if modules[0].weight.dtype == torch.float32:
            onednn_leads = depth > _MOST_PANEL_DEPTH
        else:  # Only oneDNN has the AMX instructions, and those that an old compiler lacks.
            onednn_leads = torch.cpu.get_capabilities().get("amx_bf16", False) or kernels.elements_per_word == 1
        return None if onednn_leads and self._has_onednn else kernels


def _rotate(vectors: Tensor, cos: Tensor, sin: Tensor) -> None:
    first, second = vectors.chunk(2, dim=-1)
    turned = torch.cat([-second, first], dim=-1)
    vectors.mul_(cos[:, None]).addcmul_(turned, sin[:, None])


def _checked_gpu_kernels(device: torch.device, dtype: torch.dtype) -> "GpuKernels | None":
    gpu = gpu_kernels(device)
    return gpu if gpu and passes_check("Triton", dtype, partial(_gpu_error, gpu, device, dtype)) else None


def _gpu_error(gpu: "GpuKernels", device: torch.device, dtype: torch.dtype) -> float:
    """On small inputs, against PyTorch. It shows above all that Triton can compile here."""
    generator = torch.Generator().manual_seed(0)
    heads, both = (torch.rand(size, generator=generator).to(device, dtype) for size in ((3, 4, 32), (3, 64)))
    cos, sin = (both[:, part : part + 16].repeat(1, 2) for part in (0, 16))
    expected, cache = heads.clone(), heads.new_zeros(2, 1, 3, 32)
    _rotate(expected[:, :3], cos, sin)
    gpu.rotate_and_store(heads, (cos, sin), torch.arange(3, device=device), cache, None)
    turned = torch.cat([heads[:, :2], cache[:, 0].transpose(0, 1)], dim=1) - expected
    activated = gpu.silu_and_multiply(both) - functional.silu(both[:, :32]) * both[:, 32:]
    return float(torch.cat([turned.flatten(), activated.flatten()]).abs().max())


def _replacing_weights(modules: Sequence[Any], packed: Projection) -> Projection:
    """Free the modules' weights. Code may still ask their shape and dtype; code that reads them fails its check."""
    for module in modules:
        missing = module.weight.new_full((), torch.nan).expand_as(module.weight)
        module.weight = torch.nn.Parameter(missing, requires_grad=False)
    return packed


def _is_plain(module: Any) -> bool:
    """Whether it is an ordinary linear layer, which a quantized one is not."""
    return type(module) is torch.nn.Linear and type(module.weight.data) is Tensor


def _joined(modules: Sequence[Any]) -> tuple[Tensor, Tensor | None]:
    def join(parts: list[Tensor]) -> Tensor:
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    biased = modules[0].bias is not None
    return join([m.weight.data for m in modules]), join([m.bias.data for m in modules]) if biased else None

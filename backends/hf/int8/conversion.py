"""Give transformers' model int8 linear layers, or say why this model or this machine cannot have them."""

import platform
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ....engine.errors import UsageError, describe
from ...local.model_config import quantization_of
from ..cpu_kernels import cpu_kernels
from ..kernel_check import largest_error
from ..models.plain import PROBE_TOKENS, PlainModel, called_linear_layers
from ..weights import model_without_weights
from . import reference
from .linear import Int8Linear, can_quantize

if TYPE_CHECKING:
    from ..cpu_kernels.launchers import CpuKernels

_MIN_QUANTIZED_SHARE = 0.5
"""With a smaller share of its layers' weights in int8, a model would be little smaller, and could be slower.

Tables of embeddings count for neither side.
"""
_TOLERANCE = 0.01
"""The error that rounding to bfloat16 can explain, as a share of the largest output."""


def require_x86(devices: list[torch.device]) -> None:
    """Raise UsageError unless all the devices are CPUs for which oneDNN has int8 kernels."""
    if any(device.type != "cpu" for device in devices):
        raise UsageError("The dtype int8 is for CPUs; add --device cpu, or on a GPU use a quantized model on vllm:.")
    if platform.machine() not in ("x86_64", "AMD64"):
        raise UsageError("The dtype int8 needs an x86 processor; use bfloat16 or float32.")


def require_linear_layers(config: Any, name: str) -> None:
    """Raise UsageError unless most of a model's weights are in layers that can be rounded. No weight is loaded."""
    quantization = quantization_of(config)
    if quantization and quantization.get("quant_method") != "fp8":  # FP8 is widened as it loads.
        raise UsageError(f"{name} is quantized already; leave out --dtype int8.")

    model = model_without_weights(config)
    tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    all_weights = set(model.parameters()) - tables
    rounded_weights = {module.weight for module in model.modules() if can_quantize(module)} - tables
    share = sum(map(torch.numel, rounded_weights)) / sum(map(torch.numel, all_weights))
    if share < _MIN_QUANTIZED_SHARE:
        raise UsageError(
            f"int8 would take only {share:.0%} of the weights of {name}; use another --dtype. It takes ordinary linear "
            "layers with a multiple of 64 inputs and of 16 outputs, but no experts and no layers of GPT-2's kind."
        )


@torch.no_grad()
def quantize_model(model: Any, name: str) -> None:
    """Replace the linear layers of a model in bfloat16.

    Raises:
        UsageError: The model or this machine cannot run with such layers.
    """
    kernels = _checked_kernels()
    plain = PlainModel(model)
    called = called_linear_layers(model, lambda: plain.last_logits(PROBE_TOKENS, 1))
    paths = [path for path, module in model.named_modules() if module in called and can_quantize(module)]
    del called  # Each layer's own weights are then freed as soon as it is replaced.

    for path in paths:
        model.set_submodule(path, Int8Linear(model.get_submodule(path), kernels))
    if plain.last_logits(PROBE_TOKENS, 1).isnan().any():  # A model that also reads a layer's weights finds NaN there.
        raise UsageError(f"{name} gives no finite logits in int8; use another --dtype.")


@cache
def _checked_kernels() -> "CpuKernels":
    kernels = cpu_kernels(torch.bfloat16)
    if kernels is None:
        raise UsageError("The dtype int8 needs fanshot's CPU kernels, which cannot run here; use another --dtype.")

    try:
        error = largest_error([_error(kernels, rows) for rows in (1, 37)])
    except RuntimeError as failure:
        raise UsageError(f"This PyTorch cannot multiply in int8 ({describe(failure)}); use another --dtype.") from None
    if not error <= _TOLERANCE:
        raise UsageError(f"Products in int8 are off by {error:.1%} on this processor; use another --dtype.")
    return kernels


def _error(kernels: "CpuKernels", rows: int) -> float:
    """Return how far a layer is from the reference, as a share of the largest output."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(rows, 192, generator=generator).bfloat16()
    weight = torch.randn(80, 192, generator=generator).bfloat16()
    # The mixing spreads the first three features over a whole row. These give the largest products, which might clip.
    inputs[0, :3] = 10_000
    weight[0, :3] = 10_000

    linear = nn.Linear(192, 80, bias=False, device="meta")
    linear.weight = nn.Parameter(weight)
    expected = reference.linear(inputs, weight)
    errors = Int8Linear(linear, kernels)(inputs) - expected
    row_errors = errors.abs().amax(dim=1) / expected.abs().amax(dim=1)
    return float(row_errors.max())

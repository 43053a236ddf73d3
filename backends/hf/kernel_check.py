"""The start-up check of the kernels. A fused kernel is used only if it agrees with plain attention on this machine."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...engine.errors import describe
from .attention import PLAIN, Heads, Kernel, PackedStep, Step, fused_kernels
from .cuda_attention import CudaAttention, chunk_for_cudnn
from .kv_cache import Extent
from .layout import AttentionOptions, Chunk, Layout

log = logging.getLogger(__name__)

# The checked steps have nested prefixes, and extents that are scattered over a KV cache of this many slots.
_CHECKED_SLOTS = 1900
_PREFIX = Extent(slot=400, position=0, length=301)
_NESTED_PREFIX = Extent(slot=200, position=301, length=45)
DECODE_CHUNKS = [
    Chunk([_PREFIX], Extent(120, 301, 37), length=1),
    Chunk([_PREFIX, _NESTED_PREFIX], Extent(90, 346, 0), length=1),
    Chunk([], Extent(768, 0, 1100), length=1),
]
_PREFILL_CHUNKS = [
    Chunk([_PREFIX, _NESTED_PREFIX], Extent(250, 346, 9), length=70),
    Chunk([], Extent(3, 0, 0), length=33),
]


def choose_model_kernel(device: torch.device, dtype: torch.dtype, layers: Iterable[Heads]) -> Kernel:
    """Return one kernel for a whole model. If its layers' heads differ, that hands each layer to the fastest for it."""
    kernel_for_heads = {heads: choose_kernel(device, dtype, heads) for heads in set(layers)}
    distinct_kernels = set(kernel_for_heads.values())
    if len(distinct_kernels) == 1:
        return distinct_kernels.pop()

    def dispatch(queries: Tensor, *other_arguments: Any) -> None:
        kernel = kernel_for_heads[Heads(*queries.shape[1:])]
        kernel(queries, *other_arguments)

    return dispatch


def choose_kernel(device: torch.device, dtype: torch.dtype, heads: Heads) -> Kernel:
    """Return the fastest kernel that agrees with plain attention for these heads."""
    _, _, head_size = heads
    for name, kernel in fused_kernels(device, dtype, head_size).items():
        if passes_check(f"{name} attention", dtype, partial(kernel_error, kernel, device, dtype, heads)):
            return kernel
    return PLAIN


def passes_check(name: str, dtype: torch.dtype, measure_error: Callable[[], float]) -> bool:
    """Return whether a kernel's error is within rounding. If it is not, or if the kernel raises, log a warning."""
    try:
        error = measure_error()
        if error <= max(1e-4, 8 * torch.finfo(dtype).eps):
            return True
        cause = f"it is off by {error:.2g}"
    except Exception as failure:  # Triton's errors of compilation have no common class.
        cause = describe(failure)
    log.warning("The %s kernel failed its start-up check (%s), so a slower one is used.", name, cause)
    return False


def kernel_error(kernel: Kernel, device: torch.device, dtype: torch.dtype, heads: Heads) -> float:
    """Return a kernel's largest difference from plain attention, over steps that decode and that also prefill."""

    def error_on(chunks: list[Chunk], **options: Any) -> float:
        step = PackedStep(Layout(chunks, device), kernel)
        return step_error(step, chunks, dtype, heads, **options)

    mixed_chunks = DECODE_CHUNKS + _PREFILL_CHUNKS
    errors = [error_on(DECODE_CHUNKS), error_on(mixed_chunks), error_on(mixed_chunks, window=60, softcap=5.0)]
    if isinstance(kernel, CudaAttention) and kernel.uses_cudnn:  # The other steps are too small to reach it.
        errors.append(error_on([*DECODE_CHUNKS, chunk_for_cudnn(first_slot=_CHECKED_SLOTS)]))
    return largest_error(errors)


def largest_error(errors: list[float]) -> float:
    """Return the largest error, or NaN if there is one, which Python's `max` could drop."""
    return float(torch.tensor(errors).max())


def step_error(step: Step, chunks: list[Chunk], dtype: torch.dtype, heads: Heads, **options: Any) -> float:
    """Return the largest difference between a step's attention and plain attention, on random inputs.

    Args:
        step: The step to check. It may end in padding rows, which are not compared.
        chunks: The chunks that the step was made from.
        dtype: The dtype of the inputs.
        heads: The dimensions of the inputs.
        **options: Any fields of `AttentionOptions` except the scale.
    """
    key_heads, group, head_size = heads
    device = step.slots.device
    generator = torch.Generator().manual_seed(0)
    slots = max(_CHECKED_SLOTS, *(chunk.new.slot + chunk.length for chunk in chunks))
    keys, values = torch.randn(2, key_heads, slots, head_size, generator=generator).to(device, dtype)
    queries = torch.randn(len(step.slots), key_heads, group, head_size, generator=generator).to(device, dtype)
    attention_options = AttentionOptions(scale=2 * head_size**-0.5, **options)

    plain_step = PackedStep(Layout(chunks, device), PLAIN)
    rows = len(plain_step.slots)
    expected = plain_step.attend(queries[:rows], keys, values, attention_options)
    actual = step.attend(queries, keys, values, attention_options)[:rows]
    return float((actual.float() - expected.float()).abs().max())

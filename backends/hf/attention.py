"""Exact shared-prefix attention, and the start-up check that picks a kernel for it.

The method is that of Hydragen (Juravsky et al., 2024): attend to each part of the context separately, and weigh the
parts by their log-sum-exp.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from ...engine.errors import describe
from .kernels import PLAIN, Kernel, fused_kernels
from .kv_cache import Extent
from .layout import Chunk, Layout

log = logging.getLogger(__name__)

Heads = tuple[int, int, int]
"""Key heads, query heads to each, and head size."""
_PREFIX, _NESTED = Extent(400, 0, 301), Extent(200, 301, 45)
DECODE_CHUNKS = [
    Chunk([_PREFIX], Extent(120, 301, 37), 1),
    Chunk([_PREFIX, _NESTED], Extent(90, 346, 0), 1),
    Chunk([], Extent(768, 0, 1100), 1),
]
_PREFILL_CHUNKS = [Chunk([_PREFIX, _NESTED], Extent(250, 346, 9), 70), Chunk([], Extent(3, 0, 0), 33)]
_CHECKED_SLOTS = 1900


class Step(Protocol):
    """The tokens of one forward pass, packed end to end, and how they attend."""

    @property
    def positions(self) -> Tensor: ...

    @property
    def slots(self) -> Tensor:
        """Where each token's key and value go in the KV cache."""

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
        """Queries and output are (rows, key heads, group, head size); the cache is (key heads, slots, head size)."""

    def last_tokens_only(self) -> "tuple[Tensor, Step] | None":
        """The row of each chunk's last token, and the step of those alone. None if that is every row."""


@dataclass(frozen=True)
class PackedStep:
    """A step with any mixture of prefill and decode."""

    layout: Layout
    kernel: Kernel

    @property
    def positions(self) -> Tensor:
        return self.layout.positions

    @property
    def slots(self) -> Tensor:
        return self.layout.slots

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None) -> Tensor:
        output = queries.new_zeros(queries.shape, dtype=torch.float32)
        total = queries.new_full(queries.shape[:-1], -torch.inf, dtype=torch.float32)
        for level in self.layout.levels(window):
            (PLAIN if level.masked else self.kernel)(queries, keys, values, level, scale, output, total)
        return output.to(queries.dtype)

    def last_tokens_only(self) -> tuple[Tensor, Step] | None:
        rows = self.layout.last_rows
        return None if len(rows) == len(self.slots) else (rows, PackedStep(self.layout.of_last_tokens(), self.kernel))


def choose_kernel(device: torch.device, dtype: torch.dtype, heads: Heads) -> Kernel:
    """The fastest kernel that agrees with plain attention on this machine, for this model's heads."""
    for name, kernel in fused_kernels(device, dtype, heads[2]).items():
        if passes_check(name, dtype, partial(kernel_error, kernel, device, dtype, heads)):
            return kernel
    return PLAIN


def passes_check(name: str, dtype: torch.dtype, error_of: Callable[[], float]) -> bool:
    """Whether a kernel's error is within rounding. If not, or if it raises, a warning says so."""
    try:
        if (error := error_of()) <= max(1e-4, 8 * torch.finfo(dtype).eps):
            return True
        fault = f"it is off by {error:.2g}"
    except (RuntimeError, TypeError, AttributeError) as failure:
        fault = describe(failure)
    log.warning("The %s attention kernel failed its start-up check (%s), so a slower one is used.", name, fault)
    return False


def kernel_error(kernel: Kernel, device: torch.device, dtype: torch.dtype, heads: Heads) -> float:
    """The largest difference from plain attention, on steps with nested, scattered, prefill and decode blocks."""
    steps = (DECODE_CHUNKS, DECODE_CHUNKS + _PREFILL_CHUNKS)
    errors = [step_error(PackedStep(Layout(chunks, device), kernel), chunks, dtype, heads) for chunks in steps]
    return float(torch.tensor(errors).max())  # Unlike Python's max, it keeps a NaN.


def step_error(step: Step, chunks: list[Chunk], dtype: torch.dtype, heads: Heads) -> float:
    (key_heads, group, size), device = heads, step.slots.device
    generator, plain = torch.Generator().manual_seed(0), PackedStep(Layout(chunks, device), PLAIN)
    keys, values = torch.randn(2, key_heads, _CHECKED_SLOTS, size, generator=generator).to(device, dtype)
    queries = torch.randn(len(step.slots), key_heads, group, size, generator=generator).to(device, dtype)
    expected = plain.attend(queries[: len(plain.slots)], keys, values, 2 * size**-0.5, None)
    fused = step.attend(queries, keys, values, 2 * size**-0.5, None)[: len(expected)]
    return float((fused.float() - expected.float()).abs().max())

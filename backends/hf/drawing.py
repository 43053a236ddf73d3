"""Draw tokens at random, by the Gumbel-max trick, after `temperature`, `min_p`, `top_k` and `top_p`.

The noise depends only on the request and the step. Unlike with a walk along cumulative probabilities, rounding changes
the outcome only if the top two tokens all but tie.
"""

import math
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...engine.backend import Call
from .kernel_check import passes_check
from .transfers import to_device
from .triton_kernels import gpu_kernels

if TYPE_CHECKING:
    from .triton_kernels.launchers import GpuKernels

_MIN_TEMPERATURE = 1e-6
_MAX_TEMPERATURE = 1e30
"""float32 can express this, and an infinite temperature would turn a logit of -inf into NaN."""
_MAX_TOP_K = 2**31
_CHECKED_SHAPE = (16, 10_000)
"""The rows and the vocabulary of the logits on which the Triton kernel is checked."""

# The constants of the SplitMix64 generator: its increment, and the shift and the factor of each round of mixing.
_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
_SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


class DrawSettings(NamedTuple):
    """How one request draws its tokens."""

    temperature: float
    min_logit: float
    """The logarithm of `min_p`, or -inf."""
    top_p: float
    """It is infinite for no limit, because a rounded sum of probabilities can reach 1 before the last token."""
    top_k: int
    """It is 0 for no limit."""
    seed: int

    @classmethod
    def of(cls, call: Call) -> Self | None:
        """Return the call's settings, or None if it takes the likeliest token."""
        request = call.request
        if not request.temperature:
            return None

        min_logit = -math.inf
        if request.min_p:
            min_logit = math.log(request.min_p)
        top_p = math.inf
        if request.top_p is not None and request.top_p < 1:
            top_p = request.top_p
        temperature = min(max(request.temperature, _MIN_TEMPERATURE), _MAX_TEMPERATURE)
        top_k = min(max(request.top_k or 0, 0), _MAX_TOP_K)
        return cls(temperature, min_logit, top_p, top_k, call.seed)


def draw(logits: Tensor, settings: list[DrawSettings], steps: list[int]) -> Tensor:
    """Return a token for each row.

    Args:
        logits: The float32 logits, as (rows, vocabulary). Each row's highest must be 0. They are overwritten.
        settings: Each row's settings.
        steps: The number of tokens that each row has written so far.
    """
    device = logits.device
    vocabulary_size = logits.shape[1]
    temperatures, min_logits, top_ps, top_ks, seeds = zip(*settings, strict=True)
    floats = to_device(np.array([temperatures, min_logits, top_ps], np.float32), device)
    integers = to_device(np.array([top_ks, seeds, steps], np.int64), device)
    temperature, min_logit, top_p = floats[:, :, None]  # Each is (rows, 1).
    top_k, seed, step = integers[:, :, None]

    logits.div_(temperature)
    if max(min_logits) > -math.inf:
        logits.masked_fill_(logits < min_logit, -torch.inf)
    if max(top_ks):
        _apply_top_k(logits, top_k.clamp(max=vocabulary_size), min(max(top_ks), vocabulary_size))
    if min(top_ps) < 1:
        _apply_top_p(logits, top_p)

    kernels = _checked_kernels(device)
    if kernels:
        return kernels.noisy_argmax(logits, seed, step)
    return logits.add_(gumbel_noise(seed, step, vocabulary_size)).argmax(dim=-1)


@cache
def _checked_kernels(device: torch.device) -> "GpuKernels | None":
    """Return the Triton kernels, if there are any and they draw the tokens that PyTorch's operators do."""
    kernels = gpu_kernels(device)
    if kernels and passes_check("sampling", torch.float32, partial(noisy_argmax_error, kernels, device)):
        return kernels
    return None


def noisy_argmax_error(kernels: "GpuKernels", device: torch.device) -> float:
    """Return by how much a token that the kernel draws falls short of the highest noisy logit, at most."""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(_CHECKED_SHAPE, generator=generator).to(device)
    logits[:, ::3] = -torch.inf
    seeds = torch.randint(2**60, (len(logits), 1), generator=generator).to(device)
    steps = torch.randint(100_000, (len(logits), 1), generator=generator).to(device)

    tokens = kernels.noisy_argmax(logits, seeds, steps)
    noisy = logits + gumbel_noise(seeds, steps, logits.shape[1])
    shortfalls = noisy.amax(dim=1, keepdim=True) - noisy.gather(1, tokens[:, None])
    return float(shortfalls.max())


def _apply_top_k(logits: Tensor, top_k: Tensor, max_top_k: int) -> None:
    """Rule out the tokens that are less likely than the `top_k`-th."""
    last_ranks = (top_k - 1).clamp(min=0)
    floors = logits.topk(max_top_k).values.gather(1, last_ranks)  # (rows, 1)
    floors.masked_fill_(top_k == 0, -torch.inf)
    logits.masked_fill_(logits < floors, -torch.inf)


def _apply_top_p(logits: Tensor, top_p: Tensor) -> None:
    """Rule out each token for which the likelier ones already have a probability of `top_p` together."""
    ranked, order = logits.softmax(dim=-1).sort(descending=True)  # Both are (rows, vocabulary).
    is_cut_by_rank = ranked.cumsum(dim=-1) - ranked >= top_p
    is_cut_by_rank[:, 0] = False  # A top_p of 0 leaves the likeliest token.
    is_cut = torch.empty_like(is_cut_by_rank).scatter_(1, order, is_cut_by_rank)
    logits.masked_fill_(is_cut, -torch.inf)


def gumbel_noise(seeds: Tensor, steps: Tensor, vocabulary_size: int) -> Tensor:
    """Return Gumbel noise as (rows, vocabulary), for seeds and steps that are (rows, 1).

    It comes from SplitMix64 in wrapping integers, because PyTorch's generators give other numbers on another device.
    """
    bits = steps * vocabulary_size + torch.arange(vocabulary_size, device=steps.device)
    bits.mul_(_as_signed(_SPLITMIX_INCREMENT)).add_(seeds)
    for shift, factor in _SPLITMIX_ROUNDS:
        unsigned_mask = 2 ** (64 - shift) - 1  # It clears the copies of the sign bit that `>>` shifts in.
        bits.bitwise_xor_((bits >> shift).bitwise_and_(unsigned_mask))
        bits.mul_(_as_signed(factor))

    uniform = bits.float().abs_().add_(1).mul_(2.0**-63)  # It is finest near 0, which is where the winners come from.
    uniform.clamp_(max=1 - 2.0**-24)  # At 1 the noise is infinite, and would rule out even a certain token.
    return uniform.neg_().log1p_().neg_().log_().neg_()  # -log(-log(1 - uniform))


def _as_signed(value: int) -> int:
    """Return the int64 with the bits of an unsigned number whose top bit is set."""
    return value - 2**64

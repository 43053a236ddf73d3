"""The exponential, and the functions that are made from it, on tiles."""

import math

from ..language import compiled
from ..language.tiles import Tile, maximum, shift_bits_left, where

LOG2_E = math.log2(math.e)
_MANTISSA_BITS = 23
_ROUNDER = 1.5 * 2**_MANTISSA_BITS + 127
"""Adding this rounds a float32 to a whole number, and leaves that in the lowest bits, plus an exponent's bias."""
_LOWEST_EXPONENT = -80.0
"""This floor keeps subnormal numbers, which are slow, out of the products."""


@compiled
def exp2(exponent: Tile) -> Tile:
    """Return 2 to the power of an exponent that is at most 0, to two parts in ten million."""
    whole_power, fraction = _split_power(exponent)
    series = 1.3264727e-3 * fraction + 9.6715129e-3
    series = series * fraction + 5.5507337e-2
    series = series * fraction + 0.24022242
    series = series * fraction + 0.69314698
    return (series * fraction + 1.0) * whole_power


@compiled
def rough_exp2(exponent: Tile) -> Tile:
    """Return the same to a part in 10,000, which is enough for a bfloat16."""
    whole_power, fraction = _split_power(exponent)
    series = 5.5008931e-2 * fraction + 0.24221096
    series = series * fraction + 0.69328293
    return (series * fraction + 1.0) * whole_power


@compiled
def _split_power(exponent: Tile) -> tuple[Tile, Tile]:
    """Return 2 to the power of the nearest whole exponent, and the rest of the exponent, from -0.5 to 0.5."""
    exponent = maximum(_LOWEST_EXPONENT, exponent)
    shifted = exponent + _ROUNDER
    whole = shifted - _ROUNDER
    return shift_bits_left(shifted, _MANTISSA_BITS), exponent - whole


@compiled
def silu(inputs: Tile) -> Tile:
    """Return x / (1 + exp(-x)), in a form that cannot overflow."""
    decay = exp2(maximum(inputs, 0.0 - inputs) * -LOG2_E)
    return inputs * where(inputs < 0.0, decay, 1.0) / (1.0 + decay)


@compiled
def soft_capped(scores: Tile, cap: float) -> Tile:
    """Return cap * tanh(scores / cap)."""
    decay = exp2(maximum(scores, 0.0 - scores) * (-2 * LOG2_E / cap))
    magnitude = cap * (1.0 - decay) / (1.0 + decay)
    return where(scores < 0.0, 0.0 - magnitude, magnitude)

"""The kernels before and after an int8 matrix product. `int8.reference` has the same steps in PyTorch, and says why."""

from numba import float32

from ..language import LANES, compiled
from ..language.memory import load, stack_floats, store
from ..language.shuffles import lane_sum, row_maxima
from ..language.tasks import Tasks, claim_share
from ..language.tiles import Tile, full, maximum
from ..operands import MAX_QUANTIZED_WIDTH, MIXED_FEATURES, Floats, Quantization, Rescaling
from .functions import silu

_SCRATCH_FLOATS = MAX_QUANTIZED_WIDTH + 1
_SMALLEST_SCALE = 1e-30
"""This keeps a row of zeros from being divided by zero."""


@compiled
def quantize(quantization: Quantization, tasks: Tasks) -> None:
    mixed = stack_floats(_SCRATCH_FLOATS)
    while True:
        start, stop = claim_share(tasks, quantization.rows)
        if start >= stop:
            return
        for row in range(start, stop):
            _quantize_row(quantization, row, mixed)


@compiled
def _quantize_row(quantization: Quantization, row: int, mixed: Floats) -> None:
    width = quantization.width
    for index in range(0, width, LANES):
        store(mixed + index, load(quantization.inputs + row * width + index))
    _mix(mixed, width)

    scale = _largest_magnitude(mixed, width, quantization.limits_pairs) / float32(127) + float32(_SMALLEST_SCALE)
    quantization.scales[row] = scale
    factor = float32(1) / scale
    for index in range(0, width, LANES):  # Writing a byte drops the fraction, so the half makes that a rounding.
        store(quantization.output + row * width + index, load(mixed + index) * factor + 128.5)


@compiled
def _mix(row: Floats, width: int) -> None:
    """Apply the Hadamard transform in place: turn two halves into their sum and difference, and go on in each."""
    pieces = 1
    while pieces < MIXED_FEATURES:
        half = width // pieces // 2
        for piece in range(pieces):
            first = row + 2 * piece * half
            _replace_by_sum_and_difference(first, first + half, half)
        pieces *= 2


@compiled
def _replace_by_sum_and_difference(first: Floats, second: Floats, count: int) -> None:
    vector_count = count - count % LANES
    for index in range(0, vector_count, LANES):
        first_vector = load(first + index)
        second_vector = load(second + index)
        store(first + index, first_vector + second_vector)
        store(second + index, first_vector - second_vector)
    for index in range(vector_count, count):
        first_number = first[index]
        second_number = second[index]
        first[index] = first_number + second_number
        second[index] = first_number - second_number


@compiled
def _largest_magnitude(row: Floats, width: int, includes_pairs: int) -> float:
    """Return that of the numbers, and if asked of the sums of two neighbours. It is NaN if a number is not finite."""
    row[width] = 0  # This is the last number's neighbour.
    largest = full(1, 1, 0.0)
    zero_or_nan = full(1, 1, 0.0)
    for index in range(0, width, LANES):
        numbers = load(row + index)
        zero_or_nan += numbers * 0.0
        largest = maximum(_magnitude(numbers), largest)
        if includes_pairs:
            largest = maximum(_magnitude(numbers + load(row + index + 1)), largest)
    magnitude: float = lane_sum(row_maxima(largest) + zero_or_nan) / float32(LANES)
    return magnitude


@compiled
def _magnitude(numbers: Tile) -> Tile:
    return maximum(numbers, 0.0 - numbers)


@compiled
def rescale(rescaling: Rescaling, tasks: Tasks) -> None:
    while True:
        start, stop = claim_share(tasks, rescaling.rows)
        if start >= stop:
            return
        for row in range(start, stop):
            _rescale_row(rescaling, row)


@compiled
def _rescale_row(rescaling: Rescaling, row: int) -> None:
    width = rescaling.width
    scale = rescaling.scales[row]
    output = rescaling.output + row * rescaling.output_stride
    for column in range(0, width, LANES):
        result = load(rescaling.sums + row * width + column) * scale
        if rescaling.bias:
            result += load(rescaling.bias + column)
        if rescaling.gate_sums:
            result *= silu(load(rescaling.gate_sums + row * width + column) * scale)
        if rescaling.accumulates:
            result += load(output + column)
        store(output + column, result)

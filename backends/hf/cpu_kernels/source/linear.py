"""A linear layer, with the activation or the residual that follows it.

The weights come in *panels* of a few output columns each, and a task multiplies a *block* of rows by one panel. It
takes the panel a *slice* of its depth at a time, which stays in the core's own cache while all the rows pass it. They
pass in *strips*, whose sums stay in registers.
"""

from typing import NamedTuple

from ..language import ELEMENTS_PER_WORD, LANES, TARGET, compiled, never_inline
from ..language.memory import load, load_tile, prefetch, stack_floats, store, store_tile
from ..language.products import add_outer_product
from ..language.tasks import Tasks, claim_share
from ..operands import Elements, Floats, Linear, Words
from .functions import silu
from .words import ELEMENT_BYTES, LINE_ELEMENTS, load_words

_PANEL_VECTORS = TARGET.panel_vectors
_COLUMNS = _PANEL_VECTORS * LANES
_STEP_ELEMENTS = _COLUMNS * ELEMENTS_PER_WORD
"""The number of weights that one word of the input is multiplied by."""
_STRIP_ROWS = 6
"""With this many rows, the sums fill three quarters of the registers."""
_MAX_BLOCK_STRIPS = 32
_BLOCK_SUMS = _MAX_BLOCK_STRIPS * _STRIP_ROWS * _COLUMNS
_SLICE_BYTES = 256 * 1024
_SLICE_STEPS = _SLICE_BYTES // (_STEP_ELEMENTS * ELEMENT_BYTES)


class _Strip(NamedTuple):
    """The product of a few rows and one slice of a panel."""

    inputs: Words  # (rows, steps)
    input_stride: int
    weights: Elements  # (steps, _STEP_ELEMENTS)
    steps: int
    old_sums: Floats  # (rows, _COLUMNS)
    old_sums_stride: int
    new_sums: Floats  # (rows, _COLUMNS)
    ahead: Elements
    """Memory to fetch meanwhile, `ahead_stride` elements at each step."""
    ahead_stride: int


@compiled
def multiply(layer: Linear, tasks: Tasks) -> None:
    sums = stack_floats(_BLOCK_SUMS)  # (a block's rows, _COLUMNS)
    strips = (layer.rows + _STRIP_ROWS - 1) // _STRIP_ROWS
    blocks = (strips + _MAX_BLOCK_STRIPS - 1) // _MAX_BLOCK_STRIPS
    while True:
        start, stop = claim_share(tasks, blocks * layer.panel_count)
        if start >= stop:
            return
        for task in range(start, stop):
            block = task // layer.panel_count
            first_row = strips * block // blocks * _STRIP_ROWS
            stop_row = min(strips * (block + 1) // blocks * _STRIP_ROWS, layer.rows)
            for first_step in range(0, layer.depth, _SLICE_STEPS):
                _multiply_slice(layer, task % layer.panel_count, first_step, first_row, stop_row, sums)


@compiled
def _multiply_slice(layer: Linear, panel: int, first_step: int, first_row: int, stop_row: int, sums: Floats) -> None:
    """Add one slice to a block's sums, which start as the biases. After the panel's last slice, write the output."""
    steps = min(_SLICE_STEPS, layer.depth - first_step)
    is_last_slice = first_step + steps == layer.depth
    weights = layer.panels + (panel * layer.depth + first_step) * _STEP_ELEMENTS

    # Each strip fetches an equal part of the weights that come next, so that memory is read at an even pace.
    strips = (stop_row - first_row + _STRIP_ROWS - 1) // _STRIP_ROWS
    ahead_stride = min((_STEP_ELEMENTS + strips - 1) // strips, LINE_ELEMENTS)
    ahead = weights + steps * _STEP_ELEMENTS

    row = first_row
    while row < stop_row:
        new_sums = sums + (row - first_row) * _COLUMNS
        old_sums = new_sums
        old_sums_stride = _COLUMNS
        if first_step == 0:
            old_sums = layer.bias + panel * _COLUMNS
            old_sums_stride = 0
        if is_last_slice:
            _prefetch_output(layer, panel, row, min(row + _STRIP_ROWS, stop_row))

        inputs = layer.inputs + row * layer.depth + first_step
        strip = _Strip(inputs, layer.depth, weights, steps, old_sums, old_sums_stride, new_sums, ahead, ahead_stride)
        rows = _multiply_some_rows(strip, stop_row - row)

        if is_last_slice:
            for index in range(rows):
                _write_row(layer, panel, row + index, new_sums + index * _COLUMNS)
        ahead = ahead + steps * ahead_stride
        row += rows


@compiled
def _multiply_some_rows(strip: _Strip, rows_left: int) -> int:
    """Multiply the largest strip that fits, and return its rows. They must be a constant to stay in registers."""
    if rows_left >= _STRIP_ROWS:
        return _multiply_strip(_STRIP_ROWS, strip)
    if rows_left >= 4:
        return _multiply_strip(4, strip)
    if rows_left >= 2:
        return _multiply_strip(2, strip)
    return _multiply_strip(1, strip)


@compiled
def _multiply_strip(rows: int, strip: _Strip) -> int:
    never_inline()
    sums = load_tile(strip.old_sums, strip.old_sums_stride, rows, _PANEL_VECTORS)
    for step in range(strip.steps):
        prefetch(strip.ahead + step * strip.ahead_stride)
        weights = load_words(strip.weights + step * _STEP_ELEMENTS, _PANEL_VECTORS)
        sums = add_outer_product(sums, strip.inputs + step, strip.input_stride, weights)
    store_tile(strip.new_sums, _COLUMNS, sums)
    return rows


@compiled
def _prefetch_output(layer: Linear, panel: int, first_row: int, stop_row: int) -> None:
    columns = _output_columns(layer)
    for row in range(first_row, stop_row):
        offset = row * layer.output_features + panel * columns
        for column in range(0, columns, LINE_ELEMENTS):
            prefetch(layer.output + offset + column)
            if layer.residual:
                prefetch(layer.residual + offset + column)


@compiled
def _write_row(layer: Linear, panel: int, row: int, sums: Floats) -> None:
    columns = _output_columns(layer)
    offset = row * layer.output_features + panel * columns
    for column in range(0, columns, LANES):
        result = load(sums + column)
        if layer.gated:
            result = silu(result) * load(sums + columns + column)
        if layer.residual:
            result += load(layer.residual + offset + column)
        store(layer.output + offset + column, result)


@compiled
def _output_columns(layer: Linear) -> int:
    """Return how many columns of the output one panel gives."""
    if layer.gated:
        return _COLUMNS // 2
    return _COLUMNS

"""The kernels that work on one row at a time. LLVM vectorizes their plain loops."""

import math

from numba import float32

from ..language import LANES, compiled
from ..language.memory import load, store
from ..language.shuffles import lane_sum
from ..language.tasks import Tasks, claim_share
from ..language.tiles import full
from ..operands import Elements, Norm, Rotation


@compiled
def normalize(norm: Norm, tasks: Tasks) -> None:
    while True:
        start, stop = claim_share(tasks, norm.rows)
        if start >= stop:
            return
        for row in range(start, stop):
            offset = row * norm.width
            _normalize(norm.inputs + offset, norm.weight, norm.width, norm.epsilon, norm.output + offset)


@compiled
def rotate_and_store(rotation: Rotation, tasks: Tasks) -> None:
    while True:
        start, stop = claim_share(tasks, rotation.rows)
        if start >= stop:
            return
        for row in range(start, stop):
            _rotate_and_store_row(rotation, row)


@compiled
def _rotate_and_store_row(rotation: Rotation, row: int) -> None:
    head_size = rotation.head_size
    rotated_heads = rotation.query_heads + rotation.key_heads
    queries = rotation.heads + row * (rotated_heads + rotation.key_heads) * head_size
    keys = queries + rotation.query_heads * head_size
    values = queries + rotated_heads * head_size

    for head in range(rotated_heads):
        vector = queries + head * head_size
        norm_weight = rotation.query_norm_weight
        if head >= rotation.query_heads:
            norm_weight = rotation.key_norm_weight
        if norm_weight:
            _normalize(vector, norm_weight, head_size, rotation.epsilon, vector)
        _rotate(vector, rotation.cos + row * head_size, rotation.sin + row * head_size, head_size // 2)

    for head in range(rotation.key_heads):
        cache_offset = head * rotation.cache_head_stride + rotation.row_slots[row] * head_size
        _copy(keys + head * head_size, head_size, rotation.cached_keys + cache_offset)
        _copy(values + head * head_size, head_size, rotation.cached_values + cache_offset)


@compiled
def _normalize(inputs: Elements, weight: Elements, width: int, epsilon: float, output: Elements) -> None:
    """Write one vector's RMS norm. `output` may be `inputs`, which would keep LLVM from vectorizing a plain loop."""
    vector_width = width - width % LANES
    lane_squares = full(1, 1, 0.0)
    for index in range(0, vector_width, LANES):
        part = load(inputs + index)
        lane_squares += part * part
    squares = lane_sum(lane_squares)
    for index in range(vector_width, width):
        squares += inputs[index] * inputs[index]

    factor = float32(1 / math.sqrt(squares / width + epsilon))
    for index in range(0, vector_width, LANES):
        store(output + index, load(inputs + index) * factor * load(weight + index))
    for index in range(vector_width, width):
        output[index] = inputs[index] * factor * weight[index]


@compiled
def _rotate(vector: Elements, cos: Elements, sin: Elements, half_size: int) -> None:
    second_half = vector + half_size
    for index in range(half_size):
        first = vector[index]
        second = second_half[index]
        cosine = cos[index]
        sine = sin[index]
        vector[index] = first * cosine - second * sine
        second_half[index] = second * cosine + first * sine


@compiled
def _copy(source: Elements, count: int, destination: Elements) -> None:
    for index in range(count):
        destination[index] = source[index]

"""What each kernel is given. A launcher fills in one of these tuples, and the kernel reads the same fields.

Every field takes eight bytes. A launcher gives a pointer as its address, and 0 for none. A kernel sees a pointer that
it can add to and index, as in Triton. Strides count elements.
"""

from typing import Annotated, Any, NamedTuple

MAX_HEAD_SIZE = 256
MAX_QUANTIZED_WIDTH = 65_536
MIXED_FEATURES = 64
"""The size of the Hadamard transform that comes before quantizing. A quantized row's width is a multiple of it."""


class Block(NamedTuple):
    """One row of `Level.table`."""

    first_row: int
    rows: int
    first_slot: int
    keys: int


Elements = Annotated[Any, "points to numbers of the model's dtype"]
Floats = Annotated[Any, "points to float32 numbers"]
Words = Annotated[Any, "points to the words that `Target` describes"]
Integers = Annotated[Any, "points to int64 numbers"]
Bytes = Annotated[Any, "points to unsigned bytes"]
Blocks = Annotated[Any, "points to blocks"]


class Attention(NamedTuple):
    """Attention over the blocks of one level, merged into the output so far."""

    queries: Elements  # (rows, H, G, D)
    query_stride: int
    keys: Elements  # (H, slots, D)
    values: Elements  # (H, slots, D)
    output: Floats  # (rows, H, G, D)
    total_lse: Floats  # (rows, H, G)
    key_heads: int
    group: int
    head_size: int
    slots: int
    scale: float
    softcap: float
    """It is 0 if there is no cap."""
    blocks: Blocks
    block_count: int
    row_numbers: Integers  # (level rows,)
    hidden_keys: Integers  # (level rows,), or none
    causal: int


class Linear(NamedTuple):
    """A linear layer, and what follows it."""

    inputs: Words  # (rows, depth)
    panels: Elements  # (panels, depth, columns, elements of a word)
    bias: Floats  # (panels, columns)
    residual: Elements  # (rows, output features), or none
    output: Elements  # (rows, output features)
    rows: int
    depth: int
    """The number of input features, in words."""
    panel_count: int
    output_features: int
    gated: int
    """Whether the output is silu(the first half of each panel) * its second half."""


class Norm(NamedTuple):
    """The RMS norm of each row."""

    inputs: Elements  # (rows, width)
    weight: Elements  # (width,)
    output: Elements  # (rows, width)
    rows: int
    width: int
    epsilon: float


class Rotation(NamedTuple):
    """What `Operators.rotate_and_store` describes."""

    heads: Elements  # (rows, H * G + H + H, D)
    cos: Elements  # (rows, D), with equal halves
    sin: Elements  # (rows, D), with equal halves
    row_slots: Integers  # (rows,)
    cached_keys: Elements  # (H, slots, D)
    cached_values: Elements  # (H, slots, D)
    cache_head_stride: int
    query_norm_weight: Elements  # (D,), or none
    key_norm_weight: Elements  # (D,), or none
    epsilon: float
    rows: int
    query_heads: int
    key_heads: int
    head_size: int


class Quantization(NamedTuple):
    """Each row, mixed and rounded to bytes in which 128 stands for zero."""

    inputs: Elements  # (rows, width)
    output: Bytes  # (rows, width)
    scales: Floats  # (rows,)
    rows: int
    width: int
    limits_pairs: int
    """Whether the sum of two neighbours must fit a byte too."""


class Rescaling(NamedTuple):
    """The sums of an int8 product times their rows' scales, and what follows that."""

    sums: Floats  # (rows, width)
    gate_sums: Floats  # (rows, width), or none
    scales: Floats  # (rows,)
    bias: Elements  # (width,), or none
    output: Elements  # (rows, width)
    output_stride: int
    rows: int
    width: int
    accumulates: int
    """Whether the result is added to what the output holds."""


Operands = Attention | Linear | Norm | Rotation | Quantization | Rescaling
"""Each kernel is named for its operands in the machine code."""

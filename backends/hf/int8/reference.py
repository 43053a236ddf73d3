"""The int8 product in plain PyTorch. The real one is checked against it at start-up.

Each row of the inputs and of the weights is rounded to 8 bits, with a scale of its own. That needs no calibration, and
no row depends on the others in its batch. Two things come first:

1. A few of a language model's features are far larger than the rest, and one of them would leave the rest of its row
   no precision. So a Hadamard transform mixes each feature with 63 others, as in QuaRot (Ashkboos and others, 2024).
   Inputs and weights are mixed alike, which leaves their product the same.
2. Without VNNI, the processor adds the products of two neighbours in 16 bits, and clips what does not fit. So a
   weight's scale also keeps the sum of any two neighbours within 8 bits. Then every processor gives the exact sum.
"""

import torch
from torch import Tensor

from ..cpu_kernels.operands import MIXED_FEATURES


def linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """Return the product of (rows, input features) and (output features, input features), in float32."""
    rounded_inputs = _rounded(_mixed(inputs), limits_pairs=False)
    rounded_weight = _rounded(_mixed(weight), limits_pairs=True)
    return rounded_inputs @ rounded_weight.T / MIXED_FEATURES


def _mixed(matrix: Tensor) -> Tensor:
    hadamard = torch.ones(1, 1)
    while len(hadamard) < MIXED_FEATURES:
        hadamard = torch.kron(hadamard, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    return (hadamard @ torch.unflatten(matrix.float(), 1, (MIXED_FEATURES, -1))).flatten(1)


def _rounded(matrix: Tensor, *, limits_pairs: bool) -> Tensor:
    largest = matrix.abs().amax(dim=1, keepdim=True)
    if limits_pairs:
        pair_sums = matrix[:, :-1] + matrix[:, 1:]
        largest = largest.maximum(pair_sums.abs().amax(dim=1, keepdim=True))
    scales = largest / 127
    return (matrix / scales).round() * scales

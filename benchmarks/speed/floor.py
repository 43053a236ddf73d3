"""The floor: the shortest time that a workload can take on this machine.

It is the time of the workload's arithmetic or of its memory traffic, whichever is longer, at rates measured here.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple, Self

import torch

from ...engine.items.prefixes import common_length

_PROBE_SECONDS = 1.0
_CPU_MATRIX_SIZE = 2048
_GPU_MATRIX_SIZE = 8192
_MEMORY_PROBE_COLUMNS = 65_536
"""With as many rows as the matrix has, this makes a block far larger than any processor's cache."""


class Rates(NamedTuple):
    """How fast a device multiplies matrices and reads its memory."""

    flops_per_second: float
    bytes_per_second: float

    def as_json(self) -> dict[str, float]:
        return {"flops": self.flops_per_second, "bytes": self.bytes_per_second}


@dataclass(frozen=True)
class Costs:
    """The work that a model's dimensions imply. It is right only for a model that passes `has_floor`."""

    trunk_weights: int
    """The number of weights that every token is multiplied by: all but the embedding and the output head."""
    head_weights: int
    """The number of weights in the output head, which only a prompt's last token needs."""
    pair_flops: int
    """The operations with which one token attends to one other, over all layers."""
    slot_values: int
    """The number of values that the KV cache holds for one token."""
    value_bytes: int
    """The size of one weight or cached value."""

    @classmethod
    def of(cls, model: Any) -> Self:
        """Return the costs of one of transformers' models."""
        config = model.config.get_text_config()
        layers = config.num_hidden_layers
        heads = config.num_attention_heads
        key_heads = getattr(config, "num_key_value_heads", None) or heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
        base_weights = sum(parameter.numel() for parameter in model.base_model.parameters())
        return cls(
            trunk_weights=base_weights - model.get_input_embeddings().weight.numel(),
            head_weights=model.get_output_embeddings().weight.numel(),
            pair_flops=4 * heads * head_size * layers,
            slot_values=2 * key_heads * head_size * layers,
            value_bytes=model.dtype.itemsize,
        )

    def floor_seconds(self, prompts: Sequence[list[int]], output_tokens: int, rates: Rates) -> float:
        """Return the time that an ideal engine takes to write `output_tokens` after each prompt.

        It computes each distinct prompt token once, in one step that also gives the first token of every reply. Then
        all the prompts decode in one batch, with a step for each further token.
        """
        sequences = len(prompts)

        def step_seconds(new_tokens: int, pairs: int, cached_tokens: int) -> float:
            flops = 2 * self.trunk_weights * new_tokens + 2 * self.head_weights * sequences + self.pair_flops * pairs
            values_read = self.trunk_weights + self.head_weights + cached_tokens * self.slot_values
            return max(flops / rates.flops_per_second, values_read * self.value_bytes / rates.bytes_per_second)

        distinct_tokens, prefill_pairs = _prefill_work(prompts)
        prefill_seconds = step_seconds(distinct_tokens, prefill_pairs, distinct_tokens)

        prompt_tokens = sum(map(len, prompts))
        decode_seconds = []
        for step in range(1, output_tokens):
            reply_tokens = sequences * step
            decode_seconds.append(step_seconds(sequences, prompt_tokens + reply_tokens, distinct_tokens + reply_tokens))
        return prefill_seconds + sum(decode_seconds)


def _prefill_work(prompts: Sequence[list[int]]) -> tuple[int, int]:
    """Return the numbers of tokens to compute and of attention pairs, if every shared prefix is computed once."""
    tokens = 0
    pairs = 0
    previous: list[int] = []
    for prompt in sorted(prompts):  # In this order, no earlier prompt shares more with one than its neighbour does.
        shared = common_length(previous, prompt)
        tokens += len(prompt) - shared
        pairs += _attention_pairs(len(prompt)) - _attention_pairs(shared)
        previous = prompt
    return tokens, pairs


def _attention_pairs(tokens: int) -> int:
    """Return the number of pairs in a text in which each token attends to itself and to all before it."""
    return tokens * (tokens + 1) // 2


def has_floor(model: Any) -> bool:
    """Return whether `Costs` fits a model. Sliding windows, experts and recurrent layers need less than it counts."""
    config = model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ["full_attention"])
    is_dense = all(weight.ndim <= 2 for weight in model.parameters())
    return is_dense and layer_types == {"full_attention"} and not getattr(config, "sliding_window", None)


@torch.inference_mode()
def probe_rates(device: torch.device, dtype: torch.dtype) -> Rates:
    """Time the fastest matrix product that PyTorch has on a device, and a read of a large block of its memory."""
    size = _GPU_MATRIX_SIZE
    if device.type == "cpu":
        size = _CPU_MATRIX_SIZE

    inputs, weight = torch.randn(2, size, size, device=device).to(dtype)
    products = [partial(torch.nn.functional.linear, inputs, weight)]
    with suppress(AttributeError, RuntimeError):  # oneDNN has a packed product only for some processors and dtypes.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, size)
        products.append(partial(torch.ops.mkldnn._linear_pointwise, inputs, packed, None, "none", [], ""))
    block = torch.ones(size * _MEMORY_PROBE_COLUMNS, device=device)

    product_seconds = min(_mean_seconds(product, device) for product in products)
    read_seconds = _mean_seconds(block.sum, device)
    return Rates(2 * size**3 / product_seconds, block.nbytes / read_seconds)


def _mean_seconds(work: Callable[[], object], device: torch.device) -> float:
    """Repeat some work and return its mean time, leaving out the first call.

    The best time would be wrong here, because a real workload cannot skip a busy machine's slow moments.
    """
    seconds: list[float] = []
    while len(seconds) < 2 or sum(seconds) < _PROBE_SECONDS:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - start)
    return fmean(seconds[1:])

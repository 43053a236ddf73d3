"""The least time that a workload can take on this machine: its arithmetic and its memory traffic, at probed rates."""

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
_CPU_MATRIX_SIZE, _GPU_MATRIX_SIZE = 2048, 8192


class Rates(NamedTuple):
    flops: float
    bytes: float
    """Both a second."""


@dataclass(frozen=True)
class Costs:
    """What a model's shape implies, if `has_floor`."""

    trunk_weights: int
    head_weights: int
    pair_flops: int
    """For one query token and one key token, over all layers."""
    slot_values: int
    value_bytes: int

    @classmethod
    def of(cls, model: Any) -> Self:
        config, head = model.config.get_text_config(), model.get_output_embeddings().weight.numel()
        heads, layers = config.num_attention_heads, config.num_hidden_layers
        size = getattr(config, "head_dim", None) or config.hidden_size // heads
        trunk = sum(p.numel() for p in model.base_model.parameters()) - model.get_input_embeddings().weight.numel()
        key_heads = getattr(config, "num_key_value_heads", None) or heads
        return cls(trunk, head, 4 * heads * size * layers, 2 * key_heads * size * layers, model.dtype.itemsize)

    def floor_seconds(self, prompts: Sequence[list[int]], output_tokens: int, rates: Rates) -> float:
        """Each distinct token is computed once. Every prompt then decodes in one batch, a step for each token."""

        def step(tokens: int, pairs: int, stored: int) -> float:
            flops = 2 * self.trunk_weights * tokens + 2 * self.head_weights * len(prompts) + self.pair_flops * pairs
            traffic = (self.trunk_weights + self.head_weights + stored * self.slot_values) * self.value_bytes
            return max(flops / rates.flops, traffic / rates.bytes)

        ordered = sorted(prompts)
        spans = [(common_length(before, p), len(p)) for before, p in zip([[], *ordered], ordered, strict=False)]
        distinct = sum(end - start for start, end in spans)
        seconds = step(distinct, sum((end * (end + 1) - start * (start + 1)) // 2 for start, end in spans), distinct)
        whole, count = sum(map(len, prompts)), len(prompts)
        return seconds + sum(step(count, whole + count * n, distinct + count * n) for n in range(1, output_tokens))


def has_floor(model: Any) -> bool:
    """Windows, experts and recurrent layers need less work than `Costs` counts."""
    config = model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ["full_attention"])
    is_dense = all(weight.ndim <= 2 for weight in model.parameters())
    return is_dense and layer_types == {"full_attention"} and not getattr(config, "sliding_window", None)


@torch.inference_mode()
def probe(device: torch.device, dtype: torch.dtype) -> Rates:
    """The fastest matrix product that PyTorch has here, and a read of far more memory than any cache holds."""
    size = _CPU_MATRIX_SIZE if device.type == "cpu" else _GPU_MATRIX_SIZE
    inputs, weight = torch.randn(2, size, size, device=device).to(dtype)
    products = [partial(torch.nn.functional.linear, inputs, weight)]
    with suppress(AttributeError, RuntimeError):  # oneDNN has it only for some processors and dtypes.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, size)
        products.append(partial(torch.ops.mkldnn._linear_pointwise, inputs, packed, None, "none", [], ""))
    block = torch.ones(size * 65_536, device=device)
    product_seconds = min(_seconds(product, device) for product in products)
    return Rates(2 * size**3 / product_seconds, block.nbytes / _seconds(block.sum, device))


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < _PROBE_SECONDS:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return fmean(times[1:])  # A workload cannot skip a busy machine's slow moments, and so nor may this.

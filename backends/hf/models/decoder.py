"""What the model runner needs of a forward pass that uses shared-prefix attention."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from ..attention import Kernel, Step
from ..memory import ModelShape

KvCache = Sequence[Tensor]
"""For each layer, its keys and its values as (2, H, slots, D)."""


class Decoder(Protocol):
    """A model whose forward pass takes the packed tokens of many sequences."""

    device: torch.device
    dtype: torch.dtype
    shape: ModelShape
    kernel: Kernel
    """The attention kernel that passed the start-up check."""
    short_context: int | None
    """Under LongRoPE, the length beyond which a sequence has other keys. It is None for any other model."""

    def logits(self, tokens: Tensor, step: Step, kv_cache: KvCache, between_layers: Callable[[], None]) -> Tensor:
        """Run one step, and store its keys and values.

        Args:
            tokens: The step's token ids, as (rows,).
            step: The tokens' positions and slots, and how they attend.
            kv_cache: The keys and values of all the running sequences.
            between_layers: Is called once for each layer, and may raise to abandon the step.

        Returns:
            The logits, as (the step's output rows, vocabulary).
        """


def store_keys_and_values(layer_cache: Tensor, slots: Tensor, keys: Tensor, values: Tensor) -> None:
    """Write keys and values, each (rows, H, D), into a layer's KV cache.

    A layer does this before it attends, so a prefix and the sequences that share it can be in one step.
    """
    layer_cache[0].index_copy_(1, slots, keys.transpose(0, 1))
    layer_cache[1].index_copy_(1, slots, values.transpose(0, 1))


def short_context(config: Any) -> int | None:
    """Return the length beyond which LongRoPE gives a sequence other keys at every position, or None without LongRoPE.

    Dynamic scaling also changes the keys, but only beyond the model's context limit, which no request passes.
    """
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    for parameters in (rope, *rope.values()):  # Some models have one set for each type of layer.
        if isinstance(parameters, dict) and parameters.get("rope_type") == "longrope":
            return int(parameters["original_max_position_embeddings"])
    return None

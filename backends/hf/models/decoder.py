"""What the model runner needs of a forward pass that uses shared-prefix attention."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from ..attention import Kernel, Step
from ..memory import ModelShape

KvCache = Sequence[Tensor]
"""For each layer, (2, key heads, slots, head size)."""


class Decoder(Protocol):
    device: torch.device
    dtype: torch.dtype
    shape: ModelShape
    kernel: Kernel
    short_context: int | None
    """See the function of this name."""

    def logits(self, tokens: Tensor, step: Step, kv_cache: KvCache, between_layers: Callable[[], None]) -> Tensor:
        """(the step's output rows, vocabulary)"""


def store(layer: Tensor, slots: Tensor, keys: Tensor, values: Tensor) -> None:
    """Write (rows, key heads, head size) into a layer's KV cache.

    That comes before anything is read, so a prefix and the sequences that share it can be in one step.
    """
    layer[0].index_copy_(1, slots, keys.transpose(0, 1))
    layer[1].index_copy_(1, slots, values.transpose(0, 1))


def short_context(config: Any) -> int | None:
    """With LongRoPE, a sequence longer than this has other keys at every position. None for any other model.

    Dynamic scaling does the like, but only beyond the model's context limit, which no request passes.
    """
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    for parameters in (rope, *rope.values()):  # Some models have one set for each type of layer.
        if isinstance(parameters, dict) and parameters.get("rope_type") == "longrope":
            return int(parameters["original_max_position_embeddings"])
    return None

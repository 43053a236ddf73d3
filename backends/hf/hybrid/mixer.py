"""Run one of transformers' recurrent modules on states that lie in our tensors."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from ..models.plain import cache_name
from .delta_rule import forward_of

_STATE_FIELDS = ("conv_states", "recurrent_states")
"""Where a layer of transformers' cache keeps its tensors. Each field is a dict, which has None where it has none."""
_PROBE_TOKENS = 2


def is_mixer(module: nn.Module) -> bool:
    """Return whether a module mixes tokens by a state. All such have a place in the cache, and a convolution."""
    return hasattr(module, "layer_idx") and any(isinstance(child, nn.Conv1d) for child in module.children())


class Mixer:
    """A recurrent module, with a cache of transformers' own kind whose tensors are exchanged for each call.

    The cache always claims to have a past. A state of zeros stands for none.

    Making one raises NotImplementedError if the module cannot be run in this way.
    """

    def __init__(self, module: Any, config: Any, embedding: Tensor) -> None:
        """Find the module's state by running it. `embedding` is any input for one token, as (width,)."""
        self._forward = forward_of(module, embedding.device)
        self._cache_name = cache_name(type(module))
        if self._cache_name is None:
            raise NotImplementedError("its recurrent layers take no cache")

        self._cache = DynamicCache(config=config)
        hidden = embedding.repeat(1, _PROBE_TOKENS, 1)
        self._call(hidden)
        self._places = _places_of_tensors(self._cache.layers[module.layer_idx])
        self.example = [holder[key] for holder, key in self._places]
        """The tensors of one sequence's state, each as (1, ...)."""
        self._check_state_is_read(hidden)

    def run(self, hidden: Tensor, state: list[Tensor]) -> Tensor:
        """Return the module's output, and advance the state in place.

        Args:
            hidden: The module's input, as (sequences, tokens, width).
            state: The tensors of those sequences' states, each as (sequences, ...).
        """
        for (holder, key), tensor in zip(self._places, state, strict=True):
            holder[key] = tensor
        output = self._call(hidden)

        for (holder, key), tensor in zip(self._places, state, strict=True):
            if holder[key] is not tensor:  # The module has replaced it, where most write into it.
                tensor.copy_(holder[key])
            holder[key] = None  # Otherwise the model would keep the pool's memory alive.
        return output

    def empty_state(self, sequences: int) -> list[Tensor]:
        return [tensor.new_zeros(sequences, *tensor.shape[1:]) for tensor in self.example]

    def _call(self, hidden: Tensor) -> Tensor:
        output = self._forward(hidden, **{str(self._cache_name): self._cache})
        if not isinstance(output, Tensor):
            raise NotImplementedError("its recurrent layers return more than their output")
        return output

    def _check_state_is_read(self, hidden: Tensor) -> None:
        """Check that a scan of several tokens reads each tensor of the state. NaNs show that, whatever the rounding."""
        if not self.example:
            raise NotImplementedError("its recurrent layers keep their state in an unknown place")
        for index in range(len(self.example)):
            state = self.empty_state(1)
            state[index].fill_(torch.nan)
            if not self.run(hidden, state).isnan().any():
                raise NotImplementedError("its recurrent layers go on from a state only one token at a time")


def _places_of_tensors(layer: Any) -> list[tuple[dict[int, Any], int]]:
    """Return the dict and the key of each tensor of the state in a layer of transformers' cache."""
    places = []
    for field in _STATE_FIELDS:
        holder = getattr(layer, field)
        for key, tensor in holder.items():
            if tensor is not None:
                places.append((holder, key))
    return places

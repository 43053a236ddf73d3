"""A hybrid model's forward pass on a packed step: shared-prefix attention, and scans through its recurrent modules."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..models.decoder import short_context
from ..models.stock import ATTENTION_LAYER_TYPES, StockDecoder, layer_types
from .mixer import Mixer, is_mixer
from .running import Scan
from .states import State, StatePool

_RECURRENT_LAYER_TYPES = {"linear_attention", "conv", "mamba"}
_COMBINED_LAYER_TYPES = {"hybrid", "hybrid_sliding"}
"""Layers that have both attention and a recurrent module."""
_FEED_FORWARD_LAYER_TYPES = {"mlp", "moe"}
_CPU_CALL_TOKENS = 512
_GPU_CALL_TOKENS = 2048
"""The most tokens in one call of a recurrent module. That bounds its working memory, which the budget cannot count."""


def is_hybrid(config: Any, model_class: Any) -> bool:
    """Return whether a model declares both attention and recurrent layers, and no other way for tokens to meet.

    That leaves out models with the first Mamba's layers, which transformers continues only one token at a time. Only
    they project their time step through a lower rank.
    """
    if short_context(config) is not None or hasattr(config.get_text_config(), "mamba_dt_rank"):
        return False

    types = layer_types(config) - _FEED_FORWARD_LAYER_TYPES
    with_attention = types & (ATTENTION_LAYER_TYPES | _COMBINED_LAYER_TYPES)
    with_recurrence = types & (_RECURRENT_LAYER_TYPES | _COMBINED_LAYER_TYPES)
    return bool(with_attention and with_recurrence) and types == with_attention | with_recurrence


class StepScans(NamedTuple):
    """What each recurrent layer does in one step."""

    pool: StatePool
    batched_rows: Tensor
    """The rows that are scanned together, one token each. Their states are the pool's first, in this order."""
    scans: list[Scan]
    """The other scans, in an order in which each checkpoint is written before it is read."""


class HybridDecoder(StockDecoder):
    """A `Decoder` whose `logits` must be called within `scanning`.

    Making one raises NotImplementedError if the model does not suit that.
    """

    def __init__(self, model: Any) -> None:
        self._step: StepScans | None = None
        self._call_tokens = _GPU_CALL_TOKENS
        if model.device.type == "cpu":
            self._call_tokens = _CPU_CALL_TOKENS

        self.mixers: list[Mixer] = []
        embedding = model.get_input_embeddings()(torch.tensor(0, device=model.device))
        for module in filter(is_mixer, model.get_decoder().modules()):
            self.mixers.append(Mixer(module, model.config, embedding))
            module.forward = partial(self._mix, len(self.mixers) - 1)
        if not self.mixers:
            raise NotImplementedError("its recurrent layers were not found")
        super().__init__(model)

    @contextmanager
    def scanning(self, step: StepScans) -> Iterator[None]:
        self._step = step
        try:
            yield
        finally:
            self._step = None

    def _mix(self, index: int, hidden_states: Tensor, *unused: Any, **unused_keywords: Any) -> Tensor:
        """Take the place of one recurrent module's `forward`. The input and the output are (1, rows, width)."""
        mixer = self.mixers[index]
        hidden = hidden_states[0]
        if self._step is None:  # It is one of the probes at start-up, in which each token is a sequence.
            return mixer.run(hidden[:, None], mixer.empty_state(len(hidden))).transpose(0, 1)

        pool, batched_rows, scans = self._step
        tensors = pool.layers[index]
        output = torch.empty_like(hidden)
        if len(batched_rows):
            states = [tensor[: len(batched_rows)] for tensor in tensors]
            output[batched_rows] = mixer.run(hidden[batched_rows, None], states)[:, 0]

        for scan in scans:
            _copy_state(tensors, scan.source, scan.state)
            state = [tensor[scan.state.row, None] for tensor in tensors]
            stop = scan.first_row + scan.length
            for start in range(scan.first_row, stop, self._call_tokens):
                rows = slice(start, min(start + self._call_tokens, stop))
                output[rows] = mixer.run(hidden[None, rows], state)[0]
            _copy_state(tensors, scan.state, scan.target)
        return output[None]


def _copy_state(tensors: list[Tensor], source: State | None, target: State | None) -> None:
    if source and target:
        for tensor in tensors:
            tensor[target.row] = tensor[source.row]

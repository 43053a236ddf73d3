"""The `hf:` backend with two hooks for benchmarks: it runs a model that is loaded already, and it shows its logits."""

from copy import deepcopy
from typing import Any

import torch

from ...backends.hf.backend import TransformersBackend
from ...backends.hf.int8.conversion import quantize_model
from ...backends.hf.memory import MAX_SEQUENCES, MemoryLimits
from ...backends.hf.model_runner import ModelRunner
from ...backends.hf.models.decoder import Decoder
from ...backends.hf.models.plain import PlainModel
from ...backends.hf.paths import choose_path
from ...backends.hf.sampler import LogitsObserver, Sampler
from ...backends.hf.weights import sharing_weights
from ...backends.local.model_config import INT8


class HookedBackend(TransformersBackend):
    """An `hf:` backend that can borrow its weights and show its logits. It runs on one device."""

    logits_observer: LogitsObserver | None = None
    """It is called with the logits of every step. Set it before `start`."""

    _lent: tuple[str, Decoder | PlainModel] | None = None
    """The name of the path that the lent model takes, and the model as that path runs it."""
    _kept_runner: tuple[ModelRunner, MemoryLimits] | None = None
    """The lent model's runner, which is kept from one start to the next."""

    def __init__(self, name: str, **keywords: Any) -> None:
        """Use only the first device. Several would each get a process, which no hook reaches."""
        super().__init__(name, **keywords)
        self.devices = [self.device]
        self.capacity = MAX_SEQUENCES

    def lend(self, model: Any) -> None:
        """Run this already loaded model from now on, and leave its weights usable by others.

        Its KV cache's memory and its CUDA graphs then outlast `close`, so that a benchmark can time it warm.
        """
        # An earlier model's memory is freed first.
        self._lent = None
        self._kept_runner = None
        self._lent = choose_path(lambda: self.own_copy(model), self._paths, self.checkpoint.location)

    def own_copy(self, model: Any) -> Any:
        """Return a copy of transformers' model in this backend's dtype. Except in int8, it shares the weights."""
        if self.dtype != INT8:
            return sharing_weights(model)
        rounded_weights = {id(weight): torch.nn.Parameter(weight.data.bfloat16()) for weight in model.parameters()}
        copy = deepcopy(model, rounded_weights)
        quantize_model(copy, self.checkpoint.location)
        return copy

    def _new_sampler(self) -> Sampler:
        return Sampler(self.eos_ids, self._output.has_stopped, self.logits_observer)

    def _load_model(self, device: torch.device) -> tuple[str, Decoder | PlainModel]:
        return self._lent or super()._load_model(device)

    def _runner_for(self, model: Decoder) -> tuple[ModelRunner, MemoryLimits]:
        if self._lent is None:
            return super()._runner_for(model)
        if self._kept_runner is None:
            self._kept_runner = super()._runner_for(model)
        return self._kept_runner

    def _free_weights(self) -> None:
        """Leave lent weights alone. Collecting garbage would free nothing, and would count in the measured time."""
        if self._lent is None:
            super()._free_weights()

"""The model runner: owns the KV cache's tensor, and runs a step in the fastest way that passed its start-up check."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .attention import DECODE_CHUNKS, Heads, PackedStep, choose_kernel, cuda_flash, passes_check, step_error
from .cuda_graph import CudaGraphs, FixedShapeStep, StepShape, plan_step
from .layout import Chunk, Layout, to_device
from .memory import GIB, is_out_of_memory
from .models.llama import LlamaDecoder

log = logging.getLogger(__name__)


class ModelRunner:
    def __init__(self, model: LlamaDecoder, slots: int, *, cuda_graphs: bool) -> None:
        self._model, device, dtype, heads = model, model.device, model.dtype, model.shape.heads
        self._kernel = choose_kernel(device, dtype, heads)
        self._has_fixed_shapes = (
            self._kernel is cuda_flash
            and model.shape.window is None
            and passes_check("fixed-shape", dtype, lambda: _fixed_step_error(device, dtype, heads))
        )
        if cuda_graphs and not self._has_fixed_shapes:
            log.warning("CUDA graphs need flash attention in half precision, and no sliding window; going on without.")
        self._kv_cache = self._allocate_kv_cache(slots)
        decode = partial(_run_fixed_step, model, self._kv_cache)
        self._decode = CudaGraphs(decode) if cuda_graphs else decode
        self.slots = self._kv_cache.shape[3]
        """How many slots sequences may use."""
        if self._has_fixed_shapes:  # The last slot takes the keys and values of padding rows.
            self.slots = max(0, self.slots - 1)

    def run(self, chunks: list[Chunk], token_ids: list[int], sampled: int, check_stop: Callable[[], None]) -> Tensor:
        """One forward pass. It returns the logits after each of the first `sampled` chunks."""
        model = self._model
        if self._has_fixed_shapes and len(token_ids) == len(chunks):  # One token each: a pure decode step.
            check_stop()
            shape, table = plan_step(chunks, token_ids, self.slots)
            hidden = self._decode(shape, to_device(table, model.device))
        else:
            step = PackedStep(Layout(chunks, model.device), self._kernel)
            hidden = model(to_device(np.array(token_ids), model.device), step, self._kv_cache, check_stop)
        return model.head(hidden[:sampled]) if sampled else hidden[:0]

    def move_slots(self, source: int, target: int, length: int) -> None:
        """The two ranges may overlap, so this goes through a copy, one layer at a time to keep that small."""
        if length and source != target:
            for layer in self._kv_cache:
                layer.narrow(2, target, length).copy_(layer.narrow(2, source, length).clone())

    def _allocate_kv_cache(self, wanted: int) -> Tensor:
        """(layers, 2, key heads, slots, head size), with the slots halved until it fits."""
        shape, slots = self._model.shape, wanted
        while True:
            try:
                size = (shape.layers, 2, shape.key_heads, slots, shape.head_size)
                kv_cache = torch.empty(size, dtype=self._model.dtype, device=self._model.device)
                break
            except Exception as error:
                if not is_out_of_memory(error) or slots == 0:
                    raise
                slots //= 2
        if slots < wanted:
            log.warning(
                "The memory budget is not free; going on with %.1f GiB for keys and values.", kv_cache.nbytes / GIB
            )
        return kv_cache


def _run_fixed_step(model: LlamaDecoder, kv_cache: Tensor, shape: StepShape, table: Tensor) -> Tensor:
    step = FixedShapeStep(shape, table)
    return model(step.tokens, step, kv_cache, lambda: None)


def _fixed_step_error(device: torch.device, dtype: torch.dtype, heads: Heads) -> float:
    shape, table = plan_step(DECODE_CHUNKS, [0] * len(DECODE_CHUNKS), 0)
    return step_error(FixedShapeStep(shape, to_device(table, device)), DECODE_CHUNKS, dtype, heads)

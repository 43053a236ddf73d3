"""The model runner: owns the KV cache's tensor, and runs a step in the fastest way that passed its start-up check."""

import logging
import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .attention import DECODE_CHUNKS, Heads, PackedStep, cuda_flash, passes_check, step_error
from .cuda_graph import CudaGraphs, FixedShapeStep, StepShape, plan_step
from .kv_cache import Extent
from .layout import Chunk, Layout, to_device
from .memory import GIB, is_out_of_memory
from .models.decoder import Decoder, KvCache
from .models.llama import LlamaDecoder

log = logging.getLogger(__name__)


class ModelRunner:
    def __init__(self, model: Decoder, slots: int, *, cuda_graphs: bool) -> None:
        self._model, self._kv_cache = model, _allocate_kv_cache(model, slots)
        self.slots = max(0, self._kv_cache[0].shape[2] - 1)
        """How many slots sequences may use. The one after them takes the keys and values of padding rows."""
        self._decode: Callable[[StepShape, Tensor], Tensor] | None = None
        if isinstance(model, LlamaDecoder) and _takes_fixed_steps(model):
            decode = partial(_run_fixed_step, model, self._kv_cache)
            self._decode, self._head = CudaGraphs(decode) if cuda_graphs else decode, model.head
        elif cuda_graphs:
            log.warning(
                "CUDA graphs need the tuned path, flash attention in half precision, and no sliding window; "
                "going on without."
            )

    def run(self, chunks: list[Chunk], token_ids: list[int], is_long: bool, check_stop: Callable[[], None]) -> Tensor:
        """One forward pass. It returns the logits of the chunks' outputs, in order."""
        model = self._model
        if self._decode and all(chunk.length == chunk.outputs == 1 for chunk in chunks):
            check_stop()
            shape, table = plan_step(chunks, token_ids, self.slots)
            return self._head(self._decode(shape, to_device(table, model.device))[: len(chunks)])
        short = model.short_context
        if is_long and short and all(chunk.new.position + chunk.length <= short for chunk in chunks):
            # LongRoPE goes by the step's highest position, so a padding row raises that.
            chunks, token_ids = [*chunks, Chunk([], Extent(self.slots, short, 0), 1, outputs=0)], [*token_ids, 0]
        step = PackedStep(Layout(chunks, model.device), model.kernel)
        return model.logits(to_device(np.array(token_ids), model.device), step, self._kv_cache, check_stop)

    def move_slots(self, source: int, target: int, length: int) -> None:
        """The two ranges may overlap, so this goes through a copy, one layer at a time to keep that small."""
        if length and source != target:
            for layer in self._kv_cache:
                layer.narrow(2, target, length).copy_(layer.narrow(2, source, length).clone())


def _allocate_kv_cache(model: Decoder, wanted: int) -> KvCache:
    """With the slots halved until it fits."""
    slots = wanted
    while True:
        sizes = [(2, key_heads, slots, head_size) for key_heads, _, head_size in model.shape.layers]
        try:
            whole = torch.empty(sum(map(math.prod, sizes)), dtype=model.dtype, device=model.device)
            break
        except Exception as error:
            if not is_out_of_memory(error) or slots == 0:
                raise
            slots //= 2
    if slots < wanted:
        log.warning("The memory budget is not free; going on with %.1f GiB for keys and values.", whole.nbytes / GIB)
    return [part.view(size) for part, size in zip(whole.split(list(map(math.prod, sizes))), sizes, strict=True)]


def _takes_fixed_steps(model: LlamaDecoder) -> bool:
    error = partial(_fixed_step_error, model.device, model.dtype, model.shape.layers[0])
    return model.kernel is cuda_flash and not model.shape.window and passes_check("fixed-shape", model.dtype, error)


def _run_fixed_step(model: LlamaDecoder, kv_cache: KvCache, shape: StepShape, table: Tensor) -> Tensor:
    step = FixedShapeStep(shape, table)
    return model.final_states(step.tokens, step, kv_cache, lambda: None)


def _fixed_step_error(device: torch.device, dtype: torch.dtype, heads: Heads) -> float:
    shape, table = plan_step(DECODE_CHUNKS, [0] * len(DECODE_CHUNKS), 0)
    return step_error(FixedShapeStep(shape, to_device(table, device)), DECODE_CHUNKS, dtype, heads)

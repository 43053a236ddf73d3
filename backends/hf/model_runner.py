"""The model runner: owns the KV cache's tensor, and runs a step in the fastest way that passed its start-up check."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .attention import DECODE_CHUNKS, PackedStep, passes_check, step_error
from .cuda_graph import CudaGraphs, FixedShapeStep, StepShape, plan_step
from .kv_cache import Extent
from .layout import Chunk, Layout, to_device
from .memory import GIB, is_out_of_memory
from .models.decoder import Decoder, KvCache
from .models.llama import LlamaDecoder
from .triton_kernels import gpu_kernels

if TYPE_CHECKING:
    from .triton_kernels.launchers import GpuKernels

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuning:
    """How steps are run. None of it changes an answer."""

    cuda_graphs: bool = False
    overlap: bool = False
    """A step is queued before the tokens of the last one are read, so that the device never waits for the host."""
    shared_reads: bool = True


class Unread(NamedTuple):
    """Tokens that the last step chose, and that only the device knows yet."""

    tokens: Tensor
    places: list[tuple[int, int]]
    """Each one's row in this step, and its index in `tokens`."""

    def fill(self, step_tokens: Tensor) -> None:
        rows, indices = to_device(np.array(self.places).T.copy(), step_tokens.device)
        step_tokens[rows] = self.tokens[indices].clamp(min=0).to(step_tokens.dtype)


class ModelRunner:
    def __init__(self, model: Decoder, slots: int, tuning: Tuning) -> None:
        self.model, self.tuning, self._kv_cache = model, tuning, _allocate_kv_cache(model, slots)
        self.slots = max(0, self._kv_cache[0].shape[2] - 1)
        """How many slots sequences may use. The one after them takes the keys and values of padding rows."""
        self._decode: Callable[[StepShape, Tensor], Tensor] | None = None
        if isinstance(model, LlamaDecoder) and (kernels := _fixed_step_kernels(model)):
            decode = partial(_run_fixed_step, model, self._kv_cache, kernels)
            self._decode, self._head = CudaGraphs(decode) if tuning.cuda_graphs else decode, model.head

    def run(
        self,
        chunks: list[Chunk],
        token_ids: list[int],
        unread: Unread | None,
        is_long: bool,
        check_stop: Callable[[], None],
    ) -> Tensor:
        """One forward pass. It returns the logits of the chunks' outputs, in order."""
        model = self.model
        if not self.tuning.shared_reads:
            chunks = [replace(chunk, reads_alone=True) for chunk in chunks]
        if self._decode and all(chunk.length == chunk.outputs == 1 for chunk in chunks):
            check_stop()
            shape, table = plan_step(chunks, token_ids, self.slots, model.shape.layers[0][1])
            return self._head(self._decode(shape, self._filled(table, unread))[: len(chunks)])
        short = model.short_context
        if is_long and short and all(chunk.new.position + chunk.length <= short for chunk in chunks):
            # LongRoPE goes by the step's highest position, so a padding row raises that.
            chunks, token_ids = [*chunks, Chunk([], Extent(self.slots, short, 0), 1, outputs=0)], [*token_ids, 0]
        step = PackedStep(Layout(chunks, model.device), model.kernel)
        return model.logits(self._filled(np.array(token_ids), unread), step, self._kv_cache, check_stop)

    def _filled(self, tokens: NDArray[np.integer], unread: Unread | None) -> Tensor:
        on_device = to_device(tokens, self.model.device)
        if unread:
            unread.fill(on_device)
        return on_device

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


def _fixed_step_kernels(model: LlamaDecoder) -> "GpuKernels | None":
    if not (kernels := gpu_kernels(model.device)):
        return None

    def error() -> float:
        heads = model.shape.layers[0]
        shape, table = plan_step(DECODE_CHUNKS, [0] * len(DECODE_CHUNKS), 0, heads[1])
        step = FixedShapeStep(shape, to_device(table, model.device), kernels)
        errors = [step_error(step, DECODE_CHUNKS, model.dtype, heads, window=window) for window in (None, 60)]
        return float(torch.tensor(errors).max())

    return kernels if passes_check("fixed-shape attention", model.dtype, error) else None


def _run_fixed_step(
    model: LlamaDecoder, kv_cache: KvCache, kernels: "GpuKernels", shape: StepShape, table: Tensor
) -> Tensor:
    step = FixedShapeStep(shape, table, kernels)
    return model.final_states(step.tokens, step, kv_cache, lambda: None)

"""The model runner, which owns the KV cache's tensor, and runs a forward pass in the fastest way that is right here."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .attention import PackedStep
from .contexts import Contexts
from .cuda_graph import CudaGraphs, FixedForward
from .fixed_step import DecodePlan, FixedShapeStep, StepShape, plan_step
from .kernel_check import DECODE_CHUNKS, largest_error, passes_check, step_error
from .kv_cache import Extent
from .layout import Chunk, Layout
from .memory import GIB, is_out_of_memory
from .models.decoder import Decoder, KvCache
from .models.llama import LlamaDecoder
from .transfers import to_device
from .triton_kernels import gpu_kernels

if TYPE_CHECKING:
    from .triton_kernels.launchers import GpuKernels

log = logging.getLogger(__name__)

_SLOT_AXIS = 2
"""A layer's KV cache is (2, H, slots, D)."""


@dataclass(frozen=True)
class Tuning:
    """How steps are run. None of it changes an answer."""

    cuda_graphs: bool = False
    """Whether steps that only decode are replayed as CUDA graphs."""
    overlap: bool = False
    """Whether a step is queued before the last one's tokens are read, so that the device never waits for the host."""
    shared_reads: bool = True
    """Whether the sequences that share a prefix read it together. Benchmarks turn it off to measure the gain."""


class UnreadTokens(NamedTuple):
    """Tokens that the last step sampled, and that only the device knows yet."""

    tokens: Tensor
    rows: list[int]
    """The rows of this step that need one."""
    indices: list[int]
    """The index in `tokens` of the one that each of those rows needs."""

    def copy_into(self, step_tokens: Tensor) -> None:
        """Replace the placeholders among a step's tokens. The -1 of a sequence that failed becomes a valid id."""
        rows, indices = to_device(np.array([self.rows, self.indices]), step_tokens.device)
        step_tokens[rows] = self.tokens[indices].clamp(min=0).to(step_tokens.dtype)


class ModelRunner:
    """Runs one model's forward passes over its KV cache. It gets fewer than `slots` slots if they do not fit."""

    def __init__(self, model: Decoder, slots: int, tuning: Tuning) -> None:
        self.model = model
        self.tuning = tuning
        self._kv_cache = _allocate_kv_cache(model, slots)
        self.slots = max(0, self._kv_cache[0].shape[_SLOT_AXIS] - 1)
        """How many slots sequences may use. The spare one after them takes the keys and values of padding rows."""

        self._fixed_forward: FixedForward | None = None
        """The forward pass for steps that only decode, where the model and the device have one."""
        if isinstance(model, LlamaDecoder):
            self._head = model.head
            self._fixed_forward = _make_fixed_forward(model, self._kv_cache, tuning)

    @property
    def has_fixed_steps(self) -> bool:
        """Whether `decode` can be called."""
        return self._fixed_forward is not None

    def run(
        self,
        chunks: list[Chunk],
        token_ids: list[int],
        unread: UnreadTokens | None,
        is_long: bool,
        check_stop: Callable[[], None],
    ) -> Tensor:
        """Run one forward pass, which also stores its tokens' keys and values.

        Args:
            chunks: Where the tokens go in the KV cache, and what they attend to.
            token_ids: The chunks' tokens, end to end.
            unread: The tokens for which `token_ids` has only placeholders.
            is_long: Whether LongRoPE must give the step the keys of long sequences.
            check_stop: Is called between layers, and raises to abandon the step.

        Returns:
            The logits of the chunks' outputs in order, as (outputs, vocabulary).
        """
        model = self.model
        short_context = model.short_context
        if is_long and short_context and all(chunk.new.position + chunk.length <= short_context for chunk in chunks):
            # LongRoPE goes by the step's highest position, so a padding row raises that.
            padding = Chunk([], Extent(self.slots, short_context, 0), 1, outputs=0)
            chunks = [*chunks, padding]
            token_ids = [*token_ids, 0]

        step = PackedStep(Layout(chunks, model.device, self.tuning.shared_reads), model.kernel)
        tokens = self._upload_tokens(np.array(token_ids), unread)
        return model.logits(tokens, step, self._kv_cache, check_stop)

    def decode(self, contexts: Contexts, token_ids: list[int], unread: UnreadTokens | None) -> Tensor:
        """Do as `run` does for one token of each sequence, in a fixed shape. Each context ends with that token."""
        assert self._fixed_forward
        plan = DecodePlan(contexts, self.model.shape.layers[0].group, self.tuning.shared_reads)
        shape = plan.shape
        if isinstance(self._fixed_forward, CudaGraphs):
            shape = self._fixed_forward.choose_shape(shape)

        table = plan.table(shape, token_ids, self.slots)
        states = self._fixed_forward(shape, self._upload_tokens(table, unread))  # (padded rows, width)
        return self._head(states[: len(token_ids)])

    def move_slots(self, source: int, target: int, length: int) -> None:
        """Copy the keys and values of `length` slots from slot `source` on to slot `target` on.

        The two ranges may overlap, so this goes through a copy, one layer at a time to keep that small.
        """
        if not length or source == target:
            return
        for layer in self._kv_cache:
            source_slots = layer.narrow(_SLOT_AXIS, source, length)
            target_slots = layer.narrow(_SLOT_AXIS, target, length)
            target_slots.copy_(source_slots.clone())

    def _upload_tokens(self, tokens: NDArray[np.integer], unread: UnreadTokens | None) -> Tensor:
        """Copy an array that begins with the step's tokens to the device, and fill in the unread ones there."""
        on_device = to_device(tokens, self.model.device)
        if unread:
            unread.copy_into(on_device)
        return on_device


def _allocate_kv_cache(model: Decoder, wanted_slots: int) -> KvCache:
    """Allocate all the layers' caches as one tensor, halving the slots until it fits."""
    slots = wanted_slots
    while True:
        shapes = [(2, key_heads, slots, head_size) for key_heads, _, head_size in model.shape.layers]
        sizes = [math.prod(shape) for shape in shapes]
        try:
            whole = torch.empty(sum(sizes), dtype=model.dtype, device=model.device)
            break
        except Exception as error:
            if not is_out_of_memory(error) or slots == 0:
                raise
            slots //= 2

    if slots < wanted_slots:
        log.warning("The memory budget is not free; going on with %.1f GiB for keys and values.", whole.nbytes / GIB)
    return [layer.view(shape) for layer, shape in zip(whole.split(sizes), shapes, strict=True)]


def _make_fixed_forward(model: LlamaDecoder, kv_cache: KvCache, tuning: Tuning) -> FixedForward | None:
    """Return the forward pass of fixed-shape steps, or None if its Triton kernels are missing or fail their check."""
    kernels = gpu_kernels(model.device)
    if kernels is None:
        return None
    if not passes_check("fixed-shape attention", model.dtype, partial(_fixed_step_error, model, kernels)):
        return None

    def forward(shape: StepShape, table: Tensor) -> Tensor:
        step = FixedShapeStep(shape, table, kernels)
        return model.final_states(step.tokens, step, kv_cache, lambda: None)

    if tuning.cuda_graphs:
        return CudaGraphs(forward)
    return forward


def _fixed_step_error(model: LlamaDecoder, kernels: "GpuKernels") -> float:
    """Return how far a fixed-shape step is from plain attention, with and without a sliding window."""
    heads = model.shape.layers[0]
    shape, table = plan_step(DECODE_CHUNKS, [0] * len(DECODE_CHUNKS), 0, heads.group)
    step = FixedShapeStep(shape, to_device(table, model.device), kernels)
    return largest_error([step_error(step, DECODE_CHUNKS, model.dtype, heads, window=window) for window in (None, 60)])

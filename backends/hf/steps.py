"""One forward pass over the store of keys and values, by the fastest way that passed its check on this machine."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .attention import DECODING, Heads, PackedStep, choose_kernel, passes, step_error
from .decoder import Decoder
from .fixed import FixedStep, Sizes, plan
from .graphs import Graphs
from .kernels import cuda_flash
from .layout import Chunk, Layout, sent
from .memory import GIB, is_out_of_memory

log = logging.getLogger(__name__)


class Steps:
    def __init__(self, decoder: Decoder, slots: int, *, cuda_graphs: bool) -> None:
        self._decoder, device, dtype, heads = decoder, decoder.device, decoder.dtype, decoder.shape.heads
        self._kernel = choose_kernel(device, dtype, heads)
        self._fixed = (
            self._kernel is cuda_flash
            and decoder.shape.window is None
            and passes("fixed-shape", dtype, lambda: fixed_step_error(device, dtype, heads))
        )
        if cuda_graphs and not self._fixed:
            log.warning("CUDA graphs need flash attention in half precision, and no sliding window; going on without.")
        self._store = self._allocate(slots)
        decode = partial(_fixed_step, decoder, self._store)
        self._decode = Graphs(decode) if cuda_graphs else decode
        self.slots = max(0, self._store.shape[3] - self._fixed)
        """For sequences. Fixed-shape steps keep one more for their padding."""

    def logits(
        self, chunks: Sequence[Chunk], tokens: Sequence[list[int]], wanted: int, check_stop: Callable[[], None]
    ) -> Tensor:
        """After each of the first `wanted` chunks."""
        decoder, ids = self._decoder, [token for own in tokens for token in own]
        if self._fixed and len(ids) == len(chunks):
            check_stop()
            sizes, table = plan(chunks, ids, self.slots)
            hidden = self._decode(sizes, sent(table, decoder.device))
        else:
            step = PackedStep(Layout(chunks, decoder.device), self._kernel)
            hidden = decoder(sent(np.array(ids), decoder.device), step, self._store, check_stop)
        return decoder.head(hidden[:wanted]) if wanted else hidden[:0]

    def move(self, source: int, target: int, length: int) -> None:
        """The two places may overlap, and so a copy is made, one layer at a time to keep it small."""
        for layer in self._store if length and source != target else ():
            layer.narrow(2, target, length).copy_(layer.narrow(2, source, length).clone())

    def _allocate(self, wanted: int) -> Tensor:
        shape, slots = self._decoder.shape, wanted
        while True:
            try:
                size = (shape.layers, 2, shape.key_heads, slots, shape.head_size)
                store = torch.empty(size, dtype=self._decoder.dtype, device=self._decoder.device)
                break
            except Exception as error:
                if not is_out_of_memory(error) or slots == 0:
                    raise
                slots //= 2
        if slots < wanted:
            log.warning(
                "The memory budget is not free; going on with %.1f GiB for keys and values.", store.nbytes / GIB
            )
        return store


def _fixed_step(decoder: Decoder, store: Tensor, sizes: Sizes, table: Tensor) -> Tensor:
    step = FixedStep(sizes, table)
    return decoder(step.tokens, step, store, lambda: None)


def fixed_step_error(device: torch.device, dtype: torch.dtype, heads: Heads) -> float:
    sizes, table = plan(DECODING, [0] * len(DECODING), 0)
    return step_error(FixedStep(sizes, sent(table, device)), DECODING, dtype, heads)

"""The memory budget: how it is divided between the KV cache, a step's activations and the logits."""

import ctypes
import logging
import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import psutil
import torch

from ...engine import UsageError
from .attention import PLAIN_SCORES, Heads

log = logging.getLogger(__name__)

GIB = 1 << 30
MAX_SEQUENCES = 256
_MOST_LOGIT_ROWS = 1024


@dataclass(frozen=True)
class ModelShape:
    """A model's dimensions, and the memory that they imply."""

    layers: tuple[Heads, ...]
    """Of each attention layer."""
    width: int
    inner_width: int
    vocabulary: int
    value_bytes: int
    window: int | None
    """The widest sliding window."""

    @classmethod
    def of(cls, config: Any, dtype: torch.dtype) -> Self:
        """From a configuration with Llama's names."""
        query_heads, key_heads = config.num_attention_heads, config.num_key_value_heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // query_heads
        return cls(
            layers=((key_heads, query_heads // key_heads, head_size),) * config.num_hidden_layers,
            width=config.hidden_size,
            inner_width=config.intermediate_size,
            vocabulary=config.vocab_size,
            value_bytes=dtype.itemsize,
            window=getattr(config, "sliding_window", None),
        )

    @property
    def slot_bytes(self) -> int:
        return 2 * sum(key_heads * size for key_heads, _, size in self.layers) * self.value_bytes

    @property
    def step_token_bytes(self) -> int:
        """An upper bound on the activations alive at once. Norms and the merge of attention work in float32."""
        attention_width = max(map(math.prod, self.layers))
        return 3 * self.inner_width * self.value_bytes + 4 * (6 * self.width + 8 * attention_width)

    def window_bytes(self, step_tokens: int) -> int:
        """What plain attention holds for blocks that a sliding window cuts through: scores, and keys in float32."""
        if self.window is None:
            return 0
        key_width = max(key_heads * size for key_heads, _, size in self.layers)
        return 3 * 4 * PLAIN_SCORES + 2 * 4 * (self.window + step_tokens) * key_width

    @property
    def logits_bytes(self) -> int:
        return self.vocabulary * (4 + self.value_bytes)


@dataclass(frozen=True)
class MemoryLimits:
    slots: int
    step_tokens: int
    logit_rows: int
    """The most tokens of a step that give logits."""

    @classmethod
    def within(cls, budget_bytes: int, shape: ModelShape, device: torch.device) -> Self:
        """A step gets up to a quarter of the budget and logits up to an eighth. The KV cache gets the rest."""
        efficient_step = 1024 if device.type == "cpu" else 8192
        step_tokens = max(1, min(efficient_step, budget_bytes // 4 // shape.step_token_bytes))
        logit_rows = max(1, min(_MOST_LOGIT_ROWS, step_tokens, budget_bytes // 8 // shape.logits_bytes))
        rest = budget_bytes - step_tokens * shape.step_token_bytes - logit_rows * shape.logits_bytes
        rest -= shape.window_bytes(step_tokens)
        return cls(max(0, rest // shape.slot_bytes), step_tokens, logit_rows)


class StepSize:
    """The most tokens in a step. It halves when memory runs out.

    It tries growing back, since the cause may pass, but waits longer after each failure.
    """

    def __init__(self, most_tokens: int) -> None:
        self.tokens = self._most_tokens = most_tokens
        self._failures = self._good_steps = 0

    def succeeded(self) -> None:
        self._good_steps += 1
        if self._good_steps >= min(2**self._failures, 1000):
            self.tokens, self._good_steps = min(2 * self.tokens, self._most_tokens), 0

    def ran_out(self, tokens: int) -> None:
        if tokens == 1:
            raise UsageError("Memory ran out even for one token at a time; lower --memory, or free the device.")
        if not self._failures:
            log.warning("Memory ran out; going on with smaller steps.")
        self.tokens, self._failures, self._good_steps = tokens // 2, self._failures + 1, 0


def default_budget_bytes(device: torch.device, context_bytes: int) -> int:
    """Nearly all of a GPU's free memory. On a CPU, where others need it too, a useful amount up to half."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return int(0.9 * torch.cuda.mem_get_info(device)[0])
    return min(max(4 * GIB, 2 * context_bytes), psutil.virtual_memory().available // 2)


def large_tensor(size: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Uninitialized. Main memory is committed only as it is first written, and in huge pages where Linux has them."""
    tensor = torch.empty(size, dtype=dtype, device=device)
    if device.type == "cpu" and hasattr(mmap, "MADV_HUGEPAGE") and tensor.nbytes > mmap.PAGESIZE:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(tensor.data_ptr() + skipped), ctypes.c_size_t(tensor.nbytes - skipped)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)
    return tensor


def is_out_of_memory(error: BaseException) -> bool:
    """The CPU allocator raises a bare RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "DefaultCPUAllocator" in str(error)

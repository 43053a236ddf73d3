"""The memory budget, and how it is divided between the KV cache, a step's activations and the logits."""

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
"""How many sequences one replica works on at once."""
_MAX_LOGIT_ROWS = 1024
_CPU_STEP_TOKENS = 1024
_GPU_STEP_TOKENS = 8192
_FLOAT32_BYTES = 4
_MAX_STEPS_BEFORE_GROWING = 1000


@dataclass(frozen=True)
class ModelShape:
    """A model's dimensions, and the memory that they imply."""

    layers: tuple[Heads, ...]
    """The heads of each attention layer."""
    width: int
    """The size of a token's hidden state."""
    inner_width: int
    """The size of the feed-forward layer."""
    vocabulary: int
    value_bytes: int
    """The size of one number in the model's dtype."""
    window: int | None
    """The widest sliding window, in tokens."""

    @classmethod
    def of(cls, config: Any, dtype: torch.dtype) -> Self:
        """Read the shape from a configuration that has Llama's names."""
        query_heads = config.num_attention_heads
        key_heads = config.num_key_value_heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // query_heads
        heads = Heads(key_heads, query_heads // key_heads, head_size)
        return cls(
            layers=(heads,) * config.num_hidden_layers,
            width=config.hidden_size,
            inner_width=config.intermediate_size,
            vocabulary=config.vocab_size,
            value_bytes=dtype.itemsize,
            window=getattr(config, "sliding_window", None),
        )

    @property
    def slot_bytes(self) -> int:
        """The size of one token's keys and values in the KV cache."""
        return 2 * sum(self._key_widths) * self.value_bytes

    @property
    def step_token_bytes(self) -> int:
        """An upper bound on one token's activations that are alive at once."""
        attention_width = max(math.prod(heads) for heads in self.layers)
        feed_forward_bytes = 3 * self.inner_width * self.value_bytes
        float32_values = 6 * self.width + 8 * attention_width  # Norms and the merge of attention work in float32.
        return feed_forward_bytes + float32_values * _FLOAT32_BYTES

    def window_bytes(self, step_tokens: int) -> int:
        """Return what plain attention holds for the blocks that a sliding window cuts through, all in float32."""
        if self.window is None:
            return 0
        scores = 3 * PLAIN_SCORES
        keys_and_values = 2 * (self.window + step_tokens) * max(self._key_widths)
        return (scores + keys_and_values) * _FLOAT32_BYTES

    @property
    def logits_bytes(self) -> int:
        """The size of one token's logits, in the model's dtype and again in float32."""
        return self.vocabulary * (self.value_bytes + _FLOAT32_BYTES)

    @property
    def _key_widths(self) -> list[int]:
        return [key_heads * head_size for key_heads, _, head_size in self.layers]


@dataclass(frozen=True)
class MemoryLimits:
    """The sizes that keep one replica within its budget."""

    slots: int
    """How many tokens the KV cache holds."""
    step_tokens: int
    """The most tokens in one step."""
    logit_rows: int
    """The most tokens of a step that give logits."""
    states: int = 0
    """How many recurrent states a hybrid model has room for."""

    @classmethod
    def within(cls, budget_bytes: int, shape: ModelShape, device: torch.device) -> Self:
        """Give a step up to a quarter of the budget, the logits up to an eighth, and the KV cache the rest."""
        efficient_step_tokens = _GPU_STEP_TOKENS
        if device.type == "cpu":
            efficient_step_tokens = _CPU_STEP_TOKENS

        affordable_step_tokens = budget_bytes // 4 // shape.step_token_bytes
        step_tokens = max(1, min(efficient_step_tokens, affordable_step_tokens))
        affordable_logit_rows = budget_bytes // 8 // shape.logits_bytes
        logit_rows = max(1, min(_MAX_LOGIT_ROWS, step_tokens, affordable_logit_rows))

        step_bytes = step_tokens * shape.step_token_bytes + shape.window_bytes(step_tokens)
        cache_bytes = budget_bytes - step_bytes - logit_rows * shape.logits_bytes
        return cls(max(0, cache_bytes // shape.slot_bytes), step_tokens, logit_rows)


class StepSize:
    """The most tokens in the next step. It halves when memory runs out.

    It tries growing back, since the cause may pass, but waits longer after each failure.
    """

    def __init__(self, max_tokens: int) -> None:
        self.tokens = max_tokens
        self._max_tokens = max_tokens
        self._failures = 0
        self._good_steps = 0

    def succeeded(self) -> None:
        """Note a step that fitted."""
        self._good_steps += 1
        if self._good_steps >= min(2**self._failures, _MAX_STEPS_BEFORE_GROWING):
            self.tokens = min(2 * self.tokens, self._max_tokens)
            self._good_steps = 0

    def ran_out(self, tokens: int) -> None:
        """Note that memory ran out in a step of this many tokens, or raise UsageError if none can be smaller."""
        if tokens == 1:
            raise UsageError("Memory ran out even for one token at a time; lower --memory, or free the device.")
        if not self._failures:
            log.warning("Memory ran out; going on with smaller steps.")
        self.tokens = tokens // 2
        self._failures += 1
        self._good_steps = 0


def default_budget_bytes(device: torch.device, context_bytes: int) -> int:
    """Return the memory to use if the user sets none. `context_bytes` is the KV cache of one full context.

    On a GPU it is nearly all that is free. Main memory is needed by others too, so at most half of it is taken.
    """
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free_bytes, _ = torch.cuda.mem_get_info(device)
        return int(0.9 * free_bytes)
    useful_bytes = max(4 * GIB, 2 * context_bytes)
    return min(useful_bytes, psutil.virtual_memory().available // 2)


def large_tensor(size: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Return an uninitialized tensor.

    Main memory is committed only as it is first written, and in huge pages where Linux has them.
    """
    tensor = torch.empty(size, dtype=dtype, device=device)
    if device.type == "cpu" and hasattr(mmap, "MADV_HUGEPAGE") and tensor.nbytes > mmap.PAGESIZE:
        bytes_to_next_page = -tensor.data_ptr() % mmap.PAGESIZE
        start = ctypes.c_void_p(tensor.data_ptr() + bytes_to_next_page)
        length = ctypes.c_size_t(tensor.nbytes - bytes_to_next_page)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)
    return tensor


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an allocation failed. The CPU's allocator raises a bare RuntimeError for that."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "DefaultCPUAllocator" in str(error)

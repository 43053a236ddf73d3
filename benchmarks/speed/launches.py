"""Counts the kernels that one decode step of `hf:` launches on a GPU, and the bytes that they move.

The step runs on meta tensors, so no GPU is needed. An operator or a Triton kernel counts as one launch, which reads or
writes each of its tensors whole.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ...backends.hf.attention import PackedStep, Step, merging
from ...backends.hf.cuda_attention import flash
from ...backends.hf.fixed_step import FixedShapeStep, plan_step
from ...backends.hf.kv_cache import Extent
from ...backends.hf.layout import Chunk, Layout
from ...backends.hf.models.llama import LlamaDecoder
from ...backends.hf.models.operators import Operators
from ...backends.hf.sampler import Sampler
from ...backends.hf.sequence import Sequence
from ...backends.hf.transfers import to_device
from ...backends.hf.triton_kernels.launchers import GpuKernels
from ...engine import Call, Request
from .random_models import random_model

_META = torch.device("meta")
_MATRIX_PRODUCTS = ("mm", "addmm", "addmm_", "linear")


@dataclass
class StepCount:
    """The launches and the memory traffic of one decode step."""

    launches: int = 0
    needed_bytes: int = 0
    """What any step must read: the weights, and each distinct key and value."""
    product_bytes: int = 0
    """The other inputs and the outputs of the matrix products."""
    avoidable_bytes: int = 0
    """All other traffic, which fusing kernels could save."""


class _Counter(TorchDispatchMode):
    """While it is active, it counts each of PyTorch's operators that would launch a kernel."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.count = StepCount()
        self._ignored_storages: set[int] = set()

    def ignore_traffic_of(self, tensors: Iterable[Tensor]) -> None:
        """Leave these tensors, and every view of them, out of the bytes that launches move."""
        self._ignored_storages.update(map(_storage_id, tensors))

    def add_launch(self, name: str, operands: Any) -> None:
        """Count a launch that reads or writes the tensors in `operands`, which may be nested."""
        moved_bytes = 0
        for tensor in _meta_tensors(operands):
            if _storage_id(tensor) not in self._ignored_storages:
                moved_bytes += tensor.nbytes

        self.count.launches += 1
        if name in _MATRIX_PRODUCTS:
            self.count.product_bytes += moved_bytes
        else:
            self.count.avoidable_bytes += moved_bytes

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})

        name = operator.overloadpacket.__name__
        is_view = name == "_unsafe_view" or (operator.is_view and not name.startswith("_to_copy"))
        only_allocates = "empty" in name
        if not is_view and not only_allocates and _meta_tensors(result):
            self.add_launch(name, (args, kwargs, result))
        return result


def _meta_tensors(nested: Any) -> list[Tensor]:
    """Return the tensors that would be on the GPU."""
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor) and leaf.is_meta]


def _storage_id(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class _FusedNorm(TorchFunctionMode):
    """Counts `rms_norm` as one launch. PyTorch has one kernel for it on CUDA, but takes it apart on meta tensors."""

    def __init__(self, counter: _Counter) -> None:
        self._counter = counter

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not torch.nn.functional.rms_norm:
            return function(*args, **kwargs or {})
        result = torch.empty_like(args[0])
        self._counter.add_launch("rms_norm", (args[0], result))
        return result


class _CountedKernels(GpuKernels):
    """The Triton kernels, counted in place of being launched."""

    def __init__(self, counter: _Counter) -> None:
        self._counter = counter

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        self._counter.add_launch("triton", arguments)


@torch.no_grad()
def count_decode_step(config: Any, prefix_tokens: int, own_tokens: int, sequences: int, *, fused: bool) -> StepCount:
    """Count one decode step in bfloat16, from the token ids to the greedy choice.

    Args:
        config: transformers' config of a model that `LlamaDecoder` runs.
        prefix_tokens: The length of the prefix that all the sequences share.
        own_tokens: The number of tokens that each sequence has after the prefix.
        sequences: The number of sequences in the step.
        fused: Whether the step uses the Triton kernels.
    """
    model = random_model(config, torch.bfloat16, _META)
    counter = _Counter()
    kernels = _CountedKernels(counter)
    decoder = LlamaDecoder(model, Operators(_META, model.dtype, kernels if fused else None))

    layers = decoder.shape.layers
    key_heads, queries_per_key, head_size = layers[0]
    slots = prefix_tokens + sequences * (own_tokens + 1)
    kv_cache = torch.empty(len(layers), 2, key_heads, slots + 1, head_size, dtype=model.dtype, device=_META)
    counter.ignore_traffic_of([kv_cache, *model.parameters()])
    chunks = _decode_chunks(prefix_tokens, own_tokens, sequences)

    with counter, _FusedNorm(counter):
        step: Step
        if fused:
            step_shape, table = plan_step(chunks, [0] * sequences, slots, queries_per_key)
            step = FixedShapeStep(step_shape, to_device(table, _META), kernels)
        else:
            step = PackedStep(Layout(chunks, _META), merging(flash))
        states = decoder.final_states(step.slots, step, kv_cache.unbind(), lambda: None)
        _choose_greedily(decoder.head(states[:sequences]), sequences)

    weights = [*model.get_decoder().layers.parameters(), model.lm_head.weight]
    counter.count.needed_bytes = sum(weight.nbytes for weight in weights) + slots * decoder.shape.slot_bytes
    return counter.count


def _decode_chunks(prefix_tokens: int, own_tokens: int, sequences: int) -> list[Chunk]:
    """Return a chunk of one new token for each sequence. In the cache, their own tokens follow the prefix in turn."""
    chunks = []
    for number in range(sequences):
        prefix = Extent(0, 0, prefix_tokens)
        first_slot = prefix_tokens + number * (own_tokens + 1)
        chunks.append(Chunk([prefix], Extent(first_slot, prefix_tokens, own_tokens), 1))
    return chunks


def _choose_greedily(logits: Tensor, sequences: int) -> None:
    sampler = Sampler(frozenset(), lambda *_: False)
    sequence = Sequence(Call(Request(""), "", []))
    sampler.choose([sequence] * sequences, logits)

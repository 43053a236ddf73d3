"""Counts what one decode step of `hf:` launches and moves on a GPU. It runs on meta tensors, and so needs none.

An operator or a Triton kernel counts as one launch, which reads or writes each of its tensors whole. Weights and the KV
cache are set apart, since a step must read them, and so are the matrix products' own inputs and outputs.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ...backends.hf.attention import PackedStep, Step, flash, merging
from ...backends.hf.cuda_graph import FixedShapeStep, plan_step
from ...backends.hf.kv_cache import Extent
from ...backends.hf.layout import Chunk, Layout, to_device
from ...backends.hf.models.llama import LlamaDecoder
from ...backends.hf.models.operators import Operators
from ...backends.hf.sampler import Sampler
from ...backends.hf.sequence import Sequence
from ...backends.hf.triton_kernels.launchers import GpuKernels
from ...engine import Request
from ...engine.backend import Call
from .setup import random_model

_META = torch.device("meta")
_PRODUCTS = ("mm", "addmm", "addmm_", "linear")


@dataclass
class Count:
    launches: int = 0
    needed_bytes: int = 0
    """The weights, and each distinct key and value."""
    product_bytes: int = 0
    avoidable_bytes: int = 0


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.count, self._set_apart = Count(), set[int]()

    def set_apart(self, tensors: Iterable[Tensor]) -> None:
        self._set_apart |= {tensor.untyped_storage()._cdata for tensor in tensors}

    def note(self, name: str, touched: Any) -> None:
        tensors = (leaf for leaf in tree_leaves(touched) if isinstance(leaf, Tensor) and leaf.is_meta)
        moved = sum(tensor.nbytes for tensor in tensors if tensor.untyped_storage()._cdata not in self._set_apart)
        self.count.launches += 1
        if name in _PRODUCTS:
            self.count.product_bytes += moved
        else:
            self.count.avoidable_bytes += moved

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = operator(*args, **kwargs or {}), operator.overloadpacket.__name__
        is_view = name == "_unsafe_view" or (operator.is_view and not name.startswith("_to_copy"))
        if not (is_view or "empty" in name) and any(getattr(leaf, "is_meta", False) for leaf in tree_leaves(result)):
            self.note(name, (args, kwargs, result))
        return result


class _FusedNorm(TorchFunctionMode):
    """PyTorch has one kernel for `rms_norm` on CUDA, but takes it apart on meta tensors."""

    def __init__(self, counter: _Counter) -> None:
        self._counter = counter

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not torch.nn.functional.rms_norm:
            return function(*args, **kwargs or {})
        self._counter.note("rms_norm", (args[0], result := torch.empty_like(args[0])))
        return result


class _CountedKernels(GpuKernels):
    def __init__(self, counter: _Counter) -> None:
        self._counter = counter

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        self._counter.note("triton", arguments)


@torch.no_grad()
def count_decode_step(config: Any, prefix_tokens: int, own_tokens: int, sequences: int, *, fused: bool) -> Count:
    """From the token ids to the greedy choice, in bfloat16. What is not `fused` is the step without Triton."""
    model, counter = random_model(config, torch.bfloat16, _META), _Counter()
    kernels = _CountedKernels(counter)
    decoder = LlamaDecoder(model, Operators(_META, model.dtype, kernels if fused else None))
    (key_heads, group, size), slots = decoder.shape.layers[0], prefix_tokens + sequences * (own_tokens + 1)
    kv_cache = torch.empty(len(decoder.shape.layers), 2, key_heads, slots + 1, size, dtype=model.dtype, device=_META)
    counter.set_apart([kv_cache, *model.parameters()])
    owned = (Extent(prefix_tokens + n * (own_tokens + 1), prefix_tokens, own_tokens) for n in range(sequences))
    chunks = [Chunk([Extent(0, 0, prefix_tokens)], own, 1) for own in owned]
    with counter, _FusedNorm(counter):
        step: Step
        if fused:
            shape, table = plan_step(chunks, [0] * sequences, slots, group)
            step = FixedShapeStep(shape, to_device(table, _META), kernels)
        else:
            step = PackedStep(Layout(chunks, _META), merging(flash))
        logits = decoder.head(decoder.final_states(step.slots, step, kv_cache.unbind(), lambda: None)[:sequences])
        Sampler(frozenset(), lambda *_: False).choose([Sequence(Call(Request(""), "", []))] * sequences, logits)
    read = [*model.get_decoder().layers.parameters(), model.lm_head.weight]
    counter.count.needed_bytes = sum(weight.nbytes for weight in read) + slots * decoder.shape.slot_bytes
    return counter.count

"""Shared-prefix attention inside transformers' own model, through the attention function that a model looks up.

The model gets a step's tokens as one sequence, with their true positions and no cache. That is right if attention is
the only place where tokens meet, which is tested at start-up.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from ..attention import Heads, Step, choose_kernels
from ..layout import AttentionOptions
from ..memory import ModelShape
from .decoder import KvCache, short_context, store
from .plain import pack_linear_layers

_IMPLEMENTATION = "fanshot"
_LAYER_TYPES = {"full_attention", "sliding_attention"}
_HARMLESS_ARGUMENTS = {
    "cache_position",
    "dropout",
    "output_attentions",
    "output_router_logits",
    "position_ids",
    "sliding_window",  # The mask says it too, and eager attention goes by the mask.
    "use_cache",
}
_TRACED_TOKENS = 3

_Attend = Callable[[Tensor, Tensor, Tensor, AttentionOptions], Tensor]
"""Queries and output are (rows, key heads, group, head size), and keys and values (rows, key heads, head size)."""
_attend: ContextVar[_Attend] = ContextVar("attend")
"""Not every model hands its keyword arguments down to attention."""


def has_only_attention(config: Any, model_class: Any) -> bool:
    """Whether, as far as they say, tokens meet only in causal attention that goes through `AttentionInterface`."""
    text = config.get_text_config()
    layer_types = getattr(text, "layer_types", None) or getattr(text, "layers_block_type", None) or ()
    return bool(model_class.is_backend_compatible()) and set(layer_types) <= _LAYER_TYPES


class StockDecoder:
    def __init__(self, model: Any) -> None:
        """The model is unfit for its own forward pass afterwards."""
        self.device, self.dtype, self._model = model.device, model.dtype, model
        self.short_context = short_context(model.config)
        model.set_attn_implementation(_IMPLEMENTATION)
        self.shape = self._traced_shape()
        self.kernel = choose_kernels(self.device, self.dtype, self.shape.layers)
        pack_linear_layers(model, self._require_separate_tokens)

    def logits(self, tokens: Tensor, step: Step, kv_cache: KvCache, between_layers: Callable[[], None]) -> Tensor:
        layers = iter(kv_cache)

        def attend(queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
            between_layers()
            store(cached := next(layers), step.slots, keys, values)
            return step.attend(queries.contiguous(), cached[0], cached[1], options)

        return self._forward(tokens, step.positions, step.output_rows, attend)

    def _forward(self, tokens: Tensor, positions: Tensor, output_rows: Tensor, attend: _Attend) -> Tensor:
        before = _attend.set(attend)
        try:
            logits: Tensor = self._model(
                input_ids=tokens[None],
                position_ids=positions[None],
                attention_mask=torch.ones_like(tokens)[None],  # With none, transformers looks for packed sequences.
                use_cache=False,
                logits_to_keep=output_rows,
            ).logits
        finally:
            _attend.reset(before)
        return logits[0]

    def _require_separate_tokens(self) -> None:
        """With attention left out, one token's NaN must reach no other. That shows a leak whatever the rounding."""

        def spoil_first(module: Any, ids: Any, embedded: Tensor) -> Tensor:
            return embedded.index_fill(1, numbers[:1], torch.nan)

        numbers = torch.arange(_TRACED_TOKENS, device=self.device)
        with self._model.get_input_embeddings().register_forward_hook(spoil_first):
            logits = self._forward(numbers, numbers, numbers, lambda queries, *_: queries)
        if logits[1:].isnan().any():
            raise NotImplementedError("its tokens also meet outside attention")

    def _traced_shape(self) -> ModelShape:
        """Configurations name their dimensions in many ways, so the heads are read off a forward pass."""
        layers: list[Heads] = []
        windows: list[int] = []

        def note(queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
            layers.append((queries.shape[1], queries.shape[2], queries.shape[3]))
            windows.append(options.window or 0)
            return queries

        numbers = torch.arange(_TRACED_TOKENS, device=self.device)
        vocabulary = self._forward(numbers, numbers, numbers, note).shape[1]
        if not layers:
            raise NotImplementedError("it does not look up its attention function")
        width, inner_width = self._model.get_input_embeddings().weight.shape[1], _inner_width(self._model)
        return ModelShape(tuple(layers), width, inner_width, vocabulary, self.dtype.itemsize, max(windows) or None)


def _inner_width(model: Any) -> int:
    """The widest activation of a token: a linear layer's output, and a copy for each expert that it is routed to."""
    inside = [
        weight
        for module in model.get_decoder().modules()
        if not isinstance(module, nn.Embedding)
        for weight in module.parameters(recurse=False)
    ]
    dense = max((max(weight.shape) for weight in inside if weight.ndim == 2), default=0)
    expert = max((sum(weight.shape[1:]) for weight in inside if weight.ndim == 3), default=0)
    routed = getattr(model.config.get_text_config(), "num_experts_per_tok", None)
    return int(dense + expert * (routed if isinstance(routed, int) else 8))


class _CausalMask(NamedTuple):
    """Stands for a mask that is never built."""

    window: int | None


def _describe_mask(mask_function: Callable[..., Tensor], local_size: int | None = None, **_: Any) -> _CausalMask | None:
    """None for any other pattern, such as attention within chunks. It is told by a few keys of one distant query."""
    span = local_size or 1 << 20
    query, distances = torch.tensor(3 * span), torch.tensor([-1, 0, 1, span - 1, span])
    seen = mask_function(torch.tensor(0), torch.tensor(0), query, query - distances)
    return _CausalMask(local_size) if seen.tolist() == [False, True, True, True, local_size is None] else None


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    is_causal: bool | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """The inputs are (1, heads, rows, head size), and the output is (1, rows, heads, head size)."""
    if not isinstance(attention_mask, _CausalMask) or is_causal is False:
        raise NotImplementedError("its attention is neither causal nor a sliding window")
    if unknown := [name for name, given in others.items() if given is not None and name not in _HARMLESS_ARGUMENTS]:
        raise NotImplementedError(f"its attention takes {unknown[0]}")
    key_heads, size, value_size = key.shape[1], max(key.shape[3], value.shape[3]), value.shape[3]
    sinks = None if s_aux is None else s_aux.view(key_heads, -1)
    options = AttentionOptions(scaling or key.shape[3] ** -0.5, attention_mask.window, softcap, sinks)
    queries, keys, values = (_padded(heads[0].transpose(0, 1), size) for heads in (query, key, value))
    output = _attend.get()(queries.unflatten(1, (key_heads, -1)), keys, values, options)
    return output.flatten(1, 2)[None, ..., :value_size].contiguous(), None


def _padded(heads: Tensor, size: int) -> Tensor:
    """Latent attention has values of another size than its keys, and the kernels take one size."""
    return heads if heads.shape[-1] == size else nn.functional.pad(heads, (0, size - heads.shape[-1]))


AttentionInterface.register(_IMPLEMENTATION, _attention)
AttentionMaskInterface.register(_IMPLEMENTATION, _describe_mask)

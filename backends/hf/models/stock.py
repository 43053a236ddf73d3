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

from ..attention import Heads, Step
from ..kernel_check import choose_model_kernel
from ..layout import AttentionOptions
from ..memory import ModelShape
from .decoder import KvCache, short_context, store_keys_and_values
from .plain import pack_linear_layers

_IMPLEMENTATION = "fanshot"
"""The name under which transformers finds the attention function and the mask function of this file."""
ATTENTION_LAYER_TYPES = {"full_attention", "sliding_attention"}
_HARMLESS_ARGUMENTS = {
    "cache_position",
    "dropout",
    "output_attentions",
    "output_router_logits",
    "position_ids",
    "sliding_window",  # The mask says it too, and eager attention goes by the mask.
    "use_cache",
}
"""The arguments of an attention function that can be ignored."""
_PROBE_TOKENS = 3
_ASSUMED_EXPERTS_PER_TOKEN = 8

_Attend = Callable[[Tensor, Tensor, Tensor, AttentionOptions], Tensor]
"""Takes a layer's queries (rows, H, G, D) and its new keys and values (rows, H, D), and returns (rows, H, G, D)."""
_current_attend: ContextVar[_Attend] = ContextVar("attend")
"""How the forward pass in progress attends. It is no argument, since not every model hands those down to attention."""


def has_only_attention(config: Any, model_class: Any) -> bool:
    """Return whether a model declares that tokens meet only in causal attention, through `AttentionInterface`."""
    return bool(model_class.is_backend_compatible()) and layer_types(config) <= ATTENTION_LAYER_TYPES


def layer_types(config: Any) -> set[str]:
    """Return the kinds of layer that a configuration names. Most models with one kind name none."""
    text_config = config.get_text_config()
    types = getattr(text_config, "layer_types", None)
    if not types:
        types = getattr(text_config, "layers_block_type", None) or ()
    return set(types)


class StockDecoder:
    """A `Decoder` that runs transformers' model, which cannot run by itself afterwards.

    Making one raises NotImplementedError if the model does not suit shared-prefix attention.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self.device = model.device
        self.dtype = model.dtype
        self.short_context = short_context(model.config)

        model.set_attn_implementation(_IMPLEMENTATION)
        self.shape = self._trace_shape()
        self.kernel = choose_model_kernel(self.device, self.dtype, self.shape.layers)
        pack_linear_layers(model, self._check_tokens_are_separate)

    def logits(self, tokens: Tensor, step: Step, kv_cache: KvCache, between_layers: Callable[[], None]) -> Tensor:
        layer_caches = iter(kv_cache)

        def attend(queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
            between_layers()
            layer_cache = next(layer_caches)
            store_keys_and_values(layer_cache, step.slots, keys, values)
            return step.attend(queries.contiguous(), layer_cache[0], layer_cache[1], options)

        return self._forward(tokens, step.positions, step.output_rows, attend)

    def _forward(self, tokens: Tensor, positions: Tensor, output_rows: Tensor, attend: _Attend) -> Tensor:
        """Run the model with `attend` as each layer's attention, and return (output rows, vocabulary)."""
        reset_token = _current_attend.set(attend)
        try:
            logits: Tensor = self._model(
                input_ids=tokens[None],
                position_ids=positions[None],
                attention_mask=torch.ones_like(tokens)[None],  # With none, transformers looks for packed sequences.
                use_cache=False,
                logits_to_keep=output_rows,
            ).logits
        finally:
            _current_attend.reset(reset_token)
        return logits[0]

    def _probe(self, attend: _Attend) -> Tensor:
        """Return the logits of a few arbitrary tokens."""
        numbers = torch.arange(_PROBE_TOKENS, device=self.device)
        return self._forward(tokens=numbers, positions=numbers, output_rows=numbers, attend=attend)

    def _check_tokens_are_separate(self) -> None:
        """Check that without attention, one token's NaN reaches no other. That shows a leak whatever the rounding."""

        def spoil_first_token(module: Any, ids: Any, embedded: Tensor) -> Tensor:
            first_token = torch.arange(1, device=self.device)
            return embedded.index_fill(1, first_token, torch.nan)

        with self._model.get_input_embeddings().register_forward_hook(spoil_first_token):
            logits = self._probe(lambda queries, *_: queries)
        if logits[1:].isnan().any():
            raise NotImplementedError("its tokens also meet outside attention")

    def _trace_shape(self) -> ModelShape:
        """Read the model's dimensions off a forward pass, since configurations name them in many ways."""
        layers: list[Heads] = []
        windows: list[int] = []

        def record_layer(queries: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
            layers.append(Heads(*queries.shape[1:]))
            if options.window:
                windows.append(options.window)
            return queries

        logits = self._probe(record_layer)
        if not layers:
            raise NotImplementedError("it does not look up its attention function")
        return ModelShape(
            layers=tuple(layers),
            width=self._model.get_input_embeddings().weight.shape[1],
            inner_width=_inner_width(self._model),
            vocabulary=logits.shape[1],
            value_bytes=self.dtype.itemsize,
            window=max(windows, default=None),
        )


def _inner_width(model: Any) -> int:
    """Return the size of a token's widest activation: a linear layer's output, and a copy for each of its experts."""
    dense_width = 0
    expert_width = 0
    for module in model.get_decoder().modules():
        if isinstance(module, nn.Embedding):
            continue
        for weight in module.parameters(recurse=False):
            if weight.ndim == 2:
                dense_width = max(dense_width, *weight.shape)
            elif weight.ndim == 3:  # A matrix for each expert
                expert_width = max(expert_width, sum(weight.shape[1:]))

    experts_per_token = getattr(model.config.get_text_config(), "num_experts_per_tok", None)
    if not isinstance(experts_per_token, int):
        experts_per_token = _ASSUMED_EXPERTS_PER_TOKEN
    return dense_width + expert_width * experts_per_token


class _CausalMask(NamedTuple):
    """Describes a causal mask, which is never built."""

    window: int | None


def _describe_mask(mask_function: Callable[..., Tensor], local_size: int | None = None, **_: Any) -> _CausalMask | None:
    """Describe a causal mask or a sliding window. Return None for any other pattern, such as attention within chunks.

    transformers calls this where it would build a mask. The pattern is told from a few keys of one distant query.
    """
    span = local_size or 1 << 20
    query_position = torch.tensor(3 * span)
    distances = torch.tensor([-1, 0, 1, span - 1, span])
    is_seen = mask_function(torch.tensor(0), torch.tensor(0), query_position, query_position - distances)

    sees_beyond_span = local_size is None
    if is_seen.tolist() == [False, True, True, True, sees_beyond_span]:
        return _CausalMask(local_size)
    return None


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
    """Attend for one of transformers' layers, which gives the arguments their names. `s_aux` has the sinks.

    The inputs are (1, heads, rows, head size), and the output is (1, rows, heads, head size).
    """
    if not isinstance(attention_mask, _CausalMask) or is_causal is False:
        raise NotImplementedError("its attention is neither causal nor a sliding window")
    for name, argument in others.items():
        if argument is not None and name not in _HARMLESS_ARGUMENTS:
            raise NotImplementedError(f"its attention takes {name}")

    _, key_heads, _, key_size = key.shape
    value_size = value.shape[3]
    sinks = None
    if s_aux is not None:
        sinks = s_aux.view(key_heads, -1)
    options = AttentionOptions(scaling or key_size**-0.5, attention_mask.window, softcap, sinks)

    # Latent attention has values of another size than its keys, and the kernels take one size.
    head_size = max(key_size, value_size)
    queries = _rows_first(query, head_size).unflatten(1, (key_heads, -1))  # (rows, H, G, D)
    keys = _rows_first(key, head_size)  # (rows, H, D)
    values = _rows_first(value, head_size)

    attend = _current_attend.get()
    output = attend(queries, keys, values, options)
    return output.flatten(1, 2)[None, ..., :value_size].contiguous(), None


def _rows_first(heads: Tensor, head_size: int) -> Tensor:
    """Turn (1, heads, rows, any size) into (rows, heads, `head_size`), padding with zeros."""
    heads = heads[0].transpose(0, 1)
    if heads.shape[-1] == head_size:
        return heads
    return nn.functional.pad(heads, (0, head_size - heads.shape[-1]))


AttentionInterface.register(_IMPLEMENTATION, _attention)
AttentionMaskInterface.register(_IMPLEMENTATION, _describe_mask)

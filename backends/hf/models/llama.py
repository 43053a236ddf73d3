"""The forward pass of the Llama family (Llama, Mistral, Qwen2, Qwen3), on weights that transformers loaded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..attention import Step
from ..kernel_check import choose_model_kernel
from ..layout import AttentionOptions
from ..memory import ModelShape
from .decoder import KvCache
from .operators import Operators
from .projections import Projection

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
_FIXED_ROPE_TYPES = ("default", "linear", "llama3", "yarn")
"""The kinds of rotary embedding whose angles do not depend on a sequence's length."""


def is_llama_like(config: Any) -> bool:
    """Return whether `LlamaDecoder` can run a model with this configuration."""
    text_config = config.get_text_config()
    if text_config.model_type not in FAMILIES:
        return False
    rope = text_config.rope_parameters
    return rope["rope_type"] in _FIXED_ROPE_TYPES and rope.get("partial_rotary_factor", 1) == 1


@dataclass(frozen=True)
class _Layer:
    """One decoder layer's parts, in the order in which they run. The norms are transformers' modules."""

    input_norm: Any
    qkv_projection: Projection
    head_norms: tuple[Any, Any] | None
    """The norms of queries and of keys, which Qwen3 has."""
    attention_options: AttentionOptions
    output_projection: Projection
    feed_forward_norm: Any
    gated_projection: Callable[[Tensor], Tensor]
    down_projection: Projection


class LlamaDecoder:
    """A `Decoder` with fused operators. It takes the weights of transformers' model, which cannot run afterwards."""

    short_context: int | None = None

    def __init__(self, model: Any, operators: Operators | None = None) -> None:
        config = model.config.get_text_config()
        self.device = model.device
        self.dtype = model.dtype
        self.shape = ModelShape.of(config, self.dtype)
        self.kernel = choose_model_kernel(self.device, self.dtype, self.shape.layers)

        self._trunk = model.get_decoder()
        self._operators = operators or Operators(self.device, self.dtype)
        self._layers = [self._make_layer(module, config) for module in self._trunk.layers]
        self.head = self._operators.projection(model.lm_head)

    def logits(self, tokens: Tensor, step: Step, kv_cache: KvCache, between_layers: Callable[[], None]) -> Tensor:
        hidden = self.final_states(tokens, step, kv_cache, between_layers)
        if not len(hidden):
            return hidden
        return self.head(hidden)

    def final_states(self, tokens: Tensor, step: Step, kv_cache: KvCache, between_layers: Callable[[], None]) -> Tensor:
        """Run all but the output head, and return the hidden states as (the step's output rows, width)."""
        normalize = self._operators.normalize
        key_heads, group, head_size = self.shape.layers[0]

        hidden = self._trunk.embed_tokens(tokens)  # (rows, width)
        cos, sin = self._trunk.rotary_emb(hidden, step.positions[None])
        angles = (cos[0].contiguous(), sin[0].contiguous())  # Each is (rows, D).

        for layer, layer_cache in zip(self._layers, kv_cache, strict=True):
            between_layers()
            # (rows, H * G + H + H, D): the queries, the keys and the values
            heads = layer.qkv_projection(normalize(layer.input_norm, hidden)).unflatten(1, (-1, head_size))
            self._operators.rotate_and_store(heads, angles, step.slots, layer_cache, layer.head_norms)
            queries = heads[:, : key_heads * group].unflatten(1, (key_heads, group))  # (rows, H, G, D)

            # Once the last layer has stored its keys and values, only the rows that give logits matter.
            if layer is self._layers[-1] and len(step.output_rows) < len(tokens):
                if not len(step.output_rows):
                    return tokens.new_empty(0)
                hidden = hidden[step.output_rows]
                queries = queries[step.output_rows]
                step = step.outputs_only()

            attended = step.attend(queries, layer_cache[0], layer_cache[1], layer.attention_options)  # (rows, H, G, D)
            hidden = layer.output_projection.plus(attended.flatten(1), hidden)

            normalized = normalize(layer.feed_forward_norm, hidden)
            hidden = layer.down_projection.plus(layer.gated_projection(normalized), hidden)
        return normalize(self._trunk.norm, hidden)

    @torch.no_grad()
    def _make_layer(self, module: Any, config: Any) -> _Layer:
        attention = module.self_attn
        if config.model_type == "mistral":  # All its layers have one window, while each of Qwen's has its own or none.
            window = config.sliding_window
        else:
            window = getattr(attention, "sliding_window", None)

        head_norms = None
        if hasattr(attention, "q_norm"):
            head_norms = (attention.q_norm, attention.k_norm)

        operators = self._operators
        return _Layer(
            input_norm=module.input_layernorm,
            qkv_projection=operators.projection(attention.q_proj, attention.k_proj, attention.v_proj),
            head_norms=head_norms,
            attention_options=AttentionOptions(attention.scaling, window),
            output_projection=operators.projection(attention.o_proj),
            feed_forward_norm=module.post_attention_layernorm,
            gated_projection=operators.gated_projection(module.mlp, silu=config.hidden_act == "silu"),
            down_projection=operators.projection(module.mlp.down_proj),
        )

"""The forward pass of the Llama family (Llama, Mistral, Qwen2, Qwen3), on weights that transformers loaded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..attention import Step, choose_kernels
from ..layout import AttentionOptions
from ..memory import ModelShape
from .decoder import KvCache
from .operators import Operators, Projection

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
_FIXED_ROTATIONS = ("default", "linear", "llama3", "yarn")


def is_llama_like(config: Any) -> bool:
    text = config.get_text_config()
    if text.model_type not in FAMILIES:
        return False
    rope = text.rope_parameters
    return rope["rope_type"] in _FIXED_ROTATIONS and rope.get("partial_rotary_factor", 1) == 1


@dataclass(frozen=True)
class _Layer:
    modules: Any
    attention: AttentionOptions
    queries_keys_values: Projection
    head_norms: tuple[Any, Any] | None
    output: Projection
    gated: Callable[[Tensor], Tensor]
    down: Projection


class LlamaDecoder:
    short_context: int | None = None

    def __init__(self, model: Any, operators: Operators | None = None) -> None:
        """The model is unfit for its own forward pass afterwards."""
        config, self.device, self.dtype = model.config.get_text_config(), model.device, model.dtype
        self.shape = ModelShape.of(config, self.dtype)
        self.kernel = choose_kernels(self.device, self.dtype, self.shape.layers)
        self._trunk, self._operators = model.get_decoder(), operators or Operators(self.device, self.dtype)
        self._layers = [self._layer(modules, config) for modules in self._trunk.layers]
        self.head = self._operators.projection(model.lm_head)

    def logits(self, tokens: Tensor, step: Step, kv_cache: KvCache, between_layers: Callable[[], None]) -> Tensor:
        hidden = self.final_states(tokens, step, kv_cache, between_layers)
        return self.head(hidden) if len(hidden) else hidden

    def final_states(self, tokens: Tensor, step: Step, kv_cache: KvCache, between_layers: Callable[[], None]) -> Tensor:
        """Of the step's output rows."""
        normalize, hidden = self._operators.normalize, self._trunk.embed_tokens(tokens)
        key_heads, group, size = self.shape.layers[0]
        cos, sin = (table[0].contiguous() for table in self._trunk.rotary_emb(hidden, step.positions[None]))
        for layer, cached in zip(self._layers, kv_cache, strict=True):
            between_layers()
            heads = layer.queries_keys_values(normalize(layer.modules.input_layernorm, hidden)).unflatten(1, (-1, size))
            self._operators.rotate_and_store(heads, (cos, sin), step.slots, cached, layer.head_norms)
            queries = heads[:, : key_heads * group].unflatten(1, (key_heads, group))
            if layer is self._layers[-1] and len(rows := step.output_rows) < len(tokens):  # Nothing reads the others.
                if not len(rows):
                    return tokens.new_empty(0)
                hidden, queries, step = hidden[rows], queries[rows], step.outputs_only()
            attended = step.attend(queries, cached[0], cached[1], layer.attention)
            hidden = layer.output.plus(attended.flatten(1), hidden)
            inputs = normalize(layer.modules.post_attention_layernorm, hidden)
            hidden = layer.down.plus(layer.gated(inputs), hidden)
        return normalize(self._trunk.norm, hidden)

    @torch.no_grad()
    def _layer(self, modules: Any, config: Any) -> _Layer:
        attention, mlp, project = modules.self_attn, modules.mlp, self._operators.projection
        # Qwen's layers each have a window or none, and Mistral's all have the configuration's.
        window = config.sliding_window if config.model_type == "mistral" else getattr(attention, "sliding_window", None)
        return _Layer(
            modules,
            AttentionOptions(attention.scaling, window),
            project(attention.q_proj, attention.k_proj, attention.v_proj),
            (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else None,
            project(attention.o_proj),
            self._operators.gated(mlp, silu=config.hidden_act == "silu"),
            project(mlp.down_proj),
        )

"""The forward pass of the Llama family (Llama, Mistral, Qwen2, Qwen3), on weights that transformers loaded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..attention import Step
from ..memory import ModelShape
from .operators import Operators, Projection

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
_FIXED_ROTATIONS = ("default", "linear", "llama3", "yarn")


def unsupported_reason(config: Any) -> str | None:
    """Why `LlamaDecoder` cannot run this model, or None if it can."""
    if config.model_type not in _FAMILIES:
        return f"shared-prefix attention covers {', '.join(_FAMILIES)} models, and this is {config.model_type}"
    if (rotation := config.rope_parameters["rope_type"]) not in _FIXED_ROTATIONS:
        return f"its {rotation} rotary scaling makes a prefix's keys depend on the whole prompt's length"
    if config.rope_parameters.get("partial_rotary_factor", 1) != 1:
        return "it rotates only a part of each head"
    return None


@dataclass(frozen=True)
class _Layer:
    modules: Any
    window: int | None
    queries_keys_values: Projection
    output: Projection
    gated: Callable[[Tensor], Tensor]
    down: Projection


class LlamaDecoder:
    def __init__(self, model: Any, *, owns_weights: bool) -> None:
        """If it `owns_weights`, the model may be unfit for its own forward pass afterwards."""
        self.device, self.dtype, self.shape = model.device, model.dtype, ModelShape.of(model.config, model.dtype)
        self._trunk = model.model
        self._operators = Operators(self.device, self.dtype, owns_weights=owns_weights)
        self._layers = [self._layer(modules, model.config) for modules in self._trunk.layers]
        self.head = self._operators.projection(model.lm_head)

    def __call__(self, tokens: Tensor, step: Step, kv_cache: Tensor, between_layers: Callable[[], None]) -> Tensor:
        """The final state of each chunk's last token. `kv_cache` is (layers, 2, key heads, slots, head size)."""
        normalize, hidden = self._operators.normalize, self._trunk.embed_tokens(tokens)
        cos, sin = (table[0].contiguous() for table in self._trunk.rotary_emb(hidden, step.positions[None]))
        for layer, (keys, values) in zip(self._layers, kv_cache, strict=True):
            between_layers()
            queries, new_keys, new_values = self._heads(
                layer, normalize(layer.modules.input_layernorm, hidden), cos, sin
            )
            # Stored before anything is read, so a prefix and the sequences that share it can be in one step.
            keys.index_copy_(1, step.slots, new_keys.transpose(0, 1))
            values.index_copy_(1, step.slots, new_values.transpose(0, 1))
            if layer is self._layers[-1] and (last := step.last_tokens_only()):  # Nothing reads the other rows' output.
                rows, step = last
                hidden, queries = hidden[rows], queries[rows]
            attended = step.attend(queries, keys, values, layer.modules.self_attn.scaling, layer.window)
            hidden = layer.output.plus(attended.flatten(1), hidden)
            inputs = normalize(layer.modules.post_attention_layernorm, hidden)
            hidden = layer.down.plus(layer.gated(inputs), hidden)
        return normalize(self._trunk.norm, hidden)

    def _heads(self, layer: _Layer, inputs: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shape, attention = self.shape, layer.modules.self_attn
        heads = layer.queries_keys_values(inputs).unflatten(1, (-1, shape.head_size))
        queries, keys, values = heads.split([shape.key_heads * shape.group, shape.key_heads, shape.key_heads], dim=1)
        if hasattr(attention, "q_norm"):
            queries.copy_(self._operators.normalize(attention.q_norm, queries))
            keys.copy_(self._operators.normalize(attention.k_norm, keys))
        self._operators.rotate(heads[:, : -shape.key_heads], cos, sin)
        return queries.unflatten(1, (shape.key_heads, shape.group)), keys, values

    @torch.no_grad()
    def _layer(self, modules: Any, config: Any) -> _Layer:
        attention, mlp, project = modules.self_attn, modules.mlp, self._operators.projection
        # Qwen's layers each have a window or none, and Mistral's all have the configuration's.
        window = config.sliding_window if config.model_type == "mistral" else getattr(attention, "sliding_window", None)
        return _Layer(
            modules,
            window,
            project(attention.q_proj, attention.k_proj, attention.v_proj),
            project(attention.o_proj),
            self._operators.gated(mlp, silu=config.hidden_act == "silu"),
            project(mlp.down_proj),
        )

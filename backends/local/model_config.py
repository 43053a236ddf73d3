"""What a model's config.json says about its dtype, its context and its quantization."""

from typing import Any

import torch
from transformers import AutoConfig

from .checkpoint import Checkpoint

INT8 = "int8"
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16, INT8: torch.bfloat16}
"""For each name, the type in which the model is loaded, and which its hidden states and its KV cache have."""
_CONTEXT_SETTINGS = ("max_position_embeddings", "max_seq_len", "seq_length", "max_sequence_length", "model_max_length")
"""The names under which model families give their context length."""
_FIRST_GPU_WITH_BFLOAT16 = (8, 0)
"""A CUDA compute capability."""


def read_config(checkpoint: Checkpoint) -> Any:
    """Return transformers' configuration of the model. No code that comes with the model is run."""
    return checkpoint.read("configuration", AutoConfig.from_pretrained, trust_remote_code=False)


def saved_dtype(config: Any) -> Any:
    """Return the dtype in which the weights are stored, or None if the configuration does not say."""
    return config.dtype or config.get_text_config().dtype


def default_dtype(config: Any, *, on_gpu: bool) -> str:
    """Return the name of the dtype that `auto` picks on this machine."""
    if not on_gpu:
        if saved_dtype(config) == torch.bfloat16 and cpu_has_bfloat16():
            return "bfloat16"
        return "float32"

    is_old_gpu = torch.cuda.get_device_capability() < _FIRST_GPU_WITH_BFLOAT16
    if is_old_gpu or config.dtype == torch.float16:
        return "float16"
    return "bfloat16"


def cpu_has_bfloat16() -> bool:
    """Return whether the CPU multiplies bfloat16 natively. Others widen it, which saves memory but no time."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def quantization_of(config: Any) -> dict[str, Any] | None:
    """Return how the checkpoint's weights are quantized, or None if they are not."""
    quantization: dict[str, Any] | None = getattr(config, "quantization_config", None)
    return quantization or getattr(config.get_text_config(), "quantization_config", None)


def longest_context(config: Any) -> int | None:
    """Return the model's context in tokens, as far as YaRN stretches it. It is None if the model states no limit."""
    text_config = config.get_text_config()
    stated_tokens = _stated_context(text_config)
    if stated_tokens is None:
        return None

    rope = getattr(text_config, "rope_parameters", None) or {}
    rope_type = rope.get("rope_type", rope.get("type"))
    if rope_type != "yarn" or not rope.get("factor"):
        return stated_tokens

    original_tokens = rope.get("original_max_position_embeddings", stated_tokens)
    return max(stated_tokens, int(rope["factor"] * original_tokens))


def _stated_context(text_config: Any) -> int | None:
    for name in _CONTEXT_SETTINGS:
        tokens: int | None = getattr(text_config, name, None)
        if tokens:
            return tokens
    return None

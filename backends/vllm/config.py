"""A model's configuration as vLLM will see it, read without starting vLLM or running the model's code."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from transformers import CONFIG_MAPPING, PreTrainedConfig

from ..local.checkpoint import Checkpoint
from ..local.model_config import longest_context, read_config

_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")


def read_with_overrides(checkpoint: Checkpoint, overrides: Mapping[str, Any]) -> Any:
    """Return the configuration with the user's `hf_overrides` applied.

    A model type that transformers lacks is read as plain settings, and left for vLLM to judge.
    """
    settings = checkpoint.read_json("config.json")
    if settings.get("model_type") in CONFIG_MAPPING:
        config = read_config(checkpoint)
    else:
        config = _plain_config(settings)
    _override(config, deepcopy(overrides))
    return config


def with_yarn_length(config: Any, overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the user's `hf_overrides` with the length that YaRN reaches, which vLLM expects to find written out."""
    text_config = config.get_text_config()
    longest = longest_context(config)
    stated = getattr(text_config, "max_position_embeddings", longest)
    if stated == longest:
        return overrides

    # Without its original length, YaRN would stretch the new one.
    rope = {"original_max_position_embeddings": stated, **text_config.rope_parameters}
    length_settings = {"max_position_embeddings": longest, "rope_parameters": rope}

    extended = dict(overrides)
    if text_config is config:
        extended.pop("rope_scaling", None)  # It is the older name of `rope_parameters`.
        return extended | length_settings
    extended["text_config"] = {**overrides.get("text_config", {}), **length_settings}
    return extended


def engine_length(config: Any, context_limit: int | None) -> int | None:
    """Return the `max_model_len` to give vLLM.

    vLLM picks LongRoPE's factors for all prompts by this length. So that a user's lower limit does not change them,
    the length stays above the model's short context.
    """
    text_config = config.get_text_config()
    rope = getattr(text_config, "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope" or not context_limit:
        return context_limit

    short_context = rope.get("original_max_position_embeddings") or text_config.original_max_position_embeddings
    just_above_short = min(short_context + 1, longest_context(config) or short_context)
    return int(max(context_limit, just_above_short))


def has_experts(config: Any) -> bool:
    """Return whether the model is a mixture of experts."""
    text_config = config.get_text_config()
    return any(getattr(text_config, name, None) for name in _EXPERT_COUNTS)


def _plain_config(settings: Mapping[str, Any]) -> Any:
    """Return a configuration of no particular model type, which has these settings as its attributes."""
    config = PreTrainedConfig(dtype=settings.get("dtype") or settings.get("torch_dtype"))
    for name, value in settings.items():
        if name in ("dtype", "torch_dtype"):
            continue
        if name == "text_config":
            value = _plain_config(value)
        if name == "rope_scaling" and value:
            name = "rope_parameters"
        vars(config)[name] = value
    return config


def _override(config: Any, overrides: Mapping[str, Any], *, is_nested: bool = False) -> None:
    """Apply `hf_overrides` as vLLM does. An object replaces the model's, but in a nested config it updates it."""
    for name, value in overrides.items():
        present = getattr(config, name, None)
        if isinstance(value, dict) and isinstance(present, PreTrainedConfig):
            _override(present, value, is_nested=True)
        elif is_nested and isinstance(value, dict) and isinstance(present, dict):
            present.update(value)
        else:
            setattr(config, name, value)

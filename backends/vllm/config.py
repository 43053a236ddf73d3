"""A model's configuration as vLLM will see it, read without starting vLLM or running the model's code."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from transformers import CONFIG_MAPPING, PreTrainedConfig

from ..local.backend import longest_context, read_config
from ..local.checkpoint import Checkpoint


def read_with_overrides(checkpoint: Checkpoint, overrides: Mapping[str, Any]) -> Any:
    """A model type that transformers lacks is read as plain settings, and left for vLLM to judge."""
    settings = checkpoint.read_json("config.json")
    config = read_config(checkpoint) if settings.get("model_type") in CONFIG_MAPPING else _plain_config(settings)
    _override(config, deepcopy(overrides))
    return config


def length_overrides(config: Any, overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """The user's overrides, and the length that YaRN reaches, which vLLM expects to find written out."""
    text, longest = config.get_text_config(), longest_context(config)
    if getattr(text, "max_position_embeddings", longest) == longest:
        return overrides
    rope = text.rope_parameters
    # Without its original length, YaRN would stretch the new one.
    rope = {"original_max_position_embeddings": text.max_position_embeddings, **rope}
    stated = {"max_position_embeddings": longest, "rope_parameters": rope}
    if text is config:
        return {name: value for name, value in overrides.items() if name != "rope_scaling"} | stated
    return {**overrides, "text_config": {**overrides.get("text_config", {}), **stated}}


def _plain_config(settings: Mapping[str, Any]) -> Any:
    config = PreTrainedConfig(dtype=settings.get("dtype") or settings.get("torch_dtype"))
    for name, value in settings.items():
        if name not in ("dtype", "torch_dtype"):
            value = _plain_config(value) if name == "text_config" else value
            vars(config)["rope_parameters" if name == "rope_scaling" and value else name] = value
    return config


def _override(config: Any, overrides: Mapping[str, Any], *, is_nested: bool = False) -> None:
    """As vLLM applies `hf_overrides`: an object replaces the model's, but within a part it updates it."""
    for name, value in overrides.items():
        present = getattr(config, name, None)
        if isinstance(value, dict) and isinstance(present, PreTrainedConfig):
            _override(present, value, is_nested=True)
        elif is_nested and isinstance(value, dict) and isinstance(present, dict):
            present.update(value)
        else:
            setattr(config, name, value)

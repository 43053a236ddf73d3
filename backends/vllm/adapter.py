"""Check a LoRA adapter before vLLM gets it, since vLLM silently ignores the parts that it has no place for."""

import re
from collections import defaultdict
from typing import Any

import torch
from transformers import MODEL_MAPPING, AutoModel
from transformers.modeling_utils import load_state_dict

from ...engine.errors import UsageError
from ..local.sources import Adapter

_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
"""The values that vLLM takes for `max_lora_rank`."""
_UNSUPPORTED_SETTINGS = ("modules_to_save", "target_parameters", "trainable_token_indices")
_MODULE_IN_A_LAYER = re.compile(r"\.(\d+\..+?)(?:\.lora_A)?\.weight$")
"""Finds a module's path from its layer's number on. What comes before differs among versions of transformers."""
Shape = tuple[int, ...]
"""A matrix's sizes in ascending order, since some models store a matrix transposed."""


def adapter_arguments(adapter: Adapter) -> dict[str, Any]:
    """Return the engine arguments for this adapter, or raise UsageError if vLLM would leave out a part of it."""
    config = adapter.config
    unsupported = [name for name in _UNSUPPORTED_SETTINGS if config.get(name)]
    unsupported += re.findall("embed_tokens|lm_head", str(config.get("target_modules")))

    ranks_by_module = config.get("rank_pattern") or {}
    rank = max([config.get("r") or 1, *ranks_by_module.values()])
    sufficient_ranks = [allowed for allowed in _LORA_RANKS if allowed >= rank]
    if not sufficient_ranks:
        unsupported.append(f"the rank {rank}")

    if unsupported:
        raise UsageError(
            f"vllm: cannot apply the adapter {adapter.checkpoint.location}, which has {unsupported[0]}; "
            "use hf:, or merge it with peft's merge_and_unload."
        )
    return {"enable_lora": True, "max_lora_rank": sufficient_ranks[0]}


def require_fit(adapter: Adapter, config: Any) -> None:
    """Raise UsageError unless the adapter's weights fit the model. vLLM would pad a smaller model's with zeros."""
    file = adapter.download()
    try:
        weights = load_state_dict(str(file), map_location="meta")
    except Exception as error:
        raise adapter.loading_error(error) from error

    replaced = sorted(name for name in weights if ".lora_" not in name)  # Embeddings with added tokens are such.
    if replaced:
        raise UsageError(
            f"vllm: cannot apply the adapter {adapter.checkpoint.location}, which replaces {replaced[0]}; "
            "merge it with peft's merge_and_unload."
        )
    if type(config) not in MODEL_MAPPING:  # Only vLLM knows this model type, so its shapes cannot be checked.
        return

    model_shapes = _model_shapes(config)
    for module, shape in _adapter_shapes(weights).items():
        expected = model_shapes.get(module)
        if expected is None and ".experts." not in module:  # transformers has a layer's experts as one tensor.
            raise adapter.mismatch_error(f"only the adapter has layer {module}")
        if expected is not None and shape not in expected:
            raise adapter.mismatch_error(f"its layer {module} has the shape {shape}, not {expected[0]}")


def _model_shapes(config: Any) -> dict[str, list[Shape]]:
    """Return the shapes of the model's weights by module. A path occurs more than once if there are several towers."""
    with torch.device("meta"):
        model = AutoModel.from_config(config)

    shapes = defaultdict(list)
    for name, weight in model.named_parameters():
        module = _MODULE_IN_A_LAYER.search(name)
        if module:
            shapes[module[1]].append(tuple(sorted(weight.shape)))
    return shapes


def _adapter_shapes(weights: dict[str, Any]) -> dict[str, Shape]:
    """Return the shape of the matrix that the adapter adds to each module."""
    shapes = {}
    for name, down_projection in weights.items():
        module = _MODULE_IN_A_LAYER.search(name)
        if ".lora_A." in name and module:
            up_projection = weights.get(name.replace(".lora_A.", ".lora_B."), ())
            shapes[module[1]] = tuple(sorted([down_projection.shape[-1], len(up_projection)]))
    return shapes

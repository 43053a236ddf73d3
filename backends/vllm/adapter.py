"""A LoRA adapter on vLLM, which passes over in silence the parts that it has no place for."""

import re
from collections import defaultdict
from typing import Any

import torch
from transformers import MODEL_MAPPING, AutoModel
from transformers.modeling_utils import load_state_dict

from ...engine.errors import UsageError
from ..local.sources import Adapter

_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_UNAPPLIED_LORA_SETTINGS = ("modules_to_save", "target_parameters", "trainable_token_indices")
_IN_A_LAYER = re.compile(r"\.(\d+\..+?)(?:\.lora_A)?\.weight$")
"""A module's path from its layer's number on. What comes before differs among versions of transformers."""


def adapter_arguments(adapter: Adapter) -> dict[str, Any]:
    """An adapter of which vLLM would leave out a part is refused."""
    config = adapter.config
    unapplied = [name for name in _UNAPPLIED_LORA_SETTINGS if config.get(name)]
    unapplied += re.findall("embed_tokens|lm_head", str(config.get("target_modules")))
    rank = max([config.get("r") or 1, *(config.get("rank_pattern") or {}).values()])
    if unapplied or rank > _LORA_RANKS[-1]:
        raise UsageError(
            f"vllm: cannot apply the adapter {adapter.checkpoint.location}, which has "
            f"{unapplied[0] if unapplied else f'the rank {rank}'}; use hf:, or merge it with peft's merge_and_unload."
        )
    return {"enable_lora": True, "max_lora_rank": next(size for size in _LORA_RANKS if size >= rank)}


def require_fit(adapter: Adapter, config: Any) -> None:
    """vLLM would pad a smaller model's adapter with zeros. A model type that only it knows cannot be checked."""
    file = adapter.download()
    try:
        saved = load_state_dict(str(file), map_location="meta")
    except Exception as error:
        raise adapter.unreadable(error) from error
    if whole := sorted(name for name in saved if ".lora_" not in name):  # Such as embeddings with added tokens
        raise UsageError(
            f"vllm: cannot apply the adapter {adapter.checkpoint.location}, which replaces {whole[0]}; "
            "merge it with peft's merge_and_unload."
        )
    if type(config) not in MODEL_MAPPING:
        return
    with torch.device("meta"):
        model = AutoModel.from_config(config)
    expected = defaultdict[str, list[list[int]]](list)
    for name, weight in model.named_parameters():
        if found := _IN_A_LAYER.search(name):
            expected[found[1]].append(sorted(weight.shape))  # Some models store a matrix transposed.
    shapes = {
        found[1]: sorted([down.shape[-1], len(saved.get(name.replace(".lora_A.", ".lora_B."), ()))])
        for name, down in saved.items()
        if ".lora_A." in name and (found := _IN_A_LAYER.search(name))
    }
    for module, shape in shapes.items():
        if module not in expected and ".experts." not in module:  # transformers has a layer's experts as one tensor.
            raise adapter.misfit(f"only the adapter has layer {module}")
        if module in expected and shape not in expected[module]:
            raise adapter.misfit(f"its layer {module} has the shape {tuple(shape)}, not {tuple(expected[module][0])}")

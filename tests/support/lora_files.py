"""LoRA adapters for vLLM's tests, made by peft's file format and formula, since peft is not in that environment."""

import json
import shutil

import torch
from safetensors.torch import load_file, save_file

_ALPHA = 6
_MODULES = ["q_proj", "down_proj"]


def save_lora(base, folder, rank=12):
    """Save a random adapter for the model in `base`, and the merged model. Return those two folders."""
    torch.manual_seed(0)
    weights = load_file(base / "model.safetensors")
    lora = {}
    for name, weight in weights.items():
        module = name.removesuffix(".weight")
        if module.endswith(tuple(_MODULES)):
            down = 0.2 * torch.randn(rank, weight.shape[1])
            up = 0.2 * torch.randn(len(weight), rank)
            lora[f"base_model.model.{module}.lora_A.weight"] = down
            lora[f"base_model.model.{module}.lora_B.weight"] = up
            weight += _ALPHA / rank * up @ down

    adapter = folder / "adapter"
    adapter.mkdir()
    save_file(lora, adapter / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": _ALPHA, "target_modules": _MODULES}
    (adapter / "adapter_config.json").write_text(json.dumps(settings | {"base_model_name_or_path": str(base)}))

    merged = shutil.copytree(base, folder / "merged")
    save_file(weights, merged / "model.safetensors")
    return adapter, merged

"""The dtypes that a local model can run in, and the one that `auto` picks."""

from typing import Any

import torch

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def cpu_has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 natively. Others widen it to float32, which saves memory but no time."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def default_dtype(config: Any, on_gpu: bool) -> str:
    if not on_gpu:
        saved = config.dtype or config.get_text_config().dtype
        return "bfloat16" if saved == torch.bfloat16 and cpu_has_bfloat16() else "float32"
    old_gpu = torch.cuda.get_device_capability() < (8, 0)
    return "float16" if old_gpu or config.dtype == torch.float16 else "bfloat16"

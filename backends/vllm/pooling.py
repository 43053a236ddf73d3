"""The engine arguments with which vLLM pools as a sentence-transformers folder says, or else a refusal."""

from typing import Any

from ...engine import UsageError
from ..local.sentence_folder import SentenceFolder

_POOLING_TYPES: dict[tuple[str, ...], str] = {("mean",): "MEAN", ("cls",): "CLS", ("lasttoken",): "LAST"}


def pooling_arguments(folder: SentenceFolder, unpooled_tokens: int) -> dict[str, Any]:
    """vLLM reads these files too, but passes over in silence whatever it does not know."""
    from vllm.config import PoolerConfig

    lacking = [f"a {layer.kind} module" for layer in folder.layers if layer.kind != "Normalize"]
    if folder.pooling_modes not in _POOLING_TYPES:
        lacking.append(f"the pooling mode {' and '.join(folder.pooling_modes)}")
    if unpooled_tokens and folder.pooling_modes != ("lasttoken",):
        lacking.append("include_prompt=false")
    if lacking:
        raise UsageError(f"{folder.checkpoint.location} makes its embeddings with {lacking[0]}; run it on hf:.")
    normalizes = bool(folder.layers)
    pooler = PoolerConfig(seq_pooling_type=_POOLING_TYPES[folder.pooling_modes], use_activation=normalizes)
    return {"runner": "pooling", "pooler_config": pooler}

"""How a model is laid over a node's GPUs: the fewest that hold it in each replica, and replicas over the rest."""

from typing import Any, NamedTuple, Self

from ...engine.wording import counted

_WORKSPACE_BYTES = 4 << 30
"""What a GPU needs beside weights and KV cache: activations, CUDA graphs and communication buffers."""


class Parallelism(NamedTuple):
    tensor: int = 1
    pipeline: int = 1
    data: int = 1

    @property
    def gpus(self) -> int:
        return self.tensor * self.pipeline * self.data

    def __str__(self) -> str:
        return (
            f"{counted(self.data, 'replica')} of {counted(self.tensor * self.pipeline, 'GPU')} "
            f"(tensor {self.tensor}, pipeline {self.pipeline}, data {self.data})"
        )


class ModelSize(NamedTuple):
    bytes: int
    """The weights, and the least KV cache that is worth running with."""
    query_heads: int
    key_heads: int

    @classmethod
    def of(cls, config: Any, weights_bytes: int, cache_tokens: int, value_bytes: int) -> Self:
        def size(*names: str) -> int:
            return next((value for name in names if isinstance(value := getattr(config, name, None), int)), 0)

        query_heads = size("num_attention_heads") or 1
        key_heads = size("num_key_value_heads", "multi_query_group_num") or query_heads
        head_size = size("head_dim") or size("hidden_size") // query_heads
        token_values = 2 * key_heads * head_size
        if latent := size("kv_lora_rank"):
            token_values = latent + size("qk_rope_head_dim")
        kinds = getattr(config, "layer_types", None)  # Windows and recurrent layers keep little.
        layers = sum(kind in ("full_attention", "attention") for kind in kinds or ()) or size("num_hidden_layers")
        return cls(weights_bytes + cache_tokens * layers * token_values * value_bytes, query_heads, key_heads)

    def splits_over(self, gpus: int) -> bool:
        """Whether tensor parallelism can. Powers of two also divide the other dimensions and quantization's blocks."""
        shares_keys = self.key_heads % gpus == 0 or gpus % self.key_heads == 0
        return gpus.bit_count() == 1 and self.query_heads % gpus == 0 and shares_keys


def fewest_gpus(model: ModelSize, gpu_bytes: int) -> int:
    """`gpu_bytes` is what vLLM may use of each."""
    return max(1, -(-model.bytes // max(gpu_bytes - _WORKSPACE_BYTES, gpu_bytes // 2)))


def choose_parallelism(
    model: ModelSize,
    gpus: int,
    gpu_bytes: int,
    *,
    tensor: int | None = None,
    pipeline: int | None = None,
    data: int | None = None,
) -> Parallelism:
    """The sizes that are given hold. A model that seems too large for all the GPUs gets them all, and vLLM judges."""
    if tensor or pipeline:
        tensor, pipeline = tensor or 1, pipeline or 1
        return Parallelism(tensor, pipeline, data or max(1, gpus // (tensor * pipeline)))
    fewest = fewest_gpus(model, gpu_bytes)
    if data:  # A replica need not be larger just because GPUs are left over.
        each = max(1, min(1 << (fewest - 1).bit_length(), gpus // data))
    else:
        data = max(1, gpus // fewest)
        each = gpus // data
    tensor = max(size for size in range(1, each + 1) if each % size == 0 and model.splits_over(size))
    return Parallelism(tensor, each // tensor, data)

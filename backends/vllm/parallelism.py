"""Lay a model over a node's GPUs: each replica gets the fewest that hold it, and further replicas fill the rest."""

import math
from typing import Any, NamedTuple, Self

from ...engine.wording import counted

FULL_ATTENTION_LAYERS = {"full_attention", "attention"}
"""The `layer_types` that keep keys and values for every token. Windowed and recurrent layers keep little."""
_WORKSPACE_BYTES = 4 << 30
"""What a GPU needs beside weights and KV cache: activations, CUDA graphs and communication buffers."""


class Parallelism(NamedTuple):
    """vLLM's three parallel sizes. A replica takes `tensor * pipeline` GPUs, and there are `data` replicas."""

    tensor: int = 1
    pipeline: int = 1
    data: int = 1

    @property
    def gpus(self) -> int:
        return self.tensor * self.pipeline * self.data

    def __str__(self) -> str:
        replicas = counted(self.data, "replica")
        gpus_each = counted(self.tensor * self.pipeline, "GPU")
        return f"{replicas} of {gpus_each} (tensor {self.tensor}, pipeline {self.pipeline}, data {self.data})"


class ModelSize(NamedTuple):
    """What decides how many GPUs a replica needs, and how it can be split among them."""

    bytes: int
    """The weights, and the least KV cache that is worth running with."""
    query_heads: int
    key_heads: int

    @classmethod
    def of(cls, config: Any, weights_bytes: int, cache_tokens: int, value_bytes: int) -> Self:
        """Estimate a model's size.

        Args:
            config: transformers' configuration of its text model.
            weights_bytes: The size of its weights in memory.
            cache_tokens: How many tokens the KV cache must hold.
            value_bytes: The size of one number in the KV cache.
        """
        query_heads = _first_number(config, "num_attention_heads") or 1
        key_heads = _first_number(config, "num_key_value_heads", "multi_query_group_num") or query_heads
        values_per_token = _attention_layers(config) * _values_per_layer(config, query_heads, key_heads)
        cache_bytes = cache_tokens * values_per_token * value_bytes
        return cls(weights_bytes + cache_bytes, query_heads, key_heads)

    def splits_over(self, gpus: int) -> bool:
        """Return whether tensor parallelism can split the model over this many GPUs.

        Only powers of two count, since they also divide the other dimensions and quantization's blocks.
        """
        is_power_of_two = gpus.bit_count() == 1
        splits_queries = self.query_heads % gpus == 0
        splits_or_copies_keys = self.key_heads % gpus == 0 or gpus % self.key_heads == 0
        return is_power_of_two and splits_queries and splits_or_copies_keys


def choose_parallelism(
    model: ModelSize,
    gpus: int,
    gpu_bytes: int,
    *,
    tensor: int | None = None,
    pipeline: int | None = None,
    data: int | None = None,
) -> Parallelism:
    """Choose the parallel sizes that the user did not give.

    A model that seems too large for all the GPUs gets them all, and vLLM judges whether it fits.

    Args:
        model: The model's size.
        gpus: How many GPUs there are.
        gpu_bytes: How much of each GPU's memory vLLM may use.
        tensor: The user's tensor-parallel size.
        pipeline: The user's pipeline-parallel size.
        data: The user's number of replicas.
    """
    if tensor or pipeline:
        replica = Parallelism(tensor or 1, pipeline or 1)
        replicas_that_fit = max(1, gpus // replica.gpus)
        return replica._replace(data=data or replicas_that_fit)

    needed_gpus = _fewest_gpus(model, gpu_bytes)
    if data:  # A replica need not be larger just because GPUs are left over.
        next_power_of_two = 1 << (needed_gpus - 1).bit_length()
        gpus_each = max(1, min(next_power_of_two, gpus // data))
    else:
        data = max(1, gpus // needed_gpus)
        gpus_each = gpus // data

    divisors = [size for size in range(1, gpus_each + 1) if gpus_each % size == 0]
    tensor = max(size for size in divisors if model.splits_over(size))
    return Parallelism(tensor, gpus_each // tensor, data)


def _fewest_gpus(model: ModelSize, gpu_bytes: int) -> int:
    free_bytes = max(gpu_bytes - _WORKSPACE_BYTES, gpu_bytes // 2)
    return max(1, math.ceil(model.bytes / free_bytes))


def _values_per_layer(config: Any, query_heads: int, key_heads: int) -> int:
    """Return how many numbers one attention layer keeps for a token."""
    latent_size = _first_number(config, "kv_lora_rank")
    if latent_size:  # Latent attention, as in DeepSeek's models, keeps one compressed vector.
        return latent_size + _first_number(config, "qk_rope_head_dim")

    head_size = _first_number(config, "head_dim")
    if not head_size:
        head_size = _first_number(config, "hidden_size") // query_heads
    return 2 * key_heads * head_size


def _attention_layers(config: Any) -> int:
    layer_types = getattr(config, "layer_types", None) or ()
    full_layers = [kind for kind in layer_types if kind in FULL_ATTENTION_LAYERS]
    return len(full_layers) or _first_number(config, "num_hidden_layers")


def _first_number(config: Any, *names: str) -> int:
    """Return the first of these settings that is a whole number, or 0."""
    for name in names:
        value = getattr(config, name, None)
        if isinstance(value, int):
            return value
    return 0

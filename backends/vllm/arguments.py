"""vLLM's engine arguments: those that fanshot refuses, those that change no answer, and those for an embedder."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ...engine.errors import UsageError, unknown
from ..local.sentence_tokenizer import SentenceTokenizer

_RESERVED = {
    "model": "--model",
    "revision": "--revision",
    "dtype": "--dtype",
    "max_model_len": "--max-model-len",
    "tokenizer": "--tokenizer",
    "tokenizer_revision": "--tokenizer",
    "hf_token": "the HF_TOKEN variable, which is never stored",
    "logprobs_mode": "the default, on which the scores of choices rest",
    "enable_lora": "--adapter",
    "lora_modules": "--adapter",
    "default_mm_loras": "--adapter",
}
"""The arguments that fanshot sets itself, each with what the user can use in its place."""
_COUNTS = ("max_num_seqs", "tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
TUNING = {
    # Compilation and kernels
    "attention_backend", "compilation_config", "cudagraph_capture_sizes", "disable_custom_all_reduce", "enforce_eager",
    "enable_flashinfer_autotune", "max_cudagraph_capture_size", "optimization_level", "performance_mode",
    # Placement
    "all2all_backend", "data_parallel_address", "data_parallel_backend", "data_parallel_rpc_port", "data_parallel_size",
    "data_parallel_size_local", "decode_context_parallel_size", "device_ids", "distributed_executor_backend",
    "distributed_timeout_seconds", "enable_dbo", "enable_eplb", "enable_expert_parallel", "eplb_config",
    "expert_placement_strategy", "master_addr", "master_port", "numa_bind", "numa_bind_cpus", "numa_bind_nodes",
    "pipeline_parallel_size", "prefill_context_parallel_size", "tensor_parallel_size",
    # Scheduling
    "async_scheduling", "async_scheduling_depth", "enable_chunked_prefill", "long_prefill_token_threshold",
    "max_num_batched_tokens", "max_num_scheduled_tokens", "max_num_seqs", "scheduling_policy", "stream_interval",
    "watermark",
    # Caches and memory
    "block_size", "cpu_offload_gb", "disable_hybrid_kv_cache_manager", "enable_extensible_kv_cache",
    "enable_mamba_shared_prefix_checkpoint", "enable_prefix_caching", "gpu_memory_utilization", "kv_cache_memory_bytes",
    "kv_offloading_backend", "kv_offloading_size", "mamba_block_size", "num_gpu_blocks_override", "offload_backend",
    "prefix_cache_retention_interval", "prefix_caching_hash_algo", "prefix_match_unit",
    # Loading, logging, and encoders that text never reaches
    "disable_log_stats", "download_dir", "language_model_only", "limit_mm_per_prompt", "max_parallel_loading_workers",
    "safetensors_load_strategy", "skip_mm_profiling", "use_tqdm_on_load",
    # Room for adapters
    "fully_sharded_loras", "max_cpu_loras", "max_lora_rank", "max_loras",
}  # fmt: skip
"""These change no answer beyond rounding. Any other may, and so becomes part of the model's identity."""
_POOLING_TYPES: dict[tuple[str, ...], str] = {("mean",): "MEAN", ("cls",): "CLS", ("lasttoken",): "LAST"}
"""vLLM's name for each of sentence-transformers' pooling modes that it has."""


def check_engine_args(engine_args: Mapping[str, Any]) -> None:
    """Raise UsageError for an argument that is reserved, has a wrong value, or is unknown to vLLM."""
    for name, value in engine_args.items():
        if name in _RESERVED:
            raise UsageError(f"fanshot sets the engine argument {name} itself; use {_RESERVED[name]}.")
        if name in _COUNTS and not (type(value) is int and value > 0):
            raise UsageError(f"The engine argument {name} must be a whole number above 0, not {value!r}.")
    if not isinstance(engine_args.get("hf_overrides", {}), dict):
        raise UsageError("The engine argument hf_overrides must be a JSON object.")

    if engine_args:  # Importing vLLM is slow, so it waits until there is something to check.
        from vllm.engine.arg_utils import AsyncEngineArgs

        known_names = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
        unknown_names = engine_args.keys() - known_names
        if unknown_names:
            raise unknown("vLLM engine argument", min(unknown_names), known_names)


def without_tuning(engine_args: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that may change an answer."""
    return {name: value for name, value in engine_args.items() if name not in TUNING}


def pooling_arguments(tokenizer: SentenceTokenizer) -> dict[str, Any]:
    """Return the arguments with which vLLM pools as the tokenizer's folder says, or raise UsageError if it cannot.

    vLLM reads the folder's files too, but silently ignores whatever it does not know.
    """
    from vllm.config import PoolerConfig

    folder = tokenizer.folder
    unsupported = [f"a {layer.kind} module" for layer in folder.layers if layer.kind != "Normalize"]
    if folder.pooling_modes not in _POOLING_TYPES:
        unsupported.append(f"the pooling mode {' and '.join(folder.pooling_modes)}")
    if tokenizer.unpooled_tokens and folder.pooling_modes != ("lasttoken",):
        unsupported.append("include_prompt=false")
    if unsupported:
        raise UsageError(f"{folder.checkpoint.location} makes its embeddings with {unsupported[0]}; run it on hf:.")

    normalizes = bool(folder.layers)
    pooler = PoolerConfig(seq_pooling_type=_POOLING_TYPES[folder.pooling_modes], use_activation=normalizes)
    return {"runner": "pooling", "pooler_config": pooler}

"""vLLM's engine arguments: those that fanshot refuses, those that change no answer, and those that a model needs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ...engine.errors import UsageError, unknown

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
_COUNTS = ("max_num_seqs", "tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
FORMAT_1_TUNING = {
    "async_scheduling", "block_size", "compilation_config", "cpu_offload_gb", "data_parallel_size",
    "disable_custom_all_reduce", "disable_log_stats", "distributed_executor_backend", "download_dir",
    "enable_chunked_prefill", "enable_expert_parallel", "enable_prefix_caching", "enforce_eager",
    "gpu_memory_utilization", "kv_cache_memory_bytes", "long_prefill_token_threshold", "max_num_batched_tokens",
    "max_num_seqs", "num_gpu_blocks_override", "pipeline_parallel_size", "tensor_parallel_size",
}  # fmt: skip
"""Run folders of format 1 have every other argument in their keys."""
TUNING = FORMAT_1_TUNING | {
    # Compilation and kernels
    "attention_backend", "cudagraph_capture_sizes", "enable_flashinfer_autotune", "max_cudagraph_capture_size",
    "optimization_level", "performance_mode",
    # Placement
    "all2all_backend", "data_parallel_address", "data_parallel_backend", "data_parallel_rpc_port",
    "data_parallel_size_local", "decode_context_parallel_size", "device_ids", "distributed_timeout_seconds",
    "enable_dbo", "enable_eplb", "eplb_config", "expert_placement_strategy", "master_addr", "master_port", "numa_bind",
    "numa_bind_cpus", "numa_bind_nodes", "prefill_context_parallel_size",
    # Scheduling
    "async_scheduling_depth", "max_num_scheduled_tokens", "scheduling_policy", "stream_interval", "watermark",
    # Caches and memory
    "disable_hybrid_kv_cache_manager", "enable_extensible_kv_cache", "enable_mamba_shared_prefix_checkpoint",
    "kv_offloading_backend", "kv_offloading_size", "mamba_block_size", "offload_backend",
    "prefix_cache_retention_interval", "prefix_caching_hash_algo", "prefix_match_unit",
    # Loading, and encoders that text never reaches
    "language_model_only", "limit_mm_per_prompt", "max_parallel_loading_workers", "safetensors_load_strategy",
    "skip_mm_profiling", "use_tqdm_on_load",
    # Room for adapters
    "fully_sharded_loras", "max_cpu_loras", "max_lora_rank", "max_loras",
}  # fmt: skip
"""These change no answer beyond rounding. Any other may, and so becomes part of the model's identity."""


def check_engine_args(engine_args: Mapping[str, Any]) -> None:
    for argument, value in engine_args.items():
        if remedy := _RESERVED.get(argument):
            raise UsageError(f"fanshot sets the engine argument {argument} itself; use {remedy}.")
        if argument in _COUNTS and not (type(value) is int and value > 0):
            raise UsageError(f"The engine argument {argument} must be a whole number above 0, not {value!r}.")
    if not isinstance(engine_args.get("hf_overrides", {}), dict):
        raise UsageError("The engine argument hf_overrides must be a JSON object.")
    if engine_args:
        from vllm.engine.arg_utils import AsyncEngineArgs

        known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
        if strange := engine_args.keys() - known:
            raise unknown("vLLM engine argument", min(strange), known)


def without(engine_args: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in engine_args.items() if name not in names}


def has_experts(config: Any) -> bool:
    names = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
    return any(getattr(config.get_text_config(), name, None) for name in names)

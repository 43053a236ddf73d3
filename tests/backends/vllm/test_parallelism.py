import pytest
from transformers import PreTrainedConfig

from fanshot.backends.vllm.parallelism import ModelSize, choose_parallelism

H100, H200, A100_40, L4 = (int(0.92 * gib * 2**30) for gib in (79.6, 140.4, 39.5, 22.0))


def size(gigabytes, layers, query_heads, key_heads, **others):
    config = PreTrainedConfig(
        num_hidden_layers=layers, num_attention_heads=query_heads, num_key_value_heads=key_heads, head_dim=128
    )
    vars(config).update(others)
    return ModelSize.of(config, int(gigabytes * 1e9), 65_536, 2)


MODELS = {
    "Qwen2.5-7B": size(15.2, 28, 28, 4),
    "Qwen2.5-32B": size(65.5, 64, 40, 8),
    "Qwen2.5-72B-AWQ": size(41.6, 80, 64, 8),
    "Llama-3.3-70B": size(141.1, 80, 64, 8),
    "Llama-3.1-405B-FP8": size(487, 126, 128, 8),
    "Qwen3-30B-A3B": size(61.1, 48, 32, 4),
    "Qwen3-235B-A22B": size(470.2, 94, 64, 4),
    "gpt-oss-120b": size(65.2, 36, 64, 8, head_dim=64, layer_types=["sliding_attention", "full_attention"] * 18),
    "DeepSeek-V3": size(688.6, 61, 128, 128, kv_lora_rank=512, qk_rope_head_dim=64),
}


@pytest.mark.parametrize(
    ("model", "gpus", "gpu_bytes", "given", "tensor_pipeline_data"),
    [
        ("Qwen2.5-7B", 8, H100, {}, (1, 1, 8)),
        ("Qwen2.5-7B", 3, A100_40, {}, (1, 1, 3)),
        ("Qwen2.5-7B", 4, L4, {}, (2, 1, 2)),
        ("Qwen2.5-32B", 8, H100, {}, (2, 1, 4)),
        ("Qwen2.5-32B", 7, H100, {}, (2, 1, 3)),
        ("Qwen2.5-32B", 8, H200, {}, (1, 1, 8)),
        ("Qwen2.5-32B", 8, A100_40, {}, (4, 1, 2)),
        ("Qwen2.5-72B-AWQ", 8, H100, {}, (1, 1, 8)),
        ("Llama-3.3-70B", 8, H100, {}, (4, 1, 2)),
        ("Llama-3.3-70B", 6, H100, {}, (1, 3, 2)),
        ("Llama-3.3-70B", 8, H200, {}, (2, 1, 4)),
        ("Llama-3.3-70B", 8, A100_40, {}, (8, 1, 1)),
        ("Llama-3.3-70B", 2, L4, {}, (2, 1, 1)),
        ("Llama-3.1-405B-FP8", 8, H100, {}, (8, 1, 1)),
        ("Qwen3-30B-A3B", 8, H100, {}, (1, 1, 8)),
        ("Qwen3-235B-A22B", 8, H100, {}, (8, 1, 1)),
        ("gpt-oss-120b", 8, H100, {}, (1, 1, 8)),
        ("DeepSeek-V3", 8, H200, {}, (8, 1, 1)),
        ("Qwen2.5-7B", 8, H100, {"tensor": 2}, (2, 1, 4)),
        ("Qwen2.5-7B", 8, H100, {"tensor": 2, "pipeline": 2}, (2, 2, 2)),
        ("Qwen2.5-7B", 8, H100, {"data": 1}, (1, 1, 1)),
        ("Llama-3.3-70B", 8, H100, {"data": 1}, (4, 1, 1)),
        ("Llama-3.1-405B-FP8", 8, H100, {"tensor": 8, "pipeline": 2}, (8, 2, 1)),
    ],
)
def test_the_fewest_gpus_hold_a_replica_and_replicas_fill_the_node(model, gpus, gpu_bytes, given, tensor_pipeline_data):
    assert choose_parallelism(MODELS[model], gpus, gpu_bytes, **given) == tensor_pipeline_data


def test_heads_that_do_not_divide_are_not_split():
    assert choose_parallelism(MODELS["Qwen2.5-7B"]._replace(bytes=10**12), 8, H100) == (4, 2, 1)

"""A real vLLM on the CPU: data-parallel ranks, adapters, context lengths and hybrid models."""

import json

import pytest
from lora_files import save_lora
from models import Reference, call_of, save_tiny, tokens
from scripted import essence, items_of, run_study

from fanshot.backends import load
from fanshot.backends.vllm.running_engine import RunningEngine
from fanshot.engine import ContextOverflowError
from fanshot.engine.study import ONE_REPLY

pytestmark = pytest.mark.vllm

SMALL = {"enforce_eager": True, "kv_cache_memory_bytes": 1 << 28, "gpu_memory_utilization": 0.1}
SHAPE = {"head_dim": 32, "hidden_size": 128}


async def test_two_ranks_with_an_adapter_compute_each_prefix_once_and_give_the_merged_models_rows(
    tmp_path, monkeypatch
):
    base = save_tiny(tmp_path / "base", model_type="llama", **SHAPE)
    adapter, merged = save_lora(base, tmp_path)
    items = items_of([f"{f'set {group} of words ' * 40}{n}" for n in range(6) for group in range(8)], max_tokens=6)
    backend = load(f"vllm:{adapter}", data_parallel_size=2, shared_attention=True, engine_args=SMALL)
    ranks = {}
    generate = RunningEngine.generate

    def noted(engine, prompt, *, rank, **settings):
        ranks.setdefault(tuple(prompt[:100]), set()).add(rank)
        return generate(engine, prompt, rank=rank, **settings)

    monkeypatch.setattr(RunningEngine, "generate", noted)
    rows = await run_study(tmp_path / "two", ONE_REPLY, items, backend)
    one, unadapted = [
        await run_study(tmp_path / name, ONE_REPLY, items, model)
        for name, model in (("one", load(f"hf:{merged}")), ("unadapted", load(f"hf:{base}")))
    ]
    assert [row[2:] for row in essence(rows)] == [row[2:] for row in essence(one)]
    assert sum(row["text"] == other["text"] for row, other in zip(rows, unadapted, strict=True)) < 5
    assert sum(row["cached_tokens"] == 0 for row in rows) == 8
    assert {row["prefix_sharing"] for row in rows} == {"shared attention"}
    assert sorted(map(sorted, ranks.values())) == [[0]] * 4 + [[1]] * 4


@pytest.mark.slow
async def test_yarn_reaches_past_the_checkpoints_length_as_far_as_memory_holds(tmp_path):
    model = save_tiny(tmp_path / "model", model_type="qwen2", max_position_embeddings=256, **SHAPE)
    rope = {"rope_type": "yarn", "factor": 16.0, "rope_theta": 10_000.0, "original_max_position_embeddings": 256}
    arguments = SMALL | {"hf_overrides": {"rope_parameters": rope}, "kv_cache_memory_bytes": 1280 * 1024}
    backend, prompt = load(f"vllm:{model}", engine_args=arguments), tokens(900, 0)
    assert backend.context_limit == 4096
    await backend.start()
    try:
        reply = await backend.complete(call_of(prompt, max_tokens=8))
        with pytest.raises(ContextOverflowError, match=r"context of 1,\d+ that vLLM's memory holds"):
            await backend.complete(call_of(tokens(2000, 0), max_tokens=8))
    finally:
        await backend.close()
    settings = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(settings | {"rope_parameters": rope}))
    assert reply.text == backend.tokenizer.decode(Reference(model).greedy(prompt, 8))


@pytest.mark.slow
async def test_a_hybrid_model_computes_a_prefix_once_and_hits_where_prompts_part(tmp_path):
    kinds = ["linear_attention", "full_attention"]
    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    model = save_tiny(
        tmp_path / "model",
        model_type="qwen3_next",
        mlp_only_layers=[0],
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=64,
        shared_expert_intermediate_size=64,
        layer_types=kinds,
        **heads,
        **SHAPE,
    )
    backend = load(f"vllm:{model}", dtype="bfloat16", engine_args=SMALL)
    prefixes = (" a" * 1200, " b" * 1200)
    items = items_of([f"{prefix} {n}{' c' * 40}" for prefix in prefixes for n in range(5)], max_tokens=2)
    rows = await run_study(tmp_path / "run", ONE_REPLY, items, backend)
    assert sorted(row["cached_tokens"] for row in rows) == [0] * 2 + [1200] * 8  # A block has 640.
    assert {row["prefix_sharing"] for row in rows} == {"shared attention"}

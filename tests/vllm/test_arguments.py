"""What `vllm:` asks of vLLM, with no engine. `make test-vllm-newest` runs these on the makers' newest wheel too."""

import dataclasses
import inspect
import json
import os
import shutil
from types import SimpleNamespace

import pytest
import torch
from models import call_of, save_tiny

from fanshot.backends import load
from fanshot.backends.vllm import arguments, backend, running_engine
from fanshot.backends.vllm.running_engine import RunningEngine
from fanshot.engine import Reply, UsageError, open_run, run_prompts

pytestmark = pytest.mark.vllm


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("model"), model_type="llama")


def changed(model, folder, **settings):
    file = shutil.copytree(model, folder, dirs_exist_ok=True) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    return folder


@pytest.fixture
def asked(monkeypatch):
    """The calls that reach a `vllm:` whose engine is left out."""
    calls = []

    async def start(self):
        pass

    async def complete(self, call):
        calls.append(call)
        return Reply(text="yes", finish_reason="stop")

    monkeypatch.setattr(backend.VllmBackend, "start", start)
    monkeypatch.setattr(backend.VllmBackend, "complete", complete)
    return calls


@pytest.fixture
def node(monkeypatch):
    """Eight GPUs of 80 GB, and weights of 140."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=80 << 30))
    monkeypatch.setattr(backend.VllmBackend, "_weights_bytes", lambda self: 160 * 10**9)


@pytest.mark.parametrize("first_format", [1, 2])
def test_a_run_resumes_under_other_tuning_arguments_with_no_call(model, tmp_path, asked, first_format):
    begun = load(f"vllm:{model}", engine_args={"performance_mode": "throughput", "seed": 3, "max_num_seqs": 8})
    if first_format == 1:
        begun.identity["engine_args"] = {"performance_mode": "throughput", "seed": 3}
    keys = run_prompts(begun, list("abc"), out=tmp_path, progress=False)["key"].to_pylist()
    manifest = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"first_format": first_format}))
    tuning = {"performance_mode": "balanced", "optimization_level": 1, "language_model_only": True}
    open_run(tmp_path).resume(engine_args=tuning, tensor_parallel_size=2, progress=False)
    again = load(f"vllm:{model}", engine_args={"seed": 3}, data_parallel_size=4)
    table = run_prompts(again, list("abcd"), out=tmp_path, progress=False)
    assert (len(asked), table["key"].to_pylist()[:3]) == (4, keys)


@pytest.mark.parametrize(
    ("options", "sizes", "capacity", "on_ray"),
    [
        ({}, (4, 1, 2), 4096, (4, 1024)),
        ({"tensor_parallel_size": 2}, (2, 1, 4), 8192, (2, 1024)),
        ({"engine_args": {"tensor_parallel_size": 2, "pipeline_parallel_size": 4}}, (2, 4, 1), 1024, (8, 1024)),
        ({"engine_args": {"data_parallel_size": 2}}, (4, 1, 2), 4096, (8, 4096)),
    ],
)
def test_a_node_is_filled_and_a_ray_replica_gets_the_gpus_that_it_needs(model, node, options, sizes, capacity, on_ray):
    loaded = load(f"vllm:{model}", **options)
    given = loaded.engine_arguments()
    assert tuple(given[f"{kind}_parallel_size"] for kind in ("tensor", "pipeline", "data")) == sizes
    assert (loaded.capacity, loaded.replica_needs(), "engine_args" in loaded.identity) == (capacity, on_ray, False)


def test_a_model_type_that_transformers_lacks_is_left_to_vllm(model, tmp_path):
    text = {"model_type": "of_tomorrow_text", "max_position_embeddings": 777, "vocab_size": 400, "eos_token_id": 5}
    loaded = load(f"vllm:{changed(model, tmp_path, model_type='of_tomorrow', text_config=text)}")
    assert (loaded.context_limit, loaded.eos_ids, loaded.engine_arguments()["max_model_len"]) == (777, {1, 5}, 777)


@pytest.mark.parametrize("name", ["rope_parameters", "rope_scaling", None])
def test_vllm_accepts_the_length_that_yarn_reaches(model, tmp_path, name):
    from vllm.config import ModelConfig

    rope = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 500.0, "original_max_position_embeddings": 4096}
    folder = changed(model, tmp_path, **{} if name else {"rope_parameters": rope})
    given = load(f"vllm:{folder}", engine_args={"hf_overrides": {name: rope}} if name else {}).engine_arguments()
    config = ModelConfig(**{key: given[key] for key in ("model", "dtype", "max_model_len", "hf_overrides")})
    assert (config.max_model_len, config.original_max_model_len) == (16_384, 16_384)
    assert rope.items() <= config.hf_config.rope_parameters.items()


@pytest.mark.parametrize(
    ("shape", "engine_args", "interval"),
    [
        ({"model_type": "gemma2"}, {}, None),
        ({"model_type": "gemma2"}, {"prefix_cache_retention_interval": 256}, 256),
        ({"model_type": "lfm2", "layer_types": ["conv", "full_attention"]}, {}, 0),
    ],
)
def test_every_window_is_cached_unless_the_user_or_recurrent_layers_forbid(
    tmp_path, monkeypatch, shape, engine_args, interval
):
    from vllm.v1.engine.async_llm import AsyncLLM

    monkeypatch.setattr(AsyncLLM, "from_vllm_config", lambda config, **keywords: config)
    monkeypatch.setattr(os, "environ", dict(os.environ))  # Making a configuration sets variables for the workers.
    loaded = load(f"vllm:{save_tiny(tmp_path, **shape)}", engine_args=engine_args)
    config = running_engine._start_llm(loaded.engine_arguments, may_shorten_context=False)
    assert config.cache_config.prefix_cache_retention_interval == interval


def test_an_adapter_of_which_vllm_would_drop_a_part_is_refused(model, tmp_path):
    settings = {"peft_type": "LORA", "r": 8, "target_modules": ["q_proj", "lm_head"]}
    (tmp_path / "adapter_config.json").write_text(json.dumps(settings))
    with pytest.raises(UsageError, match="which has lm_head; use hf:"):
        load(f"vllm:{model}", adapter=str(tmp_path))


def test_vllm_takes_our_arguments_and_calls(model, tmp_path, node):
    import vllm
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.lora.request import LoRARequest
    from vllm.outputs import RequestOutput
    from vllm.v1.engine.async_llm import AsyncLLM

    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 12}))
    hybrid = changed(model, tmp_path / "hybrid", layer_types=["linear_attention", "full_attention"], num_experts=4)
    given = load(f"vllm:{hybrid}", adapter=str(tmp_path)).engine_arguments()
    made = AsyncEngineArgs(**given)
    assert (made.max_lora_rank, made.enable_expert_parallel, made.prefix_match_unit) == (16, True, 16)
    if not vllm.__version__.startswith("0.32"):  # Some are newer than that.
        assert not arguments.TUNING - {field.name for field in dataclasses.fields(AsyncEngineArgs)}
    inspect.signature(AsyncLLM.from_vllm_config).bind("config", usage_context=None, disable_log_stats=True)
    inspect.signature(AsyncLLM.add_lora).bind("self", lora := LoRARequest("adapter", 1, "folder"))
    inspect.signature(AsyncLLM.shutdown).bind("self", timeout=2)
    assert (lora.lora_path, "num_cached_tokens" in inspect.signature(RequestOutput).parameters) == ("folder", True)


async def test_vllm_takes_our_requests(model):
    from vllm.v1.engine.async_llm import AsyncLLM

    class SentError(Exception):
        pass

    def generate(*positional, **named):
        raise SentError(inspect.signature(AsyncLLM.generate).bind("self", *positional, **named).arguments)

    loaded = load(f"vllm:{model}", data_parallel_size=2)
    loaded._engine, loaded._scoring_slots = RunningEngine(ranks=2), {}
    loaded._engine.llm, loaded._engine.lora = SimpleNamespace(generate=generate), "lora"
    with pytest.raises(SentError) as sampled:
        await loaded._sample(call_of([5, 6], temperature=0.5, top_p=0.9, json_schema="{}", stop=["a"]), 1, 7)
    with pytest.raises(SentError) as scored:
        await loaded._score(dataclasses.replace(call_of([5, 6], choices=["a", "b"]), choice_tokens=[[7], [8]]), 0)
    [sampling], [scoring] = sampled.value.args, scored.value.args
    assert (sampling["data_parallel_rank"], sampling["lora_request"], scoring["data_parallel_rank"]) == (1, "lora", 0)
    assert (sampling["sampling_params"].max_tokens, scoring["sampling_params"].logprob_token_ids) == (7, [7, 8])

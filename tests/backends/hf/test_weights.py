"""Adapters and quantized checkpoints."""

import json
import shutil

import pytest
import torch
from commands import fanshot_json, write_prompts
from models import Reference, Watched, save_adapter, save_tiny, tokens
from safetensors.torch import load_file, save_file

from fanshot.backends import load
from fanshot.engine import UsageError, open_run, run_prompts

PROMPTS = [tokens(50, "prefix") + tokens(3 + n, n) for n in range(3)]


async def asked(model, **options):
    async with Watched(model, **options) as watched:
        watched.replies = await watched.ask(PROMPTS, max_tokens=5)
    return watched


def change(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.mark.parametrize(
    ("shape", "settings", "path"),
    [
        ("llama", {}, "tuned attention"),
        ("qwen3", {"rank_pattern": {"q_proj": 2}}, "tuned attention"),
        ("llama", {"target_modules": ["embed_tokens", "v_proj", "lm_head"]}, "tuned attention"),
        ("gemma2", {"use_rslora": True}, "shared attention"),
        ("lfm2", {"target_modules": ["q_proj", "w1", "in_proj"]}, "forked state"),
    ],
)
async def test_an_adapter_gives_the_logits_of_the_merged_model(tiny, tmp_path, shape, settings, path):
    adapter, merged = save_adapter(tiny(shape), tmp_path, **settings)
    watched = await asked(tiny(shape), adapter=str(adapter))
    assert Reference(merged).error(watched) < 1e-3 < 0.1 < Reference(tiny(shape)).error(watched)
    assert watched.backend.prefix_sharing == path


async def test_an_adapter_may_be_named_as_the_model_or_lie_beside_its_base(tiny, tmp_path):
    adapter, merged = save_adapter(tiny(), tmp_path)
    assert load(f"hf:{adapter}").identity == load(f"hf:{tiny()}", adapter=str(adapter)).identity
    beside = shutil.copytree(adapter, shutil.copytree(tiny(), tmp_path / "both"), dirs_exist_ok=True)
    for named in (adapter, beside):
        assert Reference(merged).error(await asked(named)) < 1e-3


def test_an_adapters_weights_and_chat_template_are_in_the_key(tiny, tmp_path):
    adapter, _ = save_adapter(tiny(), tmp_path)
    identities = [load(f"hf:{tiny()}").identity, load(f"hf:{adapter}").identity]
    assert load(f"hf:{shutil.copytree(adapter, tmp_path / 'moved')}").identity == identities[1]
    file = adapter / "adapter_model.safetensors"
    save_file({name: 2 * weight for name, weight in load_file(file).items()}, file)
    identities.append(load(f"hf:{adapter}").identity)
    assert len(set(map(json.dumps, identities))) == 3
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(tiny() / name, adapter)
    (adapter / "chat_template.jinja").write_text("Q: {{ messages[0].content }}")
    assert load(f"hf:{adapter}").identity["chat_template"] != identities[0]["chat_template"]


def test_a_run_with_an_adapter_resumes_with_it(tiny, tmp_path):
    (adapter, merged), prompts = save_adapter(tiny(), tmp_path), write_prompts(tmp_path / "in.jsonl", "abcd")
    command = ["run", prompts, "--max-tokens", 5, "--model", f"hf:{tiny()}", "--adapter", adapter]
    fanshot_json(*command, "--out", tmp_path / "run", "--shard", "0/2")
    open_run(tmp_path / "run").resume(progress=False)
    expected = run_prompts(load(f"hf:{merged}"), list("abcd"), out=tmp_path / "plain", max_tokens=5, progress=False)
    assert open_run(tmp_path / "run").results()["text"].to_pylist() == expected["text"].to_pylist()
    given = run_prompts(load(f"hf:{tiny()}", adapter=adapter), ["a"], out=tmp_path / "own", max_tokens=1)
    for rows in (open_run(tmp_path / "run").results(), given):
        assert set(rows["model"].to_pylist()) == {f"hf:{tiny()}+{adapter}"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"peft_type": "PREFIX_TUNING"}, "only LoRA is applied"),
        ({"task_type": "SEQ_CLS"}, "for the task SEQ_CLS"),
        ({"alora_invocation_tokens": [5]}, "activated LoRA"),
        ({"base_model_name_or_path": "/gone"}, "name the base as --model"),
        ({"use_dora": True}, "DoRA"),
        ({"r": 2}, r"does not fit this model: its .*lora_A.* has the shape \(\d+, \d+\), not \(2, "),
        ({"r": "8"}, "the rank r must be a whole number"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "repeats layers"),
        ({"target_modules": ["q_proj"]}, "only one of them has"),
    ],
)
async def test_an_adapter_that_cannot_be_applied_whole_is_refused(tiny, tmp_path, settings, cause):
    adapter, _ = save_adapter(tiny(), tmp_path)
    change(adapter / "adapter_config.json", **settings)
    with pytest.raises(UsageError, match=cause):
        await asked(adapter)


async def test_an_adapter_that_is_cut_short_is_named(tiny, tmp_path):
    adapter, _ = save_adapter(tiny(), tmp_path)
    (file := adapter / "adapter_model.safetensors").write_bytes(file.read_bytes()[:-100])
    with pytest.raises(UsageError, match=f"Cannot load the adapter {adapter}"):
        await asked(adapter)


async def test_an_fp8_checkpoint_runs_as_its_weights_times_their_scales(tmp_path):
    """In the layout of Qwen's and DeepSeek's: a scale for each block of 128 by 128."""
    plain = save_tiny(tmp_path / "plain", model_type="qwen3", hidden_size=128, intermediate_size=256, head_dim=64)
    folder, weights = shutil.copytree(plain, tmp_path / "fp8"), load_file(plain / "model.safetensors")
    stored = dict(weights)
    for name in (name for name in weights if name.endswith("proj.weight")):
        blocks = weights[name].unflatten(0, (-1, 128)).unflatten(2, (-1, 128))
        scales = blocks.abs().amax(dim=(1, 3), keepdim=True) / 448
        rounded = (blocks / scales).to(torch.float8_e4m3fn)
        stored |= {name: rounded.view_as(weights[name]), f"{name}_scale_inv": scales[:, 0, :, 0].contiguous()}
        weights[name] = (rounded.float() * scales).view_as(weights[name])
    save_file(stored, folder / "model.safetensors")
    save_file({name: weight.clone() for name, weight in weights.items()}, plain / "model.safetensors")
    settings = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    change(folder / "config.json", quantization_config=settings)
    watched = await asked(folder, dtype="float32")
    assert (Reference(plain).error(watched) < 1e-3, watched.backend.prefix_sharing) == (True, "tuned attention")


@pytest.mark.parametrize(
    ("method", "remedy"),
    [
        ("awq", "use vllm:, or install gptqmodel"),
        ("gptq", "use vllm:, or install gptqmodel and optimum"),
        ("compressed-tensors", "use vllm:, or install compressed-tensors"),
        ("of-tomorrow", "cannot load here .*; use vllm:"),
    ],
)
def test_other_quantized_checkpoints_say_what_they_need(tiny, tmp_path, method, remedy):
    shutil.copytree(tiny(), tmp_path, dirs_exist_ok=True)
    change(tmp_path / "config.json", quantization_config={"quant_method": method, "bits": 4, "group_size": 128})
    with pytest.raises(UsageError, match=f"is quantized with {method}.*{remedy}"):
        load(f"hf:{tmp_path}")


def test_a_model_larger_than_the_gpu_is_sent_to_vllm_before_it_is_loaded(tiny, monkeypatch):
    size = (tiny() / "model.safetensors").stat().st_size
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, size - 1))
    with pytest.raises(UsageError, match="do not fit on cuda:0; use vllm:"):
        load(f"hf:{tiny()}", dtype="float32").load_weights(torch.device("cuda:0"))


@pytest.mark.exhaustive
def test_a_judge_does_not_get_the_adapter(tmp_path):
    base = save_tiny(tmp_path / "base", model_type="llama", max_position_embeddings=32_768)
    adapter, _ = save_adapter(base, tmp_path)
    few = ["--problems", "causative", "--languages", "en", "--types", "I", "--items", 1, "--max-tokens", 2]
    models = ["--model", f"hf:{base}", "--adapter", adapter, "--judge", f"hf:{base}"]
    fanshot_json("blm", *few, *models, "--out", tmp_path / "run")
    jobs = json.loads((tmp_path / "run/run.json").read_text())["jobs"]
    assert ["adapter" in job["identity"] for job in jobs] == [True, False]

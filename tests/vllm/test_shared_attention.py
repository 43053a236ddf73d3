"""Shared attention in a real vLLM on the CPU, against transformers."""

import asyncio
from dataclasses import replace

import pytest
import torch
from commands import invoke, write_prompts
from families import SHARED_ATTENTION
from models import Reference, call_of, save_tiny, tokens
from nested_prefixes import GEMMA_2, SHAPE, nested_prompts, require_greedy_texts, share_of_keys_read, sharing_vllm

from fanshot.backends import load
from fanshot.backends.hf.cpu_kernels import cpu_kernels
from fanshot.backends.vllm.shared_attention import switch

pytestmark = pytest.mark.vllm

SLOW = pytest.mark.slow
FAMILIES = [
    pytest.param("qwen3", {}),
    pytest.param("gemma2", GEMMA_2),
    pytest.param("gpt2", {}),
    pytest.param("phi3", {"pad_token_id": 0}),
    pytest.param("qwen2", {"num_key_value_heads": 4}, marks=SLOW),
    pytest.param("gemma3_text", SHARED_ATTENTION["gemma3_text"] | {"tie_word_embeddings": True}, marks=SLOW),
    pytest.param("gpt_oss", SHARED_ATTENTION["gpt_oss"], marks=SLOW),
    pytest.param("olmo2", {}, marks=SLOW),
    pytest.param("granite", SHARED_ATTENTION["granite"], marks=SLOW),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("model"), model_type="llama", **SHAPE)


@pytest.fixture
def steps_file(tmp_path, monkeypatch):
    monkeypatch.setitem(switch.WORKERS, "cpu", "watched_worker.CountingWorker")
    monkeypatch.setenv("WATCHED_STEPS", str(tmp_path / "steps"))
    return tmp_path / "steps"


@pytest.mark.parametrize(("family", "settings"), FAMILIES, ids=[family.values[0] for family in FAMILIES])
async def test_shuffled_prompts_give_transformers_texts_from_a_quarter_of_the_keys(
    tmp_path, steps_file, family, settings
):
    model = save_tiny(tmp_path / "model", model_type=family, **SHAPE | settings)
    async with sharing_vllm(model) as backend:
        replies = await require_greedy_texts(backend, model, nested_prompts())
    assert {reply.prefix_sharing for reply in replies} == {"shared attention"}
    assert share_of_keys_read(steps_file) <= 0.25


async def test_choices_later_turns_and_preempted_rows_are_right_and_stay_grouped(model, steps_file):
    prompts = nested_prompts()
    choices = [[7, 8, 9, 10], [5], [7, 3], [7, 8, 4]]
    few_blocks = {"num_gpu_blocks_override": 90, "disable_log_stats": False}
    async with sharing_vllm(model, engine_args=few_blocks, max_model_len=800) as backend:
        calls = [replace(call_of(prompt, choices=map(str, choices)), choice_tokens=choices) for prompt in prompts[:12]]
        scored = await asyncio.gather(*map(backend.complete, calls))
        await require_greedy_texts(backend, model, prompts, reply_tokens=2)

        steps_file.unlink()
        later_turns = [prompt + tokens(9, 6) for prompt in reversed(prompts)]
        await require_greedy_texts(backend, model, later_turns, reply_tokens=40)

        from vllm.v1.metrics.reader import get_metrics_snapshot

        preemptions = [metric.value for metric in get_metrics_snapshot() if metric.name == "vllm:num_preemptions"]

    reference = Reference(model)
    for call, reply in zip(calls, scored, strict=True):
        assert reply.logprobs == pytest.approx([reference.logprob(call.tokens, choice) for choice in choices], abs=1e-3)
    assert sum(preemptions) > 0
    assert share_of_keys_read(steps_file) <= 0.25


@pytest.mark.parametrize(
    ("worker", "note"),
    [
        ("FaultyWorker", "it failed its start-up check (MismatchError: it is off by"),
        pytest.param("CrashingWorker", "vLLM did not start with it", marks=SLOW),
    ],
)
async def test_a_planted_fault_makes_vllms_own_attention_run(model, monkeypatch, caplog, worker, note):
    monkeypatch.setitem(switch.WORKERS, "cpu", f"watched_worker.{worker}")
    async with sharing_vllm(model) as backend:
        replies = await require_greedy_texts(backend, model, nested_prompts(per_prefix=3))
    assert {reply.prefix_sharing for reply in replies} == {"prefix caching"}
    assert note in caplog.text


@pytest.mark.parametrize(
    ("prefix_words", "flags", "sharing"),
    [
        (500, [], "shared attention"),
        (500, ["--no-shared-attention"], "prefix caching"),
        (500, ["--max-tokens=1"], "prefix caching"),
        (5, [], "prefix caching"),
        (5, ["--shared-attention"], "shared attention"),
        (500, ["--engine-arg=worker_cls=mine.Worker"], "prefix caching"),
        (500, ["--engine-arg=enable_prefix_caching=false"], "none"),
    ],
)
def test_the_plan_says_how_prefixes_will_be_shared(model, tmp_path, capsys, prefix_words, flags, sharing):
    prompts = write_prompts(tmp_path / "prompts.jsonl", [f"{'word ' * prefix_words}{number}" for number in range(6)])
    invoke("run", prompts, "--model", f"vllm:{model}", "--out", tmp_path / "run", "--dry-run", *flags)
    assert f"Prefix sharing: {sharing}\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("engine_args", "sharing"),
    [
        ({"kv_cache_dtype": "auto"}, "shared attention"),
        ({"kv_cache_dtype": "fp8"}, "prefix caching"),
        ({"speculative_config": {"method": "ngram", "num_speculative_tokens": 2}}, "prefix caching"),
        ({"kv_transfer_config": {"kv_connector": "ExampleConnector", "kv_role": "kv_both"}}, "prefix caching"),
        ({"decode_context_parallel_size": 2}, "prefix caching"),
    ],
)
def test_arguments_that_rule_it_out_are_known_before_the_start(model, engine_args, sharing):
    assert load(f"vllm:{model}", shared_attention=True, engine_args=engine_args).prefix_sharing == sharing


@pytest.mark.parametrize(("family", "sharing"), [("mistral-window", "prefix caching"), ("gemma2", "shared attention")])
def test_a_model_needs_a_layer_without_a_window(tiny, family, sharing):
    assert load(f"vllm:{tiny(family)}", shared_attention=True).prefix_sharing == sharing


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_cpu_kernels_compile_with_the_numba_that_vllm_pins(dtype):
    assert cpu_kernels(dtype) is not None


def test_a_plan_says_once_why_the_default_does_not_hold(caplog):
    choice = switch.SharedAttentionSwitch(None, {"kv_cache_dtype": "fp8"})
    calls = [call_of(tokens(1100, 0) + tokens(5, number), max_tokens=8) for number in range(4)]
    choice.preview(calls)
    choice.preview(calls)
    assert caplog.text.count("does not support the engine argument kv_cache_dtype") == 1


def test_the_choice_changes_no_key(model):
    identities = [load(f"vllm:{model}", shared_attention=choice).identity for choice in (None, True, False)]
    assert identities[0] == identities[1] == identities[2]


async def test_an_unknown_version_of_vllm_starts_without_the_plugin_and_says_why(monkeypatch, caplog):
    from vllm import version

    monkeypatch.setattr(version, "__version_tuple__", (9, 1, 0))
    monkeypatch.setattr(version, "__version__", "9.1.0")
    choice = switch.SharedAttentionSwitch(True, {})
    started_with = []

    async def start():
        started_with.append(choice.engine_arguments())

    await choice.start_engine(start)
    assert started_with == [{}]
    assert "and this is 9.1.0" in caplog.text

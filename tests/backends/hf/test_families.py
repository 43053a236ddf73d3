"""Every architecture shares its prefixes, by the path that it announces, and writes what transformers writes."""

import pytest
import torch
from families import FAMILIES, PATH_OF, SHORT_CONTEXT
from models import TUNED_SHAPES, Reference, Watched, count_rows, tokens
from transformers import GenerationConfig

from fanshot.backends import load
from fanshot.backends.hf import paths
from fanshot.backends.hf.models import stock
from fanshot.benchmarks.speed.hooks import HookedBackend
from fanshot.engine import open_run, run_prompts

OUTER, INNER = tokens(208, "outer"), tokens(16, "inner")
PROMPTS = [OUTER + nested + [n] + tokens(length, n) for n, (nested, length) in enumerate(
    [(INNER, 0), ([], 17), (INNER, 5), ([], 2), (INNER, 11)], start=2
)]  # fmt: skip
DISTINCT_TOKENS = len({tuple(prompt[:end]) for prompt in PROMPTS for end in range(1, len(prompt) + 1)})
OUTPUT_TOKENS = 35  # More than a window
ALL = [*FAMILIES, "llama", "mistral-window", "qwen2-window", "qwen3"]


def without_end_tokens(model, **options):
    watched = Watched(model, dtype="float32", **options)
    watched.backend.eos_ids = frozenset()
    return watched


def generated(reference, prompt, count):
    reference.model.generation_config = GenerationConfig()
    ids = torch.tensor([prompt])
    whole = reference.model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
    return whole[0, len(prompt) :].tolist()


def test_the_table_has_twenty_families():
    assert len({(TUNED_SHAPES | FAMILIES)[name]["model_type"] for name in ALL}) >= 20


@pytest.mark.quick_cases(family=["qwen3", "mistral3", "gemma2", "gpt_oss", "lfm2", "bloom", "mamba", "openai-gpt"])
@pytest.mark.parametrize("family", ALL)
async def test_the_text_equals_transformers_and_each_prefix_is_computed_once(tiny, family):
    watched, path = without_end_tokens(tiny(family)), PATH_OF.get(family, "tuned attention")
    assert watched.backend.prefix_sharing == path.removesuffix(", stepwise")  # Only the check finds that out.
    embedded, _ = count_rows(watched)
    async with watched:
        replies = await watched.ask(PROMPTS, max_tokens=OUTPUT_TOKENS)
    reference = Reference(tiny(family))
    assert reference.error(watched) < 1e-3
    for prompt, reply in zip(PROMPTS[:2], replies, strict=False):
        assert reply.text == watched.backend.tokenizer.decode(generated(reference, prompt, OUTPUT_TOKENS))
    assert {reply.prefix_sharing for reply in replies} == {path}
    computed = sum(reply.prompt_tokens - reply.cached_tokens for reply in replies)
    if path == "none":
        assert computed == sum(map(len, PROMPTS))
    else:
        assert computed == sum(embedded) - len(PROMPTS) * (OUTPUT_TOKENS - 1) == DISTINCT_TOKENS


async def test_longrope_gives_each_sequence_the_keys_of_its_own_length(tiny):
    lengths = [SHORT_CONTEXT + change for change in (-40, 30, -3, 0, 1, -39, 31)]
    prompts = [[*OUTER[: length - 1], 2 + n] for n, length in enumerate(lengths)]
    async with without_end_tokens(tiny("phi3-longrope")) as watched:
        replies = await watched.ask(prompts, max_tokens=8)
    reference = Reference(tiny("phi3-longrope"))
    for prompt, steps in watched.logits.items():
        assert len(steps) == 8
        for output, logits in steps:
            torch.testing.assert_close(logits, reference.logits([*prompt, *output])[0], rtol=0, atol=1e-3)
    assert [reply.cached_tokens > 64 for reply in replies] == [False, False, True, True, True, True, True]


@pytest.mark.parametrize(
    ("family", "module", "name", "fault", "cause"),
    [
        ("gemma2", stock, "AttentionOptions", lambda real: lambda scale, window, *_: real(scale, window), "off by"),
        ("gpt_oss", stock, "AttentionOptions", lambda real: lambda scale, window, *_: real(scale, window), "off by"),
        ("phi3", stock, "_HARMLESS_ARGUMENTS", lambda real: set(), "its attention takes"),
    ],
    ids=["no soft cap", "no sinks", "an unknown argument"],
)
async def test_a_path_that_fails_its_check_is_passed_over(
    tiny, monkeypatch, caplog, family, module, name, fault, cause
):
    monkeypatch.setattr(module, name, fault(getattr(module, name)))
    async with without_end_tokens(tiny(family)) as watched:
        replies = await watched.ask(PROMPTS, max_tokens=3)
    assert Reference(tiny(family)).error(watched) < 1e-3
    assert replies[0].prefix_sharing == "copied cache"
    assert "failed the start-up check for shared attention" in caplog.text
    assert cause in caplog.text


@pytest.mark.parametrize("family", ["llama4_text", "lfm2", "qwen3_next"])
async def test_a_model_that_does_not_declare_its_other_layers_is_found_out(tiny, monkeypatch, family):
    monkeypatch.setattr(paths, "PATHS", [paths.PATHS[1]._replace(applies=lambda *_: True), *paths.PATHS[3:]])
    monkeypatch.setattr(paths, "_relative_error", lambda *_: 0)  # As if rounding hid every difference
    async with without_end_tokens(tiny(family)) as watched:
        assert watched.backend.prefix_sharing == "copied cache"


@pytest.mark.parametrize("family", ["gemma3_text", "qwen3_moe", "gpt_oss", "deepseek_v3", "qwen3_next", "jamba"])
async def test_rounding_in_bfloat16_fails_no_check(tiny, family):
    async with Watched(tiny(family), dtype="bfloat16") as watched:
        assert (await watched.ask(PROMPTS, max_tokens=2))[0].prefix_sharing == PATH_OF[family]


@pytest.mark.parametrize("family", ["mistral3", "gemma3", "qwen3_vl"])
def test_only_the_text_side_of_a_multimodal_checkpoint_stays_in_memory(tiny, family):
    names = dict(load(f"hf:{tiny(family)}").load_weights().named_parameters())
    assert not [name for name in names if "vision_tower" in name or "visual" in name]
    assert len(names) < len(list(Reference(tiny(family)).model.parameters()))


@pytest.mark.parametrize("family", ["llama", "olmo2", "lfm2", "bloom", "openai-gpt"])
def test_the_plan_and_the_summary_name_the_path_and_agree_on_the_saving(tiny, tmp_path, family):
    prompts, model = [f"{' a b c d' * 60} {n}" for n in "efghij"], load(f"hf:{tiny(family)}")
    [plan] = run_prompts(model, prompts, out=tmp_path, max_tokens=1, dry_run=True)["models"]
    run_prompts(model, prompts, out=tmp_path, max_tokens=1, progress=False)
    summary, path = open_run(tmp_path).status(), PATH_OF.get(family, "tuned attention")
    assert (plan["prefix_sharing"], summary["prefix_sharing"]) == (path, {path: 6})
    computed = summary["prompt_tokens"] - summary["cached_tokens"]
    assert plan["prompt_tokens_with_sharing"] == pytest.approx(computed, rel=0.15)


async def test_a_copied_cache_follows_a_conversation_within_its_budget(tiny):
    history, cached = OUTER, []
    async with without_end_tokens(tiny("mamba2"), memory_gib=1e-9) as watched:
        for turn in range(4):
            cached += [reply.cached_tokens for reply in await watched.ask([history], max_tokens=2)]
            history = history + tokens(20, turn)
        [other, _] = await watched.ask([INNER * 3 + [2], INNER * 3 + [3]], max_tokens=1)
        [evicted] = await watched.ask([history], max_tokens=1)
    assert (cached, other.cached_tokens, evicted.cached_tokens) == ([0, 0, len(OUTER), len(OUTER) + 20], 0, 0)
    assert Reference(tiny("mamba2")).error(watched) < 1e-3


async def test_a_nested_snapshot_does_not_evict_the_prefix_that_others_wait_for(tiny):
    pairs = [[*OUTER, *tokens(20, pair), last] for pair in range(3) for last in (2, 3)]
    async with without_end_tokens(tiny("mamba2"), memory_gib=1e-9) as watched:
        replies = await watched.ask(pairs, max_tokens=1)
    assert [reply.cached_tokens for reply in replies] == [0, *[len(OUTER)] * 5]


def test_logits_that_round_badly_fail_no_check(tiny):
    """GPT-2's lie near -100, where a bfloat16 is a multiple of a half."""
    backend = HookedBackend(str(tiny("phi")), dtype="bfloat16")
    model = backend.load_weights()
    model.lm_head.bias.data -= 1000
    backend.lend(model)
    assert backend._lent[0] == "shared attention"


async def test_a_short_prefix_is_not_worth_going_stepwise(tiny):
    embedded, _ = count_rows(watched := without_end_tokens(tiny("mamba")))
    async with watched:
        await watched.ask([OUTER[:30] + tokens(100, n) for n in range(2)], max_tokens=1)
    assert embedded == [130, 130]

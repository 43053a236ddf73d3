"""The scores of choices equal plain transformers', and cost no more than they must."""

import asyncio
from dataclasses import replace
from random import Random

import pytest
from families import SHORT_CONTEXT
from models import SMOL, Reference, Watched, count_rows, tokens

from fanshot.backends import load
from fanshot.backends.hf import memory
from fanshot.engine import Engine, Request, run_prompts

PREFIX = tokens(128, "prefix")
PROMPTS = [PREFIX + tokens(length, length) for length in (1, 7, 30)]
SINGLE = [[9], [5], [300]]
SEVERAL = [[7, 8, 9, 10], [5], [7, 8, 3, 4], [7, 2, 6], [11, 12], [7, 8, 9, 11]]
STEMS = 7  # The prompt's end, and 7, 7 2, 7 8, 7 8 3, 7 8 9 and 11.


def assert_exact(model, prompts, choices, replies):
    reference = Reference(model)
    for prompt, reply in zip(prompts, replies, strict=True):
        expected = [reference.logprob(prompt, choice) for choice in choices]
        assert reply.logprobs == pytest.approx(expected, abs=1e-3)
        assert reply.text == str(choices[expected.index(max(expected))])


@pytest.mark.parametrize(("choices", "stems"), [(SINGLE, 1), (SEVERAL, STEMS)], ids=["one token", "several"])
@pytest.mark.parametrize("shape", ["llama", "qwen3", "mistral-window", "gemma2", "gpt_oss", "qwen3_next"])
async def test_a_trie_takes_one_pass_and_each_token_is_computed_once(tiny, shape, choices, stems):
    watched = Watched(tiny(shape))
    embedded, headed = count_rows(watched)
    async with watched:
        replies = await watched.score(PROMPTS, choices)
    assert_exact(tiny(shape), PROMPTS, choices, replies)
    assert [reply.cached_tokens for reply in replies] == [0, 128, 128]
    assert embedded == [sum(len(prompt) + stems - 1 for prompt in PROMPTS) - 2 * 128]
    assert sum(headed) == sum(reply.output_tokens for reply in replies) == len(PROMPTS) * stems


@pytest.mark.parametrize("choices", [SINGLE, SEVERAL], ids=["one token", "several"])
@pytest.mark.parametrize("shape", ["mamba2", "mamba", "openai-gpt"])
async def test_the_other_paths_score_exactly_too(tiny, shape, choices):
    async with Watched(tiny(shape)) as watched:
        assert_exact(tiny(shape), PROMPTS, choices, await watched.score(PROMPTS, choices))


@pytest.mark.parametrize(("step_tokens", "logit_rows"), [(1, 1), (7, 7), (40, 3), (1024, 1024)])
async def test_a_large_trie_is_exact_however_the_steps_cut_it(tiny, monkeypatch, step_tokens, logit_rows):
    limits = memory.MemoryLimits(2000, step_tokens, logit_rows)
    monkeypatch.setattr(memory.MemoryLimits, "within", lambda *given: limits)
    rng = Random(0)
    choices = [[*rng.choices([7, 8, 9], k=rng.randrange(6)), 100 + n] for n in range(25)]
    async with Watched(tiny("mistral-window")) as watched:
        assert_exact(tiny("mistral-window"), PROMPTS[1:], choices, await watched.score(PROMPTS[1:], choices))


async def test_scored_prompts_finish_one_after_another(tiny):
    embedded, _ = count_rows(watched := Watched(tiny()))
    choices, steps_when_done = [tokens(5, n) for n in range(77)], []

    async def score(prompt):
        await watched.score([prompt], choices)
        steps_when_done.append(len(embedded))

    async with watched:
        await asyncio.gather(*(score(PREFIX + tokens(20, n)) for n in range(60)))
    assert steps_when_done[0] < steps_when_done[-1] / 2


async def test_under_longrope_each_token_of_a_choice_is_scored_as_it_would_be_generated(tiny):
    prompt, reference = PREFIX[: SHORT_CONTEXT - 1], Reference(tiny("phi3-longrope"))
    async with Watched(tiny("phi3-longrope")) as watched:
        [reply] = await watched.score([prompt], SEVERAL)
    expected = [sum(reference.logprob(prompt + c[:n], [c[n]]) for n in range(len(c))) for c in SEVERAL]
    assert reply.logprobs == pytest.approx(expected, abs=1e-3)


async def test_scoring_shares_steps_with_sampling_and_leaves_a_sound_cache(tiny, monkeypatch):
    within = memory.MemoryLimits.within
    monkeypatch.setattr(memory.MemoryLimits, "within", lambda *given: replace(within(*given), step_tokens=23))
    choices = [tokens(20, "first"), tokens(20, "second")]
    sequels = [PROMPTS[2] + choice + [5] for choice in choices]
    async with Watched(tiny()) as watched:
        replies, _ = await asyncio.gather(watched.score(PROMPTS, choices), watched.ask([PREFIX], max_tokens=30))
        continued = await watched.score(sequels, SINGLE)
    assert_exact(tiny(), PROMPTS, choices, replies)
    assert_exact(tiny(), sequels, SINGLE, continued)
    assert min(reply.cached_tokens for reply in continued) > len(PROMPTS[2]) - 8


async def test_smollm2_scores_texts_as_plain_transformers_does(tmp_path):
    backend, reference = load(f"hf:{SMOL}", dtype="float32"), Reference(SMOL)
    facts = "".join(f"Box {n} holds {n * 3} apples. " for n in range(6))
    requests = [
        Request(f"{facts}Is box 0 empty?", choices=["0", "1"]),
        Request(f"{facts}Which box holds 3?", choices=["Box 1 does", "Box 2 does", "None"]),
    ]
    async with Engine(tmp_path) as engine:
        replies = await asyncio.gather(*map(engine.model(backend).complete, requests))
    for request, reply in zip(requests, replies, strict=True):
        prompt = backend.tokenizer.prompt_tokens(request.messages)
        expected = [reference.logprob(prompt, backend.tokenizer.encode(choice)) for choice in request.choices]
        assert reply.logprobs == pytest.approx(expected, abs=1e-3)
    assert replies[0].cached_tokens == 0
    assert replies[1].cached_tokens > len(backend.tokenizer.encode(facts))


@pytest.mark.parametrize("shape", ["llama", "lfm2", "bloom", "openai-gpt"])
def test_the_plan_counts_the_tokens_that_scoring_computes(tiny, tmp_path, shape):
    embedded, _ = count_rows(watched := Watched(tiny(shape)))
    prompts = [f"{' a b c d' * 40} {n} and so on" for n in "efgh"]
    options = {"out": tmp_path, "choices": [f"{a} {b} {c}." for a in "xy" for b in "pq" for c in ("k", "l m n")]}
    [plan] = run_prompts(watched.backend, prompts, dry_run=True, **options)["models"]
    rows = run_prompts(watched.backend, prompts, progress=False, **options)
    assert plan["max_output_tokens"] == sum(rows["output_tokens"].to_pylist())
    assert plan["prompt_tokens_with_sharing"] + plan["scoring_tokens"] == pytest.approx(sum(embedded), rel=0.1)

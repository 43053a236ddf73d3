"""The scores of choices equal plain transformers', and cost no more than they must."""

import asyncio
from dataclasses import replace

import pytest
from models import SMOL, Reference, Watched, count_rows, save_tiny, tokens

from fanshot.backends import load
from fanshot.backends.hf import memory
from fanshot.engine import Engine, Request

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
@pytest.mark.parametrize("shape", ["llama", "qwen3", "mistral-window", "gemma2", "llama-dynamic"])
async def test_scores_are_exact_and_each_token_is_computed_once(tiny, shape, choices, stems):
    watched = Watched(tiny(shape))
    embedded, headed = count_rows(watched)
    async with watched:
        replies = await watched.score(PROMPTS, choices)
    assert_exact(tiny(shape), PROMPTS, choices, replies)
    cached = [0, 0, 0] if shape in ("gemma2", "llama-dynamic") else [0, 128, 128]
    assert [reply.cached_tokens for reply in replies] == cached
    assert sum(embedded) == sum(len(prompt) + stems - 1 for prompt in PROMPTS) - sum(cached)
    assert sum(headed) == sum(reply.output_tokens for reply in replies) == len(PROMPTS) * stems
    assert len(embedded) <= len(PROMPTS) * stems


async def test_a_recurrent_model_is_scored_too(tmp_path):
    model = save_tiny(tmp_path, model_type="mamba")
    async with Watched(model) as watched:
        assert_exact(model, [PREFIX[:20]], SEVERAL, await watched.score([PREFIX[:20]], SEVERAL))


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
    assert max(reply.cached_tokens for reply in continued) > len(PROMPTS[2]) + 8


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

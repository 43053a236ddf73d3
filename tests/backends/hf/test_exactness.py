"""Sharing a prefix changes no answer."""

from dataclasses import replace

import pytest
from models import SMOL, TUNED_SHAPES, Reference, Watched, tokens

from fanshot.backends.hf import memory, model_runner
from fanshot.benchmarks.flare.study import Sweep

A, B, C = tokens(130, "a"), tokens(70, "b"), tokens(45, "c")
WORKLOADS = {
    "one prefix": [A + tokens(length, length) for length in (1, 2, 17, 60)],
    "nested prefixes": [A + inner + tokens(9, n) for n, inner in enumerate([B, C, B + C, B, C, B + C, []])],
    "no shared prefix": [A, B, C, [5]],
    "identical prompts": [A, A, A[:128], A[:128]],
    "one a prefix of another": [A + B, A, A[:64], A[:65], A + B + C],
}


@pytest.fixture(params=[2048, 23], ids=["large steps", "small steps"])
def step_tokens(request, monkeypatch):
    within = memory.MemoryLimits.within
    monkeypatch.setattr(
        memory.MemoryLimits, "within", lambda *given: replace(within(*given), step_tokens=request.param)
    )


async def check(model, prompts, max_tokens):
    async with Watched(model, dtype="float32") as watched:
        replies = await watched.ask(prompts, max_tokens=max_tokens)
    reference, backend = Reference(model), watched.backend
    assert reference.error(watched) < 1e-3
    for prompt, reply in zip(prompts, replies, strict=True):
        expected = reference.greedy(prompt, max_tokens, backend.eos_ids)
        assert (reply.text, reply.output_tokens) == (backend.tokenizer.decode(expected), len(expected))
    return replies


@pytest.mark.quick_cases(shape=["llama", "qwen2-window"])
@pytest.mark.usefixtures("step_tokens")
@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("shape", TUNED_SHAPES)
async def test_the_tuned_path_equals_plain_transformers(tiny, shape, workload):
    replies = await check(tiny(shape), WORKLOADS[workload], 6)
    assert any(reply.cached_tokens for reply in replies) == (workload != "no shared prefix")


async def test_decoding_out_of_a_window_equals_plain_transformers(tiny):
    await check(tiny("mistral-window"), [C + tokens(length, length) for length in (1, 4, 9)], 60)


def smol_prompts():
    tokenizer = Watched(SMOL).backend.tokenizer
    sweep = Sweep(languages=["dyck-2-3"], encodings=["many-one"], shots=8, tests=2)
    return [tokenizer.prompt_tokens(item.request.messages) for item in sweep.items(sweep.symbol_maps(tokenizer))]


@pytest.mark.exhaustive
async def test_smollm2_equals_plain_transformers():
    prompts = smol_prompts()
    prompts += [prompts[0], prompts[1][:100], tokens(20, "unrelated")]
    async with Watched(SMOL, dtype="float32") as watched:
        replies = await watched.ask(prompts, max_tokens=8)
    reference = Reference(SMOL)
    assert reference.error(watched) < 1e-3
    assert all(reply.cached_tokens >= 96 for reply in replies[1:-1])
    for prompt, reply in zip(prompts, replies, strict=True):
        output, logits = max(watched.logits[tuple(prompt)], key=lambda step: len(step[0]))
        greedy = reference.logits(prompt + output, len(output) + 1).argmax(dim=-1).tolist()
        assert [*output, int(logits.argmax())] == greedy
        assert reply.text == watched.backend.tokenizer.decode(greedy)


@pytest.mark.quick_cases(shape=["llama", "qwen2-window", "gemma3_text", "gpt_oss"])
@pytest.mark.parametrize("shape", [*TUNED_SHAPES, "gemma3_text", "gpt_oss", "SmolLM2"])
async def test_these_checks_notice_positions_that_are_off_by_one(tiny, shape, monkeypatch):
    class Shifted(model_runner.Layout):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.positions = self.positions + (self.positions >= 128)  # Rotary attention sees only relative shifts.

    monkeypatch.setattr(model_runner, "Layout", Shifted)
    with pytest.raises(AssertionError, match=r"< 0\.001"):
        await check(SMOL if shape == "SmolLM2" else tiny(shape), WORKLOADS["one prefix"], 2)

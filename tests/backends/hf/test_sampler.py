import json
import shutil

import pytest
import torch
from models import Reference, Watched, call_of, tokens

from fanshot.backends.hf.sampler import Sampler, _gumbel_noise
from fanshot.backends.hf.sequence import Sequence
from fanshot.engine import RequestError

PROMPT = tokens(30, "prompt")
both_paths = pytest.mark.parametrize("shape", ["llama", "gemma2"])


def frequencies(probabilities, **settings):
    sequences = [Sequence(call_of([], sample=n, **settings)) for n in range(4000)]
    Sampler(frozenset(), str).sample(sequences, torch.tensor(probabilities).log().expand(4000, -1))
    return (torch.tensor([s.output[0] for s in sequences]).bincount(minlength=len(probabilities)) / 4000).tolist()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0, 1, 0]),
        ({"temperature": 1}, [0.1, 0.6, 0.3]),
        ({"temperature": 0.5}, [0.01 / 0.46, 0.36 / 0.46, 0.09 / 0.46]),
        ({"temperature": 1, "top_p": 0.7}, [0, 2 / 3, 1 / 3]),
        ({"temperature": 1, "top_p": 0.01}, [0, 1, 0]),
        ({"temperature": 1, "top_k": 2}, [0, 2 / 3, 1 / 3]),
        ({"temperature": 1, "top_k": 99, "min_p": 0.4}, [0, 2 / 3, 1 / 3]),
        ({"logit_bias": {"0": 2}}, [1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_probabilities(settings, expected):
    assert frequencies([0.1, 0.6, 0.3], **settings) == pytest.approx(expected, abs=0.025)


def test_each_step_draws_new_noise():
    sequence = Sequence(call_of([], temperature=1))
    for _ in range(50):
        Sampler(frozenset(), str).sample([sequence], torch.zeros(1, 1000))
    assert len(set(sequence.output)) > 40


def test_logits_that_overflowed_are_an_error_and_no_answer():
    sequence = Sequence(call_of([]))
    Sampler(frozenset(), str).sample([sequence], torch.tensor([[0, torch.nan]]))
    assert isinstance(sequence.ended.exception(0), RequestError)


@both_paths
async def test_order_and_batching_change_no_sample(tiny, shape):
    prompts, settings = [PROMPT + tokens(3, n) for n in range(6)], {"max_tokens": 10, "temperature": 1, "top_p": 0.9}
    async with Watched(tiny(shape)) as watched:
        together = [reply.text for reply in await watched.ask(prompts, **settings)]
        reseeded = [reply.text for reply in await watched.ask(prompts, seed=1, **settings)]
    async with Watched(tiny(shape)) as watched:
        alone = [(await watched.ask([prompt], **settings))[0].text for prompt in reversed(prompts)]
    assert together == alone[::-1]
    assert not set(together) & set(reseeded)


@both_paths
async def test_a_stop_string_ends_the_reply_even_across_tokens(tiny, shape):
    greedy = Reference(tiny(shape)).greedy(PROMPT, 30)
    async with Watched(tiny(shape)) as watched:
        decode = watched.backend.tokenizer.decode
        at = next(n for n in range(3, 28) if decode(greedy[n : n + 2]).isascii())
        stop = decode(greedy[at : at + 1])[-1] + decode(greedy[at + 1 : at + 2])
        [reply] = await watched.ask([PROMPT], max_tokens=30, stop=["never said", stop])
    assert (reply.text, reply.finish_reason, reply.output_tokens) == (decode(greedy).split(stop)[0], "stop", at + 2)


@both_paths
@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
async def test_every_end_token_ends_the_reply_and_no_sampling_default_applies(tiny, shape, file, tmp_path):
    greedy = Reference(tiny(shape)).greedy(PROMPT, 5)
    folder = shutil.copytree(tiny(shape), tmp_path / "model")
    for name, change in [
        (file, {"eos_token_id": [1, greedy[4]]}),
        ("generation_config.json", {"repetition_penalty": 9.0, "do_sample": True, "max_new_tokens": 1}),
    ]:
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | change))
    async with Watched(folder) as watched:
        [ended], [cut] = await watched.ask([PROMPT], max_tokens=20), await watched.ask([PROMPT], max_tokens=2)
    assert (ended.text, ended.finish_reason, ended.output_tokens) == (
        watched.backend.tokenizer.decode(greedy[:4]),
        "stop",
        5,
    )
    assert (cut.finish_reason, cut.output_tokens) == ("length", 2)


async def test_a_reply_begins_as_reasoning_if_the_prompt_leaves_the_tag_open(tiny):
    async with Watched(tiny()) as watched:
        prompts = [PROMPT + watched.backend.tokenizer.encode(end) for end in ("<think>\n", "<think></think>\n")]
        opened, closed = await watched.ask(prompts, max_tokens=2)
    assert (opened.text, bool(opened.reasoning), bool(opened.error)) == ("", True, True)
    assert (bool(closed.text), closed.reasoning, closed.error) == (True, None, None)


def test_the_noise_is_gumbel_and_unrelated_between_seeds_and_steps():
    noise = _gumbel_noise(torch.tensor([[0], [0], [1], [1]]), torch.tensor([[0], [1], [0], [1]]), 100_000)
    assert (noise.mean(), noise.var()) == pytest.approx((0.5772, torch.pi**2 / 6), abs=0.02)
    assert (torch.cat([noise[:, 1:], noise[:, :-1]]).corrcoef() - torch.eye(8)).abs().max() < 0.015


def test_the_noise_is_finite_at_the_end_of_its_range():
    """So a token that is certain cannot lose. A state is made to give the largest bits by running SplitMix64 back."""
    bits = 2**63 - 1
    for shift, factor in ((27, 0x94D049BB133111EB), (30, 0xBF58476D1CE4E5B9)):
        bits = bits * pow(factor, -1, 2**64) % 2**64
        bits ^= (bits >> shift) ^ (bits >> 2 * shift)
    noise = _gumbel_noise(torch.tensor([[bits - 2**64 * (bits >> 63)]]), torch.tensor([[0]]), 1)
    assert -3 < noise < -2.7

import json
import shutil

import pytest
import torch
from models import Reference, Watched, call_of, tokens
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoTokenizer, RepetitionPenaltyLogitsProcessor

from fanshot.backends.hf.drawing import gumbel_noise
from fanshot.backends.hf.grammar import GrammarCompiler
from fanshot.backends.hf.sampler import Sampler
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


def test_each_row_of_a_batch_gets_its_own_penalties_at_every_step():
    settings = [
        {},
        {"repetition_penalty": 1.7},
        {"frequency_penalty": 0.4, "presence_penalty": -0.3},
        {"logit_bias": {"3": 1.5, "7": -2}, "repetition_penalty": 0.8, "presence_penalty": 0.5},
        {"logit_bias": {"1": 0.7}},
    ]
    sequences = [Sequence(call_of([n, n + 2, n], max_tokens=99, **each)) for n, each in enumerate(settings)]
    torch.manual_seed(0)
    for _ in range(40):
        logits = torch.randn(len(settings), 12) - 0.5
        expected = logits.clone()
        for row, sequence, each in zip(expected, sequences, settings, strict=True):
            for token, bias in each.get("logit_bias", {}).items():
                row[int(token)] += bias
            repetition = RepetitionPenaltyLogitsProcessor(each.get("repetition_penalty", 1.0))
            row[:] = repetition(torch.tensor([sequence.call.tokens + sequence.output]), row[None])[0]
            counts = torch.tensor(sequence.output, dtype=int).bincount(minlength=12)
            row -= counts * each.get("frequency_penalty", 0) + (counts > 0) * each.get("presence_penalty", 0)
        Sampler(frozenset(), str).sample(sequences, logits)
        assert [sequence.output[-1] for sequence in sequences] == expected.argmax(dim=1).tolist()


def test_each_row_keeps_the_log_probabilities_that_it_asks_for_even_if_a_step_is_repeated():
    counts, sampler, logits = [2, None, 0, 20], Sampler(frozenset(), str), torch.randn(3, 4, 9)
    sequences = [Sequence(call_of([], top_logprobs=count, temperature=2, logit_bias={"1": 2})) for count in counts]
    for step_logits in logits:
        sampler.choose(sequences, -step_logits)
        sampler.sample(sequences, step_logits)
    for row in (0, 2, 3):
        positions = sequences[row].sampling.logprobs.positions()
        for position, token, true in zip(positions, sequences[row].output, logits[:, row].log_softmax(1), strict=True):
            likeliest = true.argsort(descending=True)[: counts[row]].tolist()
            assert position == (true[token], [(other, true[other]) for other in likeliest])


@pytest.fixture(scope="module")
def grammars(tiny):
    tokenizer = AutoTokenizer.from_pretrained(tiny())
    return GrammarCompiler(tokenizer, len(tokenizer), frozenset([tokenizer.eos_token_id]))


@pytest.mark.parametrize("logit_count", [397, 400, 500])
def test_a_schema_masks_the_tokens_that_llguidance_forbids_in_its_own_row(grammars, logit_count):
    sequences = [Sequence(call_of([])) for _ in range(4)]
    sequences[0].grammar = grammars.start('{"type": "integer"}')
    sequences[2].grammar = grammars.start('{"type": "array"}', "[")
    sequences[3].grammar = grammars.start('{"type": "null"}')
    assert sequences[3].grammar.advance(5)  # A step may be queued for a sequence that has failed.
    logits = torch.zeros(4, logit_count)
    Sampler(frozenset(), str).choose(sequences, logits)
    assert not logits[1].any()
    for row in (0, 2):
        allowed = [bool(byte) for byte in sequences[row].grammar.matcher.compute_logit_bias()] + [False] * logit_count
        assert logits[row].isfinite().tolist() == allowed[:logit_count]


class CountingOperators(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += 1
        return operator(*args, **kwargs or {})


def test_a_step_takes_no_more_operators_for_more_rows_and_reads_nothing_back(grammars):
    settings = {"temperature": 1, "top_p": 0.9, "top_k": 9, "min_p": 0.1, "top_logprobs": 3, "logit_bias": {"1": 1}}
    settings |= {"repetition_penalty": 1.1, "frequency_penalty": 1}
    counts = []
    for rows in (2, 2, 100):
        sequences = [Sequence(call_of([1, 2], **settings), output=[3]) for _ in range(rows)]
        for sequence in sequences:
            sequence.grammar = grammars.start('{"type": "integer"}')
        logits = torch.empty(rows, 400, device="meta")  # Reading a value from such a tensor raises.
        Sampler(frozenset(), str).choose(sequences, logits)  # Each prompt is uploaded once.
        with CountingOperators() as operators:
            Sampler(frozenset(), str).choose(sequences, logits)
        counts.append(operators.count)
    assert len(set(counts)) == 1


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
    noise = gumbel_noise(torch.tensor([[0], [0], [1], [1]]), torch.tensor([[0], [1], [0], [1]]), 100_000)
    assert (noise.mean(), noise.var()) == pytest.approx((0.5772, torch.pi**2 / 6), abs=0.02)
    assert (torch.cat([noise[:, 1:], noise[:, :-1]]).corrcoef() - torch.eye(8)).abs().max() < 0.015


def test_the_noise_is_finite_at_the_end_of_its_range():
    """So a token that is certain cannot lose. A state is made to give the largest bits by running SplitMix64 back."""
    bits = 2**63 - 1
    for shift, factor in ((27, 0x94D049BB133111EB), (30, 0xBF58476D1CE4E5B9)):
        bits = bits * pow(factor, -1, 2**64) % 2**64
        bits ^= (bits >> shift) ^ (bits >> 2 * shift)
    noise = gumbel_noise(torch.tensor([[bits - 2**64 * (bits >> 63)]]), torch.tensor([[0]]), 1)
    assert -3 < noise < -2.7

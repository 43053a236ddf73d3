"""Hybrid models decode as a batch, from recurrent states that are forked where prompts part, and stay exact."""

from dataclasses import replace
from random import Random

import pytest
import torch
from families import FORKED_STATE
from models import Reference, Watched, call_of, tokens

from fanshot.backends.hf import paths
from fanshot.backends.hf.assembly import limits_within, new_runner, new_scheduler
from fanshot.backends.hf.hybrid import delta_rule
from fanshot.backends.hf.hybrid.decoder import HybridDecoder
from fanshot.backends.hf.memory import MemoryLimits
from fanshot.backends.hf.model_runner import Tuning
from fanshot.backends.hf.sampler import Sampler
from fanshot.backends.hf.sequence import Sequence
from fanshot.backends.local.choice_tree import ChoiceTree
from fanshot.engine import RequestError

PREFIX = tokens(96, "prefix")
CHOICES = [[7, 8, 9, 10], [5], [7, 8, 3, 4], [7, 2, 6], [11, 12], [7, 8, 9, 11], [7, 8, 3, 5, 6], [11, 13, 2]]
ROOMY = MemoryLimits(slots=4000, step_tokens=256, logit_rows=64, states=32)


class Replica:
    """A hybrid's scheduler, stepped by hand. It keeps every logit, and the shape of every call of a recurrent layer."""

    def __init__(self, folder, limits=ROOMY, *, overlap=False, ends=()):
        self.reference = Reference(folder)
        self.logits, self.scans, self.scored, self.before_scan = {}, [], [], lambda hidden: None
        with torch.inference_mode():
            decoder = HybridDecoder(Reference(folder).model)
            runner = new_runner(decoder, limits, Tuning(overlap=overlap))
        for tensors in runner.pool.layers:  # A state that is read before it is written then spoils the logits.
            for tensor in tensors:
                with torch.inference_mode():
                    tensor.fill_(torch.nan)
        self.scheduler = new_scheduler(runner, Sampler(frozenset(ends), str, self._observe), limits)

        last_mixer = decoder.mixers[-1]
        run = last_mixer.run

        def noting_run(hidden, state):
            self.before_scan(hidden)
            self.scans.append(tuple(hidden.shape[:2]))
            return run(hidden, state)

        last_mixer.run = noting_run

    def _observe(self, prompt, output, logits):
        self.logits.setdefault(tuple(prompt), []).append((list(output), logits.clone()))

    def ask(self, prompt, max_tokens=1, *, open_ended=False):
        sequence = Sequence(replace(call_of(prompt, max_tokens=max_tokens), open_ended=open_ended))
        self.scheduler.add(sequence)
        return sequence

    def score(self, prompt, choices=CHOICES):
        call = replace(call_of(prompt, choices=map(str, choices)), choice_tokens=choices)
        self.scored.append(Sequence(call, ChoiceTree(choices)))
        self.scheduler.add(self.scored[-1])
        return self.scored[-1]

    @torch.inference_mode()
    def run(self, steps=10_000):
        while self.scheduler.busy and steps:
            self.scheduler.step(lambda: None)
            steps -= 1

    def assert_exact(self):
        self.run()
        assert not self.scheduler.busy
        if self.logits:
            assert self.reference.error(self) < 1e-3
        for sequence in self.scored:
            call = sequence.call
            expected = [self.reference.logprob(call.tokens, choice) for choice in call.choice_tokens]
            assert sequence.tree.reply(call, 0).logprobs == pytest.approx(expected, abs=1e-3)


def computed(sequences):
    return [len(sequence.call.tokens) - sequence.cached_tokens for sequence in sequences]


@pytest.mark.quick_cases(family=["qwen3_5_text", "nemotron_h"])
@pytest.mark.parametrize("limits", [ROOMY, MemoryLimits(330, 23, 5, states=4)], ids=["roomy", "cramped"])
@pytest.mark.parametrize("family", FORKED_STATE)
def test_ragged_replies_choices_and_next_turns_are_exact_together(tiny, family, limits):
    replica = Replica(tiny(family), limits, overlap=True, ends=range(1, 400, 12))
    scored = replica.score(PREFIX + tokens(9, "scored"))  # Its rows come last in a step, but the others begin from it.
    first_turns = [replica.ask(PREFIX + tokens(18 + 7 * n, n), max_tokens=2 + 3 * n) for n in range(5)]
    replica.run()
    next_turns = [replica.ask(turn.call.tokens + turn.output + tokens(5, "next"), 4) for turn in first_turns]
    replica.assert_exact()

    assert [sequence.cached_tokens for sequence in [scored, *first_turns]] == [0, *[len(PREFIX)] * 5]
    assert min(turn.cached_tokens for turn in next_turns) >= len(PREFIX)
    assert max(sequences for sequences, _ in replica.scans) > 1
    if limits is ROOMY:
        assert max(computed(next_turns)) <= 6


def test_each_token_is_scanned_once_and_replies_decode_in_one_batch(tiny):
    replica = Replica(tiny("qwen3_5_text"))
    for number in range(8):
        replica.ask(PREFIX + tokens(10, number), max_tokens=4)
    replica.assert_exact()
    assert replica.scans == [(1, len(PREFIX)), *[(1, 10)] * 8, *[(8, 1)] * 3]


def test_a_long_chunk_is_scanned_in_pieces(tiny):
    replica = Replica(tiny("qwen3_5_text"), replace(ROOMY, step_tokens=1024))
    replica.ask(tokens(513, "long"))
    replica.assert_exact()
    assert replica.scans == [(1, 512), (1, 1)]


def test_a_prefix_is_computed_once_though_the_prompts_that_share_it_start_steps_later(tiny):
    replica = Replica(tiny("lfm2"), replace(ROOMY, step_tokens=32))
    sequences = [replica.ask(PREFIX + tokens(100, "first"))]
    replica.run(steps=2)
    sequences += [replica.ask(PREFIX + tokens(100, number)) for number in range(2)]
    replica.assert_exact()
    assert computed(sequences) == [196, 100, 100]


@pytest.mark.parametrize("own_tokens", [3, 40])
def test_prompts_that_come_one_at_a_time_share_their_prefix_from_the_third_on(tiny, own_tokens):
    replica, sequences = Replica(tiny("lfm2")), []
    for number in range(4):
        sequences.append(replica.ask(PREFIX + tokens(own_tokens + number, number)))
        replica.run()
    replica.assert_exact()
    assert [sequence.cached_tokens >= len(PREFIX) - 16 for sequence in sequences] == [False, False, True, True]


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("history", ["repeated", "without its end", "rewritten"])
def test_conversations_go_on_from_their_last_turn_within_few_states(tiny, history, overlap):
    """With overlap a state has gone one token past the reply's end. Some templates rewrite a turn's last tokens."""
    replica = Replica(tiny("qwen3_5_text"), replace(ROOMY, states=10), overlap=overlap, ends=range(0, 400, 3))
    prompts, costs = [tokens(60, number) for number in range(2)], []
    for turn in range(6):
        sequences = [replica.ask(prompt, max_tokens=9) for prompt in prompts]
        replica.run()
        costs.append(max(computed(sequences)))
        for number, sequence in enumerate(sequences):
            kept = {
                "repeated": sequence.call.tokens + sequence.output,
                "without its end": sequence.call.tokens + sequence.output[:-1],
                "rewritten": sequence.call.tokens[:-4] + sequence.output,
            }
            prompts[number] = kept[history] + tokens(30, f"{number} {turn}")
    replica.assert_exact()
    assert max(costs[2:]) <= 30 + 9 + 24
    if history == "repeated":
        assert max(costs[1:]) <= 31


def test_a_reply_that_outgrows_its_slots_goes_on_from_its_state(tiny):
    replica = Replica(tiny("lfm2"), overlap=True)
    sequence = replica.ask(PREFIX[:21], max_tokens=300, open_ended=True)
    replica.assert_exact()
    assert (len(sequence.output), sum(length for _, length in replica.scans)) == (300, 21 + 299)


def test_a_nested_checkpoint_does_not_evict_the_prefix_that_others_wait_for(tiny):
    replica = Replica(tiny("lfm2"), replace(ROOMY, states=2))
    sequences = [replica.ask([*PREFIX, *tokens(24, pair), last]) for pair in range(3) for last in (2, 3)]
    replica.assert_exact()
    assert [sequence.cached_tokens for sequence in sequences] == [0, *[len(PREFIX)] * 5]


def test_choices_that_need_more_states_than_there_are_cost_only_their_row(tiny):
    replica = Replica(tiny("lfm2"), replace(ROOMY, states=2))
    refused, answered = replica.score(PREFIX), replica.ask(PREFIX)
    replica.run()
    with pytest.raises(RequestError, match="raise --memory"):
        refused.ended.result()
    assert len(answered.output) == 1


@pytest.mark.parametrize("overlap", [False, True])
def test_a_step_that_runs_out_of_memory_halfway_changes_no_reply(tiny, overlap):
    replica, failing_scans = Replica(tiny("nemotron_h"), overlap=overlap), {2, 9, 25}

    def fail_now_and_then(hidden):
        if len(replica.scans) in failing_scans:
            failing_scans.remove(len(replica.scans))
            raise torch.OutOfMemoryError

    replica.before_scan = fail_now_and_then
    sequences = [replica.ask(PREFIX + tokens(5 + number, number), max_tokens=20) for number in range(4)]
    replica.score(PREFIX + tokens(3, "scored"))
    replica.assert_exact()
    assert not failing_scans
    assert [len(sequence.output) for sequence in sequences] == [20] * 4


@pytest.mark.quick_cases(seed=[0, 1, 2])
@pytest.mark.parametrize("seed", range(12))
def test_any_mixture_of_arrivals_and_cancellations_is_exact(tiny, seed):
    rng = Random(seed)
    limits = MemoryLimits(
        rng.choice([300, 2000]), rng.choice([9, 40, 200]), rng.choice([3, 16]), rng.choice([4, 6, 20])
    )
    replica = Replica(tiny("qwen3_5_text"), limits, overlap=rng.random() < 0.5, ends=range(0, 400, 9))
    sequences = []
    for number in range(25):
        prompt = [token for _ in range(rng.randint(1, 3)) for token in tokens(20, rng.randrange(2))]
        if sequences and rng.random() < 0.5:
            earlier = rng.choice(sequences[-4:])
            prompt = (earlier.call.tokens + earlier.output)[:150][: rng.choice([None, None, -1, -10])]
        prompt = [*prompt, *tokens(rng.choice([0, 1, 20]), number), 2 + number]

        if rng.random() < 0.15:
            replica.score(prompt)
        else:
            sequences.append(replica.ask(prompt, max_tokens=rng.randint(1, 12)))
        replica.run(steps=rng.choice([0, 0, 1, 3, 30]))
        if sequences and rng.random() < 0.2:
            rng.choice(sequences[-3:]).ended.cancel()
    replica.assert_exact()
    assert all(sequence.ended.cancelled() or sequence.ended.exception(0) is None for sequence in sequences)
    assert replica.scheduler._admission._checkpoints.available_states == limits.states


@torch.inference_mode()
def test_the_states_and_the_kv_cache_share_the_budget(tiny):
    decoder, budget_bytes = HybridDecoder(Reference(tiny("nemotron_h")).model), 4 << 20
    limits = limits_within(budget_bytes, decoder)
    states_bytes = sum(tensor.nbytes for layer in new_runner(decoder, limits, Tuning()).pool.layers for tensor in layer)
    assert 0 < states_bytes <= budget_bytes / 3
    assert limits.slots < MemoryLimits.within(budget_bytes - states_bytes, decoder.shape, decoder.device).slots


async def test_a_recurrent_layer_that_forgets_its_state_is_found_out(tiny, monkeypatch, caplog):
    forced = [path._replace(applies=lambda *_: True) for path in paths.PATHS[2:]]
    monkeypatch.setattr(paths, "PATHS", forced)
    monkeypatch.setattr(paths, "_relative_error", lambda *_: 0)  # As if rounding hid every difference
    async with Watched(tiny("jamba")) as watched:
        assert watched.backend.prefix_sharing == "copied cache, stepwise"
    assert "only one token at a time" in caplog.text


async def test_our_delta_rule_step_runs_and_a_fault_in_it_fails_the_check(tiny, monkeypatch, caplog):
    monkeypatch.setattr(delta_rule, "_NORM_EPSILON", 100.0)
    async with Watched(tiny("qwen3_next"), dtype="float32") as watched:
        assert watched.backend.prefix_sharing == "copied cache"
    assert "failed the start-up check for forked state" in caplog.text

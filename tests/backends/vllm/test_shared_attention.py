"""The parts of the shared-attention plug-in that need no vLLM: grouping, the two passes, the check and the switch."""

from itertools import accumulate
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from models import call_of, tokens

from fanshot.backends.vllm.shared_attention import split
from fanshot.backends.vllm.shared_attention.split import MAX_GROUPS, PagedBatch, Splitter
from fanshot.backends.vllm.shared_attention.switch import would_gain
from fanshot.benchmarks.speed.shared_attention_check import check_shared_attention

BLOCK = 4
CPU = torch.device("cpu")


def step_of(rows, device=CPU):
    """Return a step of rows, each given as its blocks, its number of keys and its number of queries."""
    columns = max(len(blocks) for blocks, _, _ in rows)
    tables = [blocks + [0] * (columns - len(blocks)) for blocks, _, _ in rows]
    key_counts = [keys for _, keys, _ in rows]
    query_counts = [queries for _, _, queries in rows]
    offsets = list(accumulate(query_counts, initial=0))
    tensors = [torch.tensor(values, dtype=torch.int32, device=device) for values in (offsets, key_counts, tables)]
    return PagedBatch(*tensors, max_queries=max(query_counts), max_keys=max(key_counts))


def splitter_on(device=CPU):
    return Splitter(max_rows=300, max_tokens=600, max_keys=2000, block_tokens=BLOCK, device=device)


def slots_seen(batch, *, causal):
    """Return for each query the list of the slots that it attends to."""
    seen = []
    for number, keys in enumerate(batch.key_counts.tolist()):
        table = batch.block_tables[number].tolist()
        slots = [table[key // BLOCK] * BLOCK + key % BLOCK for key in range(keys)]
        queries = int(batch.query_offsets[number + 1] - batch.query_offsets[number])
        for later_queries in reversed(range(queries)):
            seen.append(slots[: keys - causal * later_queries])
    return seen


def decoding_rows(prefixes):
    """Return a row after each of these lists of blocks, with one block of its own, in a shuffled order."""
    rows = [([*prefix, 10_000 + number], (len(prefix) + 1) * BLOCK, 1) for number, prefix in enumerate(prefixes)]
    Random(0).shuffle(rows)
    return rows


def blocks_read(rows, min_group_rows=2):
    splitter = splitter_on()
    splitter.min_group_rows = min_group_rows
    passes = splitter.split(step_of(rows), len(rows))
    shared_blocks = passes.shared.key_counts // BLOCK
    return int(shared_blocks.sum() + passes.own.key_counts.sum() // BLOCK)


def run(first, count):
    return list(range(first, first + count))


@st.composite
def any_row(draw):
    """A row of few different blocks, so that rows often agree in some columns and not in others."""
    blocks = draw(st.lists(st.integers(0, 2), min_size=1, max_size=5))
    keys = draw(st.integers(1, len(blocks) * BLOCK))
    return blocks, keys, draw(st.integers(1, min(keys, 6)))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.lists(any_row(), min_size=1, max_size=12), min_size=1, max_size=2), st.integers(0, 3))
def test_the_two_passes_show_each_query_exactly_its_own_keys(steps, padding):
    splitter = splitter_on()
    for rows in steps:  # The second step finds what the first left in the buffers.
        step = step_of(rows + [([0], 0, 0)] * padding)
        expected = slots_seen(step, causal=True)
        passes = splitter.split(step, len(expected) + padding)

        shared = slots_seen(passes.shared, causal=False)
        own = slots_seen(passes.own, causal=True)
        assert passes.shared.key_counts.min() > 0
        assert passes.own.key_counts.min() > 0
        assert len(shared) == len(expected) + padding
        for token, slots in enumerate(expected):
            place = passes.token_places[token]
            assert passes.token_order[place] == token
            assert own[token]
            if passes.lse_bias[token] == 0:
                assert shared[place] + own[token] == slots
            else:
                assert (passes.lse_bias[token], own[token]) == (-torch.inf, slots)


def test_shuffled_rows_read_each_of_their_prefixes_once():
    prefixes = [run(100, 50), run(200, 30), run(300, 20)]
    assert blocks_read(decoding_rows(prefixes * 10 + [[]] * 3)) == 50 + 30 + 20 + 33


def test_a_long_nested_prefix_is_shared_whole():
    prefixes = [run(1, 10) + run(100, 40), run(1, 10) + run(200, 40)]
    assert blocks_read(decoding_rows(prefixes * 12)) == 2 * 50 + 24


def test_a_short_nested_prefix_does_not_break_up_the_group_of_a_long_one():
    prefixes = [run(1, 100) + run(1000 + 10 * pair, 2) for pair in range(12)]
    assert blocks_read(decoding_rows(prefixes * 2)) == 100 + 24 * 3


def test_more_small_groups_than_fit_share_their_common_prefix():
    prefixes = [run(1, 100) + run(1000 + 30 * group, 30) for group in range(50)]
    assert blocks_read(decoding_rows(prefixes * 5)) == 100 + 250 * 31


def test_of_too_many_groups_those_that_save_most_are_kept():
    long = [run(1000 + 20 * group, 20) for group in range(MAX_GROUPS)]
    short = [run(5000 + 5 * group, 5) for group in range(8)]
    rows = decoding_rows((short + long) * 3)
    assert blocks_read(rows) == MAX_GROUPS * 20 + 8 * 3 * 5 + len(rows)


def test_rows_too_few_for_a_group_share_a_shorter_prefix_or_nothing():
    nested = [run(1, 10) + run(100, 40), run(1, 10) + run(200, 40)]
    rows = decoding_rows(nested * 8 + [run(300, 20)] * 3)
    assert blocks_read(rows, min_group_rows=16) == 10 + 16 * 41 + 3 * 21


def test_splitting_reads_nothing_back_from_the_device():
    """A meta tensor has no values, so reading one fails, and so does an operator whose shape depends on one."""
    meta = torch.device("meta")
    passes = splitter_on(meta).split(step_of(decoding_rows([run(1, 5)] * 70), meta), 72)
    assert passes.shared.query_offsets.shape == (MAX_GROUPS + 2,)


def test_the_check_without_vllm_passes():
    report = check_shared_attention(CPU)
    assert report["correct"]
    assert 0 < report["largest_error"] < 1e-4


@pytest.mark.parametrize(
    "fault",
    [lambda passes: passes.lse_bias.zero_(), lambda passes: passes.shared.key_counts.sub_(1).clamp_(min=1)],
    ids=["an unmasked key", "a missing key"],
)
def test_the_check_notices_a_wrong_key(monkeypatch, fault):
    right = Splitter.split

    def wrong(*arguments):
        passes = right(*arguments)
        fault(passes)
        return passes

    monkeypatch.setattr(split.Splitter, "split", wrong)
    assert "on a decode step" in check_shared_attention(CPU)["failure"]


def test_the_check_notices_metadata_that_a_graph_would_not_follow(monkeypatch):
    right = Splitter.split

    def not_lasting(*arguments):
        passes = right(*arguments)
        return passes._replace(token_order=passes.token_order.clone())

    monkeypatch.setattr(split.Splitter, "split", not_lasting)
    assert "through a replayed graph" in check_shared_attention(CPU)["failure"]


@pytest.mark.parametrize(
    ("shared_tokens", "max_tokens", "gains"), [(1100, 64, True), (1100, 1, False), (200, 64, False)]
)
def test_only_a_long_prefix_with_replies_of_several_tokens_gains(shared_tokens, max_tokens, gains):
    prompts = [tokens(shared_tokens, 0) + tokens(1200, number) for number in range(1, 5)]
    assert would_gain([call_of(prompt, max_tokens=max_tokens) for prompt in prompts]) == gains

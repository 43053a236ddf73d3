"""A conversation's keys and values are kept and extended between its turns."""

import asyncio
from dataclasses import replace

import pytest
import torch
from models import Reference, Watched, call_of, tokens

from fanshot.backends.hf.kv_cache import PrefixCache
from fanshot.backends.hf.memory import MemoryLimits
from fanshot.backends.hf.model_runner import ModelRunner, Tuning
from fanshot.backends.hf.models.llama import LlamaDecoder
from fanshot.backends.hf.sampler import Sampler
from fanshot.backends.hf.scheduler import Scheduler
from fanshot.backends.hf.sequence import Sequence
from fanshot.engine import Message, Request

OPENING = tokens(40, "opening")
LATER_TURN = Request([Message("user", "a"), Message("assistant", "b"), Message("user", "c")], max_tokens=1)


@pytest.mark.parametrize("shape", ["llama", "mistral-window"])
async def test_conversations_side_by_side_compute_each_token_once_and_stay_exact(tiny, shape):
    async def converse(number):
        history, computed = OPENING, []
        for turn in range(6):
            prompt = history + tokens(21, f"{number} {turn}")
            [reply] = await watched.ask([prompt], max_tokens=4)
            history = prompt + watched.logits[tuple(prompt)][-1][0]
            computed.append(reply.prompt_tokens - reply.cached_tokens)
        await watched.ask([history + tokens(9, fork) for fork in range(3)], max_tokens=2)
        return computed

    async with Watched(tiny(shape)) as watched:
        await watched.ask([OPENING + tokens(40, "someone else")], max_tokens=1)
        computed = await asyncio.gather(*map(converse, range(4)))
    assert computed == [[21] * 6] * 4
    assert Reference(tiny(shape)).error(watched) < 1e-3


@pytest.mark.parametrize("rewritten", [0, 9])
def test_a_history_stays_in_one_piece(rewritten):
    """Some chat templates write the end of a turn differently once it is history."""
    cache, histories = PrefixCache(2000), [tokens(50, n) for n in range(3)]
    for turn in range(12):
        for number, history in enumerate(histories):
            allocation = cache.allocate(history, 8)
            assert not allocation.shared
            assert allocation.cached_tokens == (len(history) - 30 if turn else 0)
            cache.release(allocation, history)
            histories[number] = history[: len(history) - rewritten] + tokens(30, f"{number} {turn}")


def test_a_request_that_must_wait_anyway_evicts_nothing():
    cache, history = PrefixCache(200), tokens(64, "history")
    cache.release(cache.allocate(history, 1), history)
    assert cache.allocate(tokens(100, "running"), 1)
    assert cache.allocate(tokens(150, "too large for now"), 1) is None
    assert cache.has_history([*history, 7])


@torch.inference_mode()
def test_a_cached_conversation_goes_before_a_newcomer_that_would_evict_it(tiny):
    runner = ModelRunner(LlamaDecoder(Reference(tiny()).model), 750, Tuning())
    scheduler = Scheduler(runner, Sampler(frozenset(), str), MemoryLimits(750, 40, 8))
    size = scheduler.cache_tokens * 2 // 3
    history = tokens(size, "history")
    next_turn = Sequence(replace(call_of([*history, 7, 8]), request=LATER_TURN))
    newcomer = Sequence(call_of(tokens(size, "newcomer"), max_tokens=1))
    for arrivals in ([Sequence(call_of(history, max_tokens=1))], [newcomer, next_turn]):
        for sequence in arrivals:
            scheduler.add(sequence)
        while scheduler.busy:
            scheduler.step(lambda: None)
    assert (next_turn.cached_tokens, len(newcomer.output)) == (size, 1)

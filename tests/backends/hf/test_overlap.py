"""Steps that are queued before the last one's tokens are read."""

import asyncio
import json
from dataclasses import replace

import pytest
from models import Reference, Watched, call_of, tokens

from fanshot.backends.hf.memory import GIB
from fanshot.backends.hf.model_runner import ModelRunner, Tuning
from fanshot.backends.hf.sampler import Sampler

PREFIX, CHOICES = tokens(100, "prefix"), [[7, 8, 9], [7, 3], [5], *([10 + n, 11, 12] for n in range(9))]
SCHEMA = json.dumps({"type": "array", "items": {"enum": ["a", "b c"]}, "maxItems": 3})


def mixed_calls():
    calls = [call_of(PREFIX + tokens(3 + 9 * n, n), max_tokens=1 + 3 * n, temperature=n % 3) for n in range(12)]
    calls += [call_of(PREFIX + tokens(4, n), max_tokens=20, temperature=1, json_schema=SCHEMA) for n in range(3)]
    calls += [replace(call_of(PREFIX[:20], max_tokens=300), open_ended=True)]
    calls[3:3] = [replace(call_of([*PREFIX, n], choices=map(str, CHOICES)), choice_tokens=CHOICES) for n in (2, 3)]
    return calls


@pytest.mark.quick_cases(shape=["llama"])
@pytest.mark.parametrize("shape", ["llama", "phi3-longrope"])
@pytest.mark.parametrize("memory_bytes", [400_000, 1 << 26])
@pytest.mark.parametrize("tuning", [Tuning(overlap=True), Tuning(shared_reads=False)], ids=["overlap", "unshared"])
async def test_no_tuning_changes_a_reply(tiny, shape, memory_bytes, tuning):
    results = []
    for each in (Tuning(), tuning):
        watched = Watched(tiny(shape), memory_gib=memory_bytes / GIB)
        watched.backend.tuning = each
        ends = frozenset(range(1, 400, 25))  # So that replies end unforeseen.
        watched.backend.eos_ids = watched.backend._output._eos_ids = ends
        async with watched:
            results.append(await asyncio.gather(*map(watched.backend.complete, mixed_calls())))
    for plain, tuned in zip(*results, strict=True):
        assert (tuned.text, tuned.output_tokens) == (plain.text, plain.output_tokens)
        assert tuned.logprobs == (plain.logprobs and pytest.approx(plain.logprobs, abs=1e-3))
    assert {"stop", "length"} <= {reply.finish_reason for reply in results[0]}


async def test_the_next_step_is_queued_before_a_token_is_read_and_none_after_the_last(tiny, monkeypatch):
    watched, events = Watched(tiny()), []
    watched.backend.tuning, watched.backend.eos_ids = Tuning(overlap=True), frozenset()

    def noting(name, method):
        return lambda *arguments: (events.append(name), method(*arguments))[1]

    async with watched:
        monkeypatch.setattr(ModelRunner, "run", noting("run", ModelRunner.run))
        monkeypatch.setattr(Sampler, "advance", noting("read", Sampler.advance))
        await watched.ask([PREFIX], max_tokens=3)
    assert events == ["run", "run", "read", "run", "read", "read"]
    assert Reference(tiny()).error(watched) < 1e-3

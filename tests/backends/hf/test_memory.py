import asyncio
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models import Reference, Unpackable, Watched, call_of, count_rows, save_tiny, tokens
from torch.profiler import ProfilerActivity, profile

from fanshot.backends.hf import attention
from fanshot.backends.hf.kv_cache import PrefixCache
from fanshot.backends.hf.memory import GIB, MemoryLimits, StepSize
from fanshot.backends.hf.model_runner import ModelRunner, Tuning
from fanshot.backends.hf.models.llama import LlamaDecoder
from fanshot.backends.hf.sampler import Sampler
from fanshot.backends.hf.scheduler import Scheduler
from fanshot.backends.hf.sequence import Sequence
from fanshot.engine import FanshotError, RequestError

PREFIX = tokens(400, "prefix")


def lend(watched, hook):
    """Call the hook with each step's number of tokens, after its first layer has stored their keys."""
    model, is_checked = watched.backend.load_weights(), False
    projection = next(module for name, module in model.named_modules() if name.endswith("up_proj"))
    projection.__class__ = Unpackable

    @projection.register_forward_pre_hook
    def before(module, inputs):
        if is_checked:
            hook(inputs[0].shape[-2])

    watched.backend.lend(model)
    is_checked = True
    return watched


@given(st.randoms(use_true_random=False))
def test_an_allocation_always_reads_its_own_prompt(rng):
    """Each slot is given the history that its keys would stand for."""
    cache, slots, running, earlier = PrefixCache(300), {}, [], []
    for _ in range(40):
        prompt = [token for _ in range(rng.randint(1, 4)) for token in tokens(20, rng.randrange(2))]
        if earlier and rng.random() < 0.5:
            prompt = rng.choice(earlier[-3:])[: rng.choice([None, -3, -20])] + tokens(rng.randint(1, 12), "turn")
        output = tokens(rng.randint(0, 40), 0)
        if allocation := cache.allocate(prompt, len(output) + rng.randint(1, 9)):
            sequence, own = prompt + output, allocation.own
            slots |= {own.slot + n: slots[allocation.history.slot + n] for n in range(allocation.history.length)}
            new = range(allocation.cached_tokens, len(sequence))
            slots |= {own.slot + at - own.position: sequence[: at + 1] for at in new}
            earlier.append(sequence)
            running.append((allocation, sequence))
        for allocation, sequence in running:
            extents = [
                *(extent for _, extent in allocation.shared),
                allocation.own.extent(allocation.own.position, len(sequence)),
            ]
            seen = [slots[extent.slot + n] for extent in extents for n in range(extent.length)]
            assert seen == [sequence[: at + 1] for at in range(len(sequence))]
        if running and rng.random() < 0.6:
            cache.release(*running.pop(rng.randrange(len(running))))
    for allocation, sequence in running:
        cache.release(allocation, sequence)
    assert max(slots) < 300
    assert cache.allocate(tokens(300, "all of it"), 1)


async def test_the_prefix_is_computed_once_and_the_head_only_where_sampled(tiny):
    computed, headed = count_rows(watched := Watched(tiny()))
    async with watched:
        replies = await watched.ask([PREFIX + tokens(10, n) for n in range(50)], max_tokens=1)
    assert sum(computed) == 400 + 50 * 10 == sum(reply.prompt_tokens - reply.cached_tokens for reply in replies)
    assert sum(headed) == 50


async def test_a_small_budget_evicts_and_stays_exact(tiny):
    prompts = [tokens(300, n % 5) + tokens(20, f"tail {n}") for n in range(30)]
    Random(0).shuffle(prompts)
    async with Watched(tiny(), memory_gib=600_000 / GIB) as watched:
        replies = await watched.ask(prompts, max_tokens=5)
        with pytest.raises(RequestError, match="raise --memory"):
            await watched.ask([tokens(2000, 0)], max_tokens=1)
    assert 5 < sum(reply.cached_tokens == 0 for reply in replies) < 30
    assert Reference(tiny()).error(watched) < 1e-3


@pytest.mark.parametrize(("shape", "budget"), [({}, 8 << 20), ({"sliding_window": 1000}, 96 << 20)])
def test_tensors_stay_within_the_budget(tmp_path, monkeypatch, shape, budget):
    if shape:  # As without the compiled kernels, the edges of a window take plain attention.
        monkeypatch.setattr(attention, "cpu_kernels", lambda dtype: None)
    model = Reference(save_tiny(tmp_path, model_type="mistral", **{"sliding_window": None, **shape})).model
    decoder = LlamaDecoder(model)
    sequences = [Sequence(call_of(PREFIX * 4 + tokens(600, n), max_tokens=2)) for n in range(30)]
    with torch.inference_mode(), profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        limits = MemoryLimits.within(budget, decoder.shape, decoder.device)
        scheduler = Scheduler(ModelRunner(decoder, limits.slots, Tuning()), Sampler(frozenset(), str), limits)
        for sequence in sequences:
            scheduler.add(sequence)
        while scheduler.busy:
            scheduler.step(lambda: None)
    changes = [event for event in trace.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = torch.tensor([event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())]).cumsum(0)
    assert budget / 2 < held.max() <= budget
    assert all(len(sequence.output) == 2 for sequence in sequences)


async def test_the_kv_cache_holds_one_copy_of_a_prefix_whatever_the_batch(tiny):
    prompts, room = [PREFIX + tokens(3, n) for n in range(40)], 1 << 20
    async with Watched(tiny(), memory_gib=room / GIB) as watched:
        assert watched.backend.cache_tokens() < 4 * len(PREFIX)
        embedded = [reply.prompt_tokens - reply.cached_tokens for reply in await watched.ask(prompts, max_tokens=8)]
    assert sum(embedded) == len(PREFIX) + 40 * 3


async def test_running_out_of_memory_shrinks_the_batch(tiny, caplog):
    def limit(step_tokens):
        if step_tokens > 7:
            raise torch.OutOfMemoryError("CUDA out of memory")

    prompts, settings = [PREFIX[:100] + tokens(5, n) for n in range(12)], {"max_tokens": 4, "temperature": 1}
    async with lend(Watched(tiny()), limit) as cramped, Watched(tiny()) as roomy:
        assert await cramped.ask(prompts, **settings) == await roomy.ask(prompts, **settings)
    assert "Memory ran out" in caplog.text


@pytest.mark.parametrize(
    ("error", "cause"), [(MemoryError(), "even for one token"), (ValueError("bad"), "ValueError: bad")]
)
async def test_a_model_that_cannot_go_on_fails_every_call(tiny, error, cause):
    def fail(step_tokens):
        raise error

    async with lend(Watched(tiny()), fail) as watched:
        for _ in range(2):
            with pytest.raises(FanshotError, match=cause):
                await watched.ask([PREFIX, PREFIX[:9]])


async def test_cancelling_the_owner_of_a_prefix_spares_its_borrowers(tiny):
    loop, prefix = asyncio.get_running_loop(), tokens(3000, "long")
    async with lend(Watched(tiny()), lambda _: loop.call_soon_threadsafe(owner.cancel)) as watched:
        owner = asyncio.create_task(watched.backend.complete(call_of([*prefix, 7], max_tokens=500)))
        [reply] = await watched.ask([[*prefix, 8]], max_tokens=2)
    assert (owner.cancelled(), reply.cached_tokens) == (True, 3000)
    assert Reference(tiny()).error(watched) < 1e-3


def test_the_step_grows_back_after_a_passing_shortage():
    size = StepSize(2048)
    size.ran_out(3)
    assert size.tokens == 1
    for _ in range(30):
        size.succeeded()
    assert size.tokens == 2048


async def test_with_a_copied_cache_a_failure_costs_one_prompt(tiny):
    def limit(step_tokens):
        if step_tokens > 100:
            raise IndexError("too long")

    async with lend(Watched(tiny("llama4_text")), limit) as watched:
        with pytest.raises(RequestError, match="too long"):
            await watched.ask([PREFIX])
        assert (await watched.ask([PREFIX[:9]], max_tokens=1))[0].output_tokens == 1

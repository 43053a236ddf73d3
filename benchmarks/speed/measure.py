"""Times `hf:` and its peers in turn on one workload, beside the floor, and checks fanshot's logits on the way."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor

from ...engine import UsageError
from ...engine.backend import Backend, prepare_call
from ...engine.errors import ContextOverflowError, describe
from ...engine.study import Item
from ...engine.threads import in_daemon_thread
from . import peers
from .exactness import Exactness, exactness
from .floor import Costs, Rates, has_floor, probe
from .outside import Outside
from .timing import Outcome, Timing, through_the_engine

log = logging.getLogger(__name__)

SAMPLED_PROMPTS = 2
"""How many prompts a slow peer runs, and the check of logits covers."""
_CLOSE_FACTOR = 1.5
T = TypeVar("T")
Observer = Callable[[list[int], list[int], Tensor], None]
Turn = Callable[[Timing], Awaitable[Outcome]]


@dataclass(frozen=True)
class Measurement:
    prompts: int
    prompt_tokens: int
    computed_prompt_tokens: int
    output_tokens: int
    timings: list[Timing]
    """fanshot's is first, and the fastest peer's second."""
    floor_seconds: float | None
    rates: Rates
    """The medians of the probes, which run before and after each of fanshot's turns."""
    exactness: Exactness
    equal_outputs: int
    """Prompts for which fanshot and the fastest peer gave the same text. Rounding can flip a near tie."""


class Contest:
    """`backend` runs `model`, with no end token and with an empty cache after each start."""

    def __init__(self, backend: Backend, model: Any, items: Sequence[Item], vllm: Outside | None) -> None:
        try:
            self._prompts = prompts = [prepare_call(backend, item.request, "").tokens for item in items]
        except ContextOverflowError as error:
            raise UsageError(f"The workload does not fit this model: {error}") from error
        self._backend, self._model, self._items, self._vllm = backend, model, items, vllm
        self._max_tokens, self._costs, self._probes = items[0].request.max_tokens or 1, Costs.of(model), list[Rates]()
        by_length = sorted(range(len(prompts)), key=lambda n: len(prompts[n]))
        count = min(SAMPLED_PROMPTS, len(prompts))
        self._sampled = [by_length[(2 * n + 1) * len(prompts) // (2 * count)] for n in range(count)]

    async def run(
        self, repeats: int, observe: Callable[[Observer | None], None], decode: Callable[[list[int]], str]
    ) -> Measurement:
        """`observe` says who is shown the backend's logits."""
        log.info("Checking fanshot's logits against plain transformers.")  # This also warms both up.
        checked = await self._check(observe)
        if self._model.device.type == "cuda":  # Kernels and graphs are made for the sizes at hand.
            await through_the_engine(self._backend, self._items)
        await self._probe()
        turns = await self._scout()
        rival, *others = await _ranked(turns)
        ours = Timing("fanshot hf:")
        for turn in range(1, repeats + 1):
            log.info("Round %d of %d: fanshot, and %s.", turn, repeats, rival.system)
            await self._probe()
            rows = await self._watched(ours, self._fanshot(ours))
            await self._probe()
            if len(rival.seconds) < repeats:
                rival.record(await turns[rival](rival))
        return Measurement(
            prompts=len(rows),
            prompt_tokens=sum(map(len, self._prompts)),
            computed_prompt_tokens=sum(row["prompt_tokens"] - row["cached_tokens"] for row in rows),
            output_tokens=sum(row["output_tokens"] for row in rows),
            timings=[ours, rival, *others],
            floor_seconds=self._floor(self._prompts) if has_floor(self._model) else None,
            rates=self._rates,
            exactness=checked,
            equal_outputs=sum(row["text"] == decode(ids) for row, ids in zip(rows, rival.outputs, strict=True)),
        )

    async def _scout(self) -> dict[Timing, Turn]:
        """Each peer's first time: vLLM's on all prompts, and the others' on a few, scaled."""
        few, turns = [self._prompts[number] for number in self._sampled], dict[Timing, Turn]()
        shared = peers.shared_tokens(self._prompts)
        own = [sum(len(prompt) - shared + self._max_tokens for prompt in group) for group in (self._prompts, few)]
        for name, peer, factor in [
            ("copied prefix cache", peers.copied_cache, own[0] / own[1]),
            ("generate_batch", peers.generate_batch, self._floor(self._prompts) / self._floor(few)),
            ("whole prompts", peers.whole_prompts, sum(map(len, self._prompts)) / sum(map(len, few))),
        ]:
            timing = Timing(f"transformers, {name}", scaled_from_prompts=len(few))
            log.info("Trying %s.", timing.system)
            turns[timing] = partial(self._inside, peer, self._prompts)
            try:
                if self._model.device.type == "cuda":
                    await self._inside(peer, few, Timing("warm-up"))
                seconds, _, once = await self._inside(peer, few, timing)
                timing.seconds.append(once + (seconds - once) * factor)
            except Exception as error:  # Not every version and model has every peer.
                timing.failure = describe(error)
        if self._vllm:
            log.info("Trying vLLM.")
            turns[timing := Timing("vLLM, prefix caching")] = partial(self._outside, self._vllm)
            if self._model.device.type == "cuda":
                await self._outside(self._vllm, Timing("warm-up"))
            timing.record(await self._outside(self._vllm, timing))
        return turns

    async def _fanshot(self, timing: Timing) -> list[dict[str, Any]]:
        seconds, rows = await through_the_engine(self._backend, self._items)
        timing.seconds.append(seconds)
        return rows

    async def _inside(self, peer: peers.Peer, prompts: Sequence[list[int]], timing: Timing) -> Outcome:
        return await self._watched(timing, in_daemon_thread(lambda: peer(self._model, prompts, self._max_tokens)))

    async def _outside(self, system: Outside, timing: Timing) -> Outcome:
        watched = None if self._model.device.type == "cuda" else timing  # Its memory there is not its process's.
        return Outcome(**await system.ask({"prompts": self._prompts, "max_tokens": self._max_tokens}, watched))

    async def _watched(self, timing: Timing, work: Awaitable[T]) -> T:
        if (device := self._model.device).type != "cuda":
            async with timing.watching([psutil.Process()]):
                return await work
        torch.cuda.reset_peak_memory_stats(device)
        result = await work
        timing.peak_bytes = torch.cuda.max_memory_allocated(device)
        return result

    async def _probe(self) -> None:
        self._probes.append(await in_daemon_thread(lambda: probe(self._model.device, self._model.dtype)))

    @property
    def _rates(self) -> Rates:
        return Rates(*map(median, zip(*self._probes, strict=True)))

    def _floor(self, prompts: Sequence[list[int]]) -> float:
        return self._costs.floor_seconds(prompts, self._max_tokens, self._rates)

    async def _check(self, observe: Callable[[Observer | None], None]) -> Exactness:
        seen: dict[tuple[int, ...], list[Tensor]] = {}

        def note(prompt: list[int], output: list[int], logits: Tensor) -> None:
            seen.setdefault(tuple(prompt), [])[len(output) :] = [logits.to("cpu", copy=True)]

        observe(note)
        await through_the_engine(self._backend, [self._items[number] for number in self._sampled])
        observe(None)
        return await in_daemon_thread(lambda: exactness(self._model, seen))


async def _ranked(turns: dict[Timing, Turn]) -> list[Timing]:
    """Fastest first. Scaling is rough, so a peer that it puts near the lead runs all prompts."""
    while True:
        ranked = sorted(turns, key=lambda timing: timing.median_seconds if timing.seconds else float("inf"))
        close = (t for t in ranked if t.seconds and t.median_seconds <= _CLOSE_FACTOR * ranked[0].median_seconds)
        if not (timing := next((t for t in close if t.scaled_from_prompts), None)):
            return ranked
        log.info("Running %s on all prompts.", timing.system)
        timing.seconds, timing.scaled_from_prompts = [], None
        timing.record(await turns[timing](timing))

"""Times `hf:` and its peers in turn on one workload, compares that with the floor, and checks fanshot's logits."""

import logging
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any, TypeVar

import psutil
import torch

from ....backends.local.model_config import INT8
from ....engine import Item, UsageError
from ....engine.calls import prepare_call
from ....engine.errors import ContextOverflowError, describe
from ....engine.threads import in_daemon_thread
from ..exactness import Exactness, LogitsRecorder, exactness
from ..floor import Costs, Rates, has_floor, probe_rates
from ..hooks import HookedBackend
from ..peer_client import PeerClient
from ..timing import Generation, Timing, through_the_engine
from . import peers

log = logging.getLogger(__name__)

_SAMPLE_SIZE = 2
"""The number of prompts on which a peer is first tried, and on which fanshot's logits are checked."""
_CLOSE_FACTOR = 1.5
"""A peer whose estimated time is within this factor of the best one is run on all the prompts."""

T = TypeVar("T")
FullRun = Callable[[Timing], Awaitable[Generation]]
"""Runs a peer on all the prompts, and notes its peak memory in the timing."""


@dataclass(frozen=True)
class ContestResult:
    """The figures of a contest. The numbers of tokens are totals over all the prompts."""

    prompts: int
    prompt_tokens: int
    computed_prompt_tokens: int
    """The prompt tokens that fanshot did not find in its cache."""
    output_tokens: int
    fanshot: Timing
    peers: list[Timing]
    """The fastest comes first."""
    floor_seconds: float | None
    """None for a kind of model whose floor is not known."""
    rates: Rates
    """The medians of the probes, which run before and after each of fanshot's rounds."""
    exactness: Exactness
    equal_outputs: int
    """The number of prompts for which fanshot and the fastest peer gave the same text. Rounding can flip a near tie."""


class Contest:
    """One workload, run by `hf:` and by each of its peers.

    Args:
        backend: The `hf:` backend to which `model` is lent. It has no end token, and an empty cache after each start.
        model: transformers' model.
        items: The requests, which all have the same `max_tokens`.
        engines: The peers beside transformers, each with the same model in a process of its own.

    Raises:
        UsageError: A prompt does not fit the model's context.
    """

    def __init__(
        self, backend: HookedBackend, model: Any, items: Sequence[Item], engines: Sequence[PeerClient]
    ) -> None:
        try:
            self._prompts = [prepare_call(backend, item.request, "").tokens for item in items]
        except ContextOverflowError as error:
            raise UsageError(f"The workload does not fit this model: {error}") from error

        self._backend = backend
        self._model = model
        self._items = items
        self._engines = engines
        self._on_gpu = model.device.type == "cuda"
        self._max_tokens = items[0].request.max_tokens or 1
        self._sample_positions = _typical_positions(self._prompts)
        self._costs = Costs.of(model)
        self._probes: list[Rates] = []

    async def run(self, repeats: int) -> ContestResult:
        """Find the fastest peer, and then let it and fanshot take turns until each has run `repeats` rounds."""
        log.info("Checking fanshot's logits against plain transformers.")
        checked = await self._check_logits()  # This also warms both up.
        if self._on_gpu:  # An untimed round compiles the kernels and captures the graphs for these sizes.
            await through_the_engine(self._backend, self._items)
        await self._probe()

        full_runs = await self._try_peers()
        ranked_peers = await rank_peers(full_runs)
        best_peer = ranked_peers[0]

        fanshot = Timing("fanshot hf:")
        for round_number in range(1, repeats + 1):
            log.info("Round %d of %d: fanshot, and %s.", round_number, repeats, best_peer.system)
            await self._probe()
            seconds, rows = await self._with_peak_memory(fanshot, through_the_engine(self._backend, self._items))
            fanshot.seconds.append(seconds)
            await self._probe()
            if len(best_peer.seconds) < repeats:  # Its run during the ranking counts as a round.
                best_peer.record(await full_runs[best_peer](best_peer))

        floor_seconds = None
        if has_floor(self._model) and self._backend.dtype != INT8:  # The probes measure no int8 products.
            floor_seconds = self._floor_seconds(self._prompts)
        return ContestResult(
            prompts=len(rows),
            prompt_tokens=sum(map(len, self._prompts)),
            computed_prompt_tokens=sum(row["prompt_tokens"] - row["cached_tokens"] for row in rows),
            output_tokens=sum(row["output_tokens"] for row in rows),
            fanshot=fanshot,
            peers=ranked_peers,
            floor_seconds=floor_seconds,
            rates=self._median_rates(),
            exactness=checked,
            equal_outputs=self._count_equal_texts(rows, best_peer.outputs),
        )

    async def _check_logits(self) -> Exactness:
        recorder = LogitsRecorder()
        self._backend.logits_observer = recorder
        await through_the_engine(self._backend, [self._items[position] for position in self._sample_positions])
        self._backend.logits_observer = None
        quantized_model = None
        if self._backend.dtype == INT8:
            quantized_model = self._backend.own_copy(self._model)
        return await in_daemon_thread(lambda: exactness(self._model, recorder.by_prompt, quantized_model))

    def _count_equal_texts(self, rows: Sequence[Mapping[str, Any]], outputs: Sequence[list[int]]) -> int:
        count = 0
        for row, output in zip(rows, outputs, strict=True):
            if row["text"] == self._backend.tokenizer.decode(output):
                count += 1
        return count

    # The peers

    async def _try_peers(self) -> dict[Timing, FullRun]:
        """Give each peer its first time, and return how to run it again.

        The engines run all the prompts. transformers can be slow, so each way of using it runs a sample, and its time
        is scaled up by the measure of work that suits it.
        """
        prompts = self._prompts
        sample = [prompts[position] for position in self._sample_positions]
        own_tokens = partial(
            peers.unshared_tokens, prefix_tokens=peers.shared_tokens(prompts), max_tokens=self._max_tokens
        )
        candidates = [
            ("copied prefix cache", peers.copied_cache, own_tokens(prompts) / own_tokens(sample)),
            ("generate_batch", peers.generate_batch, self._floor_seconds(prompts) / self._floor_seconds(sample)),
            ("whole prompts", peers.whole_prompts, sum(map(len, prompts)) / sum(map(len, sample))),
        ]

        full_runs: dict[Timing, FullRun] = {}
        for name, peer, scale in candidates:
            timing = await self._estimate(f"transformers, {name}", peer, sample, scale)
            full_runs[timing] = partial(self._run_peer, peer, prompts)
        for engine in self._engines:
            timing = await self._try_engine(engine)
            full_runs[timing] = partial(self._run_engine, engine)
        return full_runs

    async def _estimate(self, name: str, peer: peers.Peer, sample: Sequence[list[int]], scale: float) -> Timing:
        """Estimate a peer's time for the whole workload, which is `scale` times the work of the sample."""
        log.info("Trying %s.", name)
        timing = Timing(name, scaled_from_prompts=len(sample))
        try:
            if self._on_gpu:
                await self._run_peer(peer, sample, Timing("warm-up"))
            trial = await self._run_peer(peer, sample, timing)
        except Exception as error:  # Not every peer works with every model and every version of transformers.
            timing.failure = describe(error)
        else:
            timing.seconds.append(trial.prefix_seconds + (trial.seconds - trial.prefix_seconds) * scale)
        return timing

    async def _try_engine(self, engine: PeerClient) -> Timing:
        log.info("Trying %s.", engine.name)
        if self._on_gpu:
            await self._run_engine(engine, Timing("warm-up"))
        timing = Timing(engine.name)
        timing.record(await self._run_engine(engine, timing))
        return timing

    async def _run_peer(self, peer: peers.Peer, prompts: Sequence[list[int]], timing: Timing) -> Generation:
        work = in_daemon_thread(lambda: peer(self._model, prompts, self._max_tokens))
        return await self._with_peak_memory(timing, work)

    async def _run_engine(self, engine: PeerClient, timing: Timing) -> Generation:
        if self._on_gpu:  # Its processes' resident memory says nothing about the GPU's, so none is reported.
            return await engine.generate(self._prompts, self._max_tokens)
        return await engine.generate(self._prompts, self._max_tokens, timing)

    # Memory and the floor

    async def _with_peak_memory(self, timing: Timing, work: Awaitable[T]) -> T:
        """Await some work, and note the peak of the GPU's memory in `timing`, or without a GPU this process's."""
        if not self._on_gpu:
            async with timing.watching_memory(lambda: [psutil.Process()]):
                return await work

        torch.cuda.reset_peak_memory_stats(self._model.device)
        result = await work
        timing.peak_bytes = torch.cuda.max_memory_allocated(self._model.device)
        return result

    async def _probe(self) -> None:
        """Measure the machine's rates once more."""
        rates = await in_daemon_thread(lambda: probe_rates(self._model.device, self._model.dtype))
        self._probes.append(rates)

    def _median_rates(self) -> Rates:
        return Rates(
            median(rates.flops_per_second for rates in self._probes),
            median(rates.bytes_per_second for rates in self._probes),
        )

    def _floor_seconds(self, prompts: Sequence[list[int]]) -> float:
        return self._costs.floor_seconds(prompts, self._max_tokens, self._median_rates())


def _typical_positions(prompts: Sequence[list[int]]) -> list[int]:
    """Choose the sample: sort the prompts by length, cut them into equal bands, and take the middle one of each."""
    by_length = sorted(range(len(prompts)), key=lambda position: len(prompts[position]))
    bands = min(_SAMPLE_SIZE, len(prompts))
    return [by_length[(2 * band + 1) * len(prompts) // (2 * bands)] for band in range(bands)]


async def rank_peers(full_runs: Mapping[Timing, FullRun]) -> list[Timing]:
    """Return the peers' timings, fastest first. Estimates are rough, so one near the lead is replaced by a full run."""
    while True:
        ranked = sorted(full_runs, key=_ranking_seconds)
        timing = _estimate_near_lead(ranked)
        if timing is None:
            return ranked

        log.info("Running %s on all prompts.", timing.system)
        timing.seconds = []
        timing.scaled_from_prompts = None
        timing.record(await full_runs[timing](timing))


def _ranking_seconds(timing: Timing) -> float:
    """Return the time by which a peer is ranked. One that failed comes last."""
    if timing.seconds:
        return timing.median_seconds
    return math.inf


def _estimate_near_lead(ranked: Sequence[Timing]) -> Timing | None:
    """Return the first timing that is only an estimate and is close to the best time, if there is one."""
    for timing in ranked:
        is_estimate = timing.seconds and timing.scaled_from_prompts
        if is_estimate and timing.median_seconds <= _CLOSE_FACTOR * ranked[0].median_seconds:
            return timing
    return None

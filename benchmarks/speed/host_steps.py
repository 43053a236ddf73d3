"""Measures the host's side of `hf:` on a GPU: how many steps replay as CUDA graphs, and what a decode step costs it.

No GPU is needed. The scheduler, the KV cache's bookkeeping, the plan of each step, the choice of graphs and the sampler
are the real ones. The model computes nothing, and its logits are tiny tensors on the CPU. So the time leaves out the
driver's calls, such as pinning memory and launching the graph, and the event loop's share of the interpreter.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from random import Random
from statistics import fmean, quantiles
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...backends.hf.attention import PLAIN, Heads, Step
from ...backends.hf.cuda_graph import CudaGraphs
from ...backends.hf.fixed_step import StepShape
from ...backends.hf.memory import MAX_SEQUENCES, MemoryLimits, ModelShape
from ...backends.hf.model_runner import ModelRunner, Tuning
from ...backends.hf.models.decoder import KvCache
from ...backends.hf.sampler import Sampler
from ...backends.hf.scheduler import Scheduler
from ...backends.hf.sequence import Sequence
from ...engine import Call, Request

_VOCABULARY = 8
_PROMPT_VOCABULARY = range(1000, 100_000)
_LIMITS = MemoryLimits(slots=900_000, step_tokens=8192, logit_rows=1024)
"""About what the Qwen2.5-7B shape gets on a GPU of 80 GB."""
_MAX_REPLY_TOKENS = 1024
_REPLY_SPREAD = 0.8
"""The standard deviation of the logarithm of a reply's length. The longest of 1,000 is about 13 times the median."""


class RaggedWorkload(NamedTuple):
    """Prompts whose replies have long-tailed lengths, which the scheduler cannot foresee."""

    prompts: int
    prefixes: int
    prefix_tokens: int
    own_tokens: int
    """The mean length of a prompt after its prefix."""
    median_reply_tokens: int
    temperature: float = 0
    slots: int = _LIMITS.slots


WORKLOADS = {
    "one prefix": RaggedWorkload(1000, 1, 11_000, 100, 150),
    "long suffixes": RaggedWorkload(600, 1, 11_000, 1250, 150),
    "short replies": RaggedWorkload(2000, 1, 11_000, 50, 20),
    "40 prefixes, sampled": RaggedWorkload(1000, 40, 4000, 100, 100, temperature=0.7),
    "no prefix": RaggedWorkload(1000, 1, 0, 200, 100),
    "small run": RaggedWorkload(300, 1, 11_000, 100, 30),
    "small KV cache": RaggedWorkload(600, 4, 4000, 100, 100, slots=100_000),
}


@dataclass(frozen=True)
class HostSteps:
    """The steps of one workload, from a start with no graphs."""

    steps: int
    """All the forward passes, those that prefill included."""
    decode_steps: int
    replayed_steps: int
    full_load_decode_share: float
    """The share of the steps that decode, while some prompts are unsent. A run's last replies decode undisturbed."""
    mean_batch: float
    """The mean number of sequences in those decode steps."""
    decode_ms: float
    """The mean processor time of those steps."""
    decode_p95_ms: float

    @property
    def replayed_share(self) -> float:
        """The share of the decode steps that were replayed."""
        return self.replayed_steps / self.decode_steps


class _EmptyModel:
    """A `Decoder` that computes nothing. It has the seven query heads for each key head of the Qwen2.5-7B shape."""

    device = torch.device("cpu")
    dtype = torch.float32
    shape = ModelShape((Heads(1, 7, 1),), width=1, inner_width=1, vocabulary=_VOCABULARY, value_bytes=4, window=None)
    kernel = staticmethod(PLAIN)
    short_context = None

    def __init__(self) -> None:
        self.steps = 0

    def logits(self, tokens: Tensor, step: Step, kv_cache: KvCache, between_layers: Callable[[], None]) -> Tensor:
        self.steps += 1
        return torch.zeros(len(step.output_rows), _VOCABULARY)


class _EmptyGraphs(CudaGraphs):
    """Graphs that compute nothing. They count the steps that they get, and those that they replay with no check."""

    def __init__(self) -> None:
        super().__init__(lambda shape, table: torch.zeros(shape.rows, _VOCABULARY))
        self.steps = 0
        self.checked_steps = 0

    def __call__(self, shape: StepShape, table: Tensor) -> Tensor:
        self.steps += 1
        return super().__call__(shape, table)

    def _run_and_check(self, shape: StepShape, table: Tensor) -> Tensor:
        self.checked_steps += 1
        return super()._run_and_check(shape, table)

    def _capture(self, work: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return work


class _EmptyRunner(ModelRunner):
    """Runs the empty model as a GPU runs the tuned path."""

    def __init__(self, model: Any, graphs: CudaGraphs, slots: int) -> None:
        super().__init__(model, slots, Tuning(cuda_graphs=True, overlap=True))
        self._fixed_forward = graphs
        self._head = self._note_batch  # type: ignore[assignment]
        self.last_batch = 0

    def _note_batch(self, states: Tensor) -> Tensor:
        self.last_batch = len(states)
        return states


@torch.inference_mode()
def run_workload(workload: RaggedWorkload, seed: int = 0) -> HostSteps:
    """Run a workload as the engine does, which sends a prompt whenever fewer than `MAX_SEQUENCES` are unanswered."""
    model = _EmptyModel()
    graphs = _EmptyGraphs()
    runner = _EmptyRunner(model, graphs, workload.slots)
    unsent = _sequences(workload, Random(seed))
    reply_tokens: dict[str, int] = {}
    sampler = Sampler(frozenset(), lambda call, output: len(output) >= reply_tokens[call.key])
    scheduler = Scheduler(runner, sampler, replace(_LIMITS, slots=workload.slots))

    unanswered: list[Sequence] = []
    batches = []  # How many sequences each step at full load decoded
    milliseconds = []
    while len(reply_tokens) < workload.prompts or scheduler.busy:
        unanswered = [sequence for sequence in unanswered if not sequence.ended.done()]
        for sequence, length in islice(unsent, MAX_SEQUENCES - len(unanswered)):
            reply_tokens[sequence.call.key] = length
            unanswered.append(sequence)
            scheduler.add(sequence)

        runner.last_batch = 0
        started = time.thread_time()
        scheduler.step(lambda: None)
        seconds = time.thread_time() - started
        if len(reply_tokens) < workload.prompts:
            batches.append(runner.last_batch)
            if runner.last_batch:
                milliseconds.append(1000 * seconds)

    return HostSteps(
        steps=model.steps + graphs.steps,
        decode_steps=graphs.steps,
        replayed_steps=graphs.steps - graphs.checked_steps,
        full_load_decode_share=len(milliseconds) / len(batches),
        mean_batch=sum(batches) / len(milliseconds),
        decode_ms=fmean(milliseconds),
        decode_p95_ms=quantiles(milliseconds, n=20)[-1],
    )


def _sequences(workload: RaggedWorkload, rng: Random) -> Iterator[tuple[Sequence, int]]:
    """Yield each sequence with the length of its reply, in the order of their prefixes."""
    request = Request("", max_tokens=_MAX_REPLY_TOKENS, temperature=workload.temperature, stop=["."])
    prefixes = [rng.choices(_PROMPT_VOCABULARY, k=workload.prefix_tokens) for _ in range(workload.prefixes)]
    for number in range(workload.prompts):
        prefix = prefixes[number * workload.prefixes // workload.prompts]
        own_tokens = rng.randint(workload.own_tokens // 2, 3 * workload.own_tokens // 2)
        prompt = prefix + rng.choices(_PROMPT_VOCABULARY, k=own_tokens)
        reply_tokens = round(workload.median_reply_tokens * rng.lognormvariate(0, _REPLY_SPREAD))
        yield Sequence(Call(request, f"{number:015x}", prompt)), reply_tokens

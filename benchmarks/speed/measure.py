"""Times each system in turn on one workload, and checks fanshot's logits on the way."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow.parquet as pq
import torch
from torch import Tensor

from ...engine import UsageError
from ...engine.backend import Backend, prepare_call
from ...engine.errors import ContextOverflowError
from ...engine.folder import RunFolder
from ...engine.items import ItemTable
from ...engine.jobs import Job
from ...engine.manifest import ModelSetup
from ...engine.run import Assignment, run_assignments
from ...engine.study import ONE_REPLY, Item
from ...engine.threads import in_daemon_thread
from . import peers

log = logging.getLogger(__name__)

SAMPLED_PROMPTS = 3
"""How many prompts the slow peer runs, and the check of logits covers."""


@dataclass
class Timing:
    system: str
    seconds: list[float] = field(default_factory=list)
    scaled_from_prompts: int | None = None

    @property
    def median_seconds(self) -> float:
        return median(self.seconds)


@dataclass(frozen=True)
class Measurement:
    prompts: int
    prompt_tokens: int
    computed_prompt_tokens: int
    output_tokens: int
    timings: list[Timing]
    """fanshot's is first."""
    logit_error: float
    logit_tolerance: float
    equal_outputs: int
    """Prompts for which fanshot and the copied cache gave the same tokens. Rounding can flip a near tie."""

    @property
    def correct(self) -> bool:
        return self.logit_error <= self.logit_tolerance


class _Trace:
    """Follows each prompt through fanshot: its greedy tokens, and for the sampled ones their logits."""

    def __init__(self, prompts: Sequence[list[int]], sampled: Iterable[list[int]]) -> None:
        self.outputs: dict[tuple[int, ...], list[int]] = {tuple(prompt): [] for prompt in prompts}
        self.logits: dict[tuple[int, ...], list[Tensor]] = {tuple(prompt): [] for prompt in sampled}

    def observe(self, prompt: list[int], output: list[int], logits: Tensor) -> None:
        key = tuple(prompt)
        if key in self.outputs:
            self.outputs[key] = [*output, int(logits.argmax())]
        if key in self.logits:
            self.logits[key][len(output) :] = [logits.to("cpu", copy=True)]


async def measure(
    backend: Backend,
    observe: Callable[[Callable[[list[int], list[int], Tensor], None] | None], None],
    model: Any,
    items: Sequence[Item],
    eos_ids: Collection[int],
    repeats: int,
) -> Measurement:
    """`backend` runs `model`, with an empty cache after each start. `observe` says who is shown its logits."""
    try:
        prompts = [prepare_call(backend, item.request, "").tokens for item in items]
    except ContextOverflowError as error:
        raise UsageError(f"The workload does not fit this model: {error}") from error
    max_tokens = items[0].request.max_tokens
    by_length = sorted(prompts, key=len)
    count = min(SAMPLED_PROMPTS, len(prompts))
    sampled = [by_length[(2 * i + 1) * len(prompts) // (2 * count)] for i in range(count)]

    log.info("Checking fanshot's logits against plain transformers.")  # This also warms both up.
    trace = _Trace(prompts, sampled)
    observe(trace.observe)
    await _run_fanshot(backend, items)
    observe(None)
    logit_error, tolerance = await in_daemon_thread(lambda: _compare(model, trace))

    ours, copied = Timing("fanshot hf:"), Timing("transformers, copied prefix cache")
    for turn in range(repeats):
        log.info("Timing, round %d of %d.", turn + 1, repeats)
        seconds, rows = await _run_fanshot(backend, items)
        ours.seconds.append(seconds)
        start = time.perf_counter()
        outputs = await in_daemon_thread(lambda: peers.copied_cache(model, prompts, max_tokens, eos_ids))
        copied.seconds.append(time.perf_counter() - start)
    start = time.perf_counter()
    await in_daemon_thread(lambda: peers.whole_prompts(model, sampled, max_tokens, eos_ids))
    scaled = (time.perf_counter() - start) * sum(map(len, prompts)) / sum(map(len, sampled))
    whole = Timing("transformers, whole prompts", [scaled], count if count < len(prompts) else None)

    return Measurement(
        prompts=len(prompts),
        prompt_tokens=sum(map(len, prompts)),
        computed_prompt_tokens=sum(row["prompt_tokens"] - row["cached_tokens"] for row in rows),
        output_tokens=sum(row["output_tokens"] for row in rows),
        timings=[ours, copied, whole],
        logit_error=logit_error,
        logit_tolerance=tolerance,
        equal_outputs=sum(trace.outputs[tuple(p)] == output for p, output in zip(prompts, outputs, strict=True)),
    )


async def _run_fanshot(backend: Backend, items: Sequence[Item]) -> tuple[float, list[dict[str, Any]]]:
    """Through the whole engine: storing items, tokenizing, starting the backend, the journal and the results file."""
    setup = ModelSetup(label="bench", backend="hf", arguments={})
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        job = Job(setup, backend, ItemTable.build(lambda: items))
        await run_assignments([Assignment(RunFolder(folder), ONE_REPLY, [job])])
        seconds = time.perf_counter() - start
        rows = pq.read_table(RunFolder(folder).results).to_pylist()
    for row in rows:
        if row["status"] != "ok":
            raise UsageError(f"fanshot did not answer {row['id']}: {row['error']}")
    return seconds, rows


def _compare(model: Any, trace: _Trace) -> tuple[float, float]:
    """The largest difference from plain transformers fed the same tokens, and what rounding may account for."""
    ours = torch.cat([torch.stack(logits) for logits in trace.logits.values()])
    plain = torch.cat(
        [peers.plain_logits(model, [*p, *trace.outputs[p][:-1]], len(trace.outputs[p])) for p in trace.logits]
    )
    # In half precision each layer's rounding is felt, in proportion to the logits' size.
    tolerance = 1e-3 if model.dtype == torch.float32 else 16 * torch.finfo(model.dtype).eps * float(plain.abs().max())
    return float((ours - plain).abs().max()), tolerance

"""The parts of `fanshot gpu-check` that time whole jobs. Each gives `seconds`, by the name of the workload."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from statistics import median

from ....engine import Backend, Item
from ....engine.calls import prepare_call
from ....engine.wrapped_backend import WrappedBackend
from ..floor import Costs, probe_rates
from ..hooks import HookedBackend
from ..peer_client import PeerClient
from ..subject import Subject, describe_hardware
from ..timing import engine_seconds
from .workloads import LONG_PROMPTS, ONE_TOKEN, SHORT_PROMPTS, Figures, Setup, Workload

log = logging.getLogger(__name__)

_TimedRun = Callable[[Workload, list[Item]], Awaitable[float]]
"""Answers a workload's items, and returns the seconds that it took."""
_TEMPLATE_TOKENS = 64
"""Room in vLLM's context for the chat template's own tokens."""
_WARM_UP_TURN = -1
_WARM_UP_REPLY_TOKENS = 4


# hf:


class _KeptRunning(WrappedBackend):
    """A started backend that the engine does not close. cuDNN keeps what it has compiled only for one thread."""

    async def start(self) -> None:
        pass

    async def close(self) -> None:
        pass


async def hf_part(setup: Setup, scratch: Path) -> AsyncIterator[Figures]:
    """Time `hf:`, and work out the floor of the workloads whose replies have one length."""
    subject = setup.subject(scratch)
    backend = subject.backend()
    model = subject.lend_weights(backend)
    rates = probe_rates(backend.device, model.dtype)
    costs = Costs.of(model)

    workloads = setup.workloads()
    floor_seconds = {}
    for name in (SHORT_PROMPTS, LONG_PROMPTS, ONE_TOKEN):
        prompts = _token_ids(backend, workloads[name].items())
        floor_seconds[name] = costs.floor_seconds(prompts, workloads[name].reply_tokens[0], rates)
    yield _description(backend) | {"floor_seconds": floor_seconds, "rates": rates.as_json()}

    async for figures in _time_hf(backend, workloads, setup.repeats):
        yield figures


async def unshared_part(setup: Setup, scratch: Path) -> AsyncIterator[Figures]:
    """Time `hf:` with each sequence reading the prefix for itself. The prefix is still computed and stored once."""
    subject = setup.subject(scratch)
    backend = subject.backend()
    subject.lend_weights(backend)
    backend.tuning = replace(backend.tuning, shared_reads=False)

    workloads = {name: setup.workloads()[name] for name in (LONG_PROMPTS, ONE_TOKEN)}
    async for figures in _time_hf(backend, workloads, setup.repeats):
        yield figures


async def _time_hf(backend: Backend, workloads: Mapping[str, Workload], repeats: int) -> AsyncIterator[Figures]:
    """Time each workload after a first turn, which compiles kernels and captures graphs, and is reported apart."""
    running = _KeptRunning(backend)

    async def run(workload: Workload, items: list[Item]) -> float:
        return await engine_seconds(running, items)

    first_seconds = {}
    seconds = {}
    await backend.start()
    try:
        for name, workload in workloads.items():
            first_seconds[name] = await run(workload, workload.items(_WARM_UP_TURN))
            yield {"first_seconds": first_seconds}
            seconds[name] = await _median_seconds(run, workload, repeats)
            yield {"seconds": seconds}
    finally:
        await backend.close()


# vLLM


async def generate_part(setup: Setup, scratch: Path) -> AsyncIterator[Figures]:
    """Time a direct call of `LLM.generate`, which is given the token ids."""
    subject = setup.subject(scratch)
    backend = subject.backend()
    async with _started_vllm(setup, subject, backend, shared_attention=None) as vllm:
        yield {"versions": vllm.versions}

        async def run(workload: Workload, items: list[Item]) -> float:
            generation = await vllm.generate(_token_ids(backend, items), workload.reply_tokens)
            return generation.seconds

        async for figures in _time_vllm(setup, run):
            yield figures


def vllm_part(setup: Setup, scratch: Path) -> AsyncIterator[Figures]:
    """Time `vllm:` with shared attention, through the whole engine."""
    return _time_vllm_backend(setup, scratch, shared_attention=True)


def stock_vllm_part(setup: Setup, scratch: Path) -> AsyncIterator[Figures]:
    """Time `vllm:` with vLLM's own attention, through the whole engine."""
    return _time_vllm_backend(setup, scratch, shared_attention=False)


async def _time_vllm_backend(setup: Setup, scratch: Path, *, shared_attention: bool) -> AsyncIterator[Figures]:
    subject = setup.subject(scratch)
    backend = subject.backend()
    async with _started_vllm(setup, subject, backend, shared_attention) as vllm:
        for warning in vllm.warnings:  # One of them says why, if the plug-in failed its start-up check.
            log.warning("%s", warning)
        yield {"versions": vllm.versions}
        first_answers = await vllm.answer(["a"], max_tokens=1)
        has_plug_in = first_answers.prefix_sharing == "shared attention"
        yield {"prefix_sharing": first_answers.prefix_sharing, "correct": has_plug_in == shared_attention}
        if has_plug_in != shared_attention:  # Its times would be shown under the wrong name.
            return

        async def run(workload: Workload, items: list[Item]) -> float:
            texts = [item.request.messages[0].text for item in items]
            answers = await vllm.answer(texts, workload.reply_tokens)
            return answers.seconds

        async for figures in _time_vllm(setup, run):
            yield figures


def _started_vllm(
    setup: Setup, subject: Subject, backend: HookedBackend, shared_attention: bool | None
) -> AbstractAsyncContextManager[PeerClient]:
    """Return a context in which vLLM runs: as `vllm:`, or alone if `shared_attention` is None."""
    context_tokens = _TEMPLATE_TOKENS + max(workload.context_tokens for workload in setup.workloads().values())
    return subject.vllm(
        backend,
        through_fanshot=shared_attention is not None,
        shared_attention=shared_attention,
        context_tokens=context_tokens,
    )


async def _time_vllm(setup: Setup, run: _TimedRun) -> AsyncIterator[Figures]:
    """Time each workload. vLLM has captured its graphs at start-up, so one short turn warms it up for all."""
    workloads = setup.workloads()
    warm_up = workloads[SHORT_PROMPTS]._replace(reply_tokens=[_WARM_UP_REPLY_TOKENS] * setup.short_strings)
    await run(warm_up, warm_up.items(_WARM_UP_TURN))

    seconds = {}
    for name, workload in workloads.items():
        seconds[name] = await _median_seconds(run, workload, setup.repeats)
        yield {"seconds": seconds}


# Both


async def _median_seconds(run: _TimedRun, workload: Workload, repeats: int) -> float:
    seconds = [await run(workload, workload.items(turn)) for turn in range(repeats)]
    return median(seconds)


def _token_ids(backend: Backend, items: list[Item]) -> list[list[int]]:
    return [prepare_call(backend, item.request, "").tokens for item in items]


def _description(backend: HookedBackend) -> Figures:
    return {"hardware": describe_hardware(backend.device), "dtype": backend.dtype}

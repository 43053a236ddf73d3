"""The parts of `fanshot gpu-check`.

`supervisor` runs this module once for each part, with three arguments: the part's name, the workload as JSON, and the
file to write the figures to. Each part takes the workload and a temporary folder.
"""

import json
import logging
import sys
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from importlib.util import find_spec
from logging.handlers import BufferingHandler
from pathlib import Path
from random import Random
from statistics import median
from string import ascii_lowercase
from tempfile import TemporaryDirectory
from typing import Any

from transformers import AutoConfig

from ....backends.local.model_config import DTYPES
from ....engine import Backend, Item, Message, Request
from ....engine.calls import prepare_call
from ....engine.threads import run_to_end
from ..exactness import LogitsRecorder, exactness
from ..floor import Costs, probe_rates
from ..hooks import HookedBackend
from ..random_models import random_model, save_without_weights
from ..shapes import SHAPES
from ..subject import Subject, describe_hardware
from ..timing import engine_seconds, through_the_engine
from .supervisor import Figures, Workload

_SMALL_SHAPE = {
    "vocab_size": 2000,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.05,
}
_MECHANISMS: dict[str, dict[str, Any]] = {
    "head norms": {"model_type": "qwen3"},
    "a sliding window": {"model_type": "mistral", "sliding_window": 100},
    "soft caps, in transformers' model": {"model_type": "gemma2", "sliding_window": 100},
}
"""Mechanisms that the timed shapes lack, each with the settings that give it to `_SMALL_SHAPE`."""

_CHECKED_STRING_TOKENS = [5, 18, 31, 44, 57, 70]
"""The lengths, after the prefix, of the prompts whose logits are checked."""
_CHECKED_REPLY_TOKENS = 8
"""Enough decode steps for a CUDA graph to be captured, checked and replayed."""
_MAX_CHECKED_PREFIX_TOKENS = 3000
_CHECK_MEMORY_GIB = 2


async def correctness_part(workload: Workload, scratch: Path) -> Figures:
    """Check the logits of two layers of the shape, and of small models with the mechanisms that it lacks."""
    shapes = {workload.shape: SHAPES[workload.shape] | {"num_hidden_layers": 2}}
    for name, settings in _MECHANISMS.items():
        shapes[name] = _SMALL_SHAPE | settings

    models = {}
    for number, (name, shape) in enumerate(shapes.items()):
        folder = scratch / str(number)
        save_without_weights(shape, folder)
        models[name] = await _check_logits(workload, folder)
    return {"models": models, "correct": all(figures["correct"] for figures in models.values())}


async def hf_part(workload: Workload, scratch: Path) -> Figures:
    """Time `hf:`, and work out the floor."""
    subject = _subject(workload, scratch)
    backend = subject.backend()
    model = subject.lend_weights(backend)
    seconds = await _time_backend(workload, backend)

    rates = probe_rates(backend.device, model.dtype)
    costs = Costs.of(model)
    prompts = _prompts(workload, backend)
    floor_seconds = {}
    for kind, max_tokens in _reply_lengths(workload).items():
        floor_seconds[kind] = costs.floor_seconds(prompts, max_tokens, rates)

    return {
        "hardware": describe_hardware(backend.device),
        "dtype": backend.dtype,
        "prompt_tokens": sum(map(len, prompts)),
        "seconds": seconds,
        "floor_seconds": floor_seconds,
        "rates": rates.as_json(),
    }


async def unshared_part(workload: Workload, scratch: Path) -> Figures:
    """Time `hf:` with each sequence reading the prefix for itself. The prefix is still computed and stored once."""
    subject = _subject(workload, scratch)
    backend = subject.backend()
    subject.lend_weights(backend)
    backend.tuning = replace(backend.tuning, shared_reads=False)
    return {"seconds": await _time_backend(workload, backend)}


async def launches_part(workload: Workload, scratch: Path) -> Figures:
    """Count the launches and the traffic of a decode step, with the Triton kernels and without them."""
    if find_spec("triton") is None:
        return {"skipped": "Triton is not installed."}
    from ..launches import count_decode_step

    config = _subject(workload, scratch).backend().config
    figures = {}
    for name, fused in (("fused", True), ("unfused", False)):
        count = count_decode_step(config, workload.prefix_tokens, workload.string_tokens, workload.strings, fused=fused)
        figures[name] = asdict(count)
    return figures


async def vllm_part(workload: Workload, scratch: Path) -> Figures:
    """Time a direct call of vLLM on the same token ids."""
    if not workload.vllm_python and find_spec("vllm") is None:
        return {"skipped": "vLLM is not installed."}

    subject = _subject(workload, scratch)
    backend = subject.backend()
    prompts = _prompts(workload, backend)
    context_tokens = max(map(len, prompts)) + workload.max_tokens
    async with subject.vllm(backend, context_tokens=context_tokens) as vllm:

        async def run_once(max_tokens: int) -> float:
            generation = await vllm.generate(prompts, max_tokens)
            return generation.seconds

        return {"seconds": await _median_seconds(workload, run_once)}


_PARTS = {
    "correctness": correctness_part,
    "hf": hf_part,
    "unshared": unshared_part,
    "launches": launches_part,
    "vllm": vllm_part,
}


def _subject(workload: Workload, scratch: Path) -> Subject:
    return Subject(
        shape=workload.shape,
        layers=workload.layers,
        hf_options={"device": workload.device, "dtype": workload.dtype},
        vllm_python=Path(workload.vllm_python or sys.executable),
        engine_args=workload.engine_args,
        shares_gpu=False,
        scratch=scratch,
    )


async def _check_logits(workload: Workload, folder: Path) -> Figures:
    """Give random weights to the model in a folder, and compare fanshot's logits with plain transformers'."""
    recorder = LogitsRecorder()
    backend = HookedBackend(str(folder), device=workload.device, dtype=workload.dtype, memory_gib=_CHECK_MEMORY_GIB)
    backend.eos_ids = frozenset()
    backend.logits_observer = recorder
    model = random_model(AutoConfig.from_pretrained(folder), DTYPES[backend.dtype], backend.device)
    backend.lend(model)

    prefix_tokens = min(workload.prefix_tokens, _MAX_CHECKED_PREFIX_TOKENS)
    await through_the_engine(backend, _random_items(prefix_tokens, _CHECKED_STRING_TOKENS, _CHECKED_REPLY_TOKENS))

    model.set_attn_implementation("eager")  # The default attention leaves soft caps out.
    result = exactness(model, recorder.by_prompt)
    return result._asdict() | {"correct": result.correct, "prefix_sharing": backend.prefix_sharing}


# Timing


def _reply_lengths(workload: Workload) -> dict[str, int]:
    return {"immediate": 1, "reasoning": workload.max_tokens}


async def _time_backend(workload: Workload, backend: Backend) -> dict[str, float]:
    async def run_once(max_tokens: int) -> float:
        return await engine_seconds(backend, _workload_items(workload, max_tokens))

    return await _median_seconds(workload, run_once)


async def _median_seconds(workload: Workload, run_once: Callable[[int], Awaitable[float]]) -> dict[str, float]:
    """Return a system's median time for each kind of reply.

    `run_once` takes the replies' length, runs the workload from an empty cache, and returns the seconds. A first round
    is not counted, because it compiles kernels and captures graphs.
    """
    await run_once(workload.max_tokens)

    medians = {}
    for kind, max_tokens in _reply_lengths(workload).items():
        seconds = [await run_once(max_tokens) for _ in range(workload.repeats)]
        medians[kind] = median(seconds)
    return medians


# The prompts


def _prompts(workload: Workload, backend: Backend) -> list[list[int]]:
    return [prepare_call(backend, item.request, "").tokens for item in _workload_items(workload, max_tokens=1)]


def _workload_items(workload: Workload, max_tokens: int) -> list[Item]:
    return _random_items(workload.prefix_tokens, [workload.string_tokens] * workload.strings, max_tokens)


def _random_items(prefix_tokens: int, string_tokens: list[int], max_tokens: int) -> list[Item]:
    """Return a prompt for each length in `string_tokens`, all with one prefix. They are the same at every call."""
    rng = Random(0)
    prefix = _random_text(rng, prefix_tokens)
    items = []
    for number, tokens in enumerate(string_tokens):
        message = Message("user", (prefix, _random_text(rng, tokens)))
        items.append(Item(str(number), Request([message], max_tokens=max_tokens)))
    return items


def _random_text(rng: Random, tokens: int) -> str:
    """Return text of this many tokens. The made-up tokenizer reads a space and a letter as one."""
    return "".join(f" {letter}" for letter in rng.choices(ascii_lowercase, k=tokens))


def _main(name: str, workload_json: str, out: str) -> None:
    """Run one part. Its warnings join its figures, because they tell of a kernel or a graph that failed its check."""
    warnings = BufferingHandler(capacity=100)
    logging.getLogger("fanshot").addHandler(warnings)

    workload = Workload(**json.loads(workload_json))
    with TemporaryDirectory() as scratch:
        figures = run_to_end(_PARTS[name](workload, Path(scratch)))

    figures["warnings"] = sorted({record.getMessage() for record in warnings.buffer})
    Path(out).write_text(json.dumps(figures))


if __name__ == "__main__":
    _main(*sys.argv[1:])

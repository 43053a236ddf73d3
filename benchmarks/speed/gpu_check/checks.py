"""The parts of `fanshot gpu-check` that check whether `hf:` gives the right results."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from ....backends.hf.backend import TransformersBackend
from ....backends.hf.sampler import Sampler
from ....backends.hf.sequence import Sequence
from ....backends.local.model_config import DTYPES
from ....engine import Call, Request
from ..exactness import LogitsRecorder, exactness
from ..hooks import HookedBackend
from ..random_models import random_model, save_without_weights
from ..shapes import SHAPES
from ..timing import through_the_engine
from .workloads import Figures, Setup, Workload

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

_CHECKED_OWN_TOKENS = [5, 18, 31, 44, 57, 70]
_CHECKED_REPLY_TOKENS = [12, 2, 9, 12, 5, 8]
"""Enough decode steps for a CUDA graph to be captured, checked and replayed, and for sequences to leave it."""
_MAX_CHECKED_PREFIX_TOKENS = 3000
_CHECK_MEMORY_GIB = 2

_SAMPLER_SETTINGS: list[dict[str, Any]] = [
    {},
    {"temperature": 1},
    {"temperature": 0.7, "top_p": 0.5, "top_logprobs": 5},
    {"repetition_penalty": 1.3, "logit_bias": {"7": 4}, "top_logprobs": 2},
    {"temperature": 2, "top_k": 20, "min_p": 0.05, "frequency_penalty": 1, "presence_penalty": 0.5},
]
_SAMPLER_STEPS = 8
_SAMPLER_VOCABULARY = 5000


async def correctness_part(setup: Setup, scratch: Path) -> AsyncIterator[Figures]:
    """Check the logits of two layers of the shape and of small models with other mechanisms, and then the sampler."""
    shapes = {setup.shape: SHAPES[setup.shape] | {"num_hidden_layers": 2}}
    for name, settings in _MECHANISMS.items():
        shapes[name] = _SMALL_SHAPE | settings

    models = {}
    is_correct = True
    for number, (name, shape) in enumerate(shapes.items()):
        folder = scratch / str(number)
        save_without_weights(shape, folder)
        models[name] = await _check_logits(setup, folder)
        is_correct = is_correct and models[name]["correct"]
        yield {"models": models, "correct": is_correct}

    sampler_agrees = _sampler_agrees(torch.device(setup.device))
    yield {"sampler_agrees": sampler_agrees, "correct": is_correct and sampler_agrees}


async def replicas_part(setup: Setup, scratch: Path) -> AsyncIterator[Figures]:
    """Check that two processes give the texts of one. With a single GPU, they share it."""
    save_without_weights(_SMALL_SHAPE | _MECHANISMS["head norms"], scratch)
    random_model(AutoConfig.from_pretrained(scratch), torch.float32, torch.device("cpu")).save_pretrained(scratch)
    two_devices = f"{setup.device},{setup.device}"
    if setup.device == "cuda" and torch.cuda.device_count() > 1:
        two_devices = "cuda:0,cuda:1"

    texts = []
    for devices in (setup.device, two_devices):
        # In half precision, other batches could round a near tie the other way.
        backend = TransformersBackend(str(scratch), device=devices, dtype="float32", memory_gib=_CHECK_MEMORY_GIB)
        run = await through_the_engine(backend, _checked_workload(setup).items())
        texts.append([row["text"] for row in run.rows])
    yield {"devices": two_devices, "correct": texts[0] == texts[1]}


def _checked_workload(setup: Setup) -> Workload:
    return Workload(min(setup.prefix_tokens, _MAX_CHECKED_PREFIX_TOKENS), _CHECKED_OWN_TOKENS, _CHECKED_REPLY_TOKENS)


async def _check_logits(setup: Setup, folder: Path) -> Figures:
    """Give random weights to the model in a folder, and compare fanshot's logits with plain transformers'."""
    recorder = LogitsRecorder()
    backend = HookedBackend(str(folder), device=setup.device, dtype=setup.dtype, memory_gib=_CHECK_MEMORY_GIB)
    backend.eos_ids = frozenset()
    backend.logits_observer = recorder
    model = random_model(AutoConfig.from_pretrained(folder), DTYPES[backend.dtype], backend.device)
    backend.lend(model)
    await through_the_engine(backend, _checked_workload(setup).items())

    model.set_attn_implementation("eager")  # The default attention leaves soft caps out.
    result = exactness(model, recorder.by_prompt)
    return result._asdict() | {"correct": result.correct, "prefix_sharing": backend.prefix_sharing}


def _sampler_agrees(device: torch.device) -> bool:
    """Return whether a batch on the device gets the tokens that each of its rows gets alone on the CPU."""
    sampler = Sampler(frozenset(), lambda *_: False)
    batch = _sampled_sequences()
    singles = _sampled_sequences()
    generator = torch.Generator().manual_seed(0)
    for _ in range(_SAMPLER_STEPS):
        logits = torch.randn(len(batch), _SAMPLER_VOCABULARY, generator=generator)
        sampler.sample(batch, logits.to(device))
        for sequence, row in zip(singles, logits, strict=True):
            sampler.sample([sequence], row[None])
    return list(map(_tokens_of, batch)) == list(map(_tokens_of, singles))


def _sampled_sequences() -> list[Sequence]:
    prompt = list(range(0, _SAMPLER_VOCABULARY, 2))
    sequences = []
    for number, settings in enumerate(_SAMPLER_SETTINGS):
        sequences.append(Sequence(Call(Request("", **settings), key=str(number), tokens=prompt)))
    return sequences


def _tokens_of(sequence: Sequence) -> list[int]:
    """Return a sequence's output, and then the likeliest tokens at each of its positions if it kept them."""
    tokens = list(sequence.output)
    if sequence.sampling.logprobs:
        for position in sequence.sampling.logprobs.positions():
            tokens += [token for token, _ in position.top]
    return tokens

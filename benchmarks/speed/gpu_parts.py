"""The parts of `fanshot gpu-check`. Each runs in a process of its own, and gives its figures as JSON."""

import json
import logging
import sys
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from logging.handlers import BufferingHandler
from pathlib import Path
from random import Random
from statistics import median
from string import ascii_lowercase
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor
from transformers import AutoConfig

from ...backends.hf.backend import TransformersBackend
from ...backends.local.model_config import DTYPES
from ...engine import Item, Message, Request
from ...engine.backend import prepare_call
from ...engine.threads import run_to_end
from .exactness import exactness
from .floor import Costs, probe
from .gpu_check import Workload
from .setup import Subject, hardware, random_model, save_without_weights
from .shapes import SHAPES
from .timing import through_the_engine

Figures = dict[str, Any]
_SMALL = {"vocab_size": 2000, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
_SMALL_HEADS = {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64, "initializer_range": 0.05}
_MECHANISMS: dict[str, dict[str, Any]] = {
    "head norms": {"model_type": "qwen3"},
    "a sliding window": {"model_type": "mistral", "sliding_window": 100},
    "soft caps, in transformers' model": {"model_type": "gemma2", "sliding_window": 100},
}
_CHECKED_PROMPTS, _CHECKED_TOKENS = 6, 8
"""Enough decode steps for a CUDA graph to be captured, checked and replayed."""
_CHECKED_GIB = 2


@dataclass(frozen=True)
class Part:
    workload: Workload
    scratch: Path

    async def launches(self) -> Figures:
        if find_spec("triton") is None:
            return {"skipped": "Triton is not installed."}
        from .launches import count_decode_step

        work, config = self.workload, self._subject().backend().config
        sizes = work.prefix_tokens, work.string_tokens, work.strings
        counts = {name: count_decode_step(config, *sizes, fused=name == "fused") for name in ("fused", "unfused")}
        return {name: asdict(count) for name, count in counts.items()}

    async def correctness(self) -> Figures:
        """Two layers of the shape, and small models for the mechanisms that it lacks."""
        shapes = {name: _SMALL | _SMALL_HEADS | shape for name, shape in _MECHANISMS.items()}
        errors: dict[str, Figures] = {}
        cut = SHAPES[self.workload.shape] | {"num_hidden_layers": 2}
        for name, shape in {self.workload.shape: cut, **shapes}.items():
            save_without_weights(shape, folder := self.scratch / str(len(errors)))
            errors[name] = await self._logit_errors(folder)
        return {"models": errors, "correct": all(each["correct"] for each in errors.values())}

    async def hf(self) -> Figures:
        backend, model = self._lent()
        seconds = await self._timed(lambda tokens: self._through(backend, tokens))
        rates, costs, prompts = probe(backend.device, model.dtype), Costs.of(model), self._prompts(backend)
        floor = {name: costs.floor_seconds(prompts, tokens, rates) for name, tokens in self._lengths.items()}
        return {
            "hardware": hardware(backend.device),
            "dtype": backend.dtype,
            "prompt_tokens": sum(map(len, prompts)),
            "seconds": seconds,
            "floor_seconds": floor,
            "rates": rates._asdict(),
        }

    async def unshared(self) -> Figures:
        """The prefix is still computed and stored once, but each sequence reads it for itself."""
        backend, _ = self._lent()
        backend.tuning = replace(backend.tuning, shared_reads=False)
        return {"seconds": await self._timed(lambda tokens: self._through(backend, tokens))}

    async def vllm(self) -> Figures:
        if not (python := self.workload.vllm_python or (find_spec("vllm") and sys.executable)):
            return {"skipped": "vLLM is not installed."}
        subject = replace(self._subject(), vllm_python=Path(python))
        prompts = self._prompts(backend := subject.backend())
        alone = {"gpu_memory_utilization": 0.9} if backend.device.type == "cuda" else {}
        longest = max(map(len, prompts)) + self.workload.max_tokens
        async with subject.vllm(backend, max_model_len=longest, engine_args=alone | subject.engine_args) as engine:

            async def once(tokens: int) -> float:
                return float((await engine.ask({"prompts": prompts, "max_tokens": tokens}))["seconds"])

            return {"seconds": await self._timed(once)}

    @property
    def _lengths(self) -> dict[str, int]:
        return {"immediate": 1, "reasoning": self.workload.max_tokens}

    async def _timed(self, once: Callable[[int], Awaitable[float]]) -> dict[str, float]:
        """Every system has one untimed turn, to compile and capture, and begins each turn with an empty cache."""
        await once(self.workload.max_tokens)
        rounds = range(self.workload.repeats)
        return {name: median([await once(tokens) for _ in rounds]) for name, tokens in self._lengths.items()}

    def _subject(self) -> Subject:
        work = self.workload
        options = {"device": work.device, "dtype": work.dtype, "memory_gib": None}
        return Subject(None, work.shape, work.layers, options, None, work.engine_args, self.scratch)

    def _lent(self) -> tuple[TransformersBackend, Any]:
        backend = (subject := self._subject()).backend()
        return backend, subject.lend_weights(backend)

    def _items(self, max_tokens: int) -> list[Item]:
        work = self.workload
        return _items(work.prefix_tokens, [work.string_tokens] * work.strings, max_tokens)

    def _prompts(self, backend: TransformersBackend) -> list[list[int]]:
        return [prepare_call(backend, item.request, "").tokens for item in self._items(1)]

    async def _through(self, backend: TransformersBackend, max_tokens: int) -> float:
        return (await through_the_engine(backend, self._items(max_tokens)))[0]

    async def _logit_errors(self, folder: Path) -> Figures:
        seen: dict[tuple[int, ...], list[Tensor]] = {}
        work = self.workload
        backend = TransformersBackend(str(folder), device=work.device, dtype=work.dtype, memory_gib=_CHECKED_GIB)
        backend.eos_ids = frozenset()
        backend.logits_observer = lambda prompt, _, logits: seen.setdefault(tuple(prompt), []).append(logits.cpu())
        backend.lend(model := random_model(AutoConfig.from_pretrained(folder), DTYPES[backend.dtype], backend.device))
        ragged = [5 + 13 * number for number in range(_CHECKED_PROMPTS)]
        await through_the_engine(backend, _items(min(work.prefix_tokens, 3000), ragged, _CHECKED_TOKENS))
        model.set_attn_implementation("eager")  # The default one leaves soft caps out.
        result = exactness(model, seen)
        return result._asdict() | {"correct": result.correct, "prefix_sharing": backend.prefix_sharing}


def _items(prefix_tokens: int, string_tokens: list[int], max_tokens: int) -> list[Item]:
    """To the made-up tokenizer, a space and a letter are one token."""
    rng = Random(0)

    def text(tokens: int) -> str:
        return "".join(f" {letter}" for letter in rng.choices(ascii_lowercase, k=tokens))

    prefix = text(prefix_tokens)
    requests = (Request([Message("user", (prefix, text(tokens)))], max_tokens=max_tokens) for tokens in string_tokens)
    return [Item(str(number), request) for number, request in enumerate(requests)]


def _main(name: str, workload: str, out: str) -> None:
    """A warning is part of the figures, since it tells of a kernel or a graph that failed its check."""
    logging.getLogger("fanshot").addHandler(warnings := BufferingHandler(100))
    with TemporaryDirectory() as scratch:
        figures = run_to_end(getattr(Part(Workload(**json.loads(workload)), Path(scratch)), name)())
    Path(out).write_text(json.dumps(figures | {"warnings": sorted({each.getMessage() for each in warnings.buffer})}))


if __name__ == "__main__":
    _main(*sys.argv[1:])

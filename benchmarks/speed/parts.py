"""The benchmark's three parts. Each gives its report as JSON."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from itertools import cycle
from random import Random
from typing import Any

from ...backends import load
from ...backends.hf.backend import TransformersBackend
from ...backends.hf.memory import ModelShape
from ...backends.local.model_config import DTYPES
from ...engine import Backend, Item, Request
from ...engine.threads import in_daemon_thread
from ..flare.study import Sweep
from .host import Race, api_rate, engine_rate, preparing, short_items
from .measure import Contest
from .setup import Subject, hardware
from .timing import Timing

log = logging.getLogger(__name__)

ENGINE_REQUESTS, API_REQUESTS = 50_000, 20_000
_GROUPS, _GROUP_PROMPTS, _CACHED_GROUPS = 8, 4, 2.5


async def model_part(subject: Subject, sweep: Sweep, repeats: int) -> dict[str, Any]:
    backend = subject.backend()
    model = await in_daemon_thread(lambda: subject.lend_weights(backend))
    items = list(sweep.items(sweep.symbol_maps(backend.tokenizer)))
    async with subject.vllm(backend) if subject.vllm_python else nullcontext() as vllm:
        observe = partial(setattr, backend, "logits_observer")
        result = await Contest(backend, model, items, vllm).run(repeats, observe, backend.tokenizer.decode)
    figures = asdict(result) | {"timings": _timings(result.timings), "rates": result.rates._asdict()}
    figures |= result.exactness._asdict()
    if subject.shape and result.timings[1].system.startswith("vLLM"):  # It has drawn other random weights.
        figures["equal_outputs"] = None
    del figures["exactness"]
    figures["times_floor"] = result.floor_seconds and result.timings[0].median_seconds / result.floor_seconds
    figures |= {"prefix_sharing": backend.prefix_sharing, "correct": result.exactness.correct}
    return _heading(subject, backend, sweep) | figures


async def host_part(subject: Subject, sweep: Sweep, repeats: int) -> dict[str, Any]:
    backend = subject.backend()
    backend.context_limit = None
    tokenizer, maps = backend.tokenizer.native, sweep.symbol_maps(backend.tokenizer)

    def whole(requests: Sequence[Request]) -> Callable[[], list[list[int]]]:
        texts = [backend.tokenizer.render(request.messages) for request in requests]
        return lambda: [e.ids for e in tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def served(url: str) -> Backend:
        return load("openai:bench", base_url=url, price=(1, 0.1, 2))

    cell = cycle(item.request.spans for item in sweep.items(maps))
    long_items = [
        Item(str(n), Request.from_spans(spans, {"max_tokens": 1, "sample": n}))
        for n, spans in zip(range(API_REQUESTS // 4), cell, strict=False)
    ]
    races = [
        await preparing(backend, lambda: sweep.items(maps), whole, 5 * repeats),  # A round takes under a second.
        await engine_rate(ENGINE_REQUESTS, repeats),
        await api_rate(served, short_items(API_REQUESTS), repeats),
        await api_rate(served, long_items, repeats),
    ]
    return _heading(subject, backend, sweep) | _races(races)


async def vllm_part(subject: Subject, sweep: Sweep, repeats: int) -> dict[str, Any]:
    """`vllm:` beside a hand-written call: on one cell, and on shuffled groups of which the cache holds only a few."""
    backend = subject.backend()
    texts = [item.request.messages[0].text for item in sweep.items(sweep.symbol_maps(backend.tokenizer))]
    opening = texts[0][: len(texts[0]) // 4]
    shuffled = [f"Set {group}. {opening} Question {n}." for group in range(_GROUPS) for n in range(_GROUP_PROMPTS)]
    Random(0).shuffle(shuffled)
    tokens = len(backend.tokenizer.prompt_tokens(Request(shuffled[0]).messages)) + sweep.settings["max_tokens"] + 128
    cache_bytes = int(_CACHED_GROUPS * tokens * ModelShape.of(backend.config, DTYPES[backend.dtype]).slot_bytes)
    tight = {"max_model_len": tokens, "engine_args": {"kv_cache_memory_bytes": cache_bytes}}
    races = [
        await _vllm_race("One cell", subject, backend, texts, sweep.settings["max_tokens"], repeats),
        await _vllm_race(
            f"Shuffled over {_GROUPS} prefixes, with a small cache", subject, backend, shuffled, 1, repeats, **tight
        ),
    ]
    return _heading(subject, backend, sweep) | _races(races)


async def _vllm_race(
    name: str, subject: Subject, backend: TransformersBackend, texts: list[str], tokens: int, repeats: int, **setup: Any
) -> Race:
    log.info("%s: starting vLLM twice.", name)
    ours, theirs = Timing("fanshot vllm:"), Timing("LLM.generate")
    prompts = [backend.tokenizer.prompt_tokens(Request(text).messages) for text in texts]
    async with (
        subject.vllm(backend, through_fanshot=True, **setup) as engine,
        subject.vllm(backend, **setup) as by_hand,
    ):
        if backend.device.type == "cuda":
            await engine.ask({"texts": texts, "max_tokens": tokens})
            await by_hand.ask({"prompts": prompts, "max_tokens": tokens})
        for _ in range(repeats):
            mine = await engine.ask({"texts": texts, "max_tokens": tokens}, ours)
            other = await by_hand.ask({"prompts": prompts, "max_tokens": tokens}, theirs)
            ours.seconds.append(mine["seconds"])
            theirs.seconds.append(other["seconds"])
    return Race(name, len(texts), [ours, theirs], texts_agree(backend, mine["texts"], other["outputs"]))


def texts_agree(backend: TransformersBackend, texts: Sequence[str], outputs: Sequence[list[int]]) -> bool:
    """In half precision a near tie may fall either way, and changes all that follows. So most must begin alike."""
    decode = backend.tokenizer.decode
    if backend.dtype == "float32":
        return list(texts) == list(map(decode, outputs))
    return 2 * sum(text.startswith(decode(ids[:1])) for text, ids in zip(texts, outputs, strict=True)) > len(texts)


def _heading(subject: Subject, backend: TransformersBackend, sweep: Sweep) -> dict[str, Any]:
    return {
        "model": subject.title,
        "dtype": backend.dtype,
        "hardware": hardware(backend.device),
        "workload": sweep.config,
    }


def _races(races: Sequence[Race]) -> dict[str, Any]:
    return {
        "races": [{**asdict(race), "timings": _timings(race.timings, race.count)} for race in races],
        "correct": all(race.agree for race in races),
    }


def _timings(timings: Sequence[Timing], count: int | None = None) -> list[dict[str, Any]]:
    """fanshot's is first."""
    reports = []
    for timing in timings:
        report = {name: value for name, value in asdict(timing).items() if name != "outputs"}
        if timing.seconds:
            report["median_seconds"] = seconds = timing.median_seconds
            report["times_fanshot"] = seconds / timings[0].median_seconds
            report |= {"per_second": count / seconds} if count else {}
        reports.append(report)
    return reports


PARTS = {"model": model_part, "vllm": vllm_part, "host": host_part}

"""The three parts of `fanshot bench`. Each takes a model, a workload and a number of rounds, and returns JSON."""

import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack
from itertools import cycle, islice
from random import Random
from typing import Any

from ....backends.hf.memory import ModelShape
from ....backends.local.model_config import DTYPES
from ....backends.vllm.shared_attention.switch import would_gain
from ....engine import Item, Request
from ....engine.backend import Call
from ....engine.threads import in_daemon_thread
from ...flare.study import Sweep
from ..hooks import HookedBackend
from ..subject import VLLM_NAME, Subject, describe_hardware
from ..timing import Timing
from .contest import Contest, ContestResult
from .host import Race, short_items, time_api_calls, time_engine, time_preparation

log = logging.getLogger(__name__)

Report = dict[str, Any]

ENGINE_REQUESTS = 50_000
API_REQUESTS = 20_000
"""The number of short calls to the loopback server. There are a quarter as many long ones."""
_PREPARATION_REPEATS_FACTOR = 5
"""A round of preparation takes under a second, so it gets this many times the rounds."""

_SHUFFLED_PREFIXES = 8
_PROMPTS_PER_PREFIX = 4
_CACHED_PREFIXES = 2.5
"""How many of the shuffled prompts' prefixes fit in vLLM's cache."""
_SPARE_CONTEXT_TOKENS = 128


async def model_part(subject: Subject, sweep: Sweep, repeats: int) -> Report:
    """Time `hf:` beside plain transformers, beside the engines that are given, and beside the floor."""
    backend = subject.backend()
    model = await in_daemon_thread(lambda: subject.lend_weights(backend))
    items = list(sweep.items(sweep.symbol_maps(backend.tokenizer)))

    async with AsyncExitStack() as cleanup:
        engines = []
        if subject.vllm_python:
            engines.append(await cleanup.enter_async_context(subject.vllm(backend)))
        if subject.openvino_python or subject.llama_server:
            from ..cpu_peers.starting import cpu_peers

            for peer in cpu_peers(subject, backend, model):
                engines.append(await cleanup.enter_async_context(peer))
        result = await Contest(backend, model, items, engines).run(repeats)

    report = _heading(subject, backend, sweep) | _contest_figures(result)
    if subject.shape and result.peers[0].system == VLLM_NAME:  # vLLM has drawn other random weights.
        report["equal_outputs"] = None
    report["prefix_sharing"] = backend.prefix_sharing
    report["correct"] = result.exactness.correct
    return report


async def host_part(subject: Subject, sweep: Sweep, repeats: int) -> Report:
    """Time all that fanshot does outside the model. Only the model's tokenizer is used."""
    backend = subject.backend()
    backend.context_limit = None
    symbol_maps = sweep.symbol_maps(backend.tokenizer)

    long_items = []
    prompts = cycle(item.request.spans for item in sweep.items(symbol_maps))
    for number, spans in enumerate(islice(prompts, API_REQUESTS // 4)):
        request = Request.from_spans(spans, {"max_tokens": 1, "sample": number})  # `sample` gives each its own key.
        long_items.append(Item(str(number), request))

    races = [
        time_preparation(backend, lambda: sweep.items(symbol_maps), _PREPARATION_REPEATS_FACTOR * repeats),
        await time_engine(short_items(ENGINE_REQUESTS), repeats),
        await time_api_calls(short_items(API_REQUESTS), repeats),
        await time_api_calls(long_items, repeats),
    ]
    return _heading(subject, backend, sweep) | _race_figures(races)


async def vllm_part(subject: Subject, sweep: Sweep, repeats: int) -> Report:
    """Time `vllm:` beside a direct call of vLLM, on the workload and then on shuffled prompts with a small cache."""
    backend = subject.backend()
    items = sweep.items(sweep.symbol_maps(backend.tokenizer))
    texts = [item.request.messages[0].text for item in items]
    max_tokens = sweep.settings["max_tokens"]

    shuffled_texts = _shuffled_texts(texts[0])
    context_tokens = len(_token_ids(backend, shuffled_texts[0])) + max_tokens + _SPARE_CONTEXT_TOKENS
    slot_bytes = ModelShape.of(backend.config, DTYPES[backend.dtype]).slot_bytes
    cache_bytes = int(_CACHED_PREFIXES * context_tokens * slot_bytes)

    one_prefix = await _vllm_race("One cell", subject, backend, texts, max_tokens=max_tokens, repeats=repeats)
    many_prefixes = await _vllm_race(
        f"Shuffled over {_SHUFFLED_PREFIXES} prefixes, with a small cache",
        subject,
        backend,
        shuffled_texts,
        max_tokens=1,
        repeats=repeats,
        context_tokens=context_tokens,
        engine_args={"kv_cache_memory_bytes": cache_bytes},
    )
    return _heading(subject, backend, sweep) | _race_figures([one_prefix, many_prefixes])


PARTS = {"model": model_part, "vllm": vllm_part, "host": host_part}


def _shuffled_texts(prompt: str) -> list[str]:
    """Return prompts with several different prefixes, in random order. Each is about a quarter of `prompt`."""
    opening = prompt[: len(prompt) // 4]
    texts = []
    for group in range(_SHUFFLED_PREFIXES):
        for question in range(_PROMPTS_PER_PREFIX):
            texts.append(f"Set {group}. {opening} Question {question}.")
    Random(0).shuffle(texts)
    return texts


def _token_ids(backend: HookedBackend, text: str) -> list[int]:
    return backend.tokenizer.prompt_tokens(Request(text).messages)


async def _vllm_race(
    name: str,
    subject: Subject,
    backend: HookedBackend,
    texts: list[str],
    *,
    max_tokens: int,
    repeats: int,
    **vllm_options: Any,
) -> Race:
    """Let `vllm:` and `LLM.generate` take turns, each with a vLLM of its own. `vllm_options` go to `Subject.vllm`."""
    log.info("%s: starting vLLM twice.", name)
    fanshot = Timing("fanshot vllm:")
    baseline = Timing("LLM.generate")
    prompts = [_token_ids(backend, text) for text in texts]
    # The engine starts before it sees these prompts, so it is told what it would have chosen for them.
    shares = would_gain([Call(Request("", max_tokens=max_tokens), "", prompt) for prompt in prompts])

    async with (
        subject.vllm(backend, through_fanshot=True, shared_attention=shares, **vllm_options) as through_fanshot,
        subject.vllm(backend, **vllm_options) as direct,
    ):
        if backend.device.type == "cuda":  # Each has an untimed round to warm up.
            await through_fanshot.answer(texts, max_tokens)
            await direct.generate(prompts, max_tokens)
        for _ in range(repeats):
            answers = await through_fanshot.answer(texts, max_tokens, fanshot)
            fanshot.seconds.append(answers.seconds)
            baseline.record(await direct.generate(prompts, max_tokens, baseline))

    agree = _texts_agree(backend, answers.texts, baseline.outputs)
    return Race(f"{name} ({answers.prefix_sharing})", len(texts), [fanshot, baseline], agree)


def _texts_agree(backend: HookedBackend, texts: list[str], outputs: Sequence[list[int]]) -> bool:
    """Return whether fanshot's texts match the token ids of the direct call.

    In half precision a near tie may fall either way, which changes all that follows. There it is enough that more than
    half of the replies begin with the same token.
    """
    decode = backend.tokenizer.decode
    if backend.dtype == "float32":
        return texts == [decode(output) for output in outputs]

    same_beginnings = 0
    for text, output in zip(texts, outputs, strict=True):
        if text.startswith(decode(output[:1])):
            same_beginnings += 1
    return same_beginnings > len(texts) / 2


# The report


def _heading(subject: Subject, backend: HookedBackend, sweep: Sweep) -> Report:
    return {
        "model": subject.title,
        "dtype": backend.dtype,
        "hardware": describe_hardware(backend.device),
        "workload": sweep.config,
    }


def _contest_figures(result: ContestResult) -> Report:
    times_floor = None
    if result.floor_seconds:
        times_floor = result.fanshot.median_seconds / result.floor_seconds
    return {
        "prompts": result.prompts,
        "prompt_tokens": result.prompt_tokens,
        "computed_prompt_tokens": result.computed_prompt_tokens,
        "output_tokens": result.output_tokens,
        "timings": _timing_figures([result.fanshot, *result.peers]),
        "floor_seconds": result.floor_seconds,
        "rates": result.rates.as_json(),
        "equal_outputs": result.equal_outputs,
        **result.exactness._asdict(),
        "times_floor": times_floor,
    }


def _race_figures(races: Sequence[Race]) -> Report:
    figures = []
    for race in races:
        timings = _timing_figures(race.timings, race.count)
        figures.append({"name": race.name, "count": race.count, "timings": timings, "agree": race.agree})
    return {"races": figures, "correct": all(race.agree for race in races)}


def _timing_figures(timings: Sequence[Timing], count: int | None = None) -> list[Report]:
    """Return timings as JSON. The first must be fanshot's. With the `count` of one round, each also gets a rate."""
    all_figures = []
    for timing in timings:
        figures: Report = {
            "system": timing.system,
            "seconds": timing.seconds,
            "scaled_from_prompts": timing.scaled_from_prompts,
            "peak_bytes": timing.peak_bytes,
            "failure": timing.failure,
        }
        if timing.seconds:
            figures["median_seconds"] = timing.median_seconds
            figures["times_fanshot"] = timing.median_seconds / timings[0].median_seconds
            if count:
                figures["per_second"] = count / timing.median_seconds
        all_figures.append(figures)
    return all_figures

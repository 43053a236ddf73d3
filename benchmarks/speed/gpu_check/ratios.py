"""Compares the times of `fanshot gpu-check` with each other and with their targets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from .workloads import LONG_PROMPTS, ONE_TOKEN, RAGGED, SHORT_PROMPTS, Figures

_MIN_GAINS_OF_VLLM = {SHORT_PROMPTS: 2.5, LONG_PROMPTS: 1.4, ONE_TOKEN: 0.97, RAGGED: 0.97}
"""How many times faster than `LLM.generate` the backend `vllm:` is meant to be."""
_MIN_GAIN_OF_STOCK_VLLM = 0.97
_MAX_OVER_FLOOR = {LONG_PROMPTS: 2.0, ONE_TOKEN: 1.6}
_MIN_GAIN_OF_SHARED_READS = 3


@dataclass(frozen=True)
class Ratio:
    """One time divided by another. Its target, if it has one, is for the default options on an H100."""

    name: str
    workload: str
    value: float
    at_most: float | None = None
    at_least: float | None = None


def ratios_of(parts: Mapping[str, Figures]) -> Iterator[Ratio]:
    """Yield the ratios for which the parts so far have given both times."""
    generate = seconds_of(parts, "generate")
    hf = seconds_of(parts, "hf")

    for workload, value in _divided(generate, seconds_of(parts, "vllm")).items():
        yield Ratio("LLM.generate over vllm:", workload, value, at_least=_MIN_GAINS_OF_VLLM[workload])
    for workload, value in _divided(generate, seconds_of(parts, "stock-vllm")).items():
        yield Ratio("LLM.generate over stock vllm:", workload, value, at_least=_MIN_GAIN_OF_STOCK_VLLM)
    for workload, value in _divided(generate, hf).items():
        yield Ratio("LLM.generate over hf:", workload, value)
    for workload, value in _divided(hf, parts.get("hf", {}).get("floor_seconds", {})).items():
        yield Ratio("hf: over the floor", workload, value, at_most=_MAX_OVER_FLOOR.get(workload))

    shared_seconds = _decode_seconds(hf)
    unshared_seconds = _decode_seconds(seconds_of(parts, "unshared"))
    if shared_seconds > 0 and unshared_seconds > 0:
        value = unshared_seconds / shared_seconds
        yield Ratio("Decoding: unshared over hf:", LONG_PROMPTS, value, at_least=_MIN_GAIN_OF_SHARED_READS)


def seconds_of(parts: Mapping[str, Figures], part: str) -> dict[str, float]:
    """Return a part's time for each workload that it has finished."""
    seconds: dict[str, float] = parts.get(part, {}).get("seconds", {})
    return seconds


def _divided(dividends: Mapping[str, float], divisors: Mapping[str, float]) -> dict[str, float]:
    return {workload: dividends[workload] / divisors[workload] for workload in dividends if workload in divisors}


def _decode_seconds(seconds: Mapping[str, float]) -> float:
    """Return the time of decoding alone, or 0 if it is not known. Both workloads have the same prompts to prefill."""
    if LONG_PROMPTS in seconds and ONE_TOKEN in seconds:
        return seconds[LONG_PROMPTS] - seconds[ONE_TOKEN]
    return 0

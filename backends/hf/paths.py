"""The ways in which `hf:` can run a model, and the start-up check that picks the first one that is right."""

import gc
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...engine import Request, UsageError
from ...engine.backend import NO_SHARING, Call
from ...engine.errors import describe
from .copied_cache import CopiedCacheRunner
from .memory import GIB, MemoryLimits
from .model_runner import ModelRunner, Tuning
from .models.decoder import Decoder, short_context
from .models.llama import LlamaDecoder, is_llama_like
from .models.plain import CachingModel, PlainModel, cache_name
from .models.stock import StockDecoder, has_only_attention
from .sampler import Sampler
from .scheduler import Scheduler
from .sequence import Sequence

log = logging.getLogger(__name__)

COPIED_CACHE = "copied cache"


class Path(NamedTuple):
    name: str
    """As plans and results show it."""
    applies: Callable[[Any, Any], bool]
    """Judges by the model's configuration and class, so that a plan needs no weights."""
    prepare: Callable[[Any], Decoder | PlainModel]
    """It may leave the model unfit for any other path."""


def _has_cache(config: Any, model_class: Any) -> bool:
    """LongRoPE's keys depend on the whole sequence's length, which a forward pass over a piece does not know."""
    return cache_name(model_class) is not None and short_context(config) is None


PATHS = (
    Path("tuned attention", lambda config, _: is_llama_like(config), LlamaDecoder),
    Path("shared attention", has_only_attention, StockDecoder),
    Path(COPIED_CACHE, _has_cache, CachingModel),
    Path(NO_SHARING, lambda *_: True, PlainModel),
)
"""Fastest first. The last is what the others are checked against."""


def paths_for(config: Any, model_class: Any) -> list[Path]:
    return [path for path in PATHS if path.applies(config, model_class)]


@torch.inference_mode()
def choose_path(load: Callable[[], Any], paths: list[Path], name: str) -> tuple[str, Decoder | PlainModel]:
    """Name and prepare the first path whose logits are the plain pass's. `load` gives a fresh model each time."""
    model, (*candidates, last_resort) = load(), paths
    texts = _checked_texts(model.config.get_text_config().vocab_size)
    try:
        expected = _expected(model, texts)
    except Exception as error:
        raise UsageError(f"transformers cannot run {name} on text alone ({describe(error)}).") from error
    if expected.logits.isnan().any():  # The model is at fault and no path, and each row will say so.
        return paths[0].name, paths[0].prepare(model)
    for path in candidates:
        outcome = _attempt(path, model or load(), texts, expected)
        if not isinstance(outcome, str):
            is_stepwise = isinstance(outcome, CachingModel) and outcome.stepwise
            return f"{path.name}, stepwise" if is_stepwise else path.name, outcome
        log.warning("%s failed the start-up check for %s (%s), so a slower path is used.", name, path.name, outcome)
        model = None
        gc.collect()  # Two copies of the weights might not fit.
    return last_resort.name, last_resort.prepare(model or load())


# The start-up check

_PREFIX_TOKENS, _SUFFIX_TOKENS, _FORCED_TOKENS = 24, (4, 2), 2
_CHECK_LIMITS = MemoryLimits(slots=128, step_tokens=128, logit_rows=8)


def _checked_texts(vocabulary: int) -> list[list[int]]:
    """Two prompts with one prefix and ragged suffixes, each followed by the tokens that it is made to decode."""
    rng = Random(0)
    ordinary = range(vocabulary // 8, vocabulary // 2)  # Special tokens lie at either end.
    prefix = rng.choices(ordinary, k=_PREFIX_TOKENS)
    return [prefix + rng.choices(ordinary, k=length + _FORCED_TOKENS) for length in _SUFFIX_TOKENS]


class _Expected(NamedTuple):
    logits: Tensor
    tolerance: float


def _expected(model: Any, texts: list[list[int]]) -> _Expected:
    """With eager attention where the model can switch, since the default one leaves soft caps out.

    Models differ widely in what rounding does to them. That is measured by a second pass, on embeddings one bit larger.
    """
    plain, usual, eps = PlainModel(model), model.config._attn_implementation, torch.finfo(model.dtype).eps

    def logits() -> Tensor:
        return torch.cat([plain.whole(text, _FORCED_TOKENS + 1) for text in texts]).float()

    if switches := model.is_backend_compatible():
        model.set_attn_implementation("eager")
    expected = logits()
    with model.get_input_embeddings().register_forward_hook(lambda module, ids, embedded: embedded * (1 + eps)):
        rounding_error = _relative_error(logits(), expected)
    if switches:
        model.set_attn_implementation(usual)
    return _Expected(expected, max(1e-3, 10 * eps, 3 * rounding_error))


def _attempt(path: Path, model: Any, texts: list[list[int]], expected: _Expected) -> Decoder | PlainModel | str:
    """The prepared model, or why it is of no use."""
    try:
        prepared = path.prepare(model)
        error = _relative_error(_forced_logits(prepared, texts), expected.logits)
    except Exception as failure:
        return describe(failure)
    return prepared if error <= expected.tolerance else f"its logits are off by {error:.1%}"


def _relative_error(logits: Tensor, expected: Tensor) -> float:
    """The typical difference, as a share of the logits' spread."""
    is_finite = expected.isfinite()
    difference, expected = (logits - expected).where(is_finite, 0), expected.where(is_finite, 0)
    return float(difference.square().mean().sqrt() / expected.std(dim=1).mean().clamp(min=1e-9))


@dataclass(frozen=True)
class _TeacherForcing(Sampler):
    """Gives each sequence the next token of its own text, and keeps the logits."""

    texts: dict[Sequence, list[int]] = field(default_factory=dict)
    seen: dict[Sequence, list[Tensor]] = field(default_factory=dict)

    def choose(self, sequences: list[Sequence], logits: Tensor) -> Tensor:
        for sequence, row in zip(sequences, logits, strict=True):
            self.seen.setdefault(sequence, []).append(row.float())
        return torch.tensor([[*self.texts[sequence], 0][sequence.length] for sequence in sequences])


def _forced_logits(model: Any, texts: list[list[int]]) -> Tensor:
    request = Request("", max_tokens=_FORCED_TOKENS + 1)
    sequences = {Sequence(Call(request, "", text[:-_FORCED_TOKENS])): text for text in texts}
    sampler = _TeacherForcing(frozenset(), lambda *_: False, texts=sequences)
    runner: CopiedCacheRunner | Scheduler
    if isinstance(model, CachingModel):
        runner = CopiedCacheRunner(model, sampler, GIB)
    else:
        runner = Scheduler(ModelRunner(model, _CHECK_LIMITS.slots, Tuning()), sampler, _CHECK_LIMITS)
    for sequence in sequences:
        runner.add(sequence)
    while runner.busy:
        runner.step(lambda: None)
    for sequence in sequences:
        sequence.ended.result()
    return torch.stack([row for sequence in sequences for row in sampler.seen[sequence]])

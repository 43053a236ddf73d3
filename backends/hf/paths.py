"""The ways in which `hf:` can run a model, called paths, and the start-up check that picks the fastest right one.

The check runs two short texts through a path, and compares its logits with those of transformers' plain forward pass.
"""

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
from .assembly import new_runner, new_scheduler
from .copied_cache import CopiedCacheRunner
from .hybrid.decoder import HybridDecoder, is_hybrid
from .memory import GIB, MemoryLimits
from .model_runner import Tuning
from .models.decoder import Decoder, short_context
from .models.llama import LlamaDecoder, is_llama_like
from .models.plain import CachingModel, PlainModel, cache_name
from .models.stock import StockDecoder, has_only_attention
from .sampler import Sampler
from .scheduler import Scheduler
from .sequence import Sequence

log = logging.getLogger(__name__)

COPIED_CACHE = "copied cache"

# The texts of the start-up check have one prefix, suffixes of two lengths, and then tokens that are decoded.
_PREFIX_TOKENS = 24
_SUFFIX_TOKENS = (4, 2)
_DECODED_TOKENS = 2
_CHECK_LIMITS = MemoryLimits(slots=128, step_tokens=128, logit_rows=8, states=6)


class Path(NamedTuple):
    """One way to run a model."""

    name: str
    """The name that plans and results show."""
    applies: Callable[[Any, Any], bool]
    """Says whether it suits a model, given its configuration and class. A plan therefore needs no weights."""
    prepare: Callable[[Any], Decoder | PlainModel]
    """Wraps transformers' model for this path. It may leave the model unfit for any other."""


def _has_cache(config: Any, model_class: Any) -> bool:
    """Return whether the model has a cache that can be continued.

    LongRoPE's keys depend on the whole sequence's length, which a forward pass over a piece does not know.
    """
    return cache_name(model_class) is not None and short_context(config) is None


PATHS = (
    Path("tuned attention", lambda config, _: is_llama_like(config), LlamaDecoder),
    Path("shared attention", has_only_attention, StockDecoder),
    Path("forked state", is_hybrid, HybridDecoder),
    Path(COPIED_CACHE, _has_cache, CachingModel),
    Path(NO_SHARING, lambda *_: True, PlainModel),
)
"""The fastest comes first. The last is what the others are checked against."""


@dataclass(frozen=True)
class _Reference:
    """The plain forward pass's logits for the check's texts."""

    texts: list[list[int]]
    logits: Tensor
    tolerance: float
    """The relative error that rounding can explain."""


class _CheckFailedError(Exception):
    """A path is of no use for this model. The message says why."""


def paths_for(config: Any, model_class: Any) -> list[Path]:
    """Return the paths that may suit a model, fastest first."""
    return [path for path in PATHS if path.applies(config, model_class)]


@torch.inference_mode()
def choose_path(load: Callable[[], Any], paths: list[Path], name: str) -> tuple[str, Decoder | PlainModel]:
    """Load a model, and prepare it for the first path whose logits are right.

    Args:
        load: Returns a fresh copy of transformers' model each time.
        paths: The paths to try. The last is taken without a check.
        name: The model's name, for messages.

    Returns:
        The path's name, and the prepared model.

    Raises:
        UsageError: Not even the plain forward pass works.
    """
    model = load()
    try:
        reference = _compute_reference(model)
    except Exception as error:
        raise UsageError(f"transformers cannot run {name} on text alone ({describe(error)}).") from error
    if reference.logits.isnan().any():  # The model is at fault and no path, and each row will say so.
        return paths[0].name, paths[0].prepare(model)

    *candidates, last_resort = paths
    for path in candidates:
        try:
            return _prepare_and_check(path, model, reference)
        except _CheckFailedError as failure:
            cause = str(failure)  # A log record that held the exception would keep the model alive.
        log.warning("%s failed the start-up check for %s (%s), so a slower path is used.", name, path.name, cause)
        del model
        gc.collect()  # Two copies of the weights might not fit.
        model = load()
    return last_resort.name, last_resort.prepare(model)


def _prepare_and_check(path: Path, model: Any, reference: _Reference) -> tuple[str, Decoder | PlainModel]:
    try:
        prepared = path.prepare(model)
        error = _relative_error(_logits_on_path(prepared, reference.texts), reference.logits)
    except Exception as failure:
        raise _CheckFailedError(describe(failure)) from None
    if not error <= reference.tolerance:  # An error of NaN fails too.
        raise _CheckFailedError(f"its logits are off by {error:.1%}")

    if isinstance(prepared, CachingModel) and prepared.stepwise:
        return f"{path.name}, stepwise", prepared
    return path.name, prepared


def _make_texts(vocabulary_size: int) -> list[list[int]]:
    rng = Random(0)
    ordinary_tokens = range(vocabulary_size // 8, vocabulary_size // 2)  # Special tokens lie at either end.
    prefix = rng.choices(ordinary_tokens, k=_PREFIX_TOKENS)
    return [prefix + rng.choices(ordinary_tokens, k=length + _DECODED_TOKENS) for length in _SUFFIX_TOKENS]


def _compute_reference(model: Any) -> _Reference:
    """Run the plain forward pass, with eager attention where the model has it, since the default leaves soft caps out.

    Models differ widely in what rounding does to them. That is measured by a second pass, on embeddings one bit larger.
    """
    texts = _make_texts(model.config.get_text_config().vocab_size)
    plain = PlainModel(model)
    epsilon = torch.finfo(model.dtype).eps

    def compute_logits() -> Tensor:
        return torch.cat([plain.last_logits(text, _DECODED_TOKENS + 1) for text in texts]).float()

    usual_attention = model.config._attn_implementation
    can_switch_attention = model.is_backend_compatible()
    if can_switch_attention:
        model.set_attn_implementation("eager")

    logits = compute_logits()
    with model.get_input_embeddings().register_forward_hook(lambda module, ids, embedded: embedded * (1 + epsilon)):
        rounding_error = _relative_error(compute_logits(), logits)

    if can_switch_attention:
        model.set_attn_implementation(usual_attention)
    return _Reference(texts, logits, tolerance=max(1e-3, 10 * epsilon, 3 * rounding_error))


def _relative_error(logits: Tensor, expected: Tensor) -> float:
    """Return the root mean square difference, as a share of the expected logits' standard deviation."""
    is_finite = expected.isfinite()
    difference = (logits - expected).where(is_finite, 0)
    spread = expected.where(is_finite, 0).std(dim=1).mean()
    return float(difference.square().mean().sqrt() / spread.clamp(min=1e-9))


@dataclass(frozen=True)
class _TeacherForcing(Sampler):
    """A sampler that gives each sequence the next token of its own text, and keeps the logits."""

    texts: dict[Sequence, list[int]] = field(default_factory=dict)
    seen_logits: dict[Sequence, list[Tensor]] = field(default_factory=dict)

    def choose(self, sequences: list[Sequence], logits: Tensor) -> Tensor:
        tokens = []
        for sequence, row in zip(sequences, logits, strict=True):
            self.seen_logits.setdefault(sequence, []).append(row.float())
            text = [*self.texts[sequence], 0]  # The token after the text's end is never used.
            tokens.append(text[sequence.length])
        return torch.tensor(tokens)


def _logits_on_path(model: Any, texts: list[list[int]]) -> Tensor:
    """Prefill and decode the texts as real requests are, and return the logits of every decoding step."""
    request = Request("", max_tokens=_DECODED_TOKENS + 1)
    sequences = {Sequence(Call(request, "", text[:-_DECODED_TOKENS])): text for text in texts}
    sampler = _TeacherForcing(frozenset(), lambda *_: False, texts=sequences)
    runner: CopiedCacheRunner | Scheduler
    if isinstance(model, CachingModel):
        runner = CopiedCacheRunner(model, sampler, GIB)
    else:
        runner = new_scheduler(new_runner(model, _CHECK_LIMITS, Tuning()), sampler, _CHECK_LIMITS)

    for sequence in sequences:
        runner.add(sequence)
    while runner.busy:
        runner.step(lambda: None)

    rows = []
    for sequence in sequences:
        sequence.ended.result()  # It raises the sequence's error, if it had one.
        rows += sampler.seen_logits[sequence]
    return torch.stack(rows)

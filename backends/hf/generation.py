"""One request's progress through a model, and the choice of its next token."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from ...engine import RequestError
from ...engine.backend import Call
from ..local.scoring import NOT_FINITE, ChoiceTree
from .grammar import Grammar
from .layout import sent

APPLIED_SETTINGS = {"max_tokens", "temperature", "top_p", "stop", "seed"}
"""The sampling settings that this file applies. `hf:` refuses a request that sets any other."""
LogitsObserver = Callable[[list[int], list[int], Tensor], None]
"""Is shown a prompt, its output so far and the logits that follow, at every step. For checks."""
_DRAWN_LOGITS = {False: 1 << 16, True: 1 << 23}
"""How many are sampled at once: what a CPU's cache holds, and what fills a GPU."""


@dataclass(eq=False)
class Generation:
    call: Call
    tree: ChoiceTree | None = None
    """Of the choices, if it scores and does not sample."""
    grammar: Grammar | None = None
    output: list[int] = field(default_factory=list)
    """What follows the prompt: the tokens sampled so far, or the stem to score next. Its last is not yet computed."""
    cached_tokens: int = 0
    ended: Future[None] = field(default_factory=Future)
    """Done once it is finished, failed, or cancelled by its caller."""

    def end(self, error: BaseException | None = None) -> None:
        if not self.ended.done() and self.ended.set_running_or_notify_cancel():
            if error is None:
                self.ended.set_result(None)
            else:
                self.ended.set_exception(error)


@dataclass(frozen=True)
class Sampler:
    eos_ids: frozenset[int]
    has_stopped: Callable[[Call, Sequence[int]], bool]
    observer: LogitsObserver | None = None

    def advance(self, generations: Sequence[Generation], logits: Tensor) -> None:
        """Move each on by its row of the logits, (generations, vocabulary), and end those that are finished."""
        logits = logits.float()
        if masks := {row: g.grammar.forbidden(logits.shape[1]) for row, g in enumerate(generations) if g.grammar}:
            rows = sent(np.array(list(masks)), logits.device)
            logits[rows] = logits[rows].masked_fill_(sent(np.stack(list(masks.values())), logits.device), -torch.inf)
        best, tokens = logits.max(dim=-1)
        if self.observer:
            for generation, own in zip(generations, logits, strict=True):
                self.observer(generation.call.tokens, generation.output, own)
        drawing = [row for row, generation in enumerate(generations) if generation.call.request.temperature]
        together = max(1, _DRAWN_LOGITS[logits.is_cuda] // logits.shape[1])
        for group in (drawing[start : start + together] for start in range(0, len(drawing), together)):
            rows = sent(np.array(group), logits.device)
            tokens[rows] = _draw(logits[rows] - best[rows, None], [generations[row] for row in group])
        branch_logprobs = _branch_logprobs(generations, logits)
        # Nothing changes before this line, so a step that ran out of memory can simply be repeated.
        for generation, token, sound in zip(generations, tokens.tolist(), best.isfinite().tolist(), strict=True):
            if tree := generation.tree:
                tree.record(branch_logprobs[generation])
                generation.output = list(tree.next_node or generation.output)
            else:
                generation.output.append(token)
            if not sound:
                generation.end(RequestError(NOT_FINITE))
            elif generation.grammar and (error := generation.grammar.advance(token)):
                generation.end(error)
            elif self._is_finished(generation):
                generation.end()

    def _is_finished(self, generation: Generation) -> bool:
        if generation.tree:
            return generation.tree.next_node is None
        call, output = generation.call, generation.output
        if len(output) >= call.max_tokens or output[-1] in self.eos_ids:
            return True
        return bool(call.request.stop) and self.has_stopped(call, output)


def _branch_logprobs(generations: Sequence[Generation], logits: Tensor) -> dict[Generation, list[float]]:
    """For those that score: of the tokens that can follow their stems. One transfer from the device serves all."""
    branches = {row: g.tree.branches[tuple(g.output)] for row, g in enumerate(generations) if g.tree}
    if not branches:
        return {}
    rows = [row for row, tokens in branches.items() for _ in tokens]
    values = iter((logits[rows, list(chain(*branches.values()))] - logits.logsumexp(dim=-1)[rows]).tolist())
    return {generations[row]: list(islice(values, len(tokens))) for row, tokens in branches.items()}


def _draw(logits: Tensor, generations: Sequence[Generation]) -> Tensor:
    """Sample by the Gumbel-max trick, with noise that depends only on the request and the step.

    Unlike a walk along cumulative probabilities, its outcome shifts with rounding only if the top two all but tie.
    """

    def column(values: Iterable[float], dtype: type) -> Tensor:
        return sent(np.fromiter(values, dtype), logits.device)[:, None]

    requests = [generation.call.request for generation in generations]
    logits = logits / column((max(request.temperature or 0, 1e-6) for request in requests), np.float32)
    top_ps = [math.inf if request.top_p in (None, 1) else request.top_p or 0 for request in requests]
    if min(top_ps) < 1:
        ranked, order = logits.softmax(dim=-1).sort(descending=True)
        beyond = ranked.cumsum(dim=-1) - ranked >= column(top_ps, np.float32)
        logits = logits.masked_fill(torch.empty_like(beyond).scatter_(1, order, beyond), -torch.inf)
    seeds, steps = (
        column((g.call.seed for g in generations), np.int64),
        column((len(g.output) for g in generations), np.int64),
    )
    return (logits + _gumbel_noise(seeds, steps, logits.shape[1])).argmax(dim=-1)


def _gumbel_noise(seeds: Tensor, steps: Tensor, size: int) -> Tensor:
    """From SplitMix64 in wrapping integers. torch's generators would give a resume on another device other samples."""
    bits = (steps * size + torch.arange(size, device=steps.device)).mul_(_signed(0x9E3779B97F4A7C15)).add_(seeds)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits.bitwise_xor_((bits >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(_signed(factor))
    uniform = bits.float().abs_().add_(1).mul_(2.0**-63)  # Finest near 0, which is where the winners come from.
    uniform.clamp_(max=1 - 2.0**-24)  # At 1 the noise is infinite, and would rule out even a certain token.
    return uniform.neg_().log1p_().neg_().log_().neg_()


def _signed(value: int) -> int:
    return value - 2**64

"""One request's progress through a model, and the choice of its next token."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain, islice

import torch
from torch import Tensor

from ...engine import RequestError
from ...engine.backend import Call
from ..choices import ChoiceTree
from .grammar import Grammar

LogitsObserver = Callable[[list[int], list[int], Tensor], None]
"""Is shown a prompt, its output so far and the logits that follow, at every step. For checks."""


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
    decode: Callable[[Sequence[int]], str]
    observer: LogitsObserver | None = None

    def advance(self, generations: Sequence[Generation], logits: Tensor) -> None:
        """Move each on by its row of the logits, (generations, vocabulary), and end those that are finished."""
        logits = logits.float()
        for row, generation in enumerate(generations):
            if generation.grammar:
                logits[row].masked_fill_(generation.grammar.forbidden(logits.shape[1]).to(logits.device), -torch.inf)
        best, tokens = logits.max(dim=-1)
        for row, generation in enumerate(generations):
            if self.observer:
                self.observer(generation.call.tokens, generation.output, logits[row])
            if generation.call.request.temperature:
                tokens[row] = _draw(logits[row] - best[row], generation)
        branch_logprobs = _branch_logprobs(generations, logits)
        # Nothing changes before this line, so a step that ran out of memory can simply be repeated.
        for generation, token, sound in zip(generations, tokens.tolist(), best.isfinite().tolist(), strict=True):
            if tree := generation.tree:
                tree.record(branch_logprobs[generation])
                generation.output = list(tree.next_stem or generation.output)
            else:
                generation.output.append(token)
            if not sound:
                generation.end(RequestError("The model's logits are not finite; try --dtype bfloat16 or float32."))
            elif generation.grammar and (error := generation.grammar.advance(token)):
                generation.end(error)
            elif self._is_finished(generation):
                generation.end()

    def _is_finished(self, generation: Generation) -> bool:
        if generation.tree:
            return generation.tree.next_stem is None
        request, output = generation.call.request, generation.output
        if len(output) >= request.max_tokens or output[-1] in self.eos_ids:
            return True
        if not request.stop:
            return False
        # A token is at least one byte, so a new match lies in this many. Only a hit is worth decoding everything.
        recent = self.decode(output[-max(len(stop.encode()) for stop in request.stop) - 8 :])
        return any(stop in recent and stop in self.decode(output) for stop in request.stop)


def _branch_logprobs(generations: Sequence[Generation], logits: Tensor) -> dict[Generation, list[float]]:
    """For those that score: of the tokens that can follow their stems. One transfer from the device serves all."""
    branches = {row: g.tree.branches[tuple(g.output)] for row, g in enumerate(generations) if g.tree}
    if not branches:
        return {}
    rows = [row for row, tokens in branches.items() for _ in tokens]
    values = iter((logits[rows, list(chain(*branches.values()))] - logits.logsumexp(dim=-1)[rows]).tolist())
    return {generations[row]: list(islice(values, len(tokens))) for row, tokens in branches.items()}


def _draw(logits: Tensor, generation: Generation) -> Tensor:
    """Sample by the Gumbel-max trick, with noise that depends only on the request and the step.

    Unlike a walk along cumulative probabilities, its outcome shifts with rounding only if the top two all but tie.
    """
    request = generation.call.request
    assert request.temperature
    logits = logits / max(request.temperature, 1e-6)
    if request.top_p is not None and request.top_p < 1:
        ranked, order = logits.softmax(dim=-1).sort(descending=True)
        beyond = ranked.cumsum(dim=-1) - ranked >= request.top_p
        logits = logits.masked_fill(torch.empty_like(beyond).scatter_(0, order, beyond), -torch.inf)
    return (logits + _gumbel_noise(generation.call.seed, len(generation.output), len(logits), logits.device)).argmax()


def _gumbel_noise(seed: int, step: int, size: int, device: torch.device) -> Tensor:
    """From SplitMix64 in wrapping integers. torch's generators would give a resume on another device other samples."""
    bits = torch.arange(step * size, (step + 1) * size, device=device).mul_(_signed(0x9E3779B97F4A7C15)).add_(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits.bitwise_xor_((bits >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(_signed(factor))
    uniform = bits.float().abs_().add_(1).mul_(2.0**-63)  # Finest near 0, which is where the winners come from.
    return uniform.neg_().log1p_().neg_().log_().neg_()


def _signed(value: int) -> int:
    return value - 2**64

"""The sampler: picks each sequence's next token from its logits, or scores its choices."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ...engine.backend import Call
from ...engine.errors import FailedError
from ..local.choice_tree import NOT_FINITE, ChoiceTree, Node
from .layout import to_device
from .sequence import Sequence

_SHIFTING = ("logit_bias", "repetition_penalty", "frequency_penalty", "presence_penalty")
APPLIED_SETTINGS = {"max_tokens", "temperature", "top_p", "stop", "seed", "top_k", "min_p", "top_logprobs", *_SHIFTING}
"""The sampling settings that this file applies, in vLLM's order and with its meanings."""
LogitsObserver = Callable[[list[int], list[int], Tensor], None]
"""Called at every step with a prompt, its output so far and the next logits. Tests and benchmarks use it."""
_CPU_LOGITS_AT_ONCE, _GPU_LOGITS_AT_ONCE = 1 << 16, 1 << 23
"""How many logits are sampled together: what a CPU's cache holds, and what keeps a GPU busy."""


@dataclass(frozen=True)
class Sampler:
    eos_ids: frozenset[int]
    has_stopped: Callable[[Call, list[int]], bool]
    observer: LogitsObserver | None = None

    def sample(self, sequences: list[Sequence], logits: Tensor) -> None:
        """Advance each sequence by its row of `logits`, (sequences, vocabulary), and end those that are finished."""
        self.advance(sequences, self.choose(sequences, logits).tolist())

    def score(self, nodes: list[tuple[Sequence, Node]], logits: Tensor) -> None:
        """Record each node's branches from its row of `logits`, and end the sequences whose tries are complete."""
        self.record(nodes, self.branch_logprobs(nodes, logits).tolist())

    # Each of the two has a half on the device, which waits for nothing and changes no sequence, and one on the host.

    def choose(self, sequences: list[Sequence], logits: Tensor) -> Tensor:
        """Each row's token, or -1 if its logits are not finite."""
        _mask_by_grammar(logits, sequences)
        raw, logits = logits, _shifted(logits, sequences)
        best, tokens = logits.max(dim=-1)
        if self.observer:
            for sequence, own in zip(sequences, raw, strict=True):
                if not sequence.ended.done():
                    self.observer(sequence.call.tokens, sequence.output, own.float())
        drawing = [row for row, sequence in enumerate(sequences) if sequence.call.request.temperature]
        together = _rows_at_once(logits)
        for start in range(0, len(drawing), together):
            group = drawing[start : start + together]
            rows = to_device(np.array(group), logits.device)
            tokens[rows] = _draw(logits[rows].float() - best[rows, None], [sequences[row] for row in group])
        _keep_logprobs(raw, tokens, sequences)
        return tokens.masked_fill_(~best.isfinite(), -1)

    def advance(self, sequences: list[Sequence], tokens: list[int]) -> None:
        for sequence, token in zip(sequences, tokens, strict=True):
            if sequence.ended.done():  # It was cancelled, or this step was queued before its end was known.
                continue
            sequence.output.append(max(token, 0))
            if token < 0:
                sequence.end(FailedError(NOT_FINITE))
            elif sequence.grammar and (error := sequence.grammar.advance(token)):
                sequence.end(error)
            elif self._is_finished(sequence):
                sequence.end()

    def branch_logprobs(self, nodes: list[tuple[Sequence, Node]], logits: Tensor) -> Tensor:
        branches = [(row, token) for row, (each, node) in enumerate(nodes) for token in _tree(each).branches[node]]
        rows, tokens = to_device(np.array(branches).T.copy(), logits.device)
        totals = torch.cat([part.float().logsumexp(dim=-1) for part in logits.split(_rows_at_once(logits))])
        return logits[rows, tokens] - totals[rows]

    def record(self, nodes: list[tuple[Sequence, Node]], logprobs: list[float]) -> None:
        remaining = iter(logprobs)
        for sequence, node in nodes:
            tree = _tree(sequence)
            tree.record(node, list(islice(remaining, len(tree.branches[node]))))
            if not tree.unscored:
                sequence.end()

    def _is_finished(self, sequence: Sequence) -> bool:
        call, output = sequence.call, sequence.output
        if len(output) >= call.max_tokens or output[-1] in self.eos_ids:
            return True
        return bool(call.request.stop) and self.has_stopped(call, output)


def _tree(sequence: Sequence) -> ChoiceTree:
    return cast(ChoiceTree, sequence.tree)


def _mask_by_grammar(logits: Tensor, sequences: list[Sequence]) -> None:
    """Set the logits of tokens that a sequence's JSON Schema forbids to -inf, in place."""
    if masks := {row: s.grammar.forbidden(logits.shape[1]) for row, s in enumerate(sequences) if s.grammar}:
        rows = to_device(np.array(list(masks)), logits.device)
        forbidden = to_device(np.stack(list(masks.values())), logits.device)
        logits[rows] = logits[rows].masked_fill_(forbidden, -torch.inf)


def _shifted(logits: Tensor, sequences: list[Sequence]) -> Tensor:
    """The logits with biases and penalties, as a copy if there are any."""
    rows = [row for row, each in enumerate(sequences) if not each.call.request.settings.keys().isdisjoint(_SHIFTING)]
    shifted = logits.to(torch.float32, copy=True) if rows else logits

    def indices(tokens: Iterable[int]) -> Tensor:
        return to_device(np.fromiter(tokens, np.int64), logits.device)

    for row in rows:
        own, call, output = shifted[row], sequences[row].call, sequences[row].output
        request = call.request
        if bias := request.json_setting("logit_bias"):
            own[indices(map(int, bias))] += to_device(np.fromiter(bias.values(), np.float32), logits.device)
        if factor := request.repetition_penalty:
            seen = indices({*call.tokens, *output})
            own[seen] = torch.where(own[seen] > 0, own[seen] / factor, own[seen] * factor)
        if counts := Counter(output):
            times = np.fromiter(counts.values(), np.float32)
            penalties = times * np.float32(request.frequency_penalty or 0) + np.float32(request.presence_penalty or 0)
            own[indices(counts)] -= to_device(penalties, logits.device)
    return shifted


def _keep_logprobs(logits: Tensor, tokens: Tensor, sequences: list[Sequence]) -> None:
    """The model's own, before any setting but a schema. A step that is repeated overwrites its entry."""
    for row, sequence in enumerate(sequences):
        if (count := sequence.call.request.top_logprobs) is not None and not sequence.ended.done():
            logprobs = logits[row].float().log_softmax(dim=-1)
            ids = torch.cat([tokens[row, None], logprobs.topk(min(count, len(logprobs))).indices])
            sequence.logprobs[len(sequence.output)] = ids, logprobs[ids]


def _rows_at_once(logits: Tensor) -> int:
    return max(1, (_GPU_LOGITS_AT_ONCE if logits.is_cuda else _CPU_LOGITS_AT_ONCE) // logits.shape[1])


def _draw(logits: Tensor, sequences: list[Sequence]) -> Tensor:
    """Sample by the Gumbel-max trick, with noise that depends only on the request and the step.

    Unlike a walk along cumulative probabilities, its outcome shifts with rounding only if the top two all but tie.
    """

    def column(values: Iterable[float], dtype: type) -> Tensor:
        return to_device(np.fromiter(values, dtype), logits.device)[:, None]

    requests = [sequence.call.request for sequence in sequences]
    logits = logits / column((max(request.temperature or 0, 1e-6) for request in requests), np.float32)
    if any(request.min_p for request in requests):  # Each row's highest logit is 0.
        floors = column((math.log(request.min_p) if request.min_p else -math.inf for request in requests), np.float32)
        logits = logits.masked_fill(logits < floors, -torch.inf)
    if most := max(min(request.top_k or 0, logits.shape[1]) for request in requests):
        ranks = column((min(request.top_k or 0, most) - 1 for request in requests), np.int64)
        floors = logits.topk(most).values.gather(1, ranks.clamp(min=0)).masked_fill(ranks < 0, -torch.inf)
        logits = logits.masked_fill(logits < floors, -torch.inf)
    top_ps = [math.inf if request.top_p in (None, 1) else request.top_p or 0 for request in requests]
    if min(top_ps) < 1:
        ranked, order = logits.softmax(dim=-1).sort(descending=True)
        beyond = ranked.cumsum(dim=-1) - ranked >= column(top_ps, np.float32)
        beyond[:, 0] = False  # A top_p of 0 leaves the likeliest token.
        logits = logits.masked_fill(torch.empty_like(beyond).scatter_(1, order, beyond), -torch.inf)
    seeds = column((sequence.call.seed for sequence in sequences), np.int64)
    steps = column((len(sequence.output) for sequence in sequences), np.int64)
    return (logits + _gumbel_noise(seeds, steps, logits.shape[1])).argmax(dim=-1)


def _gumbel_noise(seeds: Tensor, steps: Tensor, size: int) -> Tensor:
    """From SplitMix64 in wrapping integers. torch's generators would change the samples on another device."""
    bits = (steps * size + torch.arange(size, device=steps.device)).mul_(_signed(0x9E3779B97F4A7C15)).add_(seeds)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits.bitwise_xor_((bits >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(_signed(factor))
    uniform = bits.float().abs_().add_(1).mul_(2.0**-63)  # Finest near 0, which is where the winners come from.
    uniform.clamp_(max=1 - 2.0**-24)  # At 1 the noise is infinite, and would rule out even a certain token.
    return uniform.neg_().log1p_().neg_().log_().neg_()


def _signed(value: int) -> int:
    return value - 2**64

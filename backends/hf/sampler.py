"""The sampler, which picks each sequence's next token from its logits, or scores its choices."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ...engine import Request
from ...engine.backend import Call
from ...engine.errors import FailedError
from ..local.choice_tree import NOT_FINITE, ChoiceTree, Node
from .sequence import Sequence
from .transfers import to_device

_PENALTIES = ("logit_bias", "repetition_penalty", "frequency_penalty", "presence_penalty")
APPLIED_SETTINGS = {"max_tokens", "temperature", "top_p", "stop", "seed", "top_k", "min_p", "top_logprobs", *_PENALTIES}
"""The sampling settings that this file applies. It does so in vLLM's order, and with vLLM's meanings."""
LogitsObserver = Callable[[list[int], list[int], Tensor], None]
"""Is called at every step with a prompt, its output so far and the next logits. Tests and benchmarks use it."""

# How many logits are sampled together: what a CPU's cache holds, and what keeps a GPU busy.
_CPU_LOGITS_AT_ONCE = 1 << 16
_GPU_LOGITS_AT_ONCE = 1 << 23
_MIN_TEMPERATURE = 1e-6

# The constants of the SplitMix64 generator: its increment, and the shift and the factor of each round of mixing.
_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
_SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


@dataclass(frozen=True)
class Sampler:
    """Turns logits, as (rows, vocabulary), into tokens and scores.

    `sample` and `score` each have two halves, which can be called apart so that steps overlap. The half on the device
    (`choose`, `branch_logprobs`) waits for nothing and advances no sequence. The half on the host (`advance`, `record`)
    takes its result.
    """

    eos_ids: frozenset[int]
    has_stopped: Callable[[Call, list[int]], bool]
    """Says whether an output has reached one of its call's stop strings."""
    observer: LogitsObserver | None = None

    def sample(self, sequences: list[Sequence], logits: Tensor) -> None:
        """Advance each sequence by its row of `logits`, and end those that are finished."""
        tokens = self.choose(sequences, logits)
        self.advance(sequences, tokens.tolist())

    def score(self, nodes: list[tuple[Sequence, Node]], logits: Tensor) -> None:
        """Record each node's branches from its row of `logits`, and end the sequences whose tries are complete."""
        logprobs = self.branch_logprobs(nodes, logits)
        self.record(nodes, logprobs.tolist())

    def choose(self, sequences: list[Sequence], logits: Tensor) -> Tensor:
        """Return each sequence's next token, or -1 if its logits are not finite. Schemas mask `logits` in place."""
        _mask_by_grammar(logits, sequences)
        penalized = _with_penalties(logits, sequences)
        highest, tokens = penalized.max(dim=-1)  # Both are (rows,). These tokens stand where the temperature is 0.
        if self.observer:
            for sequence, row_logits in zip(sequences, logits, strict=True):
                if not sequence.ended.done():
                    self.observer(sequence.call.tokens, sequence.output, row_logits.float())

        random_rows = [row for row, sequence in enumerate(sequences) if sequence.call.request.temperature]
        rows_at_once = _rows_at_once(penalized)
        for start in range(0, len(random_rows), rows_at_once):
            group = random_rows[start : start + rows_at_once]
            rows = to_device(np.array(group), penalized.device)
            tokens[rows] = _draw(penalized[rows].float() - highest[rows, None], [sequences[row] for row in group])

        _keep_logprobs(logits, tokens, sequences)
        return tokens.masked_fill_(~highest.isfinite(), -1)

    def advance(self, sequences: list[Sequence], tokens: list[int]) -> None:
        """Append the tokens that `choose` gave, and end the sequences that are finished or have failed."""
        for sequence, token in zip(sequences, tokens, strict=True):
            if sequence.ended.done():  # It was cancelled, or this step was queued before its end was known.
                continue

            sequence.output.append(max(token, 0))
            error: Exception | None = None
            if token < 0:
                error = FailedError(NOT_FINITE)
            elif sequence.grammar:
                error = sequence.grammar.advance(token)
            if error or self._is_finished(sequence):
                sequence.end(error)

    def branch_logprobs(self, nodes: list[tuple[Sequence, Node]], logits: Tensor) -> Tensor:
        """Return the log-probability of every token that can follow each node, node after node, as (branches,)."""
        branches = []
        for row, (sequence, node) in enumerate(nodes):
            for token in _tree_of(sequence).branches[node]:
                branches.append((row, token))
        rows, tokens = to_device(np.array(branches).T.copy(), logits.device)

        pieces = logits.split(_rows_at_once(logits))
        lse = torch.cat([piece.float().logsumexp(dim=-1) for piece in pieces])  # (nodes,)
        return logits[rows, tokens] - lse[rows]

    def record(self, nodes: list[tuple[Sequence, Node]], logprobs: list[float]) -> None:
        """Store what `branch_logprobs` gave, and end the sequences whose tries are complete."""
        remaining = iter(logprobs)
        for sequence, node in nodes:
            tree = _tree_of(sequence)
            node_logprobs = list(islice(remaining, len(tree.branches[node])))
            tree.record(node, node_logprobs)
            if not tree.unscored:
                sequence.end()

    def _is_finished(self, sequence: Sequence) -> bool:
        call = sequence.call
        output = sequence.output
        if len(output) >= call.max_tokens or output[-1] in self.eos_ids:
            return True
        return bool(call.request.stop) and self.has_stopped(call, output)


def _tree_of(sequence: Sequence) -> ChoiceTree:
    return cast(ChoiceTree, sequence.tree)


def _rows_at_once(logits: Tensor) -> int:
    logits_at_once = _CPU_LOGITS_AT_ONCE
    if logits.is_cuda:
        logits_at_once = _GPU_LOGITS_AT_ONCE
    return max(1, logits_at_once // logits.shape[1])


def _mask_by_grammar(logits: Tensor, sequences: list[Sequence]) -> None:
    """Set the logits of tokens that a sequence's JSON Schema forbids to -inf, in place."""
    masked_rows = []
    masks = []
    for row, sequence in enumerate(sequences):
        if sequence.grammar:
            masked_rows.append(row)
            masks.append(sequence.grammar.forbidden(logits.shape[1]))
    if not masks:
        return

    rows = to_device(np.array(masked_rows), logits.device)
    is_forbidden = to_device(np.stack(masks), logits.device)  # (masked rows, vocabulary)
    logits[rows] = logits[rows].masked_fill_(is_forbidden, -torch.inf)


def _with_penalties(logits: Tensor, sequences: list[Sequence]) -> Tensor:
    """Return the logits with each request's biases and penalties. If there are any, that is a copy in float32."""
    rows = []
    for row, sequence in enumerate(sequences):
        if not sequence.call.request.settings.keys().isdisjoint(_PENALTIES):
            rows.append(row)
    if not rows:
        return logits

    penalized = logits.to(torch.float32, copy=True)
    for row in rows:
        _apply_penalties(penalized[row], sequences[row])
    return penalized


def _apply_penalties(logits: Tensor, sequence: Sequence) -> None:
    """Apply a request's biases and penalties to its own logits, (vocabulary,), in place."""
    request = sequence.call.request
    device = logits.device

    bias_of_token = request.json_setting("logit_bias")
    if bias_of_token:
        biased_tokens = _vector(map(int, bias_of_token), np.int64, device)
        logits[biased_tokens] += _vector(bias_of_token.values(), np.float32, device)

    factor = request.repetition_penalty
    if factor:
        seen = _vector({*sequence.call.tokens, *sequence.output}, np.int64, device)
        logits[seen] = torch.where(logits[seen] > 0, logits[seen] / factor, logits[seen] * factor)

    if sequence.output:
        count_of_token = Counter(sequence.output)
        counts = np.fromiter(count_of_token.values(), np.float32)
        penalties = counts * np.float32(request.frequency_penalty or 0) + np.float32(request.presence_penalty or 0)
        written_tokens = _vector(count_of_token, np.int64, device)
        logits[written_tokens] -= to_device(penalties, device)


def _keep_logprobs(logits: Tensor, tokens: Tensor, sequences: list[Sequence]) -> None:
    """Store the log-probabilities of the sampled token and of the likeliest ones, where a request asks for them.

    They are the model's own, before any setting except a schema. A step that is repeated overwrites its entry.
    """
    for row, sequence in enumerate(sequences):
        top_count = sequence.call.request.top_logprobs
        if top_count is None or sequence.ended.done():
            continue
        logprobs = logits[row].float().log_softmax(dim=-1)  # (vocabulary,)
        likeliest = logprobs.topk(min(top_count, len(logprobs))).indices
        token_ids = torch.cat([tokens[row, None], likeliest])
        sequence.logprobs[len(sequence.output)] = (token_ids, logprobs[token_ids])


def _draw(logits: Tensor, sequences: list[Sequence]) -> Tensor:
    """Draw a token for each row by the Gumbel-max trick. Each row's highest logit must be 0.

    The noise depends only on the request and the step. Unlike with a walk along cumulative probabilities, rounding
    changes the outcome only if the top two tokens all but tie.
    """
    device = logits.device
    requests = [sequence.call.request for sequence in sequences]
    temperatures = [max(request.temperature or 0, _MIN_TEMPERATURE) for request in requests]
    logits = logits / _column(temperatures, np.float32, device)
    logits = _apply_min_p(logits, requests)
    logits = _apply_top_k(logits, requests)
    logits = _apply_top_p(logits, requests)

    seeds = _column([sequence.call.seed for sequence in sequences], np.int64, device)
    steps = _column([len(sequence.output) for sequence in sequences], np.int64, device)
    return (logits + _gumbel_noise(seeds, steps, logits.shape[1])).argmax(dim=-1)


def _apply_min_p(logits: Tensor, requests: list[Request]) -> Tensor:
    """Rule out the tokens that are less than `min_p` times as likely as the likeliest, whose logit is 0."""
    if not any(request.min_p for request in requests):
        return logits

    floors = []
    for request in requests:
        if request.min_p:
            floors.append(math.log(request.min_p))
        else:
            floors.append(-math.inf)
    return logits.masked_fill(logits < _column(floors, np.float32, logits.device), -torch.inf)


def _apply_top_k(logits: Tensor, requests: list[Request]) -> Tensor:
    """Rule out the tokens that are less likely than the `top_k`-th."""
    top_ks = [min(request.top_k or 0, logits.shape[1]) for request in requests]
    if not max(top_ks):
        return logits

    last_ranks = _column([top_k - 1 for top_k in top_ks], np.int64, logits.device)  # It is -1 for no limit.
    floors = logits.topk(max(top_ks)).values.gather(1, last_ranks.clamp(min=0))  # (rows, 1)
    floors = floors.masked_fill(last_ranks < 0, -torch.inf)
    return logits.masked_fill(logits < floors, -torch.inf)


def _apply_top_p(logits: Tensor, requests: list[Request]) -> Tensor:
    """Rule out each token for which the likelier ones already have a probability of `top_p` together."""
    top_ps = []
    for request in requests:
        if request.top_p is None or request.top_p == 1:
            top_ps.append(math.inf)  # A rounded sum of probabilities can reach 1 before the last token.
        else:
            top_ps.append(request.top_p)
    if min(top_ps) >= 1:
        return logits

    ranked, order = logits.softmax(dim=-1).sort(descending=True)  # Both are (rows, vocabulary).
    is_cut_by_rank = ranked.cumsum(dim=-1) - ranked >= _column(top_ps, np.float32, logits.device)
    is_cut_by_rank[:, 0] = False  # A top_p of 0 leaves the likeliest token.
    is_cut = torch.empty_like(is_cut_by_rank).scatter_(1, order, is_cut_by_rank)
    return logits.masked_fill(is_cut, -torch.inf)


def _gumbel_noise(seeds: Tensor, steps: Tensor, vocabulary_size: int) -> Tensor:
    """Return Gumbel noise as (rows, vocabulary), for seeds and steps that are (rows, 1).

    It comes from SplitMix64 in wrapping integers, because PyTorch's generators give other numbers on another device.
    """
    bits = steps * vocabulary_size + torch.arange(vocabulary_size, device=steps.device)
    bits.mul_(_as_signed(_SPLITMIX_INCREMENT)).add_(seeds)
    for shift, factor in _SPLITMIX_ROUNDS:
        unsigned_mask = 2 ** (64 - shift) - 1  # It clears the copies of the sign bit that `>>` shifts in.
        bits.bitwise_xor_((bits >> shift).bitwise_and_(unsigned_mask))
        bits.mul_(_as_signed(factor))

    uniform = bits.float().abs_().add_(1).mul_(2.0**-63)  # It is finest near 0, which is where the winners come from.
    uniform.clamp_(max=1 - 2.0**-24)  # At 1 the noise is infinite, and would rule out even a certain token.
    return uniform.neg_().log1p_().neg_().log_().neg_()  # -log(-log(1 - uniform))


def _as_signed(value: int) -> int:
    """Return the int64 with the bits of an unsigned number whose top bit is set."""
    return value - 2**64


def _vector(values: Iterable[float], dtype: type, device: torch.device) -> Tensor:
    return to_device(np.fromiter(values, dtype), device)


def _column(values: Iterable[float], dtype: type, device: torch.device) -> Tensor:
    """Return one value for each row, as (rows, 1)."""
    return _vector(values, dtype, device)[:, None]

"""The sampler, which picks each sequence's next token from its logits, or scores its choices.

It works on all the rows of a step together: no operator is launched for a single row, and nothing waits for the device.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ...engine.backend import Call
from ...engine.errors import FailedError
from ..local.choice_tree import NOT_FINITE, ChoiceTree, Node
from .drawing import draw
from .grammar import mask_forbidden
from .penalties import PENALTY_SETTINGS, with_penalties
from .sampling_state import KeptLogprobs
from .sequence import Sequence
from .transfers import to_device, to_host

_DRAW_SETTINGS = ("temperature", "seed", "min_p", "top_k", "top_p")
APPLIED_SETTINGS = {"max_tokens", "stop", "top_logprobs", *PENALTY_SETTINGS, *_DRAW_SETTINGS}
"""The sampling settings that the sampler applies. It does so in vLLM's order, and with vLLM's meanings."""
LogitsObserver = Callable[[list[int], list[int], Tensor], None]
"""Is called at every step with a prompt, its output so far and the next logits. Tests and benchmarks use it."""

# How many logits are sampled together: what a CPU's cache holds, and what keeps a GPU busy.
_CPU_LOGITS_AT_ONCE = 1 << 16
_GPU_LOGITS_AT_ONCE = 1 << 23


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
        if self.observer:
            for sequence, row_logits in zip(sequences, logits, strict=True):
                if not sequence.ended.done():
                    self.observer(sequence.call.tokens, sequence.output, row_logits.float())

        penalties_of_row = {}
        draw_of_row = {}
        logprobs_of_row = {}
        for row, sequence in enumerate(sequences):
            state = sequence.sampling
            if state.penalties:
                state.penalties.count_new_tokens(sequence.output)
                penalties_of_row[row] = state.penalties
            if state.draw:
                draw_of_row[row] = state.draw
            if state.logprobs:
                logprobs_of_row[row] = state.logprobs

        penalized = logits
        if penalties_of_row:
            penalized = with_penalties(logits, penalties_of_row)
        highest, tokens = penalized.max(dim=-1)  # Both are (rows,). These tokens stand where the temperature is 0.
        for group, rows in _row_groups(list(draw_of_row), logits):
            settings = [draw_of_row[row] for row in group]
            steps = [len(sequences[row].output) for row in group]
            tokens[rows] = draw(penalized[rows].float() - highest[rows, None], settings, steps)
        if logprobs_of_row:
            _send_logprobs(logits, tokens, logprobs_of_row)
        return tokens.masked_fill_(~highest.isfinite(), -1)

    def advance(self, sequences: list[Sequence], tokens: list[int]) -> None:
        """Append the tokens that `choose` gave, and end the sequences that are finished or have failed."""
        for sequence, token in zip(sequences, tokens, strict=True):
            if sequence.ended.is_done:  # It was cancelled, or this step was queued before its end was known.
                continue

            output = sequence.output
            if token < 0:
                output.append(0)
                sequence.end(FailedError(NOT_FINITE))
                continue

            output.append(token)
            state = sequence.sampling
            if state.logprobs:
                state.logprobs.read()

            error = None
            if sequence.grammar:
                error = sequence.grammar.advance(token)
            if error or len(output) >= state.max_tokens or token in self.eos_ids:
                sequence.end(error)
            elif state.has_stop_strings and self.has_stopped(sequence.call, output):
                sequence.end()

    def branch_logprobs(self, nodes: list[tuple[Sequence, Node]], logits: Tensor) -> Tensor:
        """Return the log-probability of every token that can follow each node, and then each node's likeliest token.

        They are one float32 tensor of the shape (branches + nodes,), so that a single copy takes them to the host.
        """
        branches = []
        for row, (_, node) in enumerate(nodes):
            for token in node.branches:
                branches.append((row, token))
        rows, tokens = to_device(np.array(branches).T.copy(), logits.device)

        highest, greedy_tokens = logits.max(dim=-1)  # Both are (nodes,).
        pieces = []
        for piece in logits.split(_rows_at_once(logits)):
            pieces.append(piece.log_softmax(dim=-1, dtype=torch.float32).amax(dim=-1))
        highest_logprobs = torch.cat(pieces)
        logprobs = logits[rows, tokens].float() - highest[rows] + highest_logprobs[rows]
        return torch.cat([logprobs, greedy_tokens.float()])

    def record(self, nodes: list[tuple[Sequence, Node]], scores: list[float]) -> None:
        """Store what `branch_logprobs` gave, and end the sequences whose tries are complete."""
        logprobs = iter(scores)
        greedy_tokens = scores[len(scores) - len(nodes) :]
        for (sequence, node), greedy_token in zip(nodes, greedy_tokens, strict=True):
            tree = _tree_of(sequence)
            tree.record(node, list(islice(logprobs, len(node.branches))), int(greedy_token))
            if not tree.unscored:
                sequence.end()


def _tree_of(sequence: Sequence) -> ChoiceTree:
    return cast(ChoiceTree, sequence.tree)


def _rows_at_once(logits: Tensor) -> int:
    logits_at_once = _CPU_LOGITS_AT_ONCE
    if logits.is_cuda:
        logits_at_once = _GPU_LOGITS_AT_ONCE
    return max(1, logits_at_once // logits.shape[1])


def _row_groups(row_numbers: list[int], logits: Tensor) -> Iterator[tuple[list[int], Tensor | slice]]:
    """Cut ascending row numbers into groups that are worked on together, and yield each with an index for its rows.

    The index is a slice if the rows are consecutive, which saves an upload and a copy.
    """
    rows_at_once = _rows_at_once(logits)
    for start in range(0, len(row_numbers), rows_at_once):
        group = row_numbers[start : start + rows_at_once]
        if group[-1] - group[0] == len(group) - 1:
            yield group, slice(group[0], group[-1] + 1)
        else:
            yield group, to_device(np.array(group), logits.device)


def _mask_by_grammar(logits: Tensor, sequences: list[Sequence]) -> None:
    """Set the logits of tokens that a sequence's JSON Schema forbids to -inf, in place."""
    grammar_of_row = {row: sequence.grammar for row, sequence in enumerate(sequences) if sequence.grammar}
    if grammar_of_row:
        mask_forbidden(logits, grammar_of_row)


def _send_logprobs(logits: Tensor, tokens: Tensor, logprobs_of_row: Mapping[int, KeptLogprobs]) -> None:
    """Start copying the log-probabilities of the sampled tokens, and of the likeliest ones, to the host.

    They are the model's own, before any setting except a schema.
    """
    top_count = max(kept.top_count for kept in logprobs_of_row.values())
    top_count = min(top_count, logits.shape[1])

    id_pieces = []
    logprob_pieces = []
    for _, rows in _row_groups(list(logprobs_of_row), logits):
        logprobs = logits[rows].log_softmax(dim=-1, dtype=torch.float32)  # (group, vocabulary)
        ids = torch.cat([tokens[rows, None], logprobs.topk(top_count).indices], dim=1)  # (group, 1 + top count)
        id_pieces.append(ids)
        logprob_pieces.append(logprobs.gather(1, ids))

    # Every row reads the same two copies, which become lists only once.
    ids_on_host = cache(to_host(torch.cat(id_pieces)))
    logprobs_on_host = cache(to_host(torch.cat(logprob_pieces)))
    for index, kept in enumerate(logprobs_of_row.values()):
        kept.expect(ids_on_host, logprobs_on_host, index)

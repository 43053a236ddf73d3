"""For models that cannot use shared-prefix attention: a prefix's cache is computed once, and copied for each prompt.

The cache is whatever the model makes, recurrent states included. Such a state cannot be cut back, so a prompt is
computed in pieces, with a snapshot wherever another prompt parts from it. Prompts run one at a time.
"""

from collections import deque
from dataclasses import dataclass
from itertools import chain, permutations
from typing import Any, NamedTuple

from torch import Tensor

from ...engine.items.prefixes import common_length
from ..local.choice_tree import ChoiceTree
from .memory import MAX_SEQUENCES
from .models.plain import CachingModel, copy_cache
from .plain_runner import PlainRunner, deepest_nodes
from .sampler import Sampler
from .sequence import Sequence

_LEAST_SNAPSHOT_TOKENS = 16
"""A snapshot costs a forward pass of its own, so it must hold this many tokens more than the one before."""
_LEAST_STEPWISE_SHARE = 0.85
"""Where the rest goes one token at a time, a snapshot of less of the prompt than this would cost time."""


class _Context(NamedTuple):
    """Tokens that are computed, and the model's cache of them."""

    tokens: list[int]
    cache: Any


@dataclass(eq=False)
class _Snapshot:
    context: _Context
    size_bytes: int

    def begins(self, prompt: list[int]) -> bool:
        return prompt[: len(self.context.tokens)] == self.context.tokens


class CopiedCacheRunner(PlainRunner):
    _model: CachingModel

    def __init__(self, model: CachingModel, sampler: Sampler, snapshot_bytes: int) -> None:
        super().__init__(model, sampler)
        self._snapshot_bytes = snapshot_bytes
        self._recent_prompts: deque[list[int]] = deque(maxlen=MAX_SEQUENCES)
        self._snapshots: list[_Snapshot] = []  # Least recently used first

    def _generate(self, sequence: Sequence) -> None:
        logits, context = self._prefill(sequence)
        self._sampler.sample([sequence], logits)
        while not sequence.ended.done():
            logits, context = self._extend(context, sequence.output[-1:])
            self._sampler.sample([sequence], logits)

    def _score(self, sequence: Sequence, tree: ChoiceTree) -> None:
        logits, prompt = self._prefill(sequence)
        self._sampler.score([(sequence, ())], logits)
        for node in deepest_nodes(tree):
            if not sequence.ended.done():
                logits, _ = self._extend(_copied(prompt).context, list(node), outputs=len(node))
                self._sampler.score([(sequence, node[: depth + 1]) for depth in range(len(node))], logits)

    def _extend(self, context: _Context, tokens: list[int], outputs: int = 1) -> tuple[Tensor, _Context]:
        """The logits after the last tokens, and the longer context. The shorter one is used up."""
        logits, cache = self._model.continued(context.cache, len(context.tokens), tokens, outputs)
        return logits, _Context(context.tokens + tokens, cache)

    def _prefill(self, sequence: Sequence) -> tuple[Tensor, _Context]:
        """From a copy of the longest snapshot. The last token is always computed, because it gives the logits."""
        prompt, shareable = sequence.call.tokens, sequence.call.tokens[:-1]
        least = int(_LEAST_STEPWISE_SHARE * len(prompt)) if self._model.stepwise else 0
        context = self._longest_snapshot(shareable, least)
        sequence.cached_tokens = len(context.tokens)
        others = [*self._recent_prompts, *(waiting.call.tokens for waiting in self._waiting)]
        self._recent_prompts.append(prompt)
        for length in sorted({common_length(shareable, other) for other in others}):
            if length >= max(least, len(context.tokens) + _LEAST_SNAPSHOT_TOKENS):
                _, context = self._extend(context, prompt[len(context.tokens) : length])
                self._keep(_copied(context))
        return self._extend(context, prompt[len(context.tokens) :])

    def _longest_snapshot(self, prompt: list[int], least_tokens: int) -> _Context:
        for snapshot in sorted(self._snapshots, key=lambda each: -len(each.context.tokens)):
            if len(snapshot.context.tokens) >= least_tokens and snapshot.begins(prompt):
                self._snapshots.remove(snapshot)
                self._snapshots.append(snapshot)
                return _copied(snapshot.context).context
        return _Context([], None)

    def _keep(self, snapshot: _Snapshot) -> None:
        """One is kept even if it is too large, since the prompts that come next need it."""
        self._snapshots.append(snapshot)
        while self._snapshots[1:] and sum(each.size_bytes for each in self._snapshots) > self._snapshot_bytes:
            self._snapshots.remove(self._least_useful())

    def _least_useful(self) -> _Snapshot:
        """One that no waiting prompt needs, else one that only adds to another, else the least recently used."""
        prompts = [waiting.call.tokens for waiting in self._waiting]
        unneeded = (each for each in self._snapshots if not any(map(each.begins, prompts)))
        nested = (inner for outer, inner in permutations(self._snapshots, 2) if outer.begins(inner.context.tokens))
        return next(chain(unneeded, nested, self._snapshots))


def _copied(context: _Context) -> _Snapshot:
    cache, tensors = copy_cache(context.cache)
    return _Snapshot(_Context(context.tokens, cache), sum(tensor.untyped_storage().nbytes() for tensor in tensors))

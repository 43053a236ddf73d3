"""Share prefixes in a model that cannot use shared-prefix attention, by copying a prefix's cache for each prompt.

The cache is whatever the model makes, recurrent states included. Such a state cannot be cut back, so a prompt is
computed in pieces, with a snapshot wherever another prompt parts from it. Prompts run one at a time.
"""

from collections import deque
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from torch import Tensor

from ...engine.items.prefixes import common_length
from ..local.choice_tree import ChoiceTree
from .memory import MAX_SEQUENCES
from .models.plain import CachingModel, copy_cache
from .plain_runner import PlainRunner
from .sampler import Sampler
from .sequence import Sequence

_MIN_SNAPSHOT_TOKENS = 16
"""A snapshot costs a forward pass of its own, so it must hold this many tokens more than the one before."""
_MIN_STEPWISE_SHARE = 0.85
"""Some models continue a cache only one token at a time. A snapshot of less of the prompt than this then costs time."""


@dataclass(frozen=True, eq=False)
class _Context:
    """Tokens that are computed, and the model's cache of them."""

    tokens: list[int]
    cache: Any


@dataclass(eq=False)
class _Snapshot:
    """A copy of a context, which does not change when the original is extended."""

    context: _Context
    size_bytes: int

    @classmethod
    def of(cls, context: _Context) -> "_Snapshot":
        cache, tensors = copy_cache(context.cache)
        size_bytes = sum(tensor.untyped_storage().nbytes() for tensor in tensors)
        return cls(_Context(context.tokens, cache), size_bytes)

    @property
    def length(self) -> int:
        return len(self.context.tokens)

    def is_prefix_of(self, prompt: list[int]) -> bool:
        return prompt[: self.length] == self.context.tokens


class CopiedCacheRunner(PlainRunner):
    """Runs one prompt at a time, from a copy of the longest snapshot that begins it."""

    _model: CachingModel

    def __init__(self, model: CachingModel, sampler: Sampler, snapshot_bytes: int) -> None:
        """Make a runner whose snapshots together take at most `snapshot_bytes`."""
        super().__init__(model, sampler)
        self._snapshot_bytes = snapshot_bytes
        self._recent_prompts: deque[list[int]] = deque(maxlen=MAX_SEQUENCES)
        self._snapshots: list[_Snapshot] = []
        """The least recently used comes first."""

    def _generate(self, sequence: Sequence) -> None:
        logits, context = self._prefill(sequence)
        self._sampler.sample([sequence], logits)
        while not sequence.ended.done():
            logits, context = self._extend(context, sequence.output[-1:])
            self._sampler.sample([sequence], logits)

    def _score(self, sequence: Sequence, tree: ChoiceTree) -> None:
        logits, prompt_context = self._prefill(sequence)
        self._sampler.score([(sequence, tree.nodes[0])], logits)
        for deepest in tree.deepest_nodes():
            if sequence.ended.done():
                return
            context = _Snapshot.of(prompt_context).context
            logits, _ = self._extend(context, deepest.tokens(), outputs=deepest.depth)
            self._sampler.score([(sequence, node) for node in deepest.path()[1:]], logits)

    def _extend(self, context: _Context, tokens: list[int], outputs: int = 1) -> tuple[Tensor, _Context]:
        """Compute further tokens, and return the logits after the last `outputs` of them with the longer context.

        The given context is used up.
        """
        logits, cache = self._model.continue_cache(context.cache, len(context.tokens), tokens, outputs)
        return logits, _Context(context.tokens + tokens, cache)

    def _prefill(self, sequence: Sequence) -> tuple[Tensor, _Context]:
        """Compute the prompt, and keep a snapshot wherever a recent or waiting prompt parts from it."""
        prompt = sequence.call.tokens
        shareable = prompt[:-1]  # The last token is always computed, because it gives the logits.
        min_tokens = 0
        if self._model.stepwise:
            min_tokens = int(_MIN_STEPWISE_SHARE * len(prompt))

        context = self._copy_longest_snapshot(shareable, min_tokens)
        sequence.cached_tokens = len(context.tokens)

        other_prompts = [*self._recent_prompts, *self._waiting_prompts()]
        self._recent_prompts.append(prompt)
        shared_lengths = {common_length(shareable, other) for other in other_prompts}
        for length in sorted(shared_lengths):
            if length >= max(min_tokens, len(context.tokens) + _MIN_SNAPSHOT_TOKENS):
                _, context = self._extend(context, prompt[len(context.tokens) : length])
                self._keep(_Snapshot.of(context))

        return self._extend(context, prompt[len(context.tokens) :])

    def _waiting_prompts(self) -> list[list[int]]:
        return [sequence.call.tokens for sequence in self._waiting]

    def _copy_longest_snapshot(self, prompt: list[int], min_tokens: int) -> _Context:
        """Return a copy of the longest snapshot that begins the prompt, or an empty context."""
        for snapshot in sorted(self._snapshots, key=lambda snapshot: snapshot.length, reverse=True):
            if snapshot.length >= min_tokens and snapshot.is_prefix_of(prompt):
                self._snapshots.remove(snapshot)
                self._snapshots.append(snapshot)
                return _Snapshot.of(snapshot.context).context
        return _Context([], None)

    def _keep(self, snapshot: _Snapshot) -> None:
        """Keep the snapshot and evict others. One stays even if it is too large, since the next prompts need it."""
        self._snapshots.append(snapshot)
        while len(self._snapshots) > 1 and sum(kept.size_bytes for kept in self._snapshots) > self._snapshot_bytes:
            self._snapshots.remove(self._least_useful_snapshot())

    def _least_useful_snapshot(self) -> _Snapshot:
        """Return one that no waiting prompt needs, else one that only extends another, else the least recently used."""
        prompts = self._waiting_prompts()
        for snapshot in self._snapshots:
            if not any(snapshot.is_prefix_of(prompt) for prompt in prompts):
                return snapshot
        for shorter, longer in permutations(self._snapshots, 2):
            if shorter.is_prefix_of(longer.context.tokens):
                return longer
        return self._snapshots[0]

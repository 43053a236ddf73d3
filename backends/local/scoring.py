"""Score a request's choices (labels) as a trie of tokens, so that their common prefixes are computed once."""

import math
from collections.abc import Iterable, Sequence

from ...engine import Reply, RequestError
from ...engine.backend import Call
from ...engine.decoding.choices import scored

NOT_FINITE = "The model's logits are not finite; try --dtype bfloat16 or float32."

Node = tuple[int, ...]
"""An inner node of the trie: a proper prefix of some choice's tokens. The root is empty, and is the prompt's end."""


class ChoiceTree:
    def __init__(self, choices: Sequence[Sequence[int]]) -> None:
        self._choices = [tuple(choice) for choice in choices]
        self._logprobs: dict[tuple[int, ...], float] = {}
        self.branches: dict[Node, list[int]] = {}
        """The tokens that can follow each node, with the nodes in depth-first order."""
        for *node, token in sorted({prefix for choice in self._choices for prefix in _prefixes(choice)}):
            self.branches.setdefault(tuple(node), []).append(token)
        self._unscored = iter(self.branches)
        self.next_node: Node | None = next(self._unscored)
        """The one to `record` next, or None once all are."""

    def record(self, logprobs: Iterable[float]) -> None:
        """Store the log-probabilities of `next_node`'s branches, and move on to the following node."""
        node = self.next_node
        assert node is not None
        self._logprobs.update(zip(((*node, token) for token in self.branches[node]), logprobs, strict=True))
        self.next_node = next(self._unscored, None)

    def reply(self, call: Call, cached_tokens: int | None) -> Reply:
        """With each choice's log-probability. Its output tokens are the positions where the output head was applied."""
        totals = [sum(self._logprobs[prefix] for prefix in _prefixes(choice)) for choice in self._choices]
        if any(map(math.isnan, totals)):
            raise RequestError(NOT_FINITE)
        assert call.request.choices is not None
        reply = Reply("", "stop", len(call.tokens), cached_tokens, output_tokens=len(self.branches))
        return scored(reply, call.request.choices, totals)


def _prefixes(choice: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [choice[:length] for length in range(1, len(choice) + 1)]

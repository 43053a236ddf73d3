"""A request's choices as a trie of tokens, so that the tokens which several choices begin with are scored once."""

import math
from collections.abc import Iterable, Sequence

from ...engine import Reply
from ...engine.backend import Call
from ...engine.errors import FailedError
from ...engine.parsing.choices import scored

NOT_FINITE = "The model's logits are not finite; try --dtype bfloat16 or float32."
Node = tuple[int, ...]
"""The tokens that lead from the prompt's end to a place in the trie. The root is empty."""


class ChoiceTree:
    """Collects the log-probability of each branch of the trie, and sums them for each choice."""

    def __init__(self, choices: Sequence[Sequence[int]]) -> None:
        self._choices = [tuple(choice) for choice in choices]
        self._logprobs: dict[Node, float] = {}
        """The log-probability of each node's last token, given those before it."""

        nodes: set[Node] = set()
        for choice in self._choices:
            nodes.update(_nodes_along(choice))

        self.branches: dict[Node, list[int]] = {}
        """The tokens that can follow each inner node. The nodes are in depth-first order."""
        for node in sorted(nodes):
            self.branches.setdefault(node[:-1], []).append(node[-1])

        self.unscored = set(self.branches)
        """The inner nodes whose branches have no log-probabilities yet."""

    def record(self, node: Node, logprobs: Iterable[float]) -> None:
        """Store the log-probabilities of a node's branches, unless it has them already."""
        if node not in self.unscored:
            return
        for token, logprob in zip(self.branches[node], logprobs, strict=True):
            self._logprobs[(*node, token)] = logprob
        self.unscored.remove(node)

    def reply(self, call: Call, cached_tokens: int | None) -> Reply:
        """Return the reply with each choice's log-probability. Each inner node counts as one output token."""
        totals = [self._total_logprob(choice) for choice in self._choices]
        if any(math.isnan(total) for total in totals):
            raise FailedError(NOT_FINITE)

        assert call.request.choices is not None
        reply = Reply("", "stop", len(call.tokens), cached_tokens, output_tokens=len(self.branches))
        return scored(reply, call.request.choices, totals)

    def _total_logprob(self, choice: Node) -> float:
        return sum(self._logprobs[node] for node in _nodes_along(choice))


def _nodes_along(choice: Node) -> list[Node]:
    """Return the nodes from the choice's first token to its last."""
    return [choice[:length] for length in range(1, len(choice) + 1)]

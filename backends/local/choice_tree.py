"""A request's choices as a trie of tokens, so that the tokens which several choices begin with are scored once.

Time and memory grow with the number of tokens, since a choice may be a whole document whose perplexity is wanted.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...engine import Reply
from ...engine.backend import Call
from ...engine.errors import FailedError
from ...engine.parsing.choices import scored

NOT_FINITE = "The model's logits are not finite; try --dtype bfloat16 or float32."


@dataclass(eq=False, slots=True)
class Node:
    """A place in the trie after which a choice has another token. The root is the end of the prompt."""

    parent: "Node | None" = field(default=None, repr=False)
    token: int = -1
    """The token that leads here from the parent."""
    depth: int = 0
    """The number of tokens between the prompt and this place."""
    branches: list[int] = field(default_factory=list)
    """The tokens that can follow it, in ascending order."""
    logprobs: dict[int, float] = field(default_factory=dict)
    """The log-probability of each branch that has been scored."""
    greedy_token: int | None = None
    """The likeliest next token, if it is known. It need not be a branch."""

    def path(self) -> list["Node"]:
        """Return the nodes from the root to this one."""
        nodes = []
        node: Node | None = self
        while node is not None:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]

    def tokens(self) -> list[int]:
        """Return the tokens that lead from the prompt to this place."""
        return [node.token for node in self.path()[1:]]


class ChoiceTree:
    """Collects the log-probability of each branch of the trie, and sums them for each choice.

    Choices may repeat, and one may begin another.
    """

    def __init__(self, choices: Sequence[Sequence[int]]) -> None:
        self._choices = choices
        self.nodes = [Node()]
        """The nodes in depth-first order, from the root."""
        self._children: dict[tuple[Node, int], Node] = {}
        for choice in sorted(choices, key=list):
            self._add(choice)

        self.unscored = set(self.nodes)
        """The nodes whose branches have no log-probabilities yet."""

    def record(self, node: Node, logprobs: Sequence[float], greedy_token: int | None) -> None:
        """Store the log-probabilities of a node's branches, unless it has them already."""
        if node not in self.unscored:
            return
        node.logprobs = dict(zip(node.branches, logprobs, strict=True))
        node.greedy_token = greedy_token
        self.unscored.remove(node)

    def deepest_nodes(self) -> list[Node]:
        """Return the nodes that lead to no other. Every node is on the way to one of these."""
        parents = {node.parent for node in self.nodes}
        return [node for node in self.nodes if node not in parents]

    def last_nodes(self) -> list[Node]:
        """Return the nodes whose next token ends a choice, in depth-first order."""
        last = set()
        for choice in self._choices:
            *_, (node, _) = self._steps(choice)
            last.add(node)
        return [node for node in self.nodes if node in last]

    def reply(self, call: Call, cached_tokens: int | None) -> Reply:
        """Return the reply with each choice's log-probability. Each node counts as one output token."""
        totals = []
        is_greedy = []
        for choice in self._choices:
            steps = list(self._steps(choice))
            totals.append(sum(node.logprobs[token] for node, token in steps))
            is_greedy.append(all(token == node.greedy_token for node, token in steps))
        if any(math.isnan(total) for total in totals):
            raise FailedError(NOT_FINITE)

        assert call.request.choices is not None
        reply = Reply("", "stop", len(call.tokens), cached_tokens, len(self.nodes), is_greedy=tuple(is_greedy))
        return scored(reply, call.request.choices, totals)

    def _add(self, choice: Sequence[int]) -> None:
        """Add a choice that sorts after all those added before."""
        node = self.nodes[0]
        for depth, token in enumerate(choice, start=1):
            if node.branches[-1:] != [token]:
                node.branches.append(token)
            if depth == len(choice):
                return
            if (node, token) not in self._children:
                self.nodes.append(Node(node, token, depth))
                self._children[node, token] = self.nodes[-1]
            node = self._children[node, token]

    def _steps(self, choice: Sequence[int]) -> Iterator[tuple[Node, int]]:
        """Yield each of a choice's tokens, with the node that it follows."""
        node = self.nodes[0]
        for token in choice[:-1]:
            yield node, token
            node = self._children[node, token]
        yield node, choice[-1]

"""Score a trie of choices on vLLM, in the fewest requests that keep its prefix cache.

A request whose prompt ends at a node gives the log-probabilities of all the node's branches, and of each token on the
way to it. So only the nodes after which a choice ends need a request. Each computes the prompt's last partial KV cache
block again.
"""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import pairwise
from typing import Any

from ...engine import Reply
from ...engine.backend import Call
from ...engine.items.prefixes import common_length
from ..local.choice_tree import ChoiceTree, Node

Generate = Callable[..., Awaitable[Any]]
"""Sends tokens to vLLM, with keywords for its `SamplingParams`, and returns its result."""
_MAX_LOGPROB_TOKENS = 128
"""How many tokens' log-probabilities one request may ask for."""


def nodes_to_request(tree: ChoiceTree) -> list[Node]:
    """Return the nodes that need a request, in depth-first order. With several choices, the root always does."""
    root = tree.nodes[0]
    nodes = tree.last_nodes()
    if len(nodes) > 1 and nodes[0] is not root:
        return [root, *nodes]
    return nodes


class ChoiceScorer:
    """Scores the choices of one call."""

    def __init__(self, call: Call, tree: ChoiceTree, generate: Generate) -> None:
        self._call = call
        self._tree = tree
        self._generate = generate

    async def score(self) -> Reply:
        # The first goes alone, so that the others find the prompt cached.
        nodes = nodes_to_request(self._tree)
        cached_tokens = await self._request_branches(nodes[0], 0)

        known_depths = map(_depth_known_from, nodes, nodes[1:])
        await asyncio.gather(*map(self._request_branches, nodes[1:], known_depths))

        # vLLM may have left out tokens on the way: those in its cache before 0.34, and all of them with fast prefill.
        missed_nodes = [node for node in self._tree.nodes if len(node.logprobs) < len(node.branches)]
        await asyncio.gather(*(self._request_branches(node, node.depth) for node in missed_nodes))

        if cached_tokens is not None:  # A lone choice's own tokens may have been cached too.
            cached_tokens = min(cached_tokens, len(self._call.tokens))
        return self._tree.reply(self._call, cached_tokens)

    async def _request_branches(self, node: Node, known_depth: int) -> int | None:
        """Score all the node's branches, and return the first request's cached tokens.

        Args:
            node: The node.
            known_depth: How many of the node's own tokens are scored by other requests. This one scores the rest.
        """
        branches = node.branches
        cached_tokens = await self._request(node, known_depth, branches[:_MAX_LOGPROB_TOKENS])
        for start in range(_MAX_LOGPROB_TOKENS, len(branches), _MAX_LOGPROB_TOKENS):
            await self._request(node, node.depth, branches[start : start + _MAX_LOGPROB_TOKENS])
        return cached_tokens

    async def _request(self, node: Node, known_depth: int, tokens: list[int]) -> int | None:
        """Get the log-probabilities of these tokens after the node, and return how many prompt tokens were cached."""
        first_scored_position = None
        if known_depth < node.depth:
            first_scored_position = len(self._call.tokens) + known_depth

        result = await self._generate(
            [*self._call.tokens, *node.tokens()],
            first_scored_position=first_scored_position,
            max_tokens=1,
            temperature=0.0,
            logprob_token_ids=tokens,
        )

        [output] = result.outputs
        node.greedy_token = output.token_ids[0]
        for token in tokens:
            node.logprobs[token] = output.logprobs[0][token].logprob
        if result.prompt_logprobs is not None:
            self._record_path(node, known_depth, result)

        cached_tokens: int | None = result.num_cached_tokens
        return cached_tokens

    def _record_path(self, node: Node, known_depth: int, result: Any) -> None:
        """Store the log-probabilities of the node's own tokens, from `known_depth` on.

        Before 0.34, vLLM may take some of their positions from its cache. One model runner then leaves garbage there,
        and the other shortens the list, so positions are counted from its end. Its first entry is never a score.
        """
        node_start = len(result.prompt_logprobs) - node.depth
        first_computed_depth = result.num_cached_tokens + 1 - len(self._call.tokens)
        first_listed_depth = 1 - node_start
        first_depth = max(known_depth, first_computed_depth, first_listed_depth)
        for parent, child in pairwise(node.path()[first_depth:]):
            entry = result.prompt_logprobs[node_start + parent.depth].get(child.token)
            if entry is None:
                continue
            parent.logprobs[child.token] = entry.logprob
            if entry.rank == 1:
                parent.greedy_token = child.token


def _depth_known_from(previous_node: Node, node: Node) -> int:
    """Return how many of a node's tokens the requests before its own give, where the nodes are in sorted order."""
    shared_depth = common_length(previous_node.tokens(), node.tokens())
    if shared_depth == previous_node.depth:  # The next token is one of that node's branches.
        return shared_depth + 1
    return max(1, shared_depth)  # The root's request gives every first token.

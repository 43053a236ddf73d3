"""Score a trie of choices on vLLM, in the fewest requests that keep its prefix cache.

A request whose prompt ends at a node gives the log-probabilities of all the node's branches, and of each token on the
way to it. So only the nodes after which a choice ends need a request. Each computes the prompt's last partial KV cache
block again.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ...engine import Reply
from ...engine.backend import Call
from ..local.choice_tree import ChoiceTree, Node

Generate = Callable[..., Awaitable[Any]]
"""Sends tokens to vLLM, with keywords for its `SamplingParams`, and returns its result."""
_MAX_LOGPROB_TOKENS = 128
"""How many tokens' log-probabilities one request may ask for."""
_ROOT: Node = ()


def nodes_to_request(call: Call) -> list[Node]:
    """Return the nodes that need a request, apart from the root, which always does."""
    last_nodes = {tuple(choice[:-1]) for choice in call.choice_tokens}
    return sorted(last_nodes - {_ROOT})


class ChoiceScorer:
    """Scores the choices of one call."""

    def __init__(self, call: Call, generate: Generate) -> None:
        self._call = call
        self._generate = generate
        self._tree = ChoiceTree(call.choice_tokens)
        self._logprobs: dict[Node, float] = {}
        """The log-probability of each node's last token, as far as it is known."""

    async def score(self) -> Reply:
        cached_tokens = await self._request_branches(_ROOT)  # It goes alone, so that the others find the prompt cached.
        await asyncio.gather(*map(self._request_branches, nodes_to_request(self._call)))

        # vLLM gives no log-probability for a token on the way that it found in its cache.
        missed_nodes = [node for node in self._tree.branches if not self._knows_branches_of(node)]
        await asyncio.gather(*map(self._request_branches, missed_nodes))

        for node, tokens in self._tree.branches.items():
            self._tree.record(node, [self._logprobs[(*node, token)] for token in tokens])
        return self._tree.reply(self._call, cached_tokens)

    def _knows_branches_of(self, node: Node) -> bool:
        return all((*node, token) in self._logprobs for token in self._tree.branches[node])

    async def _request_branches(self, node: Node) -> int | None:
        """Get the log-probabilities of all the node's branches, and return the first request's cached tokens."""
        branches = self._tree.branches[node]
        cached_tokens = []
        for start in range(0, len(branches), _MAX_LOGPROB_TOKENS):
            cached_tokens.append(await self._request(node, branches[start : start + _MAX_LOGPROB_TOKENS]))
        return cached_tokens[0]

    async def _request(self, node: Node, tokens: list[int]) -> int | None:
        """Get the log-probabilities of these tokens after the node, and return how many prompt tokens were cached."""
        needs_path = len(node) > 1 and node not in self._logprobs
        prompt_logprobs = None
        if needs_path:
            prompt_logprobs = 0  # This asks for each prompt token's own, and for no alternative's.

        result = await self._generate(
            [*self._call.tokens, *node],
            max_tokens=1,
            temperature=0.0,
            logprob_token_ids=tokens,
            prompt_logprobs=prompt_logprobs,
            skip_reading_prefix_cache=False,  # With `prompt_logprobs`, the default is to compute everything.
            flat_logprobs=True,
        )

        listed = result.outputs[0].logprobs[0]
        for token in tokens:
            self._logprobs[(*node, token)] = listed[token].logprob
        if needs_path:
            self._record_path(node, result)

        cached_tokens: int | None = result.num_cached_tokens
        return cached_tokens

    def _record_path(self, node: Node, result: Any) -> None:
        """Store the log-probabilities of the node's own tokens after the first, which the root's request gave.

        Where a position came from the cache, vLLM leaves no value, or garbage.
        """
        first_computed_depth = result.num_cached_tokens + 1 - len(self._call.tokens)
        node_start = len(result.prompt_logprobs) - len(node)
        for depth in range(max(1, first_computed_depth), len(node)):
            listed = result.prompt_logprobs[node_start + depth]
            token = node[depth]
            if token in listed:
                self._logprobs[node[: depth + 1]] = listed[token].logprob

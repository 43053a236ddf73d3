"""Scoring a trie of choices on vLLM, in the fewest requests that keep its prefix cache.

A request that ends at a node gives the log-probabilities of all its branches, and of each token on the way to it. So
only the nodes at which a choice ends need one. Each computes the prompt's last partial KV cache block again.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ...engine import Reply
from ...engine.backend import Call
from ..local.output import ChoiceTree, Node

_MOST_LOGPROB_TOKENS = 128


def asked_nodes(call: Call) -> list[Node]:
    """Beside the root."""
    return sorted({tuple(choice[:-1]) for choice in call.choice_tokens} - {()})


async def score(call: Call, generate: Callable[..., Awaitable[Any]]) -> Reply:
    tree, logprobs = ChoiceTree(call.choice_tokens), dict[Node, float]()

    async def ask(node: Node) -> int | None:
        branches, cached_tokens = tree.branches[node], list[int | None]()
        for start in range(0, len(branches), _MOST_LOGPROB_TOKENS):
            ids, needs_way = branches[start : start + _MOST_LOGPROB_TOKENS], len(node) > 1 and node not in logprobs
            result = await generate(
                [*call.tokens, *node],
                max_tokens=1,
                temperature=0.0,
                logprob_token_ids=ids,
                prompt_logprobs=0 if needs_way else None,
                skip_reading_prefix_cache=False,  # With `prompt_logprobs`, the default is to compute everything.
                flat_logprobs=True,
            )
            logprobs.update(((*node, token), result.outputs[0].logprobs[0][token].logprob) for token in ids)
            if needs_way:
                logprobs.update(_on_the_way(node, len(call.tokens), result))
            cached_tokens.append(result.num_cached_tokens)
        return cached_tokens[0]

    cached_tokens = await ask(())  # First and alone, so that the others find the prompt cached.
    await asyncio.gather(*map(ask, asked_nodes(call)))
    passed_over = (node for node, tokens in tree.branches.items() if any((*node, t) not in logprobs for t in tokens))
    await asyncio.gather(*map(ask, passed_over))
    for node, tokens in tree.branches.items():
        tree.record(node, (logprobs[(*node, token)] for token in tokens))
    return tree.reply(call, cached_tokens)


def _on_the_way(node: Node, prompt_tokens: int, result: Any) -> dict[Node, float]:
    """Of the node's tokens after the first. Where a position came from the cache, vLLM leaves no value, or garbage."""
    found = {}
    for depth in range(max(1, result.num_cached_tokens + 1 - prompt_tokens), len(node)):
        shown = result.prompt_logprobs[len(result.prompt_logprobs) - len(node) + depth]
        if node[depth] in shown:
            found[node[: depth + 1]] = shown[node[depth]].logprob
    return found

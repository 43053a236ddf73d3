"""Prefix hits for models with recurrent layers, which continue only from a state that vLLM has kept.

By itself vLLM computes a prefix twice, and then keeps the state at the end of a KV cache block, up to hundreds of
tokens too early. It does keep one where a prompt ends. So the prefix is first sent alone.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...engine.backend import Call
from ...engine.items.prefixes import common_length

_MATCH_TOKENS = 16
_MOST_GROUPS = 256


def hybrid_arguments(config: Any) -> dict[str, Any]:
    """Empty for other models, and for other mixtures of layers, for which vLLM refuses so fine a match."""
    kinds = set(getattr(config.get_text_config(), "layer_types", None) or ())
    recurrent, attending = kinds & {"linear_attention", "mamba", "conv"}, kinds & {"full_attention", "attention"}
    if recurrent and attending and kinds == recurrent | attending:
        return {"enable_mamba_shared_prefix_checkpoint": True, "prefix_match_unit": _MATCH_TOKENS}
    return {}


@dataclass
class _Group:
    """The calls with one prefix, on one rank."""

    first: list[int] | None = None
    shared_tokens: int | None = None
    primed_tokens: int = 0
    priming: asyncio.Future[Any] | None = None


class Primer:
    def __init__(self, generate: Callable[..., Awaitable[Any]]) -> None:
        self._generate = generate
        self._group = lru_cache(_MOST_GROUPS)(lambda rank, prefixes: _Group())

    async def prime(self, call: Call, rank: int) -> int:
        """Wait until the state after the call's prefix is kept. Returns the tokens computed for this call."""
        if not (prefixes := call.request.spans[:-1]):
            return 0
        group = self._group(rank, hash(prefixes))
        if group.first is None:
            group.first = call.tokens
        else:
            common = common_length(group.first[:-1], call.tokens)
            group.shared_tokens = common if group.shared_tokens is None else min(common, group.shared_tokens)
        await asyncio.sleep(0)  # Calls that arrive together show how much they share.
        length = (group.shared_tokens or 0) // _MATCH_TOKENS * _MATCH_TOKENS
        if is_ours := length not in (0, group.primed_tokens):
            group.primed_tokens = length  # A prompt's state is kept before its last token.
            group.priming = asyncio.ensure_future(self._generate(group.first[: length + 1], rank=rank, max_tokens=1))
        result = await asyncio.shield(group.priming) if group.priming else None
        return length - result.num_cached_tokens if is_ours and result else 0

"""Get prefix hits for hybrid models, whose recurrent layers can continue only from a state that vLLM has kept.

By itself vLLM computes a prefix twice, and then keeps the state at the end of a KV cache block, up to hundreds of
tokens too early. It does keep one where a prompt ends. So the prefix is first sent alone, which is called priming.
"""

import asyncio
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...engine.backend import Call
from ...engine.items.prefixes import common_length
from .parallelism import FULL_ATTENTION_LAYERS
from .scoring import Generate

_RECURRENT_LAYERS = {"linear_attention", "mamba", "conv"}
_MATCH_TOKENS = 16
"""vLLM matches prefixes in units of this many tokens."""
_MAX_GROUPS = 256


def hybrid_arguments(config: Any) -> dict[str, Any]:
    """Return the engine arguments that priming needs, if the model has recurrent layers and full attention.

    There are none for other models. For other mixtures of layers, vLLM refuses so fine a match.
    """
    layer_types = set(getattr(config.get_text_config(), "layer_types", None) or ())
    recurrent = layer_types & _RECURRENT_LAYERS
    attending = layer_types & FULL_ATTENTION_LAYERS
    if recurrent and attending and layer_types == recurrent | attending:
        return {"enable_mamba_shared_prefix_checkpoint": True, "prefix_match_unit": _MATCH_TOKENS}
    return {}


@dataclass
class _Group:
    """The calls with one prefix, on one data-parallel rank."""

    first_prompt: list[int] | None = None
    shared_tokens: int | None = None
    """How many tokens all its prompts have in common. It is None until there are two."""
    primed_tokens: int = 0
    """The length of the prefix that was last sent alone."""
    priming: asyncio.Future[Any] | None = None
    """vLLM's result for that prefix."""

    def add(self, prompt: list[int]) -> None:
        if self.first_prompt is None:
            self.first_prompt = prompt
            return
        common_tokens = common_length(self.first_prompt[:-1], prompt)
        if self.shared_tokens is None or common_tokens < self.shared_tokens:
            self.shared_tokens = common_tokens


class Primer:
    """Sends each group's prefix to vLLM before the group's calls."""

    def __init__(self, generate: Generate) -> None:
        self._generate = generate
        self._group_of = lru_cache(_MAX_GROUPS)(lambda rank, prefix_hash: _Group())

    async def prime(self, call: Call, rank: int) -> int:
        """Wait until vLLM has the state after the call's prefix, and return the tokens that this call computed."""
        shared_spans = call.request.spans[:-1]
        if not shared_spans:
            return 0

        group = self._group_of(rank, hash(shared_spans))
        group.add(call.tokens)
        await asyncio.sleep(0)  # Calls that arrive together show how much they share.

        shared_tokens = group.shared_tokens or 0
        prefix_tokens = shared_tokens - shared_tokens % _MATCH_TOKENS
        if prefix_tokens in (0, group.primed_tokens):
            if group.priming:
                await asyncio.shield(group.priming)
            return 0

        assert group.first_prompt is not None
        prefix = group.first_prompt[: prefix_tokens + 1]  # vLLM keeps the state before a prompt's last token.
        group.primed_tokens = prefix_tokens
        group.priming = asyncio.ensure_future(self._generate(prefix, rank=rank, max_tokens=1))
        result = await asyncio.shield(group.priming)
        return int(prefix_tokens - result.num_cached_tokens)

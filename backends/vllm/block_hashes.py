"""Spare vLLM's engine core from hashing a shared prefix again for every request.

vLLM finds a prompt's blocks in its cache by a chain of hashes, one for each block, which it computes in Python. For a
long prefix that takes longer than the GPU needs for a short suffix. So the hashes that it has made are remembered, for
a stretch of blocks at a time, and it hashes only the rest of each prompt.
"""

from array import array
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any

Hasher = Callable[[Any], list[bytes]]
"""Takes vLLM's `Request`, and returns the hashes of the full blocks that follow its `block_hashes`."""

_STRETCH_BLOCKS = 16
_MAX_STRETCHES = 4096
"""With blocks of 16 tokens, so many stretches cover a million tokens and take about 10 MB."""


def reuse_block_hashes() -> None:
    """Make an engine core that starts in this process remember its hashes."""
    from vllm.v1.engine import core

    make_hasher = getattr(core, "get_request_block_hasher", None)
    if make_hasher is not None:
        core.get_request_block_hasher = remembering(make_hasher)


def remembering(make_hasher: Callable[..., Hasher]) -> Callable[..., Hasher]:
    """Wrap vLLM's `get_request_block_hasher`, so that its hashers remember."""

    @wraps(make_hasher)
    def make(*arguments: Any, **keywords: Any) -> Hasher:
        hasher = make_hasher(*arguments, **keywords)
        # The first two are the block size and the hash function. The third makes a hash cover later tokens too.
        if keywords or any(arguments[2:]):
            return hasher
        return RememberingHasher(hasher, block_tokens=arguments[0])

    return make


class RememberingHasher:
    """Gives the same hashes as vLLM's own hasher, which it calls for the blocks that it has not seen."""

    def __init__(self, hasher: Hasher, block_tokens: int) -> None:
        from vllm.v1.core.kv_cache_utils import generate_block_hash_extra_keys

        self._hasher = hasher
        self._extra_keys_of = generate_block_hash_extra_keys
        self._block_tokens = block_tokens
        self._stretch_tokens = block_tokens * _STRETCH_BLOCKS
        self._hashes: OrderedDict[tuple[Hashable, bytes], list[bytes]] = OrderedDict()
        """The hashes of each stretch, by what precedes it and by its tokens. The least recently used is first."""

    def __call__(self, request: Any) -> list[bytes]:
        # Only new requests get further. They all come from one of the engine core's threads, so no lock is needed.
        if request.block_hashes or not _is_new_text(request):
            return self._hasher(request)

        stretches = self._stretches_of(request.prompt_token_ids)
        origin, _ = self._extra_keys_of(request, 0, self._block_tokens, 0)  # These name the adapter and the salt.
        known_hashes = self._recall(origin, stretches)

        request.block_hashes.extend(known_hashes)  # vLLM's hasher goes on from these.
        hashes = known_hashes + self._hasher(request)
        request.block_hashes.clear()  # The caller adds what is returned.

        self._remember(origin, stretches, hashes, first_stretch=len(known_hashes) // _STRETCH_BLOCKS)
        return hashes

    def _stretches_of(self, prompt: Any) -> list[bytes]:
        """Return the tokens of each whole stretch of the prompt."""
        tokens = array("i", prompt)
        ends = range(self._stretch_tokens, len(tokens) + 1, self._stretch_tokens)
        return [tokens[end - self._stretch_tokens : end].tobytes() for end in ends]

    def _recall(self, origin: Hashable, stretches: list[bytes]) -> list[bytes]:
        """Return the hashes of as many leading stretches as are remembered."""
        hashes: list[bytes] = []
        parent = origin
        for stretch in stretches:
            key = (parent, stretch)
            if key not in self._hashes:
                break
            self._hashes.move_to_end(key)
            hashes += self._hashes[key]
            parent = hashes[-1]
        return hashes

    def _remember(self, origin: Hashable, stretches: list[bytes], hashes: list[bytes], first_stretch: int) -> None:
        for number in range(first_stretch, len(stretches)):
            first_block = number * _STRETCH_BLOCKS
            parent = origin
            if first_block:
                parent = hashes[first_block - 1]  # It stands for the origin and for every token before the stretch.
            self._hashes[parent, stretches[number]] = hashes[first_block : first_block + _STRETCH_BLOCKS]

        while len(self._hashes) > _MAX_STRETCHES:
            self._hashes.popitem(last=False)


def _is_new_text(request: Any) -> bool:
    """Return whether the request has no output yet, and its prompt is nothing but tokens."""
    return not request.num_output_tokens and not request.mm_features and request.prompt_embeds is None

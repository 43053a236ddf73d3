"""Noticing that a server cut a prompt to fit its context, as Ollama does with no error. Only its count shows it."""

import math

from ...engine.decoding.estimates import fewest_tokens
from ...engine.request import Reply, Request

_SMALLEST_CONTEXT = 500
"""A lower count is not a context's size. Some servers count only what they did not find in their cache."""
_USUAL_CONTEXTS = {2**power - spare for power in range(11, 19) for spare in (0, 1)}
_ESTIMATE_ERROR = 1.05


class PromptCounts:
    def __init__(self, *, first_party: bool) -> None:
        self._first_party, self._highest = first_party, 0

    def was_shortened(self, request: Request, reply: Reply, expected_tokens: int) -> bool:
        """The count is below any tokenizer's, or it is just a context's size and below what was expected."""
        counted = reply.prompt_tokens or 0
        highest, self._highest = self._highest, max(self._highest, counted)
        if not _SMALLEST_CONTEXT <= counted < expected_tokens / _ESTIMATE_ERROR:
            return False
        parts = [part for message in request.messages for part in message.parts]
        is_suspect = counted in _USUAL_CONTEXTS and counted >= highest and not self._first_party
        # Estimates run far too high for other scripts, so those count for nothing here.
        foreign = sum(len(part) - len(part.encode("ascii", "ignore")) for part in parts) if is_suspect else math.inf
        return counted < max((expected_tokens - foreign) / _ESTIMATE_ERROR, sum(map(fewest_tokens, parts)))

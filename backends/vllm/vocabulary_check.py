"""Spare vLLM from checking a shared prefix against the model's vocabulary again for every request.

With a long prefix, that check is a third of what a request costs in fanshot's process, which feeds all the GPUs.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ...engine.items.prefixes import common_length


def check_only_new_tokens(llm: Any) -> None:
    """Make this `AsyncLLM` check only the tokens in which a prompt differs from the last, if its release allows."""
    check = getattr(llm.renderer, "validate_token_ids", None)
    if check is not None:
        llm.renderer.validate_token_ids = _SuffixCheck(check)


class _SuffixCheck:
    def __init__(self, check: Callable[..., None]) -> None:
        self._check = check
        self._last_passed: Sequence[int] = []

    def __call__(self, token_ids: Sequence[int], **keywords: Any) -> None:
        shared_tokens = common_length(self._last_passed, token_ids)
        self._check(token_ids[shared_tokens:], **keywords)
        self._last_passed = token_ids

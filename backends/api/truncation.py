"""Notice that a server shortened a prompt to fit its context.

Some servers, such as Ollama, do that with no error. Only their count of the prompt's tokens shows it.
"""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from ...engine.errors import ContextOverflowError, FanshotError
from ...engine.hosted.protocol import HostedCall
from ...engine.message import SYSTEM_ROLES
from ...engine.parsing.checks import shortened_prompt_error
from ...engine.parsing.estimates import estimated_tokens, fewest_tokens
from ...engine.reply import Reply
from ...engine.request import EMBEDDINGS, Request

log = logging.getLogger(__name__)

AskIfFree = Callable[[HostedCall], Awaitable[Reply | None]]
"""Makes one more call to the server, or returns None if its calls have a price."""

_USUAL_CONTEXTS = {2**power for power in range(8, 21)} | {thousands * 1000 for thousands in range(1, 257)}
_USUAL_CONTEXTS |= {multiple * 1024 for multiple in range(1, 257)}
_PADDING = "one two three four five six seven eight\n"
"""The text that is put before a prompt to see whether the server's count grows. It is at least eight tokens."""
_SUSPECT_SHARE = 0.8
"""A count is doubted if it falls this far below what the server has been seen to count for the same estimate."""
_HALVED_PROMPT_RATIO = 1.5
"""A prompt that was cut to half a context had over twice its count, so a low estimate is still this far above."""
_MIN_DOUBTED_TOKENS = 250
"""No usual context leaves a lower count, so a lower one is not doubted."""
_MIN_CHAT_CONTEXT_TOKENS = 2048
_MIN_TRUSTED_TOKENS = 500
"""A lower count alone proves nothing. Some servers count only what they did not find in their cache."""
_IDEOGRAPH = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]")
_MIN_TOKENS_PER_IDEOGRAPH = 0.45
_MIN_TOKENS_PER_LETTER = 0.2
"""These two are below what any tokenizer takes for Chinese, Japanese and Korean, and for other scripts."""


class TruncationCheck:
    """Judges from one server's token counts whether it has read each prompt whole.

    A count is suspect if it is just what a usual context would leave, or well below the estimate. Where calls have
    no price, the server is then asked for one token of a slightly longer prompt: if its count stays the same, it is
    shortening prompts. Elsewhere the estimate decides, or that an earlier prompt was cut to the same count.
    """

    def __init__(self, *, first_party: bool) -> None:
        self._first_party = first_party
        self._highest_count = 0
        self._lowest_whole_share = 1.0
        """The lowest ratio of count to estimate for a prompt whose count could still grow."""
        self._shortened_counts: set[int] = set()
        """The counts that earlier prompts were found to be cut to."""

    async def error(self, call: HostedCall, reply: Reply, ask_if_free: AskIfFree) -> ContextOverflowError | None:
        """Return the error for this live call if its prompt was shortened, and otherwise None."""
        counted = reply.prompt_tokens or 0
        self._highest_count = max(self._highest_count, counted)
        if counted < call.prompt_tokens and _is_below_any_count(counted, call.request):
            return shortened_prompt_error(reply)
        if self._first_party or counted < _MIN_DOUBTED_TOKENS:
            return None

        is_shortened = None
        if self._is_suspect(counted, call.prompt_tokens):
            is_shortened = await self._proves_shortened(call, counted, ask_if_free)
        if is_shortened is None:
            looks_shortened = _looks_shortened(call.request, counted, call.prompt_tokens, self._highest_count)
            is_shortened = looks_shortened or counted in self._shortened_counts
        if is_shortened:
            self._shortened_counts.add(counted)
            return shortened_prompt_error(reply)
        return None

    def was_shortened(self, request: Request, reply: Reply) -> bool:
        """Return whether a stored reply answers a shortened prompt, as far as the estimate can tell."""
        counted = reply.prompt_tokens or 0
        if _is_below_any_count(counted, request):
            return True
        if self._first_party or not _contexts_that_leave(counted):
            return False
        estimate = sum(map(estimated_tokens, _texts_of(request)))
        return _looks_shortened(request, counted, estimate, counted)

    def _is_suspect(self, counted: int, estimate: int) -> bool:
        if counted in self._shortened_counts or counted < _SUSPECT_SHARE * self._lowest_whole_share * estimate:
            return True
        return any(context >= self._highest_count for context in _contexts_that_leave(counted))

    async def _proves_shortened(self, call: HostedCall, counted: int, ask_if_free: AskIfFree) -> bool | None:
        """Ask for a slightly longer prompt, and return whether the count stays the same. None means it is unclear."""
        try:
            longer = await ask_if_free(_padded(call))
        except FanshotError as error:
            log.debug("The server did not count a longer prompt. %s", error)
            return None
        if longer is None or longer.prompt_tokens is None:
            return None

        growth = longer.prompt_tokens - counted
        if growth == 0:
            return True
        if growth > 0:
            self._lowest_whole_share = min(self._lowest_whole_share, counted / call.prompt_tokens)
        if 0 < growth <= len(_PADDING):
            return False
        return None


def _contexts_that_leave(counted: int) -> list[int]:
    """Return the usual contexts in which a prompt that is too long comes to this count.

    Servers fill the context, or all of it but one token. Ollama keeps half of it and two tokens more.
    """
    return [context for context in (counted, counted + 1, 2 * (counted - 2)) if context in _USUAL_CONTEXTS]


def _looks_shortened(request: Request, counted: int, estimate: int, highest_count: int) -> bool:
    """Return whether the estimate exceeds a context that would leave this count, and that no count has exceeded."""
    min_context = highest_count
    if request.endpoint != EMBEDDINGS:
        min_context = max(highest_count, _MIN_CHAT_CONTEXT_TOKENS)

    # With no second count to go by, only a power of two is too unlikely to be a coincidence.
    contexts = [size for size in _contexts_that_leave(counted) if size >= min_context and size.bit_count() == 1]
    if not contexts:
        return False

    low_estimate = estimate - sum(map(_overestimate, _texts_of(request)))
    return low_estimate > min(*contexts, _HALVED_PROMPT_RATIO * counted)


def _overestimate(text: str) -> float:
    """Return by how many tokens the estimate can be too high, since it takes each non-ASCII character for a token."""
    non_ascii = len(text) - len(text.encode("ascii", "ignore"))
    ideographs = len(_IDEOGRAPH.findall(text))
    return non_ascii - _MIN_TOKENS_PER_IDEOGRAPH * ideographs - _MIN_TOKENS_PER_LETTER * (non_ascii - ideographs)


def _is_below_any_count(counted: int, request: Request) -> bool:
    """Return whether this is fewer tokens than any tokenizer makes of the request's messages."""
    return _MIN_TRUSTED_TOKENS <= counted < sum(map(fewest_tokens, _texts_of(request)))


def _padded(call: HostedCall) -> HostedCall:
    """Return the call with padding before its first turn, which is the turn that a server drops first."""
    messages = list(call.request.messages)
    turns = [number for number, message in enumerate(messages) if message.role not in SYSTEM_ROLES]
    first = min(turns, default=0)
    messages[first] = messages[first].after(_PADDING)
    request = Request(messages, **call.request.settings).with_max_tokens(1)
    return replace(call, request=request, breakpoints=(), open_ended=False)


def _texts_of(request: Request) -> list[str]:
    texts: list[str] = []
    for message in request.messages:
        texts.extend(message.parts)
    return texts

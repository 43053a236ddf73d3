"""Finding the replies in a folder that was begun in format 1.

A reply that was asked and read rightly keeps its key. Any other stays stored, and its request gets a new key.
"""

from collections.abc import Callable

from .answers import interpreted, is_stopped_in_reasoning, separated
from .backend import Backend, reasons
from .journal import Journal
from .keys import digest
from .replies import is_of_format_1, stored_reply
from .request import Request

_DEFAULT_MAX_TOKENS = 512
"""Format 1 put this in the key of a request that set none."""
_SHORT_LIMITS, _LEAST_ROOM_TO_REASON = range(2, 129), 1000


class Format1Keys:
    def __init__(
        self, backend: Backend, journal: Journal, key_of: Callable[[Request], str], is_waiting: Callable[[str], bool]
    ) -> None:
        self._backend, self._journal, self._key_of, self._is_waiting = backend, journal, key_of, is_waiting

    def __call__(self, request: Request) -> str:
        """The key under which this request's reply is stored, or is to be."""
        key = self._key_of(request)
        if request.max_tokens is None:
            capped = self._key_of(request.limited(_DEFAULT_MAX_TOKENS))
            reply = stored_reply(self._journal, capped)
            ended = reply and interpreted(reply, request).finish_reason != "length"
            return capped if self._is_waiting(capped) or (ended and not self._is_wrong(request, capped)) else key
        if reasons(self._backend) and request.max_tokens >= _LEAST_ROOM_TO_REASON:
            key = self._ended_early(request) or key
        return second_key(key) if self._is_wrong(request, key) else key

    def _ended_early(self, request: Request) -> str | None:
        """The key of a reply that was whole within the short limit which a study then gave such a model too."""
        for key in (self._key_of(request.limited(limit)) for limit in _SHORT_LIMITS):
            reply = stored_reply(self._journal, key)
            if reply and reply.finish_reason == "stop" and is_of_format_1(self._journal, key):
                return key
        return None

    def _is_wrong(self, request: Request, key: str) -> bool:
        if not (is_of_format_1(self._journal, key) and (reply := stored_reply(self._journal, key))):
            return False
        stopped_in_reasoning = request.stop and is_stopped_in_reasoning(separated(reply))
        # An API backend and a local model's tokenizer each know what else was done wrongly for them.
        judges = (getattr(part, "wrong_in_format_1", None) for part in (self._backend, self._backend.tokenizer))
        return bool(stopped_in_reasoning) or any(judge(request, reply) for judge in judges if judge)


def second_key(key: str) -> str:
    return digest({"replaces": key}).hex()

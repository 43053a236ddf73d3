"""Which stored reply, if any, answers a request."""

from collections.abc import Callable

from .backend import Backend
from .format_1 import Format1Keys, second_key
from .journal import Journal
from .keys import keyer
from .replies import stored_reply
from .request import Reply, Request


class Lookup:
    def __init__(self, backend: Backend, journal: Journal, is_waiting: Callable[[str], bool]) -> None:
        """`is_waiting` says whether a key is in an open batch."""
        self._backend, self._journal = backend, journal
        self.key_of = keyer(backend.identity)
        if journal.has_format_1:
            self.key_of = Format1Keys(backend, journal, self.key_of, is_waiting)

    def reply_to(self, request: Request, key: str) -> Reply | None:
        if (reply := stored_reply(self._journal, key)) is None:
            return None
        if reply.context_limit and reply.context_limit < (self._backend.context_limit or reply.context_limit + 1):
            return None
        if request.choices and reply.logprobs == ():  # Restored from a results table, which has no scores.
            return None
        return reply

    def recall(self, key: str) -> Reply | None:
        """By a key that was worked out from its request alone."""
        return stored_reply(self._journal, second_key(key)) or stored_reply(self._journal, key)

"""The key of a request in a folder that holds replies of an earlier format.

A reply that was right is found under the key that it had then. A paid reply is never overwritten, so the request of a
wrong one gets another key.
"""

import json
from collections.abc import Callable
from dataclasses import replace

from ..backend import Backend, reasons
from ..keys import digest, keyer
from ..message import Message, read_conversation
from ..parsing.answers import is_stopped_in_reasoning, strip_reasoning, with_answer_alone
from ..request import Reply, Request
from ..sampling import NEUTRAL_VALUES
from .journal import Journal, Kind

_DEFAULT_MAX_TOKENS = 512
"""Format 1 put this in the key of a request that set none."""
_SHORT_LIMITS = range(2, 129)
_LEAST_ROOM_TO_REASON = 1000


def second_key(key: str) -> str:
    """The key that takes the place of one whose stored reply is wrong."""
    return digest({"replaces": key}).hex()


class EarlierKeys:
    """Finds one model's keys.

    `reply_at` reads the reply that is stored under a key, and `is_waiting` tells whether one is on its way in a batch.
    """

    def __init__(
        self,
        backend: Backend,
        journal: Journal,
        reply_at: Callable[[str], Reply | None],
        is_waiting: Callable[[str], bool],
    ) -> None:
        self._backend = backend
        self._journal = journal
        self._reply_at = reply_at
        self._is_waiting = is_waiting
        earlier_identity = getattr(backend, "format_2_identity", backend.identity)
        self._has_same_identity = earlier_identity == backend.identity
        self._current_key_of = keyer(backend.identity)
        self._earlier_key_of = keyer(earlier_identity)

    def key_of(self, request: Request) -> str:
        request = self._without_dropped_neutral_values(request)
        request = self._as_it_was_asked(request)
        key = self._key_in_format_2(request)
        is_wrong = self._was_wrong_up_to_format_2(request, key)
        if self._has_same_identity and not request.schema_options:
            return second_key(key) if is_wrong else key
        if not is_wrong and self._was_asked_under(key, request):
            return key
        return self._current_key_of(request)

    def _without_dropped_neutral_values(self, request: Request) -> Request:
        """Return the request without its neutral values, such as `top_k: -1`, if a right reply is stored for that.

        Earlier formats dropped these values from a batch line, except for `top_p`, so they were in no key.
        """
        names = []
        for name, neutral in NEUTRAL_VALUES.items():
            if name != "top_p" and request.settings.get(name) == neutral:
                names.append(name)
        if not names or self._is_known(request):
            return request

        earlier = self._as_it_was_asked(request.without(*names))
        key = self._key_in_format_2(earlier)
        if self._was_asked_under(key, earlier) and not self._was_wrong_up_to_format_2(earlier, key):
            return earlier
        return request

    def _as_it_was_asked(self, request: Request) -> Request:
        """Format 2 left a tool's result that had no id as it was. Reading it today gives it the id of its call."""
        if not any(message.role == "tool" for message in request.messages):
            return request
        without_ids = [_without_call_id(message) for message in request.messages]
        earlier = Request(without_ids, **request.settings)
        if self._is_known(request) or not self._is_known(earlier):
            return request
        linked = read_conversation(message.as_openai() for message in without_ids)
        has_same_links = [message.header for message in linked] == [message.header for message in request.messages]
        return earlier if has_same_links else request

    def _is_known(self, request: Request) -> bool:
        key = self._key_in_format_2(request)
        return self._format_of(key) is not None or self._is_waiting(key)

    def _key_in_format_2(self, request: Request) -> str:
        """That format sent a schema without its name, description and `strict`, so they were in no key."""
        if request.schema_options:
            request = request.without("schema_options")
        if self._journal.oldest_format == 1:
            return self._key_since_format_1(request)
        return self._earlier_key_of(request)

    def _was_asked_under(self, key: str, request: Request) -> bool:
        """Whether an earlier format asked this under the key, and the model saw all that it would see today."""
        has_description = "description" in (request.json_setting("schema_options") or {})
        reply = self._reply_at(key)
        if reply is None:
            return self._is_waiting(key) and not has_description
        if reply.route and has_description:  # Only hosts show the model a description.
            return False
        return self._format_of(key) in (1, 2) or reply.route == "batch"  # A batch may have been collected since.

    def _was_wrong_up_to_format_2(self, request: Request, key: str) -> bool:
        """Whether the stored reply answers another request than this one, such as a prompt that lost its tools."""
        if self._format_of(key) not in (1, 2):
            return False
        if self._format_of(second_key(key)) is not None:
            return True
        reply = self._reply_at(key)
        return reply is not None and self._is_judged_wrong("wrong_in_format_2", request, reply)

    def _key_since_format_1(self, request: Request) -> str:
        """A reply that format 1 asked and read rightly keeps its key. The request of any other gets a new one."""
        key = self._earlier_key_of(request)
        if request.max_tokens is None:
            capped = self._earlier_key_of(request.with_max_tokens(_DEFAULT_MAX_TOKENS))
            reply = self._reply_at(capped)
            ended = reply and with_answer_alone(reply, request).finish_reason != "length"
            return (
                capped
                if self._is_waiting(capped) or (ended and not self._was_wrong_in_format_1(request, capped))
                else key
            )
        if reasons(self._backend) and request.max_tokens >= _LEAST_ROOM_TO_REASON:
            key = self._ended_early(request) or key
        return second_key(key) if self._was_wrong_in_format_1(request, key) else key

    def _ended_early(self, request: Request) -> str | None:
        """The key of a reply that was whole within the short limit which a study then gave such a model too."""
        for key in (self._earlier_key_of(request.with_max_tokens(limit)) for limit in _SHORT_LIMITS):
            reply = self._reply_at(key)
            if reply and reply.finish_reason == "stop" and self._format_of(key) == 1:
                return key
        return None

    def _was_wrong_in_format_1(self, request: Request, key: str) -> bool:
        if not (self._format_of(key) == 1 and (reply := self._reply_at(key))):
            return False
        stopped_in_reasoning = request.stop and is_stopped_in_reasoning(strip_reasoning(reply))
        return bool(stopped_in_reasoning) or self._is_judged_wrong("wrong_in_format_1", request, reply)

    def _is_judged_wrong(self, method: str, request: Request, reply: Reply) -> bool:
        """An API backend and a local model's tokenizer each know what an earlier format did wrongly for them."""
        for part in (self._backend, self._backend.tokenizer):
            judge = getattr(part, method, None)
            if judge and judge(request, reply):
                return True
        return False

    def _format_of(self, key: str) -> int | None:
        return self._journal.format_of(Kind.REPLY, bytes.fromhex(key))


def _without_call_id(message: Message) -> Message:
    extras = message.extras
    extras.pop("tool_call_id", None)
    return replace(message, extras_json=json.dumps(extras, sort_keys=True) if extras else "")

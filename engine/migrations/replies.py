"""Finding a request's reply in a journal that holds replies of an earlier format.

A reply that was right is found under the key that it had then. A paid reply is never overwritten, so the request of a
wrong one gets a second key. The journal holds no requests, so a reply can be judged only when its request recurs.
"""

import json
from dataclasses import replace

from ..backend import Backend
from ..keys import digest, keyer
from ..message import Message, read_conversation
from ..parsing.answers import is_stopped_in_reasoning, strip_reasoning, with_answer_alone
from ..reply import Reply, replace_reply
from ..request import Request
from ..sampling import NEUTRAL_VALUES
from ..store.journal import Journal, Kind
from ..store.records import StoredReplies
from .backends import history_of

_FORMAT_1_MAX_TOKENS = 512
"""Format 1 put this limit in the key of a request that set none."""
_SHORT_LIMITS = range(2, 129)
"""The limits that format 1's studies gave short answers, even from a model that reasons."""
_MIN_ROOM_TO_REASON = 1000


def second_key(key: str) -> str:
    """Return the key that takes the place of one whose stored reply is wrong."""
    return digest({"replaces": key}).hex()


class EarlierReplies(StoredReplies):
    """One model's stored replies, in any format."""

    def __init__(self, backend: Backend, journal: Journal) -> None:
        super().__init__(backend, journal)
        self._history = history_of(backend)
        earlier_identity = self._history.format_2_identity()
        self._has_same_identity = earlier_identity == backend.identity
        self._key_under_earlier_identity = keyer(earlier_identity)

    def key_of(self, request: Request) -> str:
        """Return the key of the request's right reply if one is stored, and otherwise a key that holds no reply.

        | Under the earlier key | Today's key is the same | Today's key differs |
        |---|---|---|
        | A right reply | The earlier key | The earlier key |
        | A wrong reply | Its second key | Today's key |
        | Nothing | That one key | Today's key |
        """
        # An earlier format read some inputs as a slightly different request, which is the one that it stored.
        request = self._without_dropped_neutral_values(request)
        request = self._without_added_call_ids(request)
        key = self._earlier_key(request)
        is_wrong = self._was_wrong_up_to_format_2(request, key)

        has_same_key_today = self._has_same_identity and not request.schema_options
        if has_same_key_today and is_wrong:
            return second_key(key)
        if has_same_key_today or (not is_wrong and self._was_asked_under(key, request)):
            return key
        return super().key_of(request)

    def reply_at(self, key: str) -> Reply | None:
        """Format 1 left the reasoning in a reply's text, and its conversations quoted that text in later turns."""
        reply = super().reply_at(key)
        if reply and "think>" in reply.text and self._format_of(key) == 1:
            return replace_reply(reply, unsplit=reply.text)
        return reply

    def recall(self, key: str) -> Reply | None:
        """Return the reply under this key, or under the key that replaced it because that reply was wrong."""
        reply = self.reply_at(key)
        if reply is None:
            return None
        return self.recall(second_key(key)) or reply

    # Formats 1 and 2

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

        earlier = self._without_added_call_ids(request.without(*names))
        key = self._earlier_key(earlier)
        if self._was_asked_under(key, earlier) and not self._was_wrong_up_to_format_2(earlier, key):
            return earlier
        return request

    def _without_added_call_ids(self, request: Request) -> Request:
        """Return the request as it was asked then. Today, a tool's result that has no id gets the id of its call."""
        if not any(message.role == "tool" for message in request.messages):
            return request
        without_ids = [_without_call_id(message) for message in request.messages]
        earlier = Request(without_ids, **request.settings)
        if self._is_known(request) or not self._is_known(earlier):
            return request

        linked = read_conversation(message.as_openai() for message in without_ids)
        if [message.header for message in linked] == [message.header for message in request.messages]:
            return earlier
        return request

    def _is_known(self, request: Request) -> bool:
        key = self._earlier_key(request)
        return self._format_of(key) is not None or self.is_waiting(key)

    def _earlier_key(self, request: Request) -> str:
        """Return the key that format 2 would have used in this folder, which may go back to format 1.

        Both sent a schema without its name, description and `strict`, so those were in no key.
        """
        if request.schema_options:
            request = request.without("schema_options")
        if self._journal.oldest_format == 1:
            return self._key_since_format_1(request)
        return self._key_under_earlier_identity(request)

    def _was_asked_under(self, key: str, request: Request) -> bool:
        """Return whether an earlier format asked this under the key, and the model saw all that it would see today."""
        has_description = "description" in (request.json_setting("schema_options") or {})
        reply = self.reply_at(key)
        if reply is None:
            return self.is_waiting(key) and not has_description
        if reply.route and has_description:  # Only hosts show the model a description.
            return False
        return self._format_of(key) in (1, 2) or reply.route == "batch"  # A batch may have been collected since.

    def _was_wrong_up_to_format_2(self, request: Request, key: str) -> bool:
        """Return whether the stored reply answers another request, such as this prompt without its tools."""
        if self._format_of(key) not in (1, 2):
            return False
        if self._format_of(second_key(key)) is not None:
            return True
        reply = self.reply_at(key)
        return reply is not None and self._history.wrong_in_format_2(request, reply)

    # Format 1 alone

    def _key_since_format_1(self, request: Request) -> str:
        """A reply that format 1 asked and read rightly keeps its key. The request of any other gets a new one."""
        key = self._key_under_earlier_identity(request)
        if request.max_tokens is None:
            return self._key_under_default_limit(request) or key

        if self._backend.reasons and request.max_tokens >= _MIN_ROOM_TO_REASON:
            key = self._key_under_short_limit(request) or key
        if self._was_wrong_in_format_1(request, key):
            return second_key(key)
        return key

    def _key_under_default_limit(self, request: Request) -> str | None:
        """Return the key of a reply that ended by itself within format 1's default limit, or is still in a batch."""
        key = self._key_under_earlier_identity(request.with_max_tokens(_FORMAT_1_MAX_TOKENS))
        if self.is_waiting(key):
            return key
        reply = self.reply_at(key)
        if reply is None or with_answer_alone(reply, request).finish_reason == "length":
            return None
        if self._was_wrong_in_format_1(request, key):
            return None
        return key

    def _key_under_short_limit(self, request: Request) -> str | None:
        """Return the key of a reply that ended by itself within the short limit that a study gave it then."""
        for limit in _SHORT_LIMITS:
            key = self._key_under_earlier_identity(request.with_max_tokens(limit))
            reply = self.reply_at(key)
            if reply and reply.finish_reason == "stop" and self._format_of(key) == 1:
                return key
        return None

    def _was_wrong_in_format_1(self, request: Request, key: str) -> bool:
        if self._format_of(key) != 1:
            return False
        reply = self.reply_at(key)
        if reply is None:
            return False
        if request.stop and is_stopped_in_reasoning(strip_reasoning(reply)):
            return True
        return self._history.wrong_in_format_1(request, reply)

    def _format_of(self, key: str) -> int | None:
        return self._journal.format_of(Kind.REPLY, bytes.fromhex(key))


def _without_call_id(message: Message) -> Message:
    extras = message.extras
    extras.pop("tool_call_id", None)
    if not extras:
        return replace(message, extras_json="")
    return replace(message, extras_json=json.dumps(extras, sort_keys=True))

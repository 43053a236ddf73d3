"""Classify a provider's error response as one of the engine's errors, which says what it costs and whether to retry."""

import json
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from textwrap import shorten
from typing import Any

from ...engine.errors import ContextOverflowError, FanshotError, RequestError, UsageError
from ...engine.hosted.faults import (
    LONGEST_WAIT_SECONDS,
    CacheGoneError,
    ContentError,
    CreditError,
    DeniedError,
    ForbiddenError,
    GoneError,
    MissingError,
    RefusedError,
    RouteRefusedError,
    ThrottledError,
    TooLargeError,
    TransientError,
    UnclearDenialError,
)
from ...engine.wording import printable
from .documents import at, parse, text_at, time_at
from .masking import masked

UNKNOWN_PATH = "unexpected endpoint or method"
"""LM Studio answers a path that it does not have with this error, and status 200."""

_MAX_SEARCHED_CHARS = 10_000
_MAX_QUOTED_CHARS = 300
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size)|(prompt|input) is too long|input token count.*exceeds|too many input tokens"
    r"|maximum (model|prompt|input) length|reduce the length of the messages"
    r"|must have less than \d+ tokens|tokens \+ `max_new_tokens` must be <=",
    re.IGNORECASE,
)
_OVERFLOW_IN_A_5XX = (
    r"input.{0,30} is too (large to process|long)|prompt is too long|exceed_context_size|context_length_exceeded"
    r"|exceeds the available context|maximum (context|model) length"
)
"""This is narrower, since llama.cpp's "Context size has been exceeded" means that other requests filled its cache."""
_CONTENT = "content_filter|content.policy|invalid_prompt|failed_generation|flagged_input|(input|prompt) was flagged"
_CACHE_GONE = r"cached.?content.*not found|cache content .* expired|not found: cached content"
_NO_BATCHES = "does not have a :batch endpoint|not supported for batch processing"
_NOT_IN_THE_PLAN = "not_available_for_plan"
_ABOUT_THE_ACCOUNT = "key|credential|account|authenticat"
_MATCHES_NOTHING = "(?!)"


@dataclass(frozen=True)
class ErrorResponse:
    """An error as it came, from a call or from a line of a batch."""

    status: int
    error: Any
    """The body's `error` object, or else the body."""
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def message(self) -> str:
        """The error in words. A gateway's own message is followed by that of the provider behind it."""
        own_message = _message_in(self.error)
        upstream = at(self.error, "metadata", "raw")
        if not upstream:
            return own_message
        if isinstance(upstream, str):
            upstream = parse(upstream.encode(errors="replace")) or upstream
        return f"{own_message}: {_message_in(error_in(upstream))}"

    def matches(self, pattern: str) -> bool:
        """Search the whole error, since codes and types move between fields from one provider and year to the next."""
        text = json.dumps(self.error)[:_MAX_SEARCHED_CHARS]
        return re.search(pattern, text, re.IGNORECASE) is not None


class RejectedError(RequestError):
    """The provider found something wrong in the body. It may be a setting that can be left out."""

    def __init__(self, message: str, response: ErrorResponse) -> None:
        super().__init__(message)
        self.response = response


class BodyTooLargeError(RejectedError, TooLargeError):
    """The provider answered with status 413."""


class NoSuchCallError(MissingError):
    """The server at this address does not take this kind of call."""


class StrangeReplyError(TransientError):
    """A response with status 200 is nothing like a reply of the API. It may be a web page."""


@dataclass(frozen=True)
class ErrorPatterns:
    """The regular expressions by which one provider's errors are recognised."""

    no_credit: str
    """Matches the error of an account that has no credit or quota left."""
    bad_key: str = "invalid_api_key"
    missing: str = "model_not_found"
    """Matches an error about a model or a file that does not exist, where the status is not 404."""
    rejection: str = _MATCHES_NOTHING
    """Matches an error about the body, where the status suggests another cause."""
    throttled: str = _MATCHES_NOTHING
    """Matches a request to slow down, where the status is not 429."""

    def explain(self, response: ErrorResponse, secrets: Collection[str], advice: str) -> FanshotError:
        """Return the engine's error for this response.

        Args:
            response: The provider's error.
            secrets: The credentials, which are masked in the message.
            advice: What the user should check if the credentials were refused.
        """
        status = response.status
        said = _quotation(response, secrets)
        if response.matches(UNKNOWN_PATH):
            return not_an_api(said)
        if status >= 500 and response.matches(_OVERFLOW_IN_A_5XX):
            return ContextOverflowError(said)
        if status in (405, 501):
            return NoSuchCallError(said)
        if 400 <= status < 500:
            error = self._recognised_4xx(response, said) or self._denial(response, said, advice)
            if error:
                return error
        return _error_by_status(response, said)

    def _recognised_4xx(self, response: ErrorResponse, said: str) -> FanshotError | None:
        """Recognise an error mostly by its words, since providers differ more in their statuses than in those."""
        status = response.status
        if response.matches(self.rejection):
            return RejectedError(said, response)
        if response.matches(self.throttled):
            return ThrottledError(said, wait_seconds=_requested_wait_seconds(response))
        if status != 429 and response.matches(_CONTENT):  # It may quote the prompt, so it goes before the next ones.
            return ContentError(said)
        if status == 402 or response.matches(self.no_credit):
            return CreditError(said)
        if response.matches(_CACHE_GONE):
            return CacheGoneError(said, wait_seconds=0)
        if response.matches(_NO_BATCHES):
            return RouteRefusedError(f"The model has no batch route. {said}")
        if response.matches(_NOT_IN_THE_PLAN) or (status == 403 and response.matches(r"\bflex\b")):
            return RouteRefusedError(f"The account's plan does not include this route. {said}")
        if status == 410:
            return GoneError(said)
        if status == 404 or response.matches(self.missing):
            return MissingError(said)
        if status in (429, 498) and not response.matches("request too large"):  # No wait would let that one fit.
            return ThrottledError(said, wait_seconds=_requested_wait_seconds(response))
        if _OVERFLOW.search(response.message) or response.matches("context_length_exceeded"):
            return ContextOverflowError(said)
        return None

    def _denial(self, response: ErrorResponse, said: str, advice: str) -> DeniedError | None:
        """Recognise a refusal of access. One that does not blame the account may be about a single request."""
        if response.status == 403 and not isinstance(response.error, dict):
            return ForbiddenError(advice, said)
        if response.matches(self.bad_key):
            return DeniedError(advice, said)
        if response.status not in (401, 403):
            return None
        if response.matches(_ABOUT_THE_ACCOUNT):
            return DeniedError(advice, said)
        return UnclearDenialError(advice, said)


def _error_by_status(response: ErrorResponse, said: str) -> FanshotError:
    status = response.status
    # A 503 that is not in the API's form is a gateway's, and the provider behind it may have acted.
    is_overloaded = status == 529 or (status == 503 and isinstance(response.error, dict))
    if is_overloaded or status in (408, 409):
        return RefusedError(said, wait_seconds=_requested_wait_seconds(response))

    asks_for_retry = response.headers.get("x-should-retry") == "true"
    if asks_for_retry or status >= 499 or status < 300 or status == 424:
        return TransientError(said, wait_seconds=_requested_wait_seconds(response))

    if status < 400:
        return UsageError(f"The server redirects elsewhere ({status}), where the key is not sent; check --base-url.")
    if status == 413:
        return BodyTooLargeError(said, response)
    return RejectedError(said, response)


def _quotation(response: ErrorResponse, secrets: Collection[str]) -> str:
    """Return a sentence that quotes the start of the error, with the secrets masked."""
    message = masked(response.message[:_MAX_SEARCHED_CHARS], secrets)
    excerpt = shorten(message[:2000], _MAX_QUOTED_CHARS, placeholder=" ...") or message[:_MAX_QUOTED_CHARS]
    return f'The provider said {response.status}: "{printable(excerpt)}"'


def _message_in(error: Any) -> str:
    message = text_at(error, "message") or text_at(error, "Message") or text_at(error, "detail") or text_at(error)
    if message:
        return message
    if error:
        return json.dumps(error)
    return "no explanation"


def not_an_api(evidence: str) -> UsageError:
    """Return the error for a base URL at which something other than the API answers."""
    return UsageError(
        f"The server has no such API at this address; check --base-url, which often ends in /v1. {evidence}"
    )


def error_in(body: Any) -> Any:
    """Return the `error` object of a body or of its first element, or else the body itself."""
    return at(body, "error") or at(body, 0, "error") or body


def seconds_in(text: str | None) -> float | None:
    """Return the wait that a header gives as seconds, as a duration such as 6m0.5s, or as a date."""
    seconds = _parse_wait_seconds((text or "").strip())
    if seconds is None:
        return None
    return min(max(seconds, 0), LONGEST_WAIT_SECONDS)


def _parse_wait_seconds(text: str) -> float | None:
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if re.fullmatch(r"(\d+(\.\d+)?(ms|[hms]))+", text):
        terms = re.findall(r"([\d.]+)(ms|[hms])", text)
        return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in terms)

    try:
        moment = time_at(text) or parsedate_to_datetime(text).timestamp()
    except (ValueError, OverflowError):
        return None
    return moment - time.time()


def _requested_wait_seconds(response: ErrorResponse) -> float | None:
    """Return how long the provider asks to wait before the next attempt, if it says."""
    hints = [f"{response.headers.get('retry-after-ms')}ms", response.headers.get("retry-after")]
    in_body = re.search(r'"retryDelay": "([^"]*)"', json.dumps(response.error))
    if in_body:
        hints.append(in_body[1])

    for hint in hints:
        seconds = seconds_in(hint)
        if seconds:
            return seconds
    return None

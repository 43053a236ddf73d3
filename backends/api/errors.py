"""Classify a provider's error response as one of the engine's errors, which says what it costs and whether to retry."""

import json
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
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
)
from ...engine.wording import printable
from .documents import at, parse, text_at, time_at
from .masking import masked

FAILED = re.compile("error|abort|cancel|time_?out|insufficient_system_resource")
"""Finish reasons by which a server reports a failure inside a response with status 200."""
_MOST_MASKED_CHARS = 10_000
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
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
"""Narrower, since llama.cpp's "Context size has been exceeded" means that other requests have filled its cache."""
_CONTENT = "content_filter|content.policy|invalid_prompt|failed_generation|flagged_input|(input|prompt) was flagged"
_CACHE_GONE = r"cached.?content.*not found|cache content .* expired|not found: cached content"
_NO_BATCHES = "does not have a :batch endpoint|not supported for batch processing"
_NOT_IN_THE_PLAN = "not_available_for_plan"
UNKNOWN_PATH = "unexpected endpoint or method"
"""LM Studio answers a path that it does not have with this error, and status 200."""
_NEVER = "(?!)"


@dataclass(frozen=True)
class ErrorResponse:
    """An error as it came, from a call or from a line of a batch."""

    status: int
    error: Any
    """The body's `error` object, or else the body."""
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def message(self) -> str:
        """A gateway's own words are followed by those of the provider behind it."""
        own, behind = _words(self.error), at(self.error, "metadata", "raw")
        if isinstance(behind, str):
            behind = parse(behind.encode(errors="replace")) or behind
        return f"{own}: {_words(error_in(behind))}" if behind else own

    def matches(self, pattern: str) -> bool:
        """Search the whole error, since codes and types move between fields from one provider and year to the next."""
        return re.search(pattern, json.dumps(self.error)[:10_000], re.IGNORECASE) is not None


class RejectedError(RequestError):
    """The provider found something wrong in the body. It may be a setting that can be left out."""

    def __init__(self, message: str, response: ErrorResponse) -> None:
        super().__init__(message)
        self.response = response


class BodyTooLargeError(RejectedError, TooLargeError):
    """Status 413."""


class NoSuchCallError(MissingError):
    """Whatever is at this address takes no such call."""


class StrangeReplyError(TransientError):
    """A response with status 200 that is nothing like a reply of the API, such as a web page."""


@dataclass(frozen=True)
class ErrorPatterns:
    """The patterns by which one provider's errors are recognised."""

    no_credit: str
    bad_key: str = "invalid_api_key"
    missing: str = "model_not_found"
    """A model or a file that does not exist, where the status is not 404."""
    rejection: str = _NEVER
    """A fault of the body, where the status suggests another."""
    throttled: str = _NEVER

    def explain(self, response: ErrorResponse, secrets: Collection[str], advice: str) -> FanshotError:
        """`advice` is for credentials that are refused."""
        status = response.status
        message = masked(response.message[:_MOST_MASKED_CHARS], secrets)
        excerpt = shorten(message[:2000], 300, placeholder=" ...") or message[:300]
        said = f'The provider said {status}: "{printable(excerpt)}"'
        if response.matches(UNKNOWN_PATH):
            return not_an_api(said)
        if status >= 500 and response.matches(_OVERFLOW_IN_A_5XX):
            return ContextOverflowError(said)
        if status in (405, 501):
            return NoSuchCallError(said)
        if 400 <= status < 500 and (error := self._of_the_client(response, said, advice)):
            return error
        if status in (408, 409, 529) or (status == 503 and isinstance(response.error, dict)):  # Not a gateway's.
            return RefusedError(said, wait_seconds=_hint_seconds(response))
        if status >= 499 or status < 300 or status == 424 or response.headers.get("x-should-retry") == "true":
            return TransientError(said, wait_seconds=_hint_seconds(response))
        if status < 400:
            return UsageError(
                f"The server redirects elsewhere ({status}), where the key is not sent; check --base-url."
            )
        if status == 413:
            return BodyTooLargeError(said, response)
        return RejectedError(said, response)

    def _of_the_client(self, response: ErrorResponse, said: str, advice: str) -> FanshotError | None:
        """Providers differ in their statuses more than in their words, so the words come first."""
        status = response.status
        if response.matches(self.rejection):
            return RejectedError(said, response)
        if response.matches(self.throttled):
            return ThrottledError(said, wait_seconds=_hint_seconds(response))
        if status != 429 and response.matches(_CONTENT):  # Such an error may quote the prompt or the reply.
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
        if status in (429, 498) and not response.matches("request too large"):  # That would never fit.
            return ThrottledError(said, wait_seconds=_hint_seconds(response))
        if _OVERFLOW.search(response.message) or response.matches("context_length_exceeded"):
            return ContextOverflowError(said)
        if status == 403 and not isinstance(response.error, dict):
            return ForbiddenError(advice, said)
        if status in (401, 403) or response.matches(self.bad_key):
            return DeniedError(advice, said)
        return None


def _words(error: Any) -> str:
    texts = (text_at(error, field) for field in ("message", "Message", "detail"))
    return next(filter(None, texts), text_at(error)) or (json.dumps(error) if error else "no explanation")


def not_an_api(evidence: str) -> UsageError:
    return UsageError(
        f"The server has no such API at this address; check --base-url, which often ends in /v1. {evidence}"
    )


def error_in(body: Any) -> Any:
    return at(body, "error") or at(body, 0, "error") or body


def seconds_in(text: str | None) -> float | None:
    """A number of seconds, a duration such as 6m0.5s, or a date."""
    text = (text or "").strip()
    seconds = None
    if re.fullmatch(r"\d+(\.\d+)?", text):
        seconds = float(text)
    elif re.fullmatch(r"(\d+(\.\d+)?(ms|[hms]))+", text):
        seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(r"([\d.]+)(ms|[hms])", text))
    elif moment := time_at(text):
        seconds = moment - time.time()
    else:
        with suppress(ValueError, OverflowError):
            seconds = parsedate_to_datetime(text).timestamp() - time.time()
    return None if seconds is None else min(max(seconds, 0), LONGEST_WAIT_SECONDS)


def _hint_seconds(response: ErrorResponse) -> float | None:
    """How long the provider asks to wait before the next attempt."""
    hints = [f"{response.headers.get('retry-after-ms')}ms", response.headers.get("retry-after")]
    if in_body := re.search(r'"retryDelay": "([^"]*)"', json.dumps(response.error)):
        hints.append(in_body[1])
    return next((seconds for hint in hints if (seconds := seconds_in(hint))), None)

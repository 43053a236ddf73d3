"""Classify a provider's error response as one of the engine's errors, which says what it costs and whether to retry."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from textwrap import shorten
from typing import Any

from ...engine.errors import ContextOverflowError, FanshotError, FatalError, RequestError, UsageError
from ...engine.hosted.faults import MissingError, RefusedError, ThrottledError, TransientError
from .documents import at, text_at, time_at

FAILED = re.compile("error|abort|cancel|time_?out|insufficient_system_resource")
"""Finish reasons by which a server reports a failure inside a response with status 200."""
_LONGEST_WAIT_SECONDS = 3600
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size)|prompt is too long|input token count.*exceeds|maximum model length", re.IGNORECASE
)


@dataclass(frozen=True)
class ErrorResponse:
    """An error as it came, from a call or from a line of a batch."""

    status: int
    error: Any
    """The body's `error` object, or else the body."""
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def message(self) -> str:
        text = text_at(self.error, "message") or text_at(self.error, "detail") or text_at(self.error)
        return text or (json.dumps(self.error) if self.error else "no explanation")

    def matches(self, pattern: str) -> bool:
        """Search the whole error, since codes and types move between fields from one provider and year to the next."""
        return re.search(pattern, json.dumps(self.error)[:10_000], re.IGNORECASE) is not None


class RejectedError(RequestError):
    """The provider found something wrong in the body. It may be a setting that can be left out."""

    def __init__(self, message: str, response: ErrorResponse) -> None:
        super().__init__(message)
        self.response = response


@dataclass(frozen=True)
class ErrorPatterns:
    """The patterns by which one provider's errors are recognised."""

    no_credit: str
    bad_key: str = "invalid_api_key"
    missing: str = "model_not_found"
    """A model or a file that does not exist, where the status is not 404."""

    def explain(self, response: ErrorResponse, secret: str, key_variable: str) -> FanshotError:
        status = response.status
        message = response.message.replace(secret, "***") if len(secret) >= 8 else response.message
        said = f'The provider said {status}: "{shorten(message[:2000], 300, placeholder=" ...") or message[:300]}"'
        if status == 402 or (status < 500 and response.matches(self.no_credit)):
            return FatalError(f"The account has no credit or quota left. {said}")
        if status == 404 or (status < 500 and response.matches(self.missing)):
            return MissingError(said)
        if (
            status == 401
            or response.matches(self.bad_key)
            or (status == 403 and not response.matches("moderation|flagged"))
        ):
            cause = f"The key was refused; check {key_variable}." if secret else f"A key is needed; set {key_variable}."
            return UsageError(f"{cause} {said}")
        if status == 429 and not response.matches("request too large"):  # That would never fit.
            return ThrottledError(said, wait_seconds=_hint_seconds(response))
        if status in (408, 409, 529) or (status == 503 and isinstance(response.error, dict)):  # Not a gateway's.
            return RefusedError(said, wait_seconds=_hint_seconds(response))
        if status >= 500 or status < 300 or response.headers.get("x-should-retry") == "true":
            return TransientError(said, wait_seconds=_hint_seconds(response))
        if status < 400:
            return UsageError(
                f"The server redirects elsewhere ({status}), where the key is not sent; check --base-url."
            )
        if _OVERFLOW.search(message) or response.matches("context_length_exceeded"):
            return ContextOverflowError(said)
        return RejectedError(said, response)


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
    return None if seconds is None else min(max(seconds, 0), _LONGEST_WAIT_SECONDS)


def _hint_seconds(response: ErrorResponse) -> float | None:
    """How long the provider asks to wait before the next attempt."""
    hints = [f"{response.headers.get('retry-after-ms')}ms", response.headers.get("retry-after")]
    if in_body := re.search(r'"retryDelay": "([^"]*)"', json.dumps(response.error)):
        hints.append(in_body[1])
    return next((seconds for hint in hints if (seconds := seconds_in(hint))), None)

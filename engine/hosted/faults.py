"""The errors of a call to a provider, what each says about billing and blame, and how a call is retried."""

import logging
import re
from collections.abc import Callable, Mapping

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from ..errors import ContextOverflowError, FailedError, FanshotError, FatalError, RequestError, UsageError, describe

log = logging.getLogger(__name__)

ATTEMPTS = 10
BACKOFF_SECONDS = 0.5
"""The upper bound of the first wait. It doubles with each failure, up to 128 times this value."""
LONG_WAIT_SECONDS = 30
"""The user is warned when a provider asks for a wait of at least this length."""
LONGEST_WAIT_SECONDS = 3600
"""A provider that asks for a longer wait than this is tried again after this one."""
MAX_CREDIT_REFUSALS = 16
"""After this many requests in a row are refused for credit, the account is out of credit, even if a probe passes."""
MAX_REJECTIONS = 4
"""After this many identical rejections in a row, the fault may be one of every request."""


class TransientError(FailedError):
    """A failure after which a repeat may succeed. The provider may have run the request and billed it.

    Every other RequestError is final, and costs nothing.
    """

    def __init__(self, message: str, *, wait_seconds: float | None = None) -> None:
        super().__init__(message)
        self.wait_seconds = wait_seconds
        """How long the provider asked us to wait, if it did."""


class RefusedError(TransientError):
    """A transient failure in which the provider certainly did not run the request."""


class ThrottledError(RefusedError):
    """The provider asked us to slow down."""


class UnreachableError(RefusedError):
    """No connection was made."""


class BlockedError(RefusedError):
    """A proxy or firewall rejected the call, although it had let others through."""


class CacheGoneError(RefusedError):
    """The explicit cache that the request names has expired."""


class MissingError(RequestError):
    """The provider does not have the model, file or batch that was named."""


class GoneError(MissingError):
    """The provider says that it has permanently deleted what was named."""


class TooLargeError(RequestError):
    """The request or the batch is larger than the provider accepts."""


class QueueFullError(RequestError):
    """The account has no room for this batch until others have ended."""

    def __init__(self, message: str, limit_tokens: int | None) -> None:
        super().__init__(message)
        self.limit_tokens = limit_tokens


class ContentError(RequestError):
    """The provider refuses the content of this one prompt or of its reply."""


class DeniedError(UsageError):
    """The provider denies access to the key or the model.

    It may say the same about a single request, such as one with an image.
    """

    def __init__(self, advice: str, said: str) -> None:
        super().__init__(f"{advice} {said}")
        self.said = said
        """The provider's own words, without our advice."""


class UnclearDenialError(DeniedError):
    """A denial that blames neither the key nor the model, so even a run's first one may concern a single request."""


class ForbiddenError(UnclearDenialError):
    """A 403 response that is not in the API's format, such as a firewall's."""


class CreditError(FatalError):
    """The account seems to have no credit.

    It is also possible that one request costs more than is left, or that the error merely quotes such words.
    """

    def __init__(self, said: str) -> None:
        super().__init__(f"The account has no credit or quota left. {said}")
        self.said = said
        """The provider's own words."""


class RouteRefusedError(UsageError):
    """The model, the account or the requests cannot use the route by which they were sent."""


class BatchRefusedError(FatalError):
    """The provider refuses a batch as a whole."""

    def __init__(self, message: str, bad_lines: Mapping[int, RequestError]) -> None:
        super().__init__(message)
        self.bad_lines = bad_lines
        """The error of each request that the provider blames, by the request's position in the batch."""


# What an error shows


def maybe_billed(error: BaseException) -> bool:
    """Return whether the provider may have run, and billed, a call that ended in this error."""
    if isinstance(error, TransientError):
        return not isinstance(error, RefusedError)
    return not isinstance(error, FanshotError)


def as_row_error(error: UsageError | CreditError) -> RequestError:
    """Turn an error that seemed to hit every request into one row's error, since other requests were answered."""
    if isinstance(error, DeniedError | CreditError):
        return RequestError(error.said)
    return RequestError(str(error))


def without_ids(error: FanshotError) -> str:
    """Return the error's message without any word that has a digit, so that the same fault compares equal."""
    return re.sub(r"\w*\d\w*", "", str(error))


def rejection_in(error: FanshotError) -> str | None:
    """Return the message without ids if the error is a rejection that could apply to every request, or else None."""
    if not isinstance(error, RequestError):
        return None
    if isinstance(error, TransientError | ContextOverflowError | ContentError | TooLargeError):
        return None
    return without_ids(error)


def repeated_rejection_error(error: FanshotError) -> UsageError:
    """Return the error that stops a run in which every request gets this rejection."""
    return UsageError(f"Request after request is rejected in the same way. {error}")


# Retrying


def last_error(state: RetryCallState) -> BaseException | None:
    """Return the error with which the latest attempt ended."""
    if state.outcome is None:
        return None
    return state.outcome.exception()


def requested_wait_seconds(state: RetryCallState) -> float | None:
    """Return how long the provider asked us to wait after the latest attempt, if it did."""
    error = last_error(state)
    if isinstance(error, TransientError):
        return error.wait_seconds
    return None


def warn_of_long_wait(state: RetryCallState) -> None:
    """Log a warning if the provider has asked for a long wait."""
    error = last_error(state)
    seconds = requested_wait_seconds(state)
    if error is None or seconds is None:
        return

    if seconds >= LONGEST_WAIT_SECONDS:
        log.warning("The provider asks to wait an hour or more. Trying again in an hour. %s", describe(error))
    elif seconds >= LONG_WAIT_SECONDS:
        log.warning("Waiting %.0f s, as the provider asks. %s", state.upcoming_sleep, describe(error))


def _has_used_all_attempts(state: RetryCallState) -> bool:
    return state.attempt_number >= ATTEMPTS


def retrying(
    stop: Callable[[RetryCallState], bool] = _has_used_all_attempts,
    on: type[TransientError] | tuple[type[TransientError], ...] = TransientError,
    before_sleep: Callable[[RetryCallState], None] = warn_of_long_wait,
) -> AsyncRetrying:
    """Return a wrapper that repeats a call with back-off. Use it as `await retrying()(function, *arguments)`.

    Args:
        stop: Says after each failure whether to give up, in which case the last error is raised.
        on: The errors after which the call is repeated.
        before_sleep: Is called before each wait.
    """
    return AsyncRetrying(
        retry=retry_if_exception_type(on), stop=stop, wait=_wait_seconds, before_sleep=before_sleep, reraise=True
    )


def _wait_seconds(state: RetryCallState) -> float:
    """Return a random back-off, or the provider's own wait plus jitter, so that calls do not all return at once."""
    backoff_seconds = wait_random_exponential(BACKOFF_SECONDS, 128 * BACKOFF_SECONDS)(state)
    requested_seconds = requested_wait_seconds(state)
    if requested_seconds is None:
        return backoff_seconds
    return float(requested_seconds + min(backoff_seconds, requested_seconds))

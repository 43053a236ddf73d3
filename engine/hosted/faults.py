"""The errors of a call to a provider, by what may have been billed, and how a call is retried."""

import logging
from collections.abc import Callable, Mapping

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from ..errors import FailedError, FanshotError, FatalError, RequestError, UsageError, describe

log = logging.getLogger(__name__)

ATTEMPTS = 10
BACKOFF_SECONDS = 0.5
"""The longest first wait. It doubles with each failure, to 128 times as much."""
LONG_WAIT_SECONDS = 30
"""The user is told when a provider asks for a wait of this length."""
LONGEST_WAIT_SECONDS = 3600
"""A provider that asks for a longer wait is tried again after this one."""
MOST_CREDIT_REFUSALS = 16
"""An account whose credit turns so many requests away in a row is out of credit, even if it can pay for a probe."""


class TransientError(FailedError):
    """A repeat may succeed. The provider may have acted, and billed. Any other RequestError is final, and free."""

    def __init__(self, message: str, *, wait_seconds: float | None = None) -> None:
        super().__init__(message)
        self.wait_seconds = wait_seconds


class RefusedError(TransientError):
    """The provider surely did not act."""


class ThrottledError(RefusedError):
    """The provider asked us to slow down."""


class UnreachableError(RefusedError):
    """No connection was made."""


class BlockedError(RefusedError):
    """Something on the way to the provider turned the call away, after it had let others through."""


class CacheGoneError(RefusedError):
    """The explicit cache that the request names has expired."""


class MissingError(RequestError):
    """The provider has no such thing."""


class GoneError(MissingError):
    """The provider says that it has deleted the thing for good."""


class TooLargeError(RequestError):
    """The provider takes no request or batch of this size."""


class QueueFullError(RequestError):
    """The account has no room for this batch until others have ended."""

    def __init__(self, message: str, limit_tokens: int | None) -> None:
        super().__init__(message)
        self.limit_tokens = limit_tokens


class ContentError(RequestError):
    """The provider refuses what this one prompt or its reply says."""


class DeniedError(UsageError):
    """The provider denies the key or the model. It may also say so of one request, such as one with an image."""

    def __init__(self, advice: str, said: str) -> None:
        super().__init__(f"{advice} {said}")
        self.said = said


class UnclearDenialError(DeniedError):
    """A denial that blames neither the key nor the model, so even the first one may be for what one request holds."""


class ForbiddenError(UnclearDenialError):
    """A 403 that is not in the API's form, as from a firewall."""


class CreditError(FatalError):
    """The account seems to have no credit. But one request may cost more than is left, or merely quote such words."""

    def __init__(self, said: str) -> None:
        super().__init__(f"The account has no credit or quota left. {said}")
        self.said = said


class RouteRefusedError(UsageError):
    """The model, the account or the requests cannot use the route by which they were sent."""


class BatchRefusedError(FatalError):
    """The provider refuses a batch as a whole."""

    def __init__(self, message: str, bad_lines: Mapping[int, RequestError]) -> None:
        """`bad_lines` has the error of each request that it blames, by the request's position in the batch."""
        super().__init__(message)
        self.bad_lines = bad_lines


def as_row_error(error: UsageError | CreditError) -> RequestError:
    """For an error that seemed to hit every request, once the provider has answered others."""
    if isinstance(error, DeniedError | CreditError):
        return RequestError(error.said)
    return RequestError(str(error))


def maybe_billed(error: BaseException) -> bool:
    """Whether the provider may have acted on a call that ended so."""
    if isinstance(error, TransientError):
        return not isinstance(error, RefusedError)
    return not isinstance(error, FanshotError)


def warn_of_long_wait(state: RetryCallState) -> None:
    error = state.outcome and state.outcome.exception()
    if not isinstance(error, TransientError) or error.wait_seconds is None:
        return
    if error.wait_seconds >= LONGEST_WAIT_SECONDS:
        log.warning("The provider asks to wait an hour or more. Trying again in an hour. %s", describe(error))
    elif error.wait_seconds >= LONG_WAIT_SECONDS:
        log.warning("Waiting %.0f s, as the provider asks. %s", state.upcoming_sleep, describe(error))


def retrying(
    stop: Callable[[RetryCallState], bool] = lambda state: state.attempt_number >= ATTEMPTS,
    on: type[TransientError] | tuple[type[TransientError], ...] = TransientError,
    before_sleep: Callable[[RetryCallState], None] = warn_of_long_wait,
) -> AsyncRetrying:
    return AsyncRetrying(
        retry=retry_if_exception_type(on), stop=stop, wait=_wait_seconds, before_sleep=before_sleep, reraise=True
    )


def _wait_seconds(state: RetryCallState) -> float:
    """Jittered back-off, or the server's own hint with a little jitter, so that calls do not return as one."""
    hint = getattr(state.outcome and state.outcome.exception(), "wait_seconds", None)
    backoff = wait_random_exponential(BACKOFF_SECONDS, 128 * BACKOFF_SECONDS)(state)
    return backoff if hint is None else float(hint + min(backoff, hint))

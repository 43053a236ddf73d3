"""Repeats a live call that has failed, and decides whether the row, the route or the provider is at fault."""

import logging
import time
from collections.abc import Awaitable, Callable

from tenacity import RetryCallState

from ..errors import FatalError, describe
from ..events import Listener, Paused
from ..request import Reply
from ..wording import WarnOnce
from . import faults
from .faults import (
    BlockedError,
    RefusedError,
    RouteRefusedError,
    ThrottledError,
    TransientError,
    UnreachableError,
    maybe_billed,
    retrying,
    warn_of_long_wait,
)
from .first_calls import without_ids
from .probes import FailureStreak, Probe

log = logging.getLogger(__name__)

STALL_SECONDS = 120
"""A limit by the minute has passed by then. So calls that are all refused for this long are held by something else."""
_LEADER_FAILURES = 3
_OUTAGE_FAILURES = 100
"""So many failures with no reply and no answered probe between them are the provider's fault."""
_LIKELY_OUTAGE_FAILURES = 70
"""From here on, the calls that wait for a failing one keep waiting, since they would only fail too."""
_ROW_FAULT_FAILURES = 3
"""A request that fails this often while the provider answers others is itself at fault."""
_SHOWN_WAIT_SECONDS = 5
_MOST_TROUBLE_SECONDS = 2 * 3600
"""429s use up no attempt, so it takes a clock to end a run that gets nothing else."""
_QUIET_SECONDS = 10
_NEWS_SECONDS = 60


class Retries:
    def __init__(self, emit: Listener, *, may_leave_route: bool) -> None:
        """`may_leave_route` says that the calls can take another route if this one has no capacity."""
        self._emit = emit
        self._may_leave_route = may_leave_route
        self._warn_once = WarnOnce(log)
        self._streak = FailureStreak()
        self._row_faults: set[str] = set()
        """The errors, less counts and ids, that some row got again and again while probes were answered."""
        self._paused_until = 0.0
        self._next_news_at = 0.0

    def answered(self) -> None:
        """A row's own call was answered."""
        self._streak.end()

    async def repeat(
        self, send: Callable[[], Awaitable[Reply]], failure: TransientError, probe: Probe, make_way: Callable[[], None]
    ) -> Reply:
        """Repeat a call after its first failure. `make_way` releases the calls that wait for this one.

        Setting tenacity up costs as much as a call, so it is brought in only now, and shown the first failure.
        """
        streak = self._streak
        probes_at_start = streak.answered_probes
        rows_at_start = streak.answered_rows
        unseen = [failure]
        failures = 0
        needless_throttles = 0
        is_exhausted = False

        async def attempt() -> Reply:
            nonlocal failures, needless_throttles, is_exhausted
            probe_was_answered = streak.answered_probes > probes_at_start
            row_was_answered = streak.answered_rows > rows_at_start
            only_probes_pass = streak.only_probes_pass
            try:
                if unseen:
                    raise unseen.pop()
                return await send()
            except ThrottledError as error:
                self._note_failure(error, is_last=False)
                await streak.throttled(probe, STALL_SECONDS)
                if only_probes_pass:
                    needless_throttles += 1
                is_exhausted = needless_throttles >= _ROW_FAULT_FAILURES
                raise
            except TransientError as error:
                failures += 1
                await streak.failed(probe)
                if failures >= _LEADER_FAILURES and streak.failures < _LIKELY_OUTAGE_FAILURES:
                    make_way()
                is_exhausted = failures >= faults.ATTEMPTS
                self._note_failure(error, is_last=is_exhausted)
                if failures >= _ROW_FAULT_FAILURES and _may_be_the_rows_fault(error):
                    words = without_ids(error)
                    if probe_was_answered or (row_was_answered and words in self._row_faults):
                        self._row_faults.add(words)
                        is_exhausted = True
                raise

        reply: Reply = await retrying(lambda state: is_exhausted, before_sleep=self._announce_wait)(attempt)
        return reply

    def _announce_wait(self, state: RetryCallState) -> None:
        """Say why a call waits and for how long, once for all the calls that wait together."""
        error = state.outcome and state.outcome.exception()
        hint_seconds = getattr(error, "wait_seconds", None) or 0
        now = time.monotonic()
        if hint_seconds < _SHOWN_WAIT_SECONDS or now + hint_seconds < self._paused_until + _SHOWN_WAIT_SECONDS:
            return
        self._paused_until = now + state.upcoming_sleep
        warn_of_long_wait(state)
        reason = "for the rate limit" if isinstance(error, ThrottledError) else "for the provider to recover"
        self._emit(Paused(state.upcoming_sleep, reason))

    def _note_failure(self, error: TransientError, *, is_last: bool) -> None:
        """Leave the route, or stop the run, if the fault is hitting every call. `is_last` is of the row's attempts."""
        if maybe_billed(error) and not error.billed:
            warning = "A call failed and is repeated. Such calls count at their worst case."
            self._warn_once(f"{warning} {describe(error)}", about=warning)

        seconds = self._streak.trouble_seconds()
        is_unreachable = isinstance(error, UnreachableError)
        is_busy = isinstance(error, RefusedError) and not is_unreachable
        has_lasted = seconds >= STALL_SECONDS or (is_last and self._streak.failures >= faults.ATTEMPTS)
        if self._may_leave_route and is_busy and has_lasted:
            raise RouteRefusedError(f"The flex route has no capacity. {describe(error)}") from error
        self._streak.has_cost_a_row |= is_last
        is_outage = self._streak.has_cost_a_row and self._streak.failures >= _OUTAGE_FAILURES
        if is_outage or (is_last and is_unreachable) or seconds > _MOST_TROUBLE_SECONDS:
            raise FatalError(f"Every call is failing. {describe(error)}") from error

        now = time.monotonic()
        if seconds > _QUIET_SECONDS and now > self._next_news_at:
            self._next_news_at = now + _NEWS_SECONDS
            log.warning("No call has succeeded for %.0f s; still trying. %s", seconds, describe(error))


def _may_be_the_rows_fault(error: TransientError) -> bool:
    """A provider that is overloaded or unreachable has not read the request."""
    return isinstance(error, BlockedError) or not isinstance(error, RefusedError)

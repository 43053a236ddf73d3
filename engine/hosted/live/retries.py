"""Repeats a live call that has failed, and decides whether the row, the route or the provider is at fault."""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tenacity import RetryCallState

from ...errors import FatalError, describe
from ...events import Listener, Paused
from ...reply import Reply
from ...wording import WarnOnce
from .. import faults
from ..faults import (
    BlockedError,
    RefusedError,
    RouteRefusedError,
    ThrottledError,
    TransientError,
    UnreachableError,
    last_error,
    maybe_billed,
    requested_wait_seconds,
    retrying,
    warn_of_long_wait,
    without_ids,
)
from .probes import FailureStreak, Probe

log = logging.getLogger(__name__)

STALL_SECONDS = 120
"""Any per-minute limit has passed after this long. If all calls are still refused, something else is the cause."""
_FAILURES_BEFORE_STEPPING_ASIDE = 3
"""After a call has failed this often, other calls stop waiting for it."""
_LIKELY_OUTAGE_FAILURES = 70
"""From this many failures in a row, calls keep waiting for a failing one, because they would only fail too."""
_OUTAGE_FAILURES = 100
"""This many failures with no reply and no answered probe between them are the provider's fault."""
_ROW_FAULT_FAILURES = 3
"""A request that fails this often while the provider answers others is itself at fault."""
_MAX_TROUBLE_SECONDS = 2 * 3600
"""A 429 uses up no attempt, so only this time limit ends a run that gets nothing else."""
_MIN_ANNOUNCED_WAIT_SECONDS = 5
_FIRST_WARNING_SECONDS = 10
_WARNING_INTERVAL_SECONDS = 60


@dataclass
class _FailingCall:
    """The state of one call that is being repeated."""

    probe: Probe
    step_aside: Callable[[], None]
    answered_probes_at_start: int
    answered_rows_at_start: int
    failures: int = 0
    throttles_while_probes_pass: int = 0
    gives_up: bool = False


class Retries:
    """Repeats the failed calls of one job, and watches their failures as a whole."""

    def __init__(self, emit: Listener, *, may_leave_route: bool) -> None:
        """`may_leave_route` says whether the calls can take another route if this one has no capacity."""
        self._emit = emit
        self._may_leave_route = may_leave_route
        self._warn_once = WarnOnce(log)
        self._streak = FailureStreak()
        self._row_faults: set[str] = set()
        """The errors, without ids, that some row got again and again while probes were answered."""
        self._paused_until = 0.0
        self._next_warning_at = 0.0

    def record_answer(self) -> None:
        """Take note that a row's own call was answered."""
        self._streak.end()

    async def repeat(
        self,
        send: Callable[[], Awaitable[Reply]],
        first_failure: TransientError,
        probe: Probe,
        step_aside: Callable[[], None],
    ) -> Reply:
        """Repeat a call until it is answered or has used up its attempts.

        Setting up tenacity costs as much as a call, so this is used only once the first attempt has failed.

        Args:
            send: Makes one attempt.
            first_failure: The error of the attempt that was already made.
            probe: Sends a trivial request, to learn whether the provider works at all.
            step_aside: Releases the calls that wait for this one.

        Raises:
            RequestError: The call keeps failing, which costs its row.
            RouteRefusedError: The flex route has no capacity, and another route may be taken.
            FatalError: Every call is failing.
        """
        streak = self._streak
        call = _FailingCall(probe, step_aside, streak.answered_probes, streak.answered_rows)
        unseen_failures = [first_failure]

        async def attempt() -> Reply:
            # Only answers that came before this attempt was sent say anything about its failure.
            probe_was_answered = streak.answered_probes > call.answered_probes_at_start
            row_was_answered = streak.answered_rows > call.answered_rows_at_start
            only_probes_pass = streak.only_probes_pass
            try:
                if unseen_failures:
                    raise unseen_failures.pop()
                return await send()
            except ThrottledError as error:
                await self._record_throttle(call, error, only_probes_pass=only_probes_pass)
                raise
            except TransientError as error:
                await self._record_failure(call, error)
                if self._is_fault_of_row(call, error, probe_was_answered, row_was_answered):
                    self._row_faults.add(without_ids(error))
                    call.gives_up = True
                raise

        reply: Reply = await retrying(lambda state: call.gives_up, before_sleep=self._announce_wait)(attempt)
        return reply

    async def _record_throttle(self, call: _FailingCall, error: ThrottledError, *, only_probes_pass: bool) -> None:
        self._check_whole_run(error, is_last_attempt=False)
        await self._streak.record_throttle(call.probe, STALL_SECONDS)
        if only_probes_pass:
            call.throttles_while_probes_pass += 1
        call.gives_up = call.throttles_while_probes_pass >= _ROW_FAULT_FAILURES

    async def _record_failure(self, call: _FailingCall, error: TransientError) -> None:
        call.failures += 1
        await self._streak.record_failure(call.probe)
        if call.failures >= _FAILURES_BEFORE_STEPPING_ASIDE and self._streak.failures < _LIKELY_OUTAGE_FAILURES:
            call.step_aside()
        call.gives_up = call.failures >= faults.ATTEMPTS
        self._check_whole_run(error, is_last_attempt=call.gives_up)

    def _is_fault_of_row(
        self, call: _FailingCall, error: TransientError, probe_was_answered: bool, row_was_answered: bool
    ) -> bool:
        """Return whether the request itself causes the error, so that more attempts would be wasted."""
        if call.failures < _ROW_FAULT_FAILURES:
            return False
        if isinstance(error, RefusedError) and not isinstance(error, BlockedError):
            return False  # A provider that is overloaded or unreachable has not read the request.
        if probe_was_answered:
            return True
        return row_was_answered and without_ids(error) in self._row_faults

    def _check_whole_run(self, error: TransientError, *, is_last_attempt: bool) -> None:
        """Leave the route or stop the run if the fault is hitting every call, and otherwise keep the user informed."""
        if maybe_billed(error) and not error.billed:
            warning = "A call failed and is repeated. Such calls count at their worst case."
            self._warn_once(f"{warning} {describe(error)}", about=warning)

        streak = self._streak
        trouble_seconds = streak.trouble_seconds()
        is_unreachable = isinstance(error, UnreachableError)

        is_busy = isinstance(error, RefusedError) and not is_unreachable
        has_lasted = trouble_seconds >= STALL_SECONDS or (is_last_attempt and streak.failures >= faults.ATTEMPTS)
        if self._may_leave_route and is_busy and has_lasted:
            raise RouteRefusedError(f"The flex route has no capacity. {describe(error)}") from error

        if is_last_attempt:
            streak.has_cost_a_row = True
        is_outage = streak.has_cost_a_row and streak.failures >= _OUTAGE_FAILURES
        if is_outage or (is_last_attempt and is_unreachable) or trouble_seconds > _MAX_TROUBLE_SECONDS:
            raise FatalError(f"Every call is failing. {describe(error)}") from error

        now = time.monotonic()
        if trouble_seconds > _FIRST_WARNING_SECONDS and now > self._next_warning_at:
            self._next_warning_at = now + _WARNING_INTERVAL_SECONDS
            log.warning("No call has succeeded for %.0f s; still trying. %s", trouble_seconds, describe(error))

    def _announce_wait(self, state: RetryCallState) -> None:
        """Say why a call waits and for how long, once for all the calls that wait together."""
        seconds = requested_wait_seconds(state) or 0
        now = time.monotonic()
        is_announced_already = now + seconds < self._paused_until + _MIN_ANNOUNCED_WAIT_SECONDS
        if seconds < _MIN_ANNOUNCED_WAIT_SECONDS or is_announced_already:
            return

        self._paused_until = now + state.upcoming_sleep
        warn_of_long_wait(state)
        if isinstance(last_error(state), ThrottledError):
            self._emit(Paused(state.upcoming_sleep, "for the rate limit"))
        else:
            self._emit(Paused(state.upcoming_sleep, "for the provider to recover"))

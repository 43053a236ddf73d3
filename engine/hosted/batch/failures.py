"""Decides what the failures of a batch mean: a row's error, another try, another route, or the end of the run."""

import logging
from collections import Counter
from collections.abc import Sequence

from ...errors import FanshotError, FatalError, RequestError, UsageError
from .. import faults
from ..batch_store import Batch
from ..faults import (
    MAX_CREDIT_REFUSALS,
    MAX_REJECTIONS,
    BatchRefusedError,
    CreditError,
    RouteRefusedError,
    TransientError,
    as_row_error,
    rejection_in,
    repeated_rejection_error,
)
from ..pricing import Route
from .history import BatchHistory
from .results import Failures

log = logging.getLogger(__name__)

TOO_LARGE = "The request is larger than a whole batch may be."


class BatchFailures:
    """Follows the failures of one job's batches. A request that is not in `final_errors` is sent again."""

    def __init__(self, history: BatchHistory, route: Route, user_route: Route | None) -> None:
        """`route` is the one that the plan chose, and `user_route` the one that the user named, if any."""
        self._history = history
        self._route = route
        self._user_chose_batches = user_route is Route.BATCH

        self.final_errors: dict[str, RequestError] = {}
        """The error of each request that has failed for good, by key."""
        self._attempts: Counter[str] = Counter()
        self._rejections: Counter[str] = Counter()
        self._failed_creates = 0
        """How many batches in a row never ran, for a reason that a smaller batch would not have avoided."""
        self._refusals_of_first_lines = 0
        """How many batches since the last reply were refused because of their first lines."""

    def record(self, batch: Batch, keys: Sequence[str], failures: Failures, refusal: FanshotError | None) -> None:
        """Take in the outcome of a batch that has ended.

        Args:
            batch: The batch's record.
            keys: The keys of its requests, in the order of its lines.
            failures: The errors of the requests that got no reply.
            refusal: Why the provider did not accept the batch as a whole, if it did not.

        Raises:
            RouteRefusedError: Batches cannot be used, and the job should take another route.
            FatalError: The run must stop.
        """
        if isinstance(refusal, BatchRefusedError) and refusal.bad_lines and self._user_chose_batches:
            self._fail_bad_lines(keys, refusal)
            return
        if batch.has_replies:
            self._refusals_of_first_lines = 0

        if batch.too_large:
            if batch.requests > 1:  # Its requests go again, in smaller batches.
                return
            if self._user_chose_batches:
                self.final_errors[keys[0]] = RequestError(TOO_LARGE)
            else:
                refusal = FatalError(TOO_LARGE)

        cannot_create = self._count_failed_create(batch)
        refusal = refusal or cannot_create
        fatal_error = self._record_requests(batch, failures)
        if refusal is None and fatal_error is None:
            refusal = self._repeated_rejection(failures)

        if refusal is not None:
            self._leave_route(refusal)
        if fatal_error is not None:
            raise fatal_error

    def _fail_bad_lines(self, keys: Sequence[str], refusal: BatchRefusedError) -> None:
        """Fail the requests that the provider blames, so that the others can go again without them.

        A fault of every request is blamed on the first lines too. If that happens batch after batch, the run stops.
        """
        bad_lines = refusal.bad_lines
        are_the_first_lines = max(bad_lines) < len(bad_lines)
        if are_the_first_lines and len(bad_lines) < len(keys):
            self._refusals_of_first_lines += 1
        if self._refusals_of_first_lines >= MAX_REJECTIONS:
            raise repeated_rejection_error(refusal)

        for position, error in bad_lines.items():
            self.final_errors[keys[position]] = error

    def _count_failed_create(self, batch: Batch) -> FatalError | None:
        """Count the batch if it never ran, and return an error once that has happened too often in a row."""
        if batch.queue_full:
            cause = "has no room for even one request"
            if batch.requests == 1:
                self._failed_creates += 1
        else:
            cause = "keeps failing to create a batch"
            if batch.remote_id is None:
                self._failed_creates += 1
            else:
                self._failed_creates = 0

        if self._failed_creates < faults.ATTEMPTS:
            return None
        return FatalError(f"The provider {cause}; try later, or use --route live.")

    def _record_requests(self, batch: Batch, failures: Failures) -> FanshotError | None:
        """Note which requests have failed for good, and return the first error that must stop the run."""
        credit_refusals = [error for error in failures.values() if isinstance(error, CreditError)]
        has_credit = batch.has_replies and len(credit_refusals) < MAX_CREDIT_REFUSALS

        fatal_error = None
        for key, error in failures.items():
            self._attempts[key] += 1
            if isinstance(error, TransientError) and self._attempts[key] < faults.ATTEMPTS:
                continue
            if isinstance(error, RequestError):
                self.final_errors[key] = error
            elif (isinstance(error, UsageError) and batch.has_replies) or (
                isinstance(error, CreditError) and has_credit
            ):
                # Other lines were answered, so the fault is not one of every row.
                self.final_errors[key] = as_row_error(error)
            elif fatal_error is None:
                fatal_error = error
        return fatal_error

    def _repeated_rejection(self, failures: Failures) -> FanshotError | None:
        """Return the error to stop with, if the batches have brought nothing but the same rejection."""
        may_get_replies = any(batch.has_replies or batch.is_open for batch in self._history.batches)
        for error in failures.values():
            rejection = rejection_in(error)
            if not rejection:
                continue
            self._rejections[rejection] += 1
            if self._rejections[rejection] >= MAX_REJECTIONS and not may_get_replies:
                return repeated_rejection_error(error)
        return None

    def _leave_route(self, refusal: FanshotError) -> None:
        """Stop the run if the user asked for batches. Otherwise have the requests take another route.

        The cause need not be understood. If it hits every route, the first call by the next route will show it.
        """
        if self._user_chose_batches:
            if isinstance(refusal, BatchRefusedError):
                advice = "The provider names no row. With --route live, a row that is at fault costs only itself."
                raise BatchRefusedError(f"{refusal} {advice}", bad_lines={})
            raise refusal
        if self._route is Route.BATCH:
            raise RouteRefusedError(f"The batch route cannot be used. {refusal}")
        log.warning("%s", refusal)  # The batch is an earlier plan's, and the job is on another route already.

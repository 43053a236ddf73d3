"""The stages of one batch, from its upload to the deletion of its files.

Each stage is synced before the next begins. After a crash any stage can be repeated, except creating: that could buy
the batch twice. So a batch that may have been created is looked for in the provider's listing. If it stays unlisted,
it is abandoned: it counts as spent, and its requests are sent again.
"""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from tenacity import RetryCallState

from ...errors import FanshotError, FatalError, RequestError, describe
from ...wording import WarnOnce
from .. import faults
from ..account import Account
from ..batch_store import Batch, Stage
from ..budget import has_reply, still_reserved_usd
from ..faults import (
    GoneError,
    MissingError,
    QueueFullError,
    ThrottledError,
    TooLargeError,
    TransientError,
    UnreachableError,
    last_error,
    retrying,
)
from ..protocol import BatchService, BatchState, Coverage, HostedBackend, UnidentifiedBatchError
from .results import BatchResults, Failures, OnReply, ResultReader

log = logging.getLogger(__name__)

LISTING_LAG_SECONDS = 15 * 60
"""How long to wait for an unconfirmed batch to be listed, or for the last results of a batch that has ended."""
MISSING_SECONDS = 10
"""How long to wait for a batch whose id is known, if the provider says that it has no such batch."""
_MIN_POLLS = 4
"""Each of those waits also lasts for at least this many polls."""
_DUPLICATE_SEARCH_SECONDS = 3 * 86_400
"""How long an abandoned batch is looked for. No provider runs a batch for more than two days."""
_MAX_THROTTLED_CREATES = 4
"""A provider that answers this many creations in a row with a 429 has a full queue."""
_NOT_CREATED_ERRORS = (ThrottledError, UnreachableError)
"""The only transient errors that prove that no batch was made. Even a 503 may come from a gateway, afterwards."""
_UNCONFIRMED = "A batch may have been created; making sure before sending it again, which can take 15 minutes."


class BatchStages:
    """Moves the batches of one model through their stages."""

    def __init__(self, backend: HostedBackend, service: BatchService, account: Account, on_reply: OnReply) -> None:
        self._service = service
        self._journal = account.journal
        self._store = account.batches
        self._ledger = account.ledger
        self._reader = ResultReader(backend, service, account, on_reply)
        self._warn_once = WarnOnce(log)

    # Sending

    async def submit(self, batch: Batch, lines: BinaryIO) -> FatalError | None:
        """Record a batch with its reservations, upload it and create it.

        Afterwards the batch is running. If the outcome is unknown it is still creating, and if it was refused it has
        ended.

        Returns:
            The provider's refusal, or None if there was none or if a later or smaller batch may be accepted.
        """
        self._ledger.add_to_totals(reserved_usd=sum(batch.reserved.values()))
        await self._store.save(batch)
        try:
            batch.receipt = await retrying()(self._service.prepare, batch, lines)
            await self._store.set_stage(batch, Stage.CREATING)
            retry_safely = retrying(_has_tried_enough_creates, on=_NOT_CREATED_ERRORS)
            batch.remote_id = await retry_safely(self._service.create, batch, lines)
        except FanshotError as error:
            return await self._submit_failed(batch, error)

        await self._store.set_stage(batch, Stage.RUNNING)
        return None

    async def _submit_failed(self, batch: Batch, error: FanshotError) -> FatalError | None:
        was_creating = batch.stage is Stage.CREATING
        if was_creating and isinstance(error, TransientError) and not isinstance(error, _NOT_CREATED_ERRORS):
            self._warn_once(f"{_UNCONFIRMED} {error}", about=batch.token)
            return None

        state = BatchState(
            ended_at=time.time(),
            queue_full=was_creating and isinstance(error, ThrottledError | QueueFullError),
            too_large=isinstance(error, TooLargeError),
        )
        if isinstance(error, QueueFullError):
            state = replace(state, queue_limit=error.limit_tokens)
        await self._end(batch, state)

        if was_creating or isinstance(error, TransientError):
            await self.clean(batch)
        else:
            # The upload was refused, so the account may not be able to list its files either.
            with suppress(FanshotError):
                await self._service.clean(batch)
            await self._store.set_stage(batch, Stage.CLOSED)

        if state.queue_full or state.too_large:
            return None
        return self._service.refusal(batch, error)

    # Polling

    async def poll(self, batch: Batch) -> tuple[BatchState, Failures]:
        """Ask the provider about an open batch, and collect it if it has ended.

        Returns:
            The batch's state, and the errors of its requests if it was collected.

        Raises:
            TransientError: The provider could not be asked this time.
            RequestError: The provider refuses to list its batches.
            FatalError: The provider has long denied having the batch or its results.
        """
        if batch.remote_id is None and not await self._find_unconfirmed(batch):
            return BatchState(), {}

        failures: Failures = {}
        try:
            state = await self._service.check(batch)
            if batch.is_duplicate:
                await self._wind_down_duplicate(batch, state)
                return state, {}
            if state.ended_at:
                failures = await self._collect(batch, state)
        except GoneError as error:
            log.warning("Batch %s is gone. It counts as spent, and its requests are sent again. %s", batch.name, error)
            await self.give_up(batch)
            return BatchState(), {}
        except TransientError:
            raise
        except RequestError as error:
            await self._handle_missing(batch, error)
            return BatchState(), {}

        batch.missing_since = None
        return state, failures

    async def _find_unconfirmed(self, batch: Batch) -> bool:
        """Look in the provider's listing for a batch that may have been created, and return whether it is there."""
        try:
            batch.remote_id = await self._service.find(batch, self._known_remote_ids())
        except UnidentifiedBatchError as error:
            self._warn_once(f"{error} Its requests are not sent again before that.", about=batch.token)
            return False

        if batch.remote_id:
            batch.missing_since = None
            await self._store.set_stage(batch, Stage.RUNNING)
            return True

        if batch.stage is Stage.PREPARING:  # The call that creates it was never sent.
            await self._end(batch, BatchState())
        elif await self._is_long_missing(batch, LISTING_LAG_SECONDS):
            log.warning("An unconfirmed batch is still unlisted. It counts as spent, and its requests are sent again.")
            await self.give_up(batch)
            await self._delete_files(batch)
        else:
            self._warn_once(_UNCONFIRMED, about=batch.token)
        return False

    async def _handle_missing(self, batch: Batch, error: RequestError) -> None:
        """Decide what to do about a batch that the provider does not have, or whose results it does not give."""
        if all(has_reply(self._journal, key) for key in batch.reserved):
            await self._end(batch, BatchState())
            return
        if not await self._is_long_missing(batch, MISSING_SECONDS):
            return

        if self._store.has_copy(batch):
            raise FatalError(
                f"The provider does not give batch {batch.name} or its results. Try later with its key, "
                "or give it up with `fanshot cancel --forget`, after which its requests are sent again. "
                f"{describe(error)}"
            )
        log.warning("The journal has lost some results of batch %s, and they are asked again.", batch.name)
        await self.give_up(batch)

    async def _is_long_missing(self, batch: Batch, seconds: float) -> bool:
        """Record that the batch is missing, and return whether it has been so for this long."""
        if batch.missing_since is None:
            batch.missing_since = time.time()
            await self._store.save(batch)
        return self._has_waited(batch.missing_since, seconds)

    async def _is_long_incomplete(self, batch: Batch) -> bool:
        """Record that some results of the batch are missing, and return whether they have been waited for enough."""
        if batch.incomplete_since is None:
            log.info("Batch %s has ended, and some of its results are not there yet; waiting for them.", batch.name)
            batch.incomplete_since = time.time()
            await self._store.save(batch)
        return self._has_waited(batch.incomplete_since, LISTING_LAG_SECONDS)

    def _has_waited(self, since: float, seconds: float) -> bool:
        return time.time() - since >= max(seconds, _MIN_POLLS * self._service.limits.poll_seconds)

    def _known_remote_ids(self) -> set[str]:
        return {batch.remote_id for batch in self._store if batch.remote_id}

    # Collecting

    async def _collect(self, batch: Batch, state: BatchState) -> Failures:
        """Store a batch's replies and end it. It stays open for a while if results that it should have are missing."""
        results = await self._reader.read(batch, state)
        is_incomplete = results.is_incomplete
        if is_incomplete and not await self._is_long_incomplete(batch):
            return {}
        _require_some_results(results)

        lost = results.lost
        if lost:
            log.warning("%d results of batch %s are missing or unreadable, and are asked again.", len(lost), batch.name)
        if is_incomplete:
            log.warning("The results of batch %s were not all read, so they stay at the provider.", batch.name)
        else:
            batch.read_outputs = list(state.outputs)

        unpriced = self._reader.summarize_replies(batch)
        lost_usd = sum(batch.reserved[key] for key in [*lost, *unpriced, *results.cut_short])
        await self._end(batch, state, lost_usd=lost_usd)

        if state.queue_full or state.too_large:  # The requests never ran, so none of them has failed.
            return {}
        failures: Failures = {}
        for key in results.unanswered:
            failures[key] = results.failures.get(key) or TransientError("The batch gave no result for it.")
        return failures

    # Abandoned batches that turn up later

    async def look_for_duplicate(self, batch: Batch) -> None:
        """Look for an abandoned batch. If the provider has it after all, it is opened again so as to be cancelled."""
        with suppress(UnidentifiedBatchError, RequestError):  # The next poll looks again.
            batch.remote_id = await self._service.find(batch, self._known_remote_ids())
            if batch.remote_id:
                log.warning("Batch %s turned up after its requests were sent again; it is cancelled.", batch.name)
                batch.is_duplicate = True
                await self._store.set_stage(batch, Stage.RUNNING)
            elif time.time() - batch.begun_at > _DUPLICATE_SEARCH_SECONDS:
                await self._store.set_stage(batch, Stage.CLOSED)

    async def _wind_down_duplicate(self, batch: Batch, state: BatchState) -> None:
        """Cancel a duplicate. Once it has ended, its bill replaces its worst case, unless part of that is unknown."""
        if not state.ended_at:
            if not batch.cancelled:
                await self.cancel(batch)
            return

        costs_usd = await self._reader.read_costs(batch, state)
        has_all_replies = len(costs_usd) >= (state.succeeded or 0)
        if has_all_replies:
            batch.read_outputs = list(state.outputs)

        bill_usd = sum(usd for usd in costs_usd if usd is not None)
        if not has_all_replies or None in costs_usd:
            bill_usd = max(bill_usd, batch.lost_usd)
        await self._end(batch, replace(state, queue_full=False), lost_usd=bill_usd - batch.lost_usd)

    # Ending

    async def cancel(self, batch: Batch) -> bool:
        """Ask the provider to cancel a batch. Return False if that should be tried again."""
        try:
            await retrying()(self._service.cancel, batch)
            log.info("Cancelling batch %s.", batch.name)
            batch.cancelled = True
            await self._store.save(batch)
        except TransientError as error:
            log.warning("Batch %s could not be cancelled yet. %s", batch.name, describe(error))
            return False
        except RequestError as error:  # It may have just ended.
            log.info("Batch %s was not cancelled. %s", batch.name, describe(error))
        return True

    async def give_up(self, batch: Batch) -> None:
        """Stop waiting for a batch, and count its worst case as spent."""
        stage = Stage.ABANDONED if batch.stage is Stage.CREATING else Stage.CLOSED
        await self._end(batch, BatchState(), lost_usd=still_reserved_usd(batch, self._journal), stage=stage)

    async def clean(self, batch: Batch) -> None:
        """Delete a collected batch's files at the provider, and close the batch."""
        if await self._delete_files(batch):
            await self._store.set_stage(batch, Stage.CLOSED)

    async def _delete_files(self, batch: Batch) -> bool:
        """Delete a batch's files at the provider. Return False if the next command should try again."""
        try:
            await self._service.clean(batch)
        except FanshotError as error:
            log.warning("The files of batch %s are still at the provider. %s", batch.name, describe(error))
            return not isinstance(error, TransientError | FatalError)
        return True

    async def _end(
        self, batch: Batch, state: BatchState, *, lost_usd: float = 0, stage: Stage = Stage.COLLECTED
    ) -> None:
        """Give back what the batch still has reserved, count `lost_usd` as spent, and record how the batch ended."""
        self._ledger.add_to_totals(reserved_usd=-still_reserved_usd(batch, self._journal), spent_usd=lost_usd)
        batch.reserved = {}
        batch.lost_usd += lost_usd
        batch.ended_at = state.ended_at
        batch.too_large = state.too_large
        batch.queue_full = state.queue_full
        batch.queue_limit = state.queue_limit
        if state.queue_full:
            batch.queued_tokens += self._store.other_shards_tokens(batch.model)
        await self._store.set_stage(batch, stage)


def _require_some_results(results: BatchResults) -> None:
    """Raise MissingError if a batch that should have results gave none, since asking again would pay for all twice."""
    if not results.shows_no_work:
        return
    if results.is_incomplete:
        raise MissingError("It has ended, but its results have not come.")
    if results.lost and results.state.outputs and results.state.coverage is not Coverage.UNKNOWN:
        raise MissingError("What came in place of the results held none of them.")


def _has_tried_enough_creates(state: RetryCallState) -> bool:
    if isinstance(last_error(state), ThrottledError):
        return state.attempt_number >= _MAX_THROTTLED_CREATES
    return state.attempt_number >= faults.ATTEMPTS

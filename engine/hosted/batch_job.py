"""A batch job's stages. Each is recorded before the next begins, and any but creating may be repeated."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from tenacity import RetryCallState

from ..errors import FanshotError, FatalError, RequestError, describe
from ..request import Reply
from ..store.journal import Kind
from ..wording import WarnOnce
from . import faults
from .account import Account
from .batch_store import Batch, Stage
from .faults import (
    GoneError,
    MissingError,
    QueueFullError,
    ThrottledError,
    TooLargeError,
    TransientError,
    UnreachableError,
    maybe_billed,
    retrying,
)
from .ledger import reply_cost_usd, still_reserved_usd
from .pricing import Route
from .provider import BatchService, BatchState, Coverage, HostedBackend, UnprovedError

log = logging.getLogger(__name__)

LISTING_LAG_SECONDS = 15 * 60
"""A batch whose creation went unconfirmed is sent again once it has been unlisted for this long, and for four polls.

The last results of a batch that has ended are waited for just as long.
"""
MISSING_SECONDS = 10
"""The same wait, for a batch whose id is known."""
_DUPLICATE_SECONDS = 3 * 86_400
"""How long an abandoned batch is looked for. No provider runs one for more than two days."""
_UNCONFIRMED = "A batch may have been created; making sure before sending it again, which can take 15 minutes."
_THROTTLED_CREATES = 4
_DOWNLOADS = 3
_SYNC_EVERY = 2048

Failures = dict[str, FanshotError]
"""By key, the error of each request of a batch that got no reply and was not merely left undone."""


class BatchJobs:
    def __init__(
        self, backend: HostedBackend, service: BatchService, account: Account, on_reply: Callable[[Reply, bool], None]
    ) -> None:
        self._backend, self._service, self._on_reply = backend, service, on_reply
        self._journal, self._store, self._ledger = account.journal, account.batches, account.ledger
        self._warn_once = WarnOnce(log)

    async def submit(self, batch: Batch, lines: BinaryIO) -> FatalError | None:
        """Upload and create a batch. It is then running; or creating, if that is unconfirmed; or closed, if refused.

        Return the provider's refusal, unless a later or a smaller batch may be taken.
        """
        self._ledger.move(reserved_usd=sum(batch.reserved.values()))
        await self._store.save(batch)
        try:
            batch.receipt = await retrying()(self._service.prepare, batch, lines)
            await self._enter(batch, Stage.CREATING)
            creates = retrying(_enough_creates, on=(ThrottledError, UnreachableError))
            batch.remote_id = await creates(self._service.create, batch, lines)
        except FanshotError as error:
            creating = batch.stage is Stage.CREATING
            unheard = isinstance(error, TransientError) and not isinstance(error, ThrottledError | UnreachableError)
            if creating and unheard:  # Even a 503 may come from a gateway, after the provider has acted.
                self._warn_once(f"{_UNCONFIRMED} {error}", about=batch.token)
                return None
            full = creating and isinstance(error, ThrottledError | QueueFullError)
            limit = error.limit_tokens if isinstance(error, QueueFullError) else None
            too_large = isinstance(error, TooLargeError)
            state = BatchState(ended_at=time.time(), queue_full=full, queue_limit=limit, too_large=too_large)
            await self._end(batch, state)
            if creating or isinstance(error, TransientError):
                await self.clean(batch)
            else:  # The upload was refused, so the account may not be able to list its files either.
                with suppress(FanshotError):
                    await self._service.clean(batch)
                await self._enter(batch, Stage.CLOSED)
            if full or too_large:
                return None
            return self._service.refusal(batch, error)
        await self._enter(batch, Stage.RUNNING)
        return None

    async def poll(self, batch: Batch) -> tuple[BatchState, Failures]:
        """Ask after an open batch, and collect it if it has ended."""
        if batch.remote_id is None and not await self._find(batch):
            return BatchState(), {}
        try:
            state = await self._service.check(batch)
            if batch.is_duplicate:
                await (self._bill_duplicate(batch, state) if state.ended_at else self._cancel_duplicate(batch))
                return state, {}
            failures = await self._collect(batch, state) if state.ended_at else {}
        except GoneError as error:
            log.warning("Batch %s is gone. It counts as spent, and its requests are sent again. %s", batch.name, error)
            await self.give_up(batch)
            return BatchState(), {}
        except TransientError:
            raise
        except RequestError as error:
            await self._missing(batch, error)
            return BatchState(), {}
        batch.missing_since = None
        return state, failures

    async def cancel(self, batch: Batch) -> bool:
        """Return whether there is no point in asking again."""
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

    async def look_for_duplicate(self, batch: Batch) -> None:
        """An abandoned batch that turns up is open again."""
        with suppress(UnprovedError, RequestError):  # The next poll looks again.
            batch.remote_id = await self._service.find(batch, self._remote_ids())
            if batch.remote_id:
                log.warning("Batch %s turned up after its requests were sent again; it is cancelled.", batch.name)
                batch.is_duplicate = True
                await self._enter(batch, Stage.RUNNING)
            elif time.time() - batch.begun_at > _DUPLICATE_SECONDS:
                await self._enter(batch, Stage.CLOSED)

    async def clean(self, batch: Batch) -> None:
        if await self._delete_files(batch):
            await self._enter(batch, Stage.CLOSED)

    async def _delete_files(self, batch: Batch) -> bool:
        """Return whether there is no point in the next command trying again."""
        try:
            await self._service.clean(batch)
        except FanshotError as error:
            log.warning("The files of batch %s are still at the provider. %s", batch.name, describe(error))
            return not isinstance(error, TransientError | FatalError)
        return True

    async def _find(self, batch: Batch) -> bool:
        try:
            batch.remote_id = await self._service.find(batch, self._remote_ids())
        except UnprovedError as error:
            self._warn_once(f"{error} Its requests are not sent again before that.", about=batch.token)
            return False
        if batch.remote_id:
            batch.missing_since = None
            await self._enter(batch, Stage.RUNNING)
        elif batch.stage is Stage.PREPARING:
            await self._end(batch, BatchState())
        elif await self._long_missing(batch, LISTING_LAG_SECONDS):
            log.warning("An unconfirmed batch is still unlisted. It counts as spent, and its requests are sent again.")
            await self.give_up(batch)
            await self._delete_files(batch)
        else:
            self._warn_once(_UNCONFIRMED, about=batch.token)
        return batch.remote_id is not None

    def _remote_ids(self) -> set[str]:
        return {batch.remote_id for batch in self._store if batch.remote_id}

    async def _cancel_duplicate(self, batch: Batch) -> None:
        if not batch.cancelled:
            await self.cancel(batch)

    async def _bill_duplicate(self, batch: Batch, state: BatchState) -> None:
        """What it billed replaces its worst case, unless some of that is unknown."""
        costs = [
            reply_cost_usd(replace(result, route=Route.BATCH.value), self._backend, [state.ended_at or time.time()])
            async for _, result in self._service.collect(batch, state)
            if isinstance(result, Reply)
        ]
        known = [usd for usd in costs if usd is not None]
        usd = sum(known) if len(known) == len(costs) >= (state.succeeded or 0) else max(sum(known), batch.lost_usd)
        if len(costs) >= (state.succeeded or 0):
            batch.read_outputs = list(state.outputs)
        await self._end(batch, replace(state, queue_full=False), lost_usd=usd - batch.lost_usd)

    async def _missing(self, batch: Batch, error: RequestError) -> None:
        if all(self._has_reply(key) for key in batch.reserved):
            await self._end(batch, BatchState())
        elif not self._store.has_copy(batch) and await self._long_missing(batch, MISSING_SECONDS):
            log.warning("The journal has lost some results of batch %s, and they are asked again.", batch.name)
            await self.give_up(batch)
        elif await self._long_missing(batch, MISSING_SECONDS):
            raise FatalError(
                f"The provider does not give batch {batch.name} or its results. Try later with its key, "
                "or give it up with `fanshot cancel --forget`, after which its requests are sent again. "
                f"{describe(error)}"
            )

    async def _long_missing(self, batch: Batch, seconds: float) -> bool:
        if batch.missing_since is None:
            batch.missing_since = time.time()
            await self._store.save(batch)
        return self._has_waited(batch.missing_since, seconds)

    async def _long_incomplete(self, batch: Batch) -> bool:
        if batch.incomplete_since is None:
            log.info("Batch %s has ended, and some of its results are not there yet; waiting for them.", batch.name)
            batch.incomplete_since = time.time()
            await self._store.save(batch)
        return self._has_waited(batch.incomplete_since, LISTING_LAG_SECONDS)

    def _has_waited(self, since: float, seconds: float) -> bool:
        return time.time() - since >= max(seconds, 4 * self._service.limits.poll_seconds)

    async def _collect(self, batch: Batch, state: BatchState) -> Failures:
        """Store the results. The batch stays open while some that it should have are not there."""
        failures: Failures = {}
        cut: set[str] = set()
        # A download can be short and look whole; another is cheaper than asking again.
        for _ in range(1 if batch.incomplete_since else _DOWNLOADS):
            await retrying()(self._download, batch, state, failures, cut)
            unanswered = [key for key in batch.reserved if not (self._has_reply(key) or key in cut)]
            doubtful = [key for key in unanswered if key not in failures or maybe_billed(failures[key])]
            answered = batch.requests - len(unanswered)
            billed = len(doubtful) if state.succeeded is None else max(0, state.succeeded - answered)
            if not (billed and doubtful):
                break
        lost = sorted(doubtful, key=batch.reserved.__getitem__, reverse=True)[:billed]
        is_incomplete = any(key not in failures for key in unanswered) and _promises_more(state, answered)
        if is_incomplete and not await self._long_incomplete(batch):
            return {}
        gave_nothing = not answered and not any(key in failures for key in doubtful)
        if gave_nothing and is_incomplete:
            raise MissingError("It has ended, but its results have not come.")
        if gave_nothing and lost and state.outputs and state.coverage is not Coverage.UNKNOWN:
            raise MissingError("What came in place of the results held none of them.")
        if lost:
            log.warning("%d results of batch %s are missing or unreadable, and are asked again.", len(lost), batch.name)
        if is_incomplete:
            log.warning("The results of batch %s were not all read, so they stay at the provider.", batch.name)
        else:
            batch.read_outputs = list(state.outputs)
        for key, reply in self._journal.get_many(Kind.REPLY, map(bytes.fromhex, batch.reserved)).items():
            batch.has_replies = True
            lost += [key.hex()] if reply["cost_usd"] is None else []
            batch.cache_tries += bool(reply["cached_tokens"] or reply["cache_write_tokens"])
            batch.cache_hits += (reply["cached_tokens"] or 0) > (reply["cache_write_tokens"] or 0)
        await self._end(batch, state, lost_usd=sum(batch.reserved[key] for key in [*lost, *cut]))
        undone = () if state.queue_full or state.too_large else unanswered
        return {key: failures.get(key) or TransientError("The batch gave no result for it.") for key in undone}

    async def _download(self, batch: Batch, state: BatchState, failures: Failures, cut: set[str]) -> None:
        """`cut` gets the keys whose reply the budget cut short."""
        stored: set[str] = set()
        try:
            async for key, result in self._service.collect(batch, state):
                if key not in batch.reserved or key in stored or self._has_reply(key):
                    continue
                if not isinstance(result, Reply):
                    failures[key] = result
                    continue
                if key in batch.lowered and result.finish_reason == "length":
                    cut.add(key)
                    continue
                dropped = ",".join(batch.dropped_settings) or None
                reply = replace(result, key=key, route=Route.BATCH.value, dropped_settings=dropped)
                self._on_reply(
                    self._ledger.store(reply, self._backend, [state.ended_at or time.time()]), batch.is_warmup
                )
                self._ledger.move(reserved_usd=-batch.reserved[key])
                stored.add(key)
                if len(stored) % _SYNC_EVERY == 0:
                    await self._journal.synced()
        finally:
            await self._journal.synced()

    async def _end(
        self, batch: Batch, state: BatchState, *, lost_usd: float = 0, stage: Stage = Stage.COLLECTED
    ) -> None:
        self._ledger.move(reserved_usd=-still_reserved_usd(batch, self._journal), spent_usd=lost_usd)
        batch.reserved, batch.lost_usd, batch.ended_at = {}, batch.lost_usd + lost_usd, state.ended_at
        batch.queue_full, batch.queue_limit = state.queue_full, state.queue_limit
        batch.too_large = state.too_large
        if state.queue_full:
            batch.queued_tokens += self._store.other_shards_tokens(batch.model)
        await self._enter(batch, stage)

    async def _enter(self, batch: Batch, stage: Stage) -> None:
        batch.stage = stage
        await self._store.save(batch)

    def _has_reply(self, key: str) -> bool:
        return self._journal.has(Kind.REPLY, bytes.fromhex(key))


def _promises_more(state: BatchState, answered: int) -> bool:
    """Whether the provider's account of an ended batch says that a request with no line should have one."""
    if state.coverage is Coverage.BILLED:
        return (state.succeeded or 0) > answered
    return state.coverage is Coverage.EVERY


def _enough_creates(state: RetryCallState) -> bool:
    """A provider that keeps answering 429 to a new batch has a full queue."""
    throttled = isinstance(state.outcome and state.outcome.exception(), ThrottledError)
    return state.attempt_number >= (_THROTTLED_CREATES if throttled else faults.ATTEMPTS)

"""One model's batch route: requests wait in the spool, go out in waves, and are released when their batch ends."""

import asyncio
import logging
import tempfile
from collections.abc import Mapping
from itertools import chain
from typing import BinaryIO

from ...errors import FanshotError, FatalError, RequestError, describe
from ...events import BatchesChecked, Listener
from ...request import Request
from ...store.disk import writing
from ..account import Account
from ..batch_store import Batch, Purpose, Stage, model_digest
from ..caching.strategy import CacheStrategy
from ..faults import TransientError
from ..prepared import PreparedRequest
from ..protocol import BatchService, HostedBackend
from ..replanning import Replanning
from ..routing import Routing
from .failures import TOO_LARGE, BatchFailures
from .history import BatchHistory
from .packing import Packer
from .results import Failures, OnReply
from .spool import Spool
from .stages import BatchStages
from .waves import Wave, WavePlanner

log = logging.getLogger(__name__)

_CROWDED_POLLS = 10
"""For how many polls nothing is sent after other shards have filled the provider's queue."""
_CANCEL_POLL_SECONDS = 5
"""The longest time between polls while batches are being cancelled."""
_ROUNDING_USD = 1e-12


class BatchQueue:
    """Holds one job's requests from when they are added until their batch has ended.

    The queue never hands out a reply. It stores the reply in the journal and releases the request, whose item is then
    replayed. An item that still finds no reply adds its request again.
    """

    def __init__(
        self,
        backend: HostedBackend,
        service: BatchService,
        account: Account,
        routing: Routing,
        *,
        cache: CacheStrategy,
        replanning: Replanning,
        emit: Listener,
        on_reply: OnReply,
    ) -> None:
        """Take over the model's batches that earlier plans and commands have left."""
        self._account = account
        self._routing = routing
        self._cache = cache
        self._replanning = replanning
        self._emit = emit
        self._poll_seconds = service.limits.poll_seconds

        model = model_digest(backend.identity)
        self._batches = account.batches.of_model(backend.identity)
        self._history = BatchHistory(self._batches)
        self._batches_by_job = account.queues.setdefault(model, {})
        """The batches of every job that shares the provider's queue with this one."""
        self._batches_by_job[self] = self._batches

        self._spool = Spool(account.folder.path)
        self._waves = WavePlanner(backend, service.limits, account, routing, self._history)
        self._packer = Packer(service, self._spool, self._history, model, account.batches.shard)
        self._stages = BatchStages(backend, service, account, on_reply)
        self._failures = BatchFailures(self._history, routing.route, backend.route)

        self._keys_by_batch = {batch.token: list(batch.reserved) for batch in self._open}
        self._sent_keys = set(chain.from_iterable(self._keys_by_batch.values()))
        self._done_by_batch: dict[str, int] = {}
        self._unstarted_items = 0
        """How many items the scheduler has yet to begin."""
        self._crowded_polls = 0
        self._has_released = False
        """Whether some request was released since `advance` last returned."""
        self._has_announced_wait = False

    @property
    def has_unclosed(self) -> bool:
        """Whether some batch still needs to be collected, cleaned up or looked for."""
        return any(batch.stage is not Stage.CLOSED for batch in self._batches)

    @property
    def has_open(self) -> bool:
        return bool(self._open)

    @property
    def needs_new_plan(self) -> bool:
        if self._replanning.reason:
            return True
        return self._routing.needs_trial_batch and self._history.trial_ended

    @property
    def unsent(self) -> int:
        """How many requests wait in the spool."""
        return len(self._spool)

    def holds(self, key: str) -> bool:
        """Return whether the request with this key is in the spool or in an open batch."""
        return key in self._sent_keys or key in self._spool

    def add(self, request: Request, prepared: PreparedRequest) -> None:
        """Put a request in the spool, or raise the error with which it has already failed for good."""
        error = self._failures.final_errors.get(prepared.key)
        if error is not None:
            raise error
        self._spool.add(request, prepared)

    async def send_between_passes(self, unstarted_items: int) -> None:
        """Send what is ready, if the scheduler has more items to begin. After its last pass, `advance` sends."""
        self._unstarted_items = unstarted_items
        if unstarted_items:
            await self._send_wave()

    async def advance(self, *, wait: bool) -> bool:
        """Send and poll until some request is released, and return whether one was.

        It returns False if nothing is left, if the job needs a new plan, or if it would have to wait and may not.
        """
        while not self._has_released:
            await self._send_wave()
            if self._has_released or self.needs_new_plan:
                break
            if not self._open and not self._spool:
                break
            if not self._spool and not self._unstarted_items:
                await self._cache.release()
            if not wait:
                self._report_unsent()
                break

            if not self._has_announced_wait:
                self._has_announced_wait = True
                log.info("A batch can take a day. After Ctrl-C it keeps running, and a resume collects it.")
            await asyncio.sleep(self._poll_seconds)
            self._crowded_polls = max(0, self._crowded_polls - 1)
            await self._poll()

        has_released = self._has_released
        self._has_released = False
        return has_released

    async def catch_up(self) -> None:
        """Clean up and poll the batches that earlier commands have left."""
        for batch in self._batches:
            if batch.stage is Stage.COLLECTED:
                await self._stages.clean(batch)
        await self._poll()
        self._has_released = False

    async def wind_down(self, *, wait: bool, cancel: bool, forget: bool) -> None:
        """Collect the open batches, and send nothing new.

        Args:
            wait: Poll until every batch has ended.
            cancel: Ask the provider to stop them first.
            forget: Give up those that the provider does not have, or whose results it does not give.
        """
        cancelled = {batch.token for batch in self._open if batch.cancelled}
        if forget:
            await self._forget_missing()
        else:
            await self.catch_up()

        poll_seconds = self._poll_seconds
        if cancel:
            poll_seconds = min(poll_seconds, _CANCEL_POLL_SECONDS)

        while self._open:
            if cancel:
                await self._cancel_open(cancelled)
            await self._poll()
            if not wait or not self._open:
                break
            await asyncio.sleep(poll_seconds)

    async def wait_for_duplicates(self) -> None:
        """Poll until every duplicate batch has ended, so that its cost is known."""
        while any(batch.is_duplicate for batch in self._open):
            await asyncio.sleep(self._poll_seconds)
            await self._poll()

    def close(self) -> None:
        """Leave the provider's queue. Nobody polls this job's batches now, so no other job may wait for them."""
        self._batches_by_job.pop(self, None)

    @property
    def _open(self) -> list[Batch]:
        return [batch for batch in self._batches if batch.is_open]

    @property
    def _provider_queue(self) -> BatchHistory:
        return BatchHistory(list(chain.from_iterable(self._batches_by_job.values())))

    # Sending

    async def _send_wave(self) -> None:
        if not self._spool or self.needs_new_plan or self._crowded_polls:
            return

        wave = self._waves.next_wave(self._spool.groups(), self._provider_queue)
        cache_names = await self._cache.names_for_batch(chain.from_iterable(wave.parts.values()), self._spool.read)
        for purpose, requests in wave.parts.items():
            while requests and not self._has_released and not self.needs_new_plan:
                taken = await self._send_batch(wave, purpose, cache_names)
                if taken == 0:
                    return
                del requests[:taken]

    async def _send_batch(self, wave: Wave, purpose: Purpose, cache_names: Mapping[str, str]) -> int:
        """Send one batch from the front of a part of the wave, and return how many requests have left the spool."""
        requests = wave.parts[purpose]
        folder = self._account.folder.path
        with writing(folder), tempfile.TemporaryFile(dir=folder) as lines:
            batch = self._packer.pack(
                requests,
                lines,
                purpose=purpose,
                worst_usd=wave.worst_usd,
                cache_names=cache_names,
                queued_tokens=self._provider_queue.open_tokens,
            )
            if sum(batch.reserved.values()) > self._account.ledger.room_usd + _ROUNDING_USD:
                return 0  # Another model has taken the room since the wave was chosen.

            if batch.requests == 0:
                self._spool.remove(requests[:1])
                self._failures.final_errors[requests[0].key] = RequestError(TOO_LARGE)
                self._has_released = True
                return 1

            self._spool.remove(requests[: batch.requests])
            await self._submit(batch, lines)
            return batch.requests

    async def _submit(self, batch: Batch, lines: BinaryIO) -> None:
        self._batches.append(batch)
        self._keys_by_batch[batch.token] = list(batch.reserved)
        self._sent_keys.update(batch.reserved)

        refusal = await self._stages.submit(batch, lines)
        if not batch.is_open:
            self._release(batch, {}, refusal)
        self._emit_state()

    # Polling and releasing

    async def _poll(self) -> None:
        for batch in self._batches:
            if batch.stage is Stage.ABANDONED:
                await self._stages.look_for_duplicate(batch)
        for batch in self._open:
            await self._poll_batch(batch)
        self._emit_state()

    async def _poll_batch(self, batch: Batch) -> None:
        try:
            state, failures = await self._stages.poll(batch)
        except TransientError as error:
            log.warning("Batch %s could not be checked, and keeps running. %s", batch.name, describe(error))
            return
        except RequestError as error:
            raise FatalError(f"Batch {batch.name} could not be looked for. {describe(error)}") from error

        self._done_by_batch[batch.token] = state.done
        if batch.stage is Stage.COLLECTED:
            await self._stages.clean(batch)
        if not batch.is_open and not batch.is_duplicate:
            self._release(batch, failures, state.failure)

    def _release(self, batch: Batch, failures: Failures, refusal: FanshotError | None) -> None:
        """Let the items of a batch that has ended be replayed. `refusal` says why it was not accepted as a whole."""
        keys = self._keys_by_batch.pop(batch.token)
        self._sent_keys.difference_update(keys)
        self._has_released = True

        if batch.queue_full and self._account.batches.other_shards_tokens(batch.model):
            self._crowded_polls = _CROWDED_POLLS
            return
        for error in failures.values():
            self._cache.batch_line_failed(error)
        self._failures.record(batch, keys, failures, refusal)

    async def _forget_missing(self) -> None:
        """Look once more for each open batch, and give up those that are missing or incomplete."""
        for batch in self._open:
            batch.missing_since = None
        await self.catch_up()

        for batch in self._open:
            if batch.remote_id is None or batch.missing_since or batch.incomplete_since:
                await self._stages.give_up(batch)
                if not batch.is_duplicate:
                    self._release(batch, {}, None)

    async def _cancel_open(self, cancelled: set[str]) -> None:
        """Cancel the open batches whose tokens are not in `cancelled`, and add those that need no second try."""
        for batch in self._open:
            if batch.remote_id is None or batch.token in cancelled:
                continue
            if await self._stages.cancel(batch):
                cancelled.add(batch.token)

    # Reporting

    def _emit_state(self) -> None:
        batches = self._open
        requests = sum(batch.requests for batch in batches)
        done = sum(self._done_by_batch.get(batch.token, 0) for batch in batches)
        self._emit(BatchesChecked(len(batches), requests, done, self.unsent + self._unstarted_items))

    def _report_unsent(self) -> None:
        """Tell a user who does not wait which requests are left, and when to resume."""
        if self._spool:
            count = self.unsent + self._unstarted_items
            log.info("Not sent yet: %s of the requests, which wait for %s.", f"{count:,}", self._describe_wait())

    def _describe_wait(self) -> str:
        purposes = {batch.purpose for batch in self._open}
        caching = self._routing.caching
        if caching is not None:
            advice = f"resume within {caching.lifetime_seconds / 60:.0f} minutes of its end, while it is warm"
            if Purpose.TRIAL in purposes:
                return f"the trial of the cache; {advice}"
            if Purpose.WARMUP in purposes:
                return f"the warm-up; {advice}"
        if Purpose.FIRST in purposes:
            return "a first request to be accepted; resume to send them"
        return "room in the provider's queue or in the budget; resume to send them"

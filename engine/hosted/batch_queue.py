"""One model's batch route: requests wait in the spool, go out in waves, and are released when their batch ends."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable
from typing import BinaryIO

from ..errors import FanshotError, FatalError, RequestError, UsageError, describe
from ..events import BatchesChecked, Listener
from ..request import Reply, Request
from ..store.disk import writing
from . import faults
from .account import Account
from .batch_job import BatchJobs, Failures
from .batch_store import Batch, Purpose, Stage
from .caches import ExplicitCaches
from .faults import (
    MAX_CREDIT_REFUSALS,
    BatchRefusedError,
    CacheGoneError,
    CreditError,
    RouteRefusedError,
    TransientError,
    as_row_error,
    retrying,
)
from .findings import Findings
from .first_calls import MOST_REJECTIONS, rejected_again_and_again, rejection_in
from .packing import Packer, Wave
from .pricing import Route
from .prompts import Outgoing
from .provider import BatchService, HostedBackend
from .routing import BatchHistory, Routing
from .spool import Spool

log = logging.getLogger(__name__)

_TOO_LARGE = "The request is larger than a whole batch may be."
_CROWDED_POLLS = 10
"""How long to hold back when other shards have filled the provider's queue."""


class BatchQueue:
    def __init__(
        self,
        backend: HostedBackend,
        service: BatchService,
        account: Account,
        routing: Routing,
        caches: ExplicitCaches,
        findings: Findings,
        emit: Listener,
        on_reply: Callable[[Reply, bool], None],
    ) -> None:
        self._service, self._routing, self._account, self._emit = service, routing, account, emit
        self._caches, self._findings = caches, findings
        self._asked_route = backend.route
        self._jobs = BatchJobs(backend, service, account, on_reply)
        self._batches = account.batches.of_model(backend.identity)
        self._spool = Spool(account.folder.path)
        self._packer = Packer(backend, service, account, routing, self._spool, self._batches)
        self._sent = {batch.token: list(batch.reserved) for batch in self._open}
        self._held = set[str]().union(*self._sent.values())
        self._done: dict[str, int] = {}
        self._attempts: Counter[str] = Counter()
        self._failed: dict[str, RequestError] = {}
        self._rejections: Counter[str] = Counter()
        self._released = self._has_waited = False
        self._queued_items = 0
        """Items that the scheduler has yet to begin."""
        self._crowded_polls = 0
        self._failed_creates = 0
        """Batches in a row that never ran, and that a smaller one would not have helped."""
        self._refused_from_the_start = 0
        """Batches since the last reply that were refused for their first requests."""

    @property
    def unsettled(self) -> bool:
        return any(batch.stage is not Stage.CLOSED for batch in self._batches)

    @property
    def has_open(self) -> bool:
        return bool(self._open)

    @property
    def needs_new_plan(self) -> bool:
        return bool(self._findings.news) or (self._routing.on_trial and BatchHistory(self._batches).trial_ended)

    @property
    def unsent(self) -> int:
        return len(self._spool)

    def holds(self, key: str) -> bool:
        return key in self._held or key in self._spool

    def add(self, request: Request, outgoing: Outgoing) -> None:
        """Spool a request, or raise the error with which it has already failed for good."""
        if outgoing.key in self._failed:
            raise self._failed[outgoing.key]
        self._spool.add(request, outgoing)

    async def dispatch(self, queued: int) -> None:
        """Between passes, send what is ready. After the last pass, `advance` sends."""
        self._queued_items = queued
        if queued:
            await self._submit()

    async def advance(self, *, wait: bool) -> bool:
        """Send and poll until some request is let go. False if that needs a wait that is not allowed."""
        while not self._released:
            await self._submit()
            if self._released or self.needs_new_plan or not (self._open or self._spool):
                break
            if not (self._spool or self._queued_items):
                await self._caches.delete_all()
            if not wait:
                self._report_leaving()
                break
            if not self._has_waited:
                self._has_waited = True
                log.info("A batch can take a day. After Ctrl-C it keeps running, and a resume collects it.")
            await asyncio.sleep(self._service.limits.poll_seconds)
            self._crowded_polls = max(0, self._crowded_polls - 1)
            await self.poll()
        released, self._released = self._released, False
        return released

    async def poll(self) -> None:
        for batch in self._batches:
            if batch.stage is Stage.ABANDONED:
                await self._jobs.look_for_duplicate(batch)
        for batch in self._open:
            try:
                state, failures = await self._jobs.poll(batch)
            except TransientError as error:
                log.warning("Batch %s could not be checked, and keeps running. %s", batch.name, describe(error))
                continue
            except RequestError as error:
                raise FatalError(f"Batch {batch.name} could not be looked for. {describe(error)}") from error
            self._done[batch.token] = state.done
            if not batch.is_open:
                if batch.stage is Stage.COLLECTED:
                    await self._jobs.clean(batch)
                if not batch.is_duplicate:
                    self._release(batch, failures, state.failure)
        self._emit_state()

    async def settle(self) -> None:
        """Catch up with what earlier commands left."""
        for batch in self._batches:
            if batch.stage is Stage.COLLECTED:
                await self._jobs.clean(batch)
        await self.poll()
        self._released = False

    async def wind_down(self, *, wait: bool, cancel: bool, forget: bool) -> None:
        cancelled = {batch.token for batch in self._open if batch.cancelled}
        for batch in self._open if forget else ():
            batch.missing_since = None  # Each gets one more look.
        await self.settle()
        for batch in self._open if forget else ():
            if batch.remote_id is None or batch.missing_since or batch.incomplete_since:
                await self._jobs.give_up(batch)
                if not batch.is_duplicate:
                    self._release(batch, {}, None)
        while self._open:
            for batch in self._open:
                if cancel and batch.remote_id and batch.token not in cancelled and await self._jobs.cancel(batch):
                    cancelled.add(batch.token)
            await self.poll()
            if not (wait and self._open):
                break
            await asyncio.sleep(min(5 if cancel else math.inf, self._service.limits.poll_seconds))

    async def wait_for_duplicates(self) -> None:
        while any(batch.is_duplicate for batch in self._open):
            await asyncio.sleep(self._service.limits.poll_seconds)
            await self.poll()

    def close(self) -> None:
        self._packer.close()
        self._spool.close()

    @property
    def _open(self) -> list[Batch]:
        return [batch for batch in self._batches if batch.is_open]

    def _release(self, batch: Batch, failures: Failures, refusal: FanshotError | None) -> None:
        """Let an ended batch's items be replayed. Those that still lack a reply ask again.

        `refusal` says why the provider did not take the batch as a whole.
        """
        keys = self._sent.pop(batch.token)
        self._held.difference_update(keys)
        self._released = True
        if isinstance(refusal, BatchRefusedError) and refusal.bad_lines and self._asked_route is Route.BATCH:
            self._drop_bad_lines(keys, refusal)
            return
        if batch.has_replies:
            self._refused_from_the_start = 0
        if batch.too_large and batch.requests > 1:
            return
        if batch.too_large and self._asked_route is Route.BATCH:
            self._failed[keys[0]] = RequestError(_TOO_LARGE)
        elif batch.too_large:
            refusal = FatalError(_TOO_LARGE)
        if batch.queue_full and self._account.batches.other_shards_tokens(batch.model):
            self._crowded_polls = _CROWDED_POLLS
            return
        never_ran = batch.requests == 1 if batch.queue_full else batch.remote_id is None
        if never_ran:
            self._failed_creates += 1
        elif not batch.queue_full:
            self._failed_creates = 0
        if self._failed_creates >= faults.ATTEMPTS:
            cause = "has no room for even one request" if batch.queue_full else "keeps failing to create a batch"
            refusal = refusal or FatalError(f"The provider {cause}; try later, or use --route live.")
        fatal = None
        credit_refusals = sum(isinstance(error, CreditError) for error in failures.values())
        has_credit = batch.has_replies and credit_refusals < MAX_CREDIT_REFUSALS
        for key, error in failures.items():
            self._attempts[key] += 1
            if (isinstance(error, UsageError) and batch.has_replies) or (isinstance(error, CreditError) and has_credit):
                self._failed[key] = as_row_error(error)
            elif not isinstance(error, RequestError):
                fatal = fatal or error
            elif not isinstance(error, TransientError) or self._attempts[key] >= faults.ATTEMPTS:
                self._failed[key] = error
            if isinstance(error, CacheGoneError):
                self._findings.no_explicit_cache("An explicit cache expired before its batch had run.")
        if refusal is None and fatal is None:
            refusal = self._repeated_rejection(failures)
        if refusal:
            self._leave_route(refusal)
        if fatal:
            raise fatal

    def _drop_bad_lines(self, keys: list[str], refusal: BatchRefusedError) -> None:
        """Fail the requests that the provider blames, so that the others can go again without them.

        A fault of every request is blamed on the first ones too. If that happens batch after batch, the run stops.
        """
        bad_lines = refusal.bad_lines
        if max(bad_lines) < len(bad_lines) < len(keys):
            self._refused_from_the_start += 1
        if self._refused_from_the_start >= MOST_REJECTIONS:
            raise rejected_again_and_again(refusal)
        for position, error in bad_lines.items():
            self._failed[keys[position]] = error

    def _leave_route(self, refusal: FanshotError) -> None:
        """Stop the run if the user asked for batches. Otherwise the requests take another route.

        The cause need not be understood: if it is one that hits every route, the first call by the next one shows it.
        """
        if self._asked_route is Route.BATCH:
            if isinstance(refusal, BatchRefusedError):
                advice = "The provider names no row. With --route live, a row that is at fault costs only itself."
                raise BatchRefusedError(f"{refusal} {advice}", {})
            raise refusal
        if self._routing.route is Route.BATCH:
            raise RouteRefusedError(f"The batch route cannot be used. {refusal}")
        log.warning("%s", refusal)

    def _repeated_rejection(self, failures: Failures) -> FanshotError | None:
        """The error to stop with, if batches bring nothing but one rejection."""
        has_hope = any(batch.has_replies or batch.is_open for batch in self._batches)
        for error in failures.values():
            if rejection := rejection_in(error):
                self._rejections[rejection] += 1
                if self._rejections[rejection] >= MOST_REJECTIONS and not has_hope:
                    return rejected_again_and_again(error)
        return None

    async def _submit(self) -> None:
        if not self._spool or self.needs_new_plan or self._crowded_polls:
            return
        wave = self._packer.next_wave()
        caches = await self._make_caches(wave)
        for purpose, requests in wave.parts.items():
            while requests and not (self._released or self.needs_new_plan):
                with writing(self._account.folder.path), self._spool.scratch_file() as lines:
                    batch = self._packer.pack(requests, purpose, wave, caches, lines)
                    if sum(batch.reserved.values()) > self._account.ledger.room_usd + 1e-12:  # Another model took it.
                        return
                    taken = requests[: batch.requests or 1]
                    self._spool.remove(taken)
                    del requests[: len(taken)]
                    if batch.requests:
                        await self._send(batch, lines)
                    else:
                        self._failed[taken[0].key] = RequestError(_TOO_LARGE)
                        self._released = True

    async def _make_caches(self, wave: Wave) -> dict[str, str]:
        """The name of each explicit cache that the wave needs, by its prefix."""
        names: dict[str, str] = {}
        users = {each.explicit.id: each for requests in wave.parts.values() for each in requests if each.explicit}
        for prefix, outgoing in users.items():
            try:
                name: str | None = await retrying()(self._caches.name_for, self._spool.read(outgoing), outgoing)
                names |= {prefix: name} if name else {}
            except RequestError as error:
                self._findings.no_explicit_cache(f"No explicit cache could be made. {error}")
        return names

    async def _send(self, batch: Batch, lines: BinaryIO) -> None:
        self._batches.append(batch)
        self._sent[batch.token] = list(batch.reserved)
        self._held.update(batch.reserved)
        refusal = await self._jobs.submit(batch, lines)
        if not batch.is_open:
            self._release(batch, {}, refusal)
        self._emit_state()

    def _emit_state(self) -> None:
        done = sum(self._done.get(batch.token, 0) for batch in self._open)
        requests = sum(batch.requests for batch in self._open)
        self._emit(BatchesChecked(len(self._open), requests, done, self.unsent + self._queued_items))

    def _report_leaving(self) -> None:
        caching, purposes = self._routing.caching, {batch.purpose for batch in self._open}
        if caching and purposes & {Purpose.WARMUP, Purpose.TRIAL}:
            what = "the trial of the cache" if Purpose.TRIAL in purposes else "the warm-up"
            reason = f"{what}; resume within {caching.lifetime_seconds / 60:.0f} minutes of its end, while it is warm"
        elif Purpose.FIRST in purposes:
            reason = "a first request to be accepted; resume to send them"
        else:
            reason = "room in the provider's queue or in the budget; resume to send them"
        if self._spool:
            log.info(
                "Not sent yet: %s of the requests, which wait for %s.", f"{self.unsent + self._queued_items:,}", reason
            )

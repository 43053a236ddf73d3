"""Turning what waits in the spool into batches."""

import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import BinaryIO

from ..replies import stored_reply
from .books import Books
from .history import TRIAL_REQUESTS, History
from .prompts import Order
from .provider import BatchService, Hosted
from .quote import Course
from .records import Batch, Purpose, model_digest
from .spool import Spool
from .terms import Route
from .waves import Warmth, fitting_groups, learned_queue_tokens, split_by_warmth, warmth_of, whole_groups


@dataclass(frozen=True)
class Wave:
    """All that may be sent now."""

    parts: dict[Purpose, list[Order]]
    worst_usd: Callable[[Order], float]


class Packer:
    def __init__(
        self,
        backend: Hosted,
        service: BatchService,
        books: Books,
        course: Course,
        spool: Spool,
        batches: Sequence[Batch],
    ) -> None:
        """`batches` are the model's own, and grow as they are sent."""
        self._backend, self._service, self._books = backend, service, books
        self._course, self._spool, self._batches = course, spool, batches
        self._queue = books.queues.setdefault(model_digest(backend.identity), {})
        self._queue[self] = batches

    def close(self) -> None:
        """Nobody polls its batches now, so nobody must wait for them."""
        self._queue.pop(self, None)

    def next_wave(self) -> Wave:
        marked_in: defaultdict[str, list[Batch]] = defaultdict(list)
        for batch in self._batches:
            for prefix in batch.samples:
                marked_in[prefix].append(batch)
        worst_usd, groups, ledger = self._worst_case(marked_in), self._spool.groups(), self._books.ledger
        cap = min(self._service.limits.queue_tokens or math.inf, learned_queue_tokens(self._in_queue, time.time()))
        idle = not any(batch.is_open for batch in self._in_queue)
        orders = fitting_groups(
            groups, worst_usd, room_usd=ledger.room_usd, room_tokens=cap - self._queued_tokens, idle=idle
        )
        if idle and not orders and not ledger.room_may_grow:
            first = groups[0][0]
            was_cut = any(first.key in batch.cramped for batch in self._batches if batch.lost_usd)
            orders = [first if was_cut else first.within(ledger.room_usd, worst_usd)]
            if worst_usd(orders[0]) > ledger.room_usd:
                raise ledger.shortfall(worst_usd(orders[0]))
        warmups, ready = split_by_warmth(orders, self._warmth(marked_in))
        trial: list[Order] = []
        if self._course.on_trial:
            ready, marked = [order for order in ready if not order.marks], [order for order in ready if order.marks]
            if History(self._batches).trial is None:  # From every group, which also keeps them warm.
                trial = marked[:: max(1, len(marked) // max(TRIAL_REQUESTS, len(groups)))]
        return Wave({Purpose.WARMUP: warmups, Purpose.TRIAL: trial, Purpose.BULK: ready}, worst_usd)

    def pack(self, orders: Sequence[Order], purpose: Purpose, wave: Wave, lines: BinaryIO) -> Batch:
        """Write one batch from the front of these orders. It is empty if the first alone is too large."""
        limits, token, ends, dropped = self._service.limits, secrets.token_hex(8), [0], set[str]()
        for order in orders[: limits.requests]:
            line, left_out = self._service.line(order.call(self._spool.read(order), Route.BATCH), token)
            if ends[-1] + len(line) > limits.bytes:
                break
            ends.append(ends[-1] + lines.write(line))
            dropped.update(left_out)
        taken = orders[: whole_groups(orders, len(ends) - 1)]
        lines.truncate(ends[len(taken)])
        tokens = sum(order.prompt.tokens for order in taken)
        return Batch(
            token=token,
            model=model_digest(self._backend.identity),
            purpose=purpose,
            shard=self._books.batches.shard,
            begun_at=time.time(),
            reserved={order.key: wave.worst_usd(order) for order in taken},
            requests=len(taken),
            tokens=tokens,
            queued_tokens=self._queued_tokens + tokens,
            samples={mark.id: order.key for order in taken for mark in order.marks},
            dropped_settings=sorted(dropped),
            cramped=[order.key for order in taken if order.cramped],
        )

    @property
    def _in_queue(self) -> list[Batch]:
        return [batch for batches in self._queue.values() for batch in batches]

    @property
    def _queued_tokens(self) -> int:
        return sum(batch.tokens for batch in self._in_queue if batch.is_open)

    def _worst_case(self, marked_in: dict[str, list[Batch]]) -> Callable[[Order], float]:
        @cache
        def counted_tokens(prefix: str) -> float:
            replies = (stored_reply(self._books.journal, batch.samples[prefix]) for batch in marked_in[prefix])
            return min((reply.prompt_tokens or math.inf for reply in replies if reply), default=math.inf)

        return lambda order: order.worst_usd(self._backend, Route.BATCH, counted_tokens)

    def _warmth(self, marked_in: dict[str, list[Batch]]) -> Callable[[str], Warmth]:
        caching = self._course.caching

        @cache
        def warmth(prefix: str) -> Warmth:
            if not (caching and caching.warmups):
                return Warmth.WARM
            return warmth_of(
                marked_in[prefix],
                lambda batch: stored_reply(self._books.journal, batch.samples[prefix]) is not None,
                warm_since=time.time() - 0.9 * caching.lifetime_seconds,
            )

        return warmth

"""Which waiting requests go in the next batches, given the budget, the provider's queue and its cache."""

import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from itertools import takewhile
from typing import BinaryIO

from ..store.records import stored_reply
from .account import Account
from .batch_store import Batch, Purpose, model_digest
from .pricing import Route
from .prompts import Outgoing
from .provider import BatchService, HostedBackend
from .routing import TRIAL_REQUESTS, BatchHistory, Routing
from .spool import Spool, group_of

_MEMORY_SECONDS = 2 * 86_400
"""An account's limits change, so what a full queue taught is forgotten after this long."""


class Warmth(Enum):
    COLD = auto()
    WARMING = auto()
    WARM = auto()
    HOPELESS = auto()
    """The prefix keeps expiring before it is used. A breakpoint would only pay for writes."""


@dataclass(frozen=True)
class Wave:
    """All that may be sent now."""

    parts: dict[Purpose, list[Outgoing]]
    worst_usd: Callable[[Outgoing], float]


class Packer:
    def __init__(
        self,
        backend: HostedBackend,
        service: BatchService,
        account: Account,
        routing: Routing,
        spool: Spool,
        batches: Sequence[Batch],
    ) -> None:
        """`batches` are the model's own, and grow as they are sent."""
        self._backend, self._service, self._account = backend, service, account
        self._routing, self._spool, self._batches = routing, spool, batches
        self._queue = account.queues.setdefault(model_digest(backend.identity), {})
        self._queue[self] = batches

    def close(self) -> None:
        """Nobody polls its batches now, so nobody must wait for them."""
        self._queue.pop(self, None)

    def next_wave(self) -> Wave:
        cached_in: defaultdict[str, list[Batch]] = defaultdict(list)
        for batch in self._batches:
            for prefix in batch.samples:
                cached_in[prefix].append(batch)
        worst_usd, groups, ledger = self._worst_case(cached_in), self._spool.groups(), self._account.ledger
        cap = min(self._service.limits.queue_tokens or math.inf, learned_queue_tokens(self._in_queue, time.time()))
        idle = not any(batch.is_open for batch in self._in_queue)
        requests = fitting_groups(
            groups, worst_usd, room_usd=ledger.room_usd, room_tokens=cap - self._queued_tokens, idle=idle
        )
        if idle and not requests and not ledger.room_may_grow:
            first = groups[0][0]
            was_cut = any(first.key in batch.lowered for batch in self._batches if batch.lost_usd)
            requests = [first if was_cut else first.within(ledger.room_usd, worst_usd)]
            if worst_usd(requests[0]) > ledger.room_usd:
                raise ledger.shortfall(worst_usd(requests[0]))
        requests.sort(key=lambda outgoing: outgoing.batch_kind)
        if self._routing.first_calls is Route.BATCH:
            first_calls, requests = split_by_shape(requests, BatchHistory(self._batches))
            if first_calls:
                return Wave({Purpose.FIRST: first_calls}, worst_usd)
        warmups, ready = split_by_warmth(requests, self._warmth(cached_in))
        trial: list[Outgoing] = []
        if self._routing.on_trial:
            ready, cached = (
                [outgoing for outgoing in ready if not outgoing.breakpoints],
                [outgoing for outgoing in ready if outgoing.breakpoints],
            )
            if BatchHistory(self._batches).trial is None:  # From every group, which also keeps them warm.
                trial = cached[:: max(1, len(cached) // max(TRIAL_REQUESTS, len(groups)))]
        return Wave({Purpose.WARMUP: warmups, Purpose.TRIAL: trial, Purpose.BULK: ready}, worst_usd)

    def pack(
        self, requests: Sequence[Outgoing], purpose: Purpose, wave: Wave, caches: Mapping[str, str], lines: BinaryIO
    ) -> Batch:
        """Write one batch from the front of these requests. It is empty if the first alone is too large.

        `caches` has the name of each prefix's explicit cache.
        """
        limits, token, ends, dropped = self._service.limits, secrets.token_hex(8), [0], set[str]()
        first = requests[0]
        most_requests = min(limits.requests, learned_batch_requests(self._batches, time.time()))
        for outgoing in takewhile(lambda each: each.batch_kind == first.batch_kind, requests[: int(most_requests)]):
            cache_name = caches.get(outgoing.explicit.id) if outgoing.explicit else None
            call = outgoing.call(self._spool.read(outgoing), Route.BATCH, cache_name)
            line, left_out = self._service.line(call, token)
            if ends[-1] + len(line) > limits.bytes:
                break
            ends.append(ends[-1] + lines.write(line))
            dropped.update(left_out)
        taken = requests[: whole_groups(requests, len(ends) - 1)]
        lines.truncate(ends[len(taken)])
        tokens = sum(outgoing.prompt.tokens for outgoing in taken)
        return Batch(
            token=token,
            model=model_digest(self._backend.identity),
            purpose=purpose,
            shard=self._account.batches.shard,
            begun_at=time.time(),
            reserved={outgoing.key: wave.worst_usd(outgoing) for outgoing in taken},
            requests=len(taken),
            tokens=tokens,
            queued_tokens=self._queued_tokens + tokens,
            samples={prefix.id: outgoing.key for outgoing in taken for prefix in outgoing.breakpoints},
            endpoint=first.endpoint,
            shapes=sorted({outgoing.shape for outgoing in taken}),
            caches=sorted({outgoing.explicit.id for outgoing in taken if outgoing.explicit}),
            dropped_settings=sorted(dropped),
            lowered=[outgoing.key for outgoing in taken if outgoing.lowered],
        )

    @property
    def _in_queue(self) -> list[Batch]:
        return [batch for batches in self._queue.values() for batch in batches]

    @property
    def _queued_tokens(self) -> int:
        return sum(batch.tokens for batch in self._in_queue if batch.is_open)

    def _worst_case(self, cached_in: dict[str, list[Batch]]) -> Callable[[Outgoing], float]:
        @cache
        def counted_tokens(prefix: str) -> float:
            replies = (stored_reply(self._account.journal, batch.samples[prefix]) for batch in cached_in[prefix])
            return min((reply.prompt_tokens or math.inf for reply in replies if reply), default=math.inf)

        return lambda outgoing: outgoing.worst_usd(self._backend, Route.BATCH, counted_tokens)

    def _warmth(self, cached_in: dict[str, list[Batch]]) -> Callable[[str], Warmth]:
        caching = self._routing.caching

        @cache
        def warmth(prefix: str) -> Warmth:
            if not (caching and caching.warmups):
                return Warmth.WARM
            return warmth_of(
                cached_in[prefix],
                lambda batch: stored_reply(self._account.journal, batch.samples[prefix]) is not None,
                warm_since=time.time() - 0.9 * caching.lifetime_seconds,
            )

        return warmth


def fitting_groups(
    groups: Iterable[Sequence[Outgoing]],
    worst_usd: Callable[[Outgoing], float],
    *,
    room_usd: float,
    room_tokens: float,
    idle: bool,
) -> list[Outgoing]:
    """The leading groups that fit the budget and the queue. One is divided only if waiting would make no room."""
    wave: list[Outgoing] = []
    for group in groups:
        fitting: list[Outgoing] = []
        for outgoing in group:
            room_usd -= worst_usd(outgoing)
            room_tokens -= outgoing.prompt.tokens
            # A cap that was only guessed does not keep a lone request from trying.
            if room_usd < 0 or (room_tokens < 0 and (wave or fitting or not idle)):
                return wave or (fitting if idle else [])
            fitting.append(outgoing)
        wave += fitting
    return wave


def split_by_shape(wave: Sequence[Outgoing], history: BatchHistory) -> tuple[list[Outgoing], list[Outgoing]]:
    """One request for each shape that is yet to be tried, and those of accepted shapes. The others wait."""
    accepted = history.accepted_shapes
    tried = accepted | {shape for batch in history.batches if batch.is_open for shape in batch.shapes}
    first = {outgoing.shape: outgoing for outgoing in reversed(wave) if outgoing.shape not in tried}
    return list(first.values()), [outgoing for outgoing in wave if outgoing.shape in accepted]


def split_by_warmth(wave: Iterable[Outgoing], warmth: Callable[[str], Warmth]) -> tuple[list[Outgoing], list[Outgoing]]:
    """One warm-up for each cold prefix, and the requests whose prefixes are warm. The others wait."""
    warmups, ready, led = [], [], set[str]()
    for outgoing in wave:
        if any(warmth(prefix.id) is Warmth.HOPELESS for prefix in outgoing.breakpoints):
            outgoing = replace(
                outgoing, breakpoints=tuple(m for m in outgoing.breakpoints if warmth(m.id) is not Warmth.HOPELESS)
            )
        unready = [prefix.id for prefix in outgoing.breakpoints if warmth(prefix.id) is not Warmth.WARM]
        if not unready:
            ready.append(outgoing)
        elif all(warmth(name) is Warmth.COLD and name not in led for name in unready):
            warmups.append(outgoing)
            led.update(unready)
    return warmups, ready


def warmth_of(batches: Sequence[Batch], answered: Callable[[Batch], bool], warm_since: float) -> Warmth:
    """A prefix's state, from the batches that had a breakpoint on it."""
    if any(batch.is_open and batch.is_warmup for batch in batches):
        return Warmth.WARMING
    if any(batch.is_open or ((batch.ended_at or 0) > warm_since and answered(batch)) for batch in batches):
        return Warmth.WARM
    tries = [batch for batch in batches if batch.is_warmup and batch.has_run]
    return Warmth.HOPELESS if len(tries) >= 4 or sum(map(answered, tries)) >= 2 else Warmth.COLD


def whole_groups(requests: Sequence[Outgoing], fitting: int) -> int:
    """How many of the leading requests to put in a batch that has room for `fitting`."""
    count = fitting
    while 0 < count < len(requests) and group_of(requests[count - 1]) == group_of(requests[fitting]):
        count -= 1
    return count or fitting


def learned_batch_requests(batches: Iterable[Batch], now: float) -> float:
    """The most requests to put in a batch: half as many as in the smallest that was rejected for its size."""
    cap = math.inf
    for batch in batches:
        if not batch.too_large or now - batch.begun_at > _MEMORY_SECONDS:
            continue
        cap = min(cap, math.ceil(batch.requests / 2))
        if batch.requests == 1:  # This one request explains the rejections before it.
            cap = math.inf
    return cap


def learned_queue_tokens(batches: Iterable[Batch], now: float) -> float:
    """The provider's cap on queued tokens, as our counts see it. It grows back as batches go through."""
    cap = ceiling = math.inf
    recent = [batch for batch in batches if batch.ended_at and now - batch.ended_at < _MEMORY_SECONDS]
    for batch in sorted(recent, key=lambda batch: batch.begun_at):
        if batch.queue_full:
            ceiling = 0.9 * (batch.queue_limit or math.inf)
            cap = min(cap, ceiling if ceiling < batch.queued_tokens else batch.queued_tokens / 2)
        elif not batch.is_warmup:
            cap = min(cap * 1.2, ceiling)
    return cap

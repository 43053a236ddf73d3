"""Chooses the next wave: the waiting requests that the budget, the provider's queue and its cache allow to go now."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, partial

from ...reply import Reply
from ...store.records import stored_reply
from ..account import Account
from ..batch_store import Batch, Purpose
from ..prepared import PreparedRequest
from ..pricing import Route
from ..protocol import BatchLimits, HostedBackend
from ..routing import Routing
from .history import TRIAL_REQUESTS, BatchHistory

_USABLE_LIFETIME_SHARE = 0.9
"""A prefix counts as warm for this share of the cache's lifetime."""
_MAX_WARMUP_BATCHES = 4
_MAX_ANSWERED_WARMUPS = 2

WorstCase = Callable[[PreparedRequest], float]
"""Returns the most that a request can cost in a batch, in USD."""


class Warmth(Enum):
    """Whether a prefix is in the provider's cache."""

    COLD = auto()
    WARMING = auto()
    WARM = auto()
    HOPELESS = auto()
    """The prefix keeps expiring before it is used, so a breakpoint would only pay for writing it."""


@dataclass(frozen=True)
class Wave:
    """All the requests that may be sent now. They go in as many batches as the provider's limits require."""

    parts: dict[Purpose, list[PreparedRequest]]
    worst_usd: WorstCase


class WavePlanner:
    """Chooses the waves of one job."""

    def __init__(
        self, backend: HostedBackend, limits: BatchLimits, account: Account, routing: Routing, history: BatchHistory
    ) -> None:
        """`history` has the job's own batches, and grows as more are sent."""
        self._backend = backend
        self._limits = limits
        self._account = account
        self._routing = routing
        self._history = history

    def next_wave(self, groups: Sequence[Sequence[PreparedRequest]], provider_queue: BatchHistory) -> Wave:
        """Choose what to send now.

        Args:
            groups: The waiting requests, by prefix group. There must be at least one.
            provider_queue: The batches of all the jobs that share the provider's queue with this one.

        Raises:
            BudgetError: Not even one request fits the budget, and no money will be given back.
        """
        batches_by_prefix: defaultdict[str, list[Batch]] = defaultdict(list)
        for batch in self._history.batches:
            for prefix_id in batch.samples:
                batches_by_prefix[prefix_id].append(batch)
        counted_tokens = cache(partial(self._counted_tokens, batches_by_prefix))
        warmth = cache(partial(self._warmth, batches_by_prefix))

        def worst_usd(prepared: PreparedRequest) -> float:
            return prepared.worst_usd(self._backend, Route.BATCH, counted_tokens)

        requests = self._fitting_requests(groups, worst_usd, provider_queue)
        requests.sort(key=lambda prepared: prepared.batch_kind)

        if self._routing.first_call_route is Route.BATCH:
            first_calls, requests = split_by_shape(requests, self._history)
            if first_calls:
                return Wave({Purpose.FIRST: first_calls}, worst_usd)

        warmups, ready = split_by_warmth(requests, warmth)
        trial: list[PreparedRequest] = []
        if self._routing.needs_trial_batch:
            if self._history.trial is None:
                trial = _trial_sample(ready, len(groups))
            ready = [prepared for prepared in ready if not prepared.breakpoints]
        return Wave({Purpose.WARMUP: warmups, Purpose.TRIAL: trial, Purpose.BULK: ready}, worst_usd)

    def _fitting_requests(
        self, groups: Sequence[Sequence[PreparedRequest]], worst_usd: WorstCase, provider_queue: BatchHistory
    ) -> list[PreparedRequest]:
        """Return the requests for which both the budget and the provider's queue have room."""
        ledger = self._account.ledger
        max_tokens = min(self._limits.queue_tokens or math.inf, provider_queue.max_queued_tokens(time.time()))
        room_tokens = max_tokens - provider_queue.open_tokens
        is_idle = not any(batch.is_open for batch in provider_queue.batches)

        requests = fitting_groups(groups, worst_usd, room_usd=ledger.room_usd, room_tokens=room_tokens, is_idle=is_idle)
        if requests or not is_idle or ledger.room_may_grow:
            return requests

        # Waiting would make no room, so the last resort is one request with a lower ceiling.
        prepared = groups[0][0]
        was_cut_short = any(prepared.key in batch.lowered for batch in self._history.batches if batch.lost_usd)
        if not was_cut_short:
            prepared = prepared.fitted_to(ledger.room_usd, worst_usd)
        if worst_usd(prepared) > ledger.room_usd:
            raise ledger.shortfall(worst_usd(prepared))
        return [prepared]

    def _counted_tokens(self, batches_by_prefix: Mapping[str, list[Batch]], prefix_id: str) -> float:
        """Return the provider's lowest count of a whole prompt with this prefix, or infinity if there is none."""
        tokens = math.inf
        for batch in batches_by_prefix[prefix_id]:
            reply = self._sample_reply(batch, prefix_id)
            if reply is not None and reply.prompt_tokens:
                tokens = min(tokens, reply.prompt_tokens)
        return tokens

    def _warmth(self, batches_by_prefix: Mapping[str, list[Batch]], prefix_id: str) -> Warmth:
        caching = self._routing.caching
        if caching is None or not caching.warmups:
            return Warmth.WARM
        return warmth_of(
            batches_by_prefix[prefix_id],
            was_answered=lambda batch: self._sample_reply(batch, prefix_id) is not None,
            warm_since=time.time() - _USABLE_LIFETIME_SHARE * caching.lifetime_seconds,
        )

    def _sample_reply(self, batch: Batch, prefix_id: str) -> Reply | None:
        return stored_reply(self._account.journal, batch.samples[prefix_id])


def fitting_groups(
    groups: Iterable[Sequence[PreparedRequest]],
    worst_usd: WorstCase,
    *,
    room_usd: float,
    room_tokens: float,
    is_idle: bool,
) -> list[PreparedRequest]:
    """Return the requests of the leading groups that fit both the budget and the provider's queue.

    A group is split only if it is the first one and `is_idle` says that no batch is open, since waiting would then
    make no room.
    """
    wave: list[PreparedRequest] = []
    for group in groups:
        fitting: list[PreparedRequest] = []
        for prepared in group:
            room_usd -= worst_usd(prepared)
            room_tokens -= prepared.prompt.tokens

            # The queue's limit may be only a guess, so it does not keep a single request from trying.
            is_only_request = is_idle and not wave and not fitting
            if room_usd >= 0 and (room_tokens >= 0 or is_only_request):
                fitting.append(prepared)
            elif is_idle and not wave:
                return fitting
            else:
                return wave
        wave += fitting
    return wave


def split_by_shape(
    requests: Sequence[PreparedRequest], history: BatchHistory
) -> tuple[list[PreparedRequest], list[PreparedRequest]]:
    """Return the first request of each untried shape, and all the requests of accepted shapes. The others wait."""
    accepted = history.accepted_shapes
    tried = accepted | history.open_shapes

    first_calls: dict[str, PreparedRequest] = {}
    for prepared in requests:
        if prepared.shape not in tried:
            first_calls.setdefault(prepared.shape, prepared)
    return list(first_calls.values()), [prepared for prepared in requests if prepared.shape in accepted]


def split_by_warmth(
    requests: Iterable[PreparedRequest], warmth: Callable[[str], Warmth]
) -> tuple[list[PreparedRequest], list[PreparedRequest]]:
    """Return one warm-up for each cold prefix, and all the requests whose prefixes are warm. The others wait."""
    warmups = []
    ready = []
    being_warmed: set[str] = set()
    for prepared in requests:
        useful = tuple(prefix for prefix in prepared.breakpoints if warmth(prefix.id) is not Warmth.HOPELESS)
        if len(useful) < len(prepared.breakpoints):
            prepared = replace(prepared, breakpoints=useful)

        not_warm = [prefix.id for prefix in useful if warmth(prefix.id) is not Warmth.WARM]
        if not not_warm:
            ready.append(prepared)
        elif being_warmed.isdisjoint(not_warm) and all(warmth(prefix_id) is Warmth.COLD for prefix_id in not_warm):
            warmups.append(prepared)
            being_warmed.update(not_warm)
    return warmups, ready


def warmth_of(batches: Sequence[Batch], was_answered: Callable[[Batch], bool], warm_since: float) -> Warmth:
    """Return a prefix's state.

    Args:
        batches: The batches that had a breakpoint on the prefix.
        was_answered: Returns whether a batch brought a reply to a request with the prefix.
        warm_since: A batch that ended before this time no longer keeps the prefix warm.
    """
    if any(batch.is_open and batch.is_warmup for batch in batches):
        return Warmth.WARMING

    for batch in batches:
        ended_recently = batch.ended_at is not None and batch.ended_at > warm_since
        if batch.is_open or (ended_recently and was_answered(batch)):
            return Warmth.WARM

    warmups = [batch for batch in batches if batch.is_warmup and batch.has_run]
    answered = [batch for batch in warmups if was_answered(batch)]
    if len(warmups) >= _MAX_WARMUP_BATCHES or len(answered) >= _MAX_ANSWERED_WARMUPS:
        return Warmth.HOPELESS
    return Warmth.COLD


def _trial_sample(ready: Sequence[PreparedRequest], group_count: int) -> list[PreparedRequest]:
    """Return the requests of the trial batch. They are spread over all the groups, which also keeps those warm."""
    cached = [prepared for prepared in ready if prepared.breakpoints]
    sample_size = max(TRIAL_REQUESTS, group_count)
    stride = max(1, len(cached) // sample_size)
    return cached[::stride]

"""Writes requests as the lines of one batch, and makes the batch's record."""

import secrets
import time
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from ...items.shards import Shard
from ..batch_store import Batch, Purpose
from ..prepared import PreparedRequest
from ..pricing import Route
from ..protocol import BatchService
from .history import BatchHistory
from .spool import Spool
from .waves import WorstCase


class Packer:
    """Packs the spooled requests of one job into batches that are within the provider's limits."""

    def __init__(
        self, service: BatchService, spool: Spool, history: BatchHistory, model: str, shard: Shard | None
    ) -> None:
        """`model` and `shard` go into each batch's record."""
        self._service = service
        self._spool = spool
        self._history = history
        self._model = model
        self._shard = shard

    def pack(
        self,
        requests: Sequence[PreparedRequest],
        lines: BinaryIO,
        *,
        purpose: Purpose,
        worst_usd: WorstCase,
        cache_names: Mapping[str, str],
        queued_tokens: int,
    ) -> Batch:
        """Write as many of the leading requests as one batch can hold.

        Args:
            requests: The candidates, in order.
            lines: An empty file, which gets the batch's lines.
            purpose: Why the batch is sent.
            worst_usd: Gives the amount to reserve for each request.
            cache_names: The provider's name for each `named_prefix`, by prefix id.
            queued_tokens: How many of our tokens are in the provider's queue already.

        Returns:
            The batch's record, which is not saved yet. It has no requests if even the first one is too large.
        """
        token = secrets.token_hex(8)
        line_ends, dropped_settings = self._write_lines(requests, token, cache_names, lines)
        taken = requests[: _without_split_group(requests, len(line_ends))]
        if taken:
            lines.truncate(line_ends[len(taken) - 1])

        samples = {}
        for prepared in taken:
            for prefix in prepared.breakpoints:
                samples[prefix.id] = prepared.key

        tokens = sum(prepared.prompt.tokens for prepared in taken)
        return Batch(
            token=token,
            model=self._model,
            purpose=purpose,
            shard=self._shard,
            begun_at=time.time(),
            reserved={prepared.key: worst_usd(prepared) for prepared in taken},
            requests=len(taken),
            tokens=tokens,
            queued_tokens=queued_tokens + tokens,
            samples=samples,
            endpoint=requests[0].endpoint,
            shapes=sorted({prepared.shape for prepared in taken}),
            caches=sorted({prepared.named_prefix.id for prepared in taken if prepared.named_prefix}),
            dropped_settings=sorted(dropped_settings),
            lowered=[prepared.key for prepared in taken if prepared.lowered],
        )

    def _write_lines(
        self, requests: Sequence[PreparedRequest], token: str, cache_names: Mapping[str, str], lines: BinaryIO
    ) -> tuple[list[int], set[str]]:
        """Write lines until the batch is full. Return the offset at which each ends, and the settings left out."""
        limits = self._service.limits
        max_requests = int(min(limits.requests, self._history.max_batch_requests(time.time())))
        batch_kind = requests[0].batch_kind

        size = 0
        line_ends = []
        dropped_settings: set[str] = set()
        for prepared in requests[:max_requests]:
            if prepared.batch_kind != batch_kind:
                break

            cache_name = None
            if prepared.named_prefix:
                cache_name = cache_names.get(prepared.named_prefix.id)
            call = prepared.call(self._spool.read(prepared), Route.BATCH, cache_name)
            line, dropped = self._service.line(call, token)
            if size + len(line) > limits.bytes:
                break

            size += lines.write(line)
            line_ends.append(size)
            dropped_settings.update(dropped)
        return line_ends, dropped_settings


def _without_split_group(requests: Sequence[PreparedRequest], capacity: int) -> int:
    """Return how many of the leading requests to put in a batch that has room for `capacity`.

    A prefix group that does not fit whole is left for the next batch, unless it is the only one.
    """
    if capacity >= len(requests):
        return capacity

    split_group = requests[capacity].prefix_group
    count = capacity
    while count > 0 and requests[count - 1].prefix_group == split_group:
        count -= 1
    return count or capacity

"""The run folder's records of batch jobs."""

import asyncio
import hashlib
from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ..errors import UsageError
from ..items.shards import Shard
from ..keys import digest
from ..store.disk import replacing
from ..store.journal import Journal, Kind


class Stage(StrEnum):
    PREPARING = "preparing"
    CREATING = "creating"
    """The provider may have it."""
    RUNNING = "running"
    COLLECTED = "collected"
    """All that it answered is stored. What it left at the provider is still to be deleted."""
    CLOSED = "closed"
    ABANDONED = "abandoned"
    """Its creation was never confirmed. It counts as spent, its requests go again, and it is still looked for."""


class Purpose(StrEnum):
    """Why a batch was sent. Every kind holds real requests."""

    FIRST = "first"
    WARMUP = "warmup"
    TRIAL = "trial"
    BULK = "bulk"


class Batch(BaseModel):
    token: str
    """Our own name for it, which goes with it to the provider."""
    model: str
    """See `model_digest`."""
    purpose: Purpose
    shard: Shard | None = None
    """The one that sent it, and alone among the shards looks after it."""
    stage: Stage = Stage.PREPARING
    begun_at: float
    reserved: dict[str, float]
    """The worst case in USD, by request key. Emptied once it is collected."""
    requests: int
    tokens: int
    queued_tokens: int
    """Ours at the provider, its own included, when it was sent."""
    samples: dict[str, str] = {}
    """The key of one request for each cached prefix in it."""
    endpoint: str | None = None
    """That of all its requests."""
    shapes: list[str] = []
    caches: list[str] = []
    """The prefixes whose explicit caches it names."""
    dropped_settings: list[str] = []
    lowered: list[str] = []
    """The keys whose ceiling the budget lowered."""
    receipt: str | None = None
    remote_id: str | None = None
    missing_since: float | None = None
    """When it was first looked for at the provider in vain."""
    incomplete_since: float | None = None
    """When it was first seen to have ended with some of its results still to come."""
    read_outputs: list[str] | None = None
    """The results that were read in full, and so may be deleted. None if some results were never read."""
    cancelled: bool = False
    is_duplicate: bool = False
    """The batch turned up after it was abandoned. It is cancelled, and read only to learn its cost."""
    ended_at: float | None = None
    queue_full: bool = False
    queue_limit: int | None = None
    too_large: bool = False
    """The provider rejected it for its size."""
    has_replies: bool = False
    cache_tries: int = 0
    """Replies that read the cache or paid to write it."""
    cache_hits: int = 0
    lost_usd: float = 0
    """The worst case of requests that may have been billed, but gave no reply with a cost."""

    @property
    def is_open(self) -> bool:
        return self.stage not in (Stage.COLLECTED, Stage.CLOSED, Stage.ABANDONED)

    @property
    def has_run(self) -> bool:
        """Whether the provider took it and had room for it."""
        return self.remote_id is not None and not (self.queue_full or self.too_large)

    @property
    def warmup(self) -> bool:
        return self.purpose is Purpose.WARMUP

    @property
    def name(self) -> str:
        return self.remote_id or self.token


def model_digest(identity: Mapping[str, Any]) -> str:
    return digest({"model": identity}).hex()


class BatchStore:
    """The journal has each batch's latest stage. Until it is closed, a file of its own also holds its first.

    So a journal that loses its tail forgets no batch: it falls back on an earlier stage, and the provider is asked.
    """

    def __init__(self, journal: Journal, folder: Path, shard: Shard | None = None) -> None:
        self._journal, self._folder, self.shard = journal, folder, shard
        stored = (Batch.model_validate_json(record["batch"]) for record in journal.latest(Kind.BATCH))
        self._batches = {batch.token: batch for batch in sorted(stored, key=lambda batch: batch.begun_at)}
        for path in sorted(folder.glob("*.json")):
            if path.stem not in self._batches and (batch := _read_copy(path)):
                self._batches[batch.token] = batch

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._batches.values())

    def of_model(self, identity: Mapping[str, Any]) -> list[Batch]:
        """The model's batches, less those that another shard is looking after."""
        model = model_digest(identity)
        return [b for b in self if b.model == model and (self.shard in (None, b.shard) or b.stage is Stage.CLOSED)]

    def others_tokens(self, model: str) -> int:
        """What other shards have in this model's queue right now. Only the copies show that."""
        copies = (_read_copy(path) for path in self._folder.glob("*.json")) if self.shard else ()
        return sum(batch.tokens for batch in copies if batch and batch.model == model and batch.shard != self.shard)

    def has_copy(self, batch: Batch) -> bool:
        """If an open one has none, it was collected and deleted at the provider, and the journal has lost that."""
        return (self._folder / f"{batch.token}.json").exists()

    async def save(self, batch: Batch) -> None:
        """Return once it is synced."""
        copy, content = self._folder / f"{batch.token}.json", batch.model_dump_json()
        if self._batches.setdefault(batch.token, batch).stage is Stage.PREPARING:
            await asyncio.to_thread(_write_copy, copy, content)
        await self._journal.put(Kind.BATCH, hashlib.sha256(batch.token.encode()).digest(), {"batch": content})
        if batch.stage in (Stage.CLOSED, Stage.ABANDONED):
            copy.unlink(missing_ok=True)


def _write_copy(path: Path, content: str) -> None:
    with replacing(path) as file:
        file.write(content.encode())


def _read_copy(path: Path) -> Batch | None:
    try:
        batch = Batch.model_validate_json(path.read_bytes())
    except FileNotFoundError:  # The folder's writer has just closed it.
        return None
    except (OSError, ValidationError):
        raise UsageError(
            f"{path} is damaged, and the journal has lost that batch too; "
            "cancel it at the provider if it is still running, then delete the file."
        ) from None
    return batch.model_copy(update={"stage": Stage.CREATING})

"""The run folder's records of the batches that were sent to providers."""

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
    """How far a batch has come. It passes through the first five stages in order."""

    PREPARING = "preparing"
    """Its input is being uploaded, which costs nothing."""
    CREATING = "creating"
    """The call that creates it may have been sent, so the provider may have it."""
    RUNNING = "running"
    COLLECTED = "collected"
    """All its replies are stored. Its files at the provider are still to be deleted."""
    CLOSED = "closed"
    ABANDONED = "abandoned"
    """Its creation was never confirmed. It counts as spent, its requests are sent again, and it is still looked for."""


class Purpose(StrEnum):
    """Why a batch was sent. Batches of every purpose hold real requests."""

    FIRST = "first"
    """To learn whether the provider accepts a new shape of request."""
    WARMUP = "warmup"
    """To write prefixes to the provider's cache."""
    TRIAL = "trial"
    """To measure the cache's hit rate."""
    BULK = "bulk"


class Batch(BaseModel):
    """The stored record of one batch."""

    token: str
    """Our own name for the batch. It is sent to the provider, so that the batch can be found again."""
    model: str
    """The `model_digest` of the model that the batch belongs to."""
    purpose: Purpose
    shard: Shard | None = None
    """The shard that sent the batch. No other shard polls it."""
    stage: Stage = Stage.PREPARING
    begun_at: float
    reserved: dict[str, float]
    """The worst case of each request in USD, by key and in line order. It is emptied when the batch ends."""
    requests: int
    tokens: int
    queued_tokens: int
    """How many of our tokens were in the provider's queue when the batch was sent, including its own."""
    samples: dict[str, str] = {}
    """For each prefix that has a breakpoint in the batch, the key of one request with that prefix."""
    endpoint: str | None = None
    """The endpoint of all its requests."""
    shapes: list[str] = []
    """The shapes of its requests, as `shape_of` gives them."""
    caches: list[str] = []
    """The ids of the prefixes whose explicit caches its requests name."""
    dropped_settings: list[str] = []
    lowered: list[str] = []
    """The keys of the requests whose output limit was lowered to fit the budget."""
    receipt: str | None = None
    """What `BatchService.prepare` returned, such as the id of the uploaded file."""
    remote_id: str | None = None
    """The provider's id for the batch, once that is known."""
    missing_since: float | None = None
    """When the batch was first looked for at the provider and not found."""
    incomplete_since: float | None = None
    """When the batch was first seen to have ended with some of its results still missing."""
    read_outputs: list[str] | None = None
    """The results that were read in full, and so may be deleted. It is None if some results were never read."""
    cancelled: bool = False
    is_duplicate: bool = False
    """The batch was found after it had been abandoned. It is cancelled, and read only to learn its cost."""
    ended_at: float | None = None
    queue_full: bool = False
    """The provider rejected the batch because the account's queue was full."""
    queue_limit: int | None = None
    """The size of that queue in tokens, if the provider stated it."""
    too_large: bool = False
    """The provider rejected the batch for its size."""
    has_replies: bool = False
    cache_tries: int = 0
    """How many of its replies read the cache or paid to write it."""
    cache_hits: int = 0
    lost_usd: float = 0
    """The worst case of the requests that may have been billed, but gave no reply with a cost."""

    @property
    def is_open(self) -> bool:
        """Whether replies may still come from it."""
        return self.stage not in (Stage.COLLECTED, Stage.CLOSED, Stage.ABANDONED)

    @property
    def has_run(self) -> bool:
        """Whether the provider accepted it and had room for it."""
        return self.remote_id is not None and not (self.queue_full or self.too_large)

    @property
    def is_warmup(self) -> bool:
        return self.purpose is Purpose.WARMUP

    @property
    def name(self) -> str:
        """What messages call it."""
        return self.remote_id or self.token


def model_digest(identity: Mapping[str, Any]) -> str:
    """Return the hash by which records name the model with this identity."""
    return digest({"model": identity}).hex()


class BatchStore:
    """Reads and writes the records of a folder's batches.

    The journal holds each batch's latest stage. Until the batch is closed, a separate file holds a copy of its first
    record. So a journal that loses its tail forgets no batch: an earlier stage is used, and the provider is asked.
    """

    def __init__(self, journal: Journal, folder: Path, shard: Shard | None = None) -> None:
        """Read the records. `folder` holds the copies, and `shard` is the one that this process runs."""
        self._journal = journal
        self._folder = folder
        self.shard = shard

        stored = [Batch.model_validate_json(record["batch"]) for record in journal.latest(Kind.BATCH)]
        stored.sort(key=lambda batch: batch.begun_at)
        self._batches = {batch.token: batch for batch in stored}

        for path in sorted(folder.glob("*.json")):
            if path.stem in self._batches:
                continue
            copy = _read_copy(path)
            if copy is not None:
                self._batches[copy.token] = copy

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._batches.values())

    def of_model(self, identity: Mapping[str, Any]) -> list[Batch]:
        """Return the model's batches, except those that another shard is still working on."""
        model = model_digest(identity)
        batches = []
        for batch in self:
            is_ours = self.shard is None or self.shard == batch.shard
            if batch.model == model and (is_ours or batch.stage is Stage.CLOSED):
                batches.append(batch)
        return batches

    def other_shards_tokens(self, model: str) -> int:
        """Return how many tokens other shards have in this model's queue right now. Only the copies show that."""
        if self.shard is None:
            return 0

        tokens = 0
        for path in self._folder.glob("*.json"):
            batch = _read_copy(path)
            if batch is not None and batch.model == model and batch.shard != self.shard:
                tokens += batch.tokens
        return tokens

    def has_copy(self, batch: Batch) -> bool:
        """Return whether the batch's separate file exists.

        An open batch without one was already collected and deleted at the provider, and the journal has lost that.
        """
        return self._copy_path(batch).exists()

    async def save(self, batch: Batch) -> None:
        """Record the batch as it is now, and return once the record is synced."""
        content = batch.model_dump_json()
        known = self._batches.setdefault(batch.token, batch)
        if known.stage is Stage.PREPARING:
            await asyncio.to_thread(_write_copy, self._copy_path(batch), content)

        key = hashlib.sha256(batch.token.encode()).digest()
        await self._journal.put(Kind.BATCH, key, {"batch": content})

        if batch.stage in (Stage.CLOSED, Stage.ABANDONED):
            self._copy_path(batch).unlink(missing_ok=True)

    async def set_stage(self, batch: Batch, stage: Stage) -> None:
        """Move the batch to a stage, and return once that is synced."""
        batch.stage = stage
        await self.save(batch)

    def _copy_path(self, batch: Batch) -> Path:
        return self._folder / f"{batch.token}.json"


def _write_copy(path: Path, content: str) -> None:
    with replacing(path) as file:
        file.write(content.encode())


def _read_copy(path: Path) -> Batch | None:
    """Return the batch in a copy. Its true stage is unknown, so it is taken as one that may have been created."""
    try:
        batch = Batch.model_validate_json(path.read_bytes())
    except FileNotFoundError:  # The process that writes the folder has just closed the batch.
        return None
    except (OSError, ValidationError):
        raise UsageError(
            f"{path} is damaged, and the journal has lost that batch too; "
            "cancel it at the provider if it is still running, then delete the file."
        ) from None
    return batch.model_copy(update={"stage": Stage.CREATING})

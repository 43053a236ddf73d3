"""The run folder's layout, and reading and writing the files in it other than the journal."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import date
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import UsageError
from ..items.shards import Shard
from ..items.table import ItemTable
from ..keys import digest
from ..streaming.tables import join_batches, open_parquet, parquet_batches
from .compaction import compact
from .disk import PARTIAL_SUFFIX, replacing
from .formats import FORMAT, migrations
from .items import read_items, write_items
from .journal import Journal
from .locks import Locks
from .manifest import OWN_STUDY, Manifest
from .segments import segment_files

_ENTRIES = (
    ".locks", "batches", "codes", "earlier", "exports", "items", "journal", "report", "results.parquet", "run.json",
    "times.jsonl",
)  # fmt: skip
"""The names in a run folder that are fanshot's own."""
SOURCES_NOTE = "fanshot.sources"
"""The entry in the metadata of results.parquet that holds the folder's fingerprint at the time of writing."""
REPLIES_NOTE = "fanshot.replies"
"""The entry that holds the number of replies which the journal had then."""


class RunFolder:
    """The paths of one run folder. Making this object reads and writes nothing."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.journal = self.path / "journal"
        self.batches = self.path / "batches"
        self.results = self.path / "results.parquet"
        self.earlier = self.path / "earlier"
        self.exports = self.path / "exports"
        """It holds an empty file for each export that `--output` has written, named by the export's hash."""
        self.annotations = self.path / "codes"
        """Files in which people have labelled the run's replies. A report may show them."""
        self._manifest = self.path / "run.json"
        self._items = self.path / "items"
        self.locks = Locks(self.path)

    @classmethod
    def owning(cls, path: Path) -> Path | None:
        """Return the run folder whose own files this path would be among, such as a path inside a journal."""
        path = path.resolve()
        for folder in map(cls, path.parents):
            if path.relative_to(folder.path).parts[0].lower() in _ENTRIES and folder.has_begun():
                return folder.path
        return None

    def has_begun(self) -> bool:
        """Return whether this is a run folder. One that has lost its run.json is still known by its journal."""
        return self._manifest.is_file() or bool(segment_files(self.journal))

    def first_day(self) -> date:
        """Return the day on which the run began: as recorded, or else that of the oldest segment."""
        manifest = self.read_manifest()
        if manifest and manifest.day:
            return manifest.day
        written = [segment.st_mtime for segment in segment_files(self.journal).values()]
        if written:
            return date.fromtimestamp(min(written))
        return date.today()

    def first_format(self) -> int:
        """Return the format in which the run began: as recorded, or else that of the oldest segment."""
        manifest = self.read_manifest()
        if manifest:
            return manifest.first_format
        return Journal(self.journal).oldest_format

    def earlier_results(self) -> list[Path]:
        """Return the copies of the tables that later commands would have replaced, oldest first."""
        return sorted(self.earlier.glob("results-*.parquet"))

    def read_manifest(self) -> Manifest | None:
        """Return run.json, or None if no run has begun here. Raise UsageError for a folder that holds other things."""
        try:
            return self._read_manifest()
        except OSError as error:
            raise UsageError(f"Cannot read {self.path} ({error.strerror}).") from error

    def _read_manifest(self) -> Manifest | None:
        is_empty = self._is_empty()  # This is asked first, because another shard may begin the run at any moment.
        if not self._manifest.exists():
            if not is_empty and not self.has_begun():
                raise UsageError(f"{self.path} is not a fanshot run and holds other things; name another folder.")
            return None
        try:
            content = json.loads(self._manifest.read_bytes())
            if content["format"] > FORMAT:
                raise UsageError(
                    f"{self.path} has format {content['format']}, from a newer fanshot; upgrade to open it."
                )
            if content["format"] < FORMAT:
                content = migrations().upgrade_manifest(content)
            return Manifest.model_validate(content)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(
                f"{self._manifest} is damaged or not fanshot's; if this is a run, "
                "delete that file and repeat the original command."
            ) from error

    def manifest_for(self, study: str) -> Manifest:
        """Return what is recorded here. Raise UsageError if the folder belongs to another study."""
        manifest = self.read_manifest() or Manifest()
        if manifest.study not in (None, study):
            raise UsageError(f"{self.path} belongs to {_owner(manifest.study)}; give {_owner(study)} another --out.")
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        with replacing(self._manifest) as file:
            file.write(json.dumps(manifest.model_dump(mode="json"), indent=2).encode() + b"\n")

    def write_items(self, items: ItemTable) -> str:
        """Store items under the hash of their bytes, and return the file's name."""
        return write_items(self._items, items)

    def read_items(self, name: str, ids: Iterable[str] | None = None) -> ItemTable:
        """Read a stored table of items. Given `ids`, read only as far as it takes to find them all."""
        return read_items(self._items / name, ids)

    def fingerprint(self, manifest: Manifest) -> str:
        """Return a hash of all that the results derive from. Items are named by content, and segments only grow.

        Take it before reading the journal, so that whatever is added meanwhile makes the outcome stale.
        """
        sizes = {path.name: stat.st_size for path, stat in segment_files(self.journal).items()}
        sources = {"format": manifest.format, "manifest": manifest.work, "journal": sizes}
        if manifest.format < FORMAT:
            sources = migrations().fingerprint_sources(sources)
        return digest(sources).hex()

    def results_are_current(self, manifest: Manifest) -> bool:
        """Return whether results.parquet shows all that the journal holds. After a kill, it does not."""
        return self.results_note(SOURCES_NOTE) == self.fingerprint(manifest)

    def results_note(self, name: str) -> str | None:
        """Return an entry of the metadata of results.parquet, or None if it cannot be read."""
        with suppress(OSError, pa.ArrowException, KeyError), self.results.open("rb") as file:
            return str((pq.read_metadata(file).metadata or {})[name.encode()].decode())
        return None

    def read_results(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Read results.parquet as users see it, or some `columns` for fanshot's use, in which `id` is the item's."""
        batches = self._read_results(columns)
        if columns and "id" in columns:
            return self.with_item_ids(batches)
        return batches

    def with_item_ids(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Put the items' ids, which are text, in place of an input's typed ids. Each such item has one row."""
        item_ids = None
        for batch in batches:
            if batch["id"].type == pa.string():
                yield batch
                continue
            if item_ids is None:
                tables = [self.read_items(job.items) for job in (self.read_manifest() or Manifest()).jobs]
                item_ids = chain.from_iterable(items.ids()[items.count_supporting() :].to_pylist() for items in tables)
            ids = pa.array([next(item_ids, None) for _ in range(len(batch))], pa.string())
            yield batch.set_column(batch.schema.get_field_index("id"), "id", ids)

    def _read_results(self, columns: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        with self.results.open("rb") as file:  # Given a path, pyarrow would take one with a colon for a URI.
            parquet = open_parquet(file)
            yield from join_batches(parquet_batches(parquet, columns))
            if not parquet.metadata.num_rows:
                yield pa.RecordBatch.from_pylist([], parquet.read(columns).schema)

    def result_columns(self) -> list[pa.Field]:
        """Return the columns of results.parquet."""
        try:
            with self.results.open("rb") as file:
                return list(pq.ParquetFile(file).schema_arrow)
        except (OSError, pa.ArrowException):
            raise UsageError(
                f"{self.results} is missing or damaged; run its program again, which keeps every reply."
            ) from None

    @asynccontextmanager
    async def lock(self, name: str = "turn") -> AsyncIterator[None]:
        """Wait for this process's turn to change the folder's shared files."""
        self.read_manifest()  # A folder that is not ours is left untouched.
        async with self.locks.lock(name):
            yield

    @asynccontextmanager
    async def opened(self, shard: Shard | None = None) -> AsyncIterator[Journal]:
        """Become the only writer of the folder, or of one shard of it, and give its journal."""
        async with AsyncExitStack() as held:
            async with self.lock():
                held.enter_context(self.locks.writer(shard))
                if not self._manifest.exists():
                    self.write_manifest(Manifest(first_format=self.first_format(), day=self.first_day()))
                journal = await asyncio.to_thread(Journal, self.journal)
                await self.compact(journal)
            try:
                yield journal
            finally:
                await journal.close()

    async def compact(self, journal: Journal) -> None:
        """Compact the journal if no other shard is alive. The caller holds `lock`, and has no segment open."""
        await journal.flush()
        if not self.locks.others_write():
            journal.catch_up()
            compact(journal)  # Not on a thread, which a signal would leave running without the lock.

    def in_use(self) -> bool:
        """Return whether another command is writing to the folder."""
        return self.locks.others_write()

    def _is_empty(self) -> bool:
        """Return whether the folder is absent, or holds only what a run makes before its run.json."""
        if not self.path.exists():
            return True
        before_manifest = {self.locks.path.name, f".{self._manifest.name}{PARTIAL_SUFFIX}"}
        return self.path.is_dir() and all(path.name in before_manifest for path in self.path.iterdir())


def _owner(study: str) -> str:
    if study.startswith(OWN_STUDY):
        return f"the study {study.removeprefix(OWN_STUDY)!r}"
    return f"`fanshot {study}`"

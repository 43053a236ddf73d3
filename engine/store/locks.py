"""The locks of a run folder, which has one writer or the shards of one split. A dead holder's locks are freed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import UsageError, describe
from ..items.shards import Shard
from .disk import make_folder

log = logging.getLogger(__name__)

_POLL_SECONDS, _QUIET_POLLS = 0.02, 500
_PATIENCE_SECONDS = 1
"""Long enough to outlast another process's look at a lock."""


class Locks:
    def __init__(self, run: Path) -> None:
        self._run, self.path = run, run / ".locks"
        self._locks: dict[str, FileLock] = {}
        self._own: Path | None = None

    @asynccontextmanager
    async def lock(self, name: str = "turn") -> AsyncIterator[None]:
        """The folder's re-entrant lock, held while a writer joins, or replaces a file that shards share."""
        lock = self._locks.setdefault(name, _lock(self.path / name))
        polls = 0
        while not self._acquire(lock, 0):
            if (polls := polls + 1) == _QUIET_POLLS:
                log.info("Waiting for another process that is at work in %s.", self._run)
            await asyncio.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def writer(self, shard: Shard | None) -> Iterator[None]:
        """Become the folder's writer, or one shard's. Enter it while holding `lock`."""
        own = self.path / (f"{shard.index}-of-{shard.count}.writer" if shard else "whole.writer")
        lock = _lock(own)
        for path in self._writers():
            sibling = shard and path != own and path.stem.endswith(f"-of-{shard.count}")
            if not sibling and _is_held(path, _PATIENCE_SECONDS):
                raise self._refusal(path)
        if not self._acquire(lock, _PATIENCE_SECONDS):
            raise self._refusal(own)
        self._own = own
        try:
            yield
        finally:
            self._own = None
            lock.release()

    def others_write(self, *, surely: bool = False) -> bool:
        """Whether another writer is alive. Unless `surely`, a process that is only checking may count as one."""
        return any(_is_held(path, _PATIENCE_SECONDS if surely else 0) for path in self._writers() if path != self._own)

    def _writers(self) -> list[Path]:
        return sorted(self.path.glob("*.writer"))

    def _acquire(self, lock: FileLock, seconds: float) -> bool:
        try:
            make_folder(self.path)
            lock.acquire(timeout=seconds)
        except Timeout:
            return False
        except (OSError, NotImplementedError) as error:
            raise UsageError(f"Cannot create or lock {self._run} ({describe(error)}); name another folder.") from error
        return True

    def _refusal(self, held: Path) -> UsageError:
        role = f" as shard {held.stem.replace('-of-', '/')}" if "-of-" in held.stem else ""
        return UsageError(f"Another process is writing to {self._run}{role}; wait for it, or stop it first.")


def _lock(path: Path) -> FileLock:
    return FileLock(path, fallback_to_soft=False, preserve_lock_file=True)  # A soft lock would outlive a killed holder.


def _is_held(path: Path, seconds: float) -> bool:
    try:
        with _lock(path).acquire(timeout=seconds):
            return False
    except Timeout:
        return True
    except OSError:  # A folder that we may only read.
        return False

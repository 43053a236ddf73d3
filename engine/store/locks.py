"""Keeps two processes from writing the same work in a run folder.

A folder has either one writer or the shards of one split. The locks are the operating system's, so those of a dead
process are freed with no clean-up.
"""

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

_POLL_SECONDS = 0.02
_POLLS_BEFORE_NOTICE = 500
_PATIENCE_SECONDS = 1
"""A process checks a lock by taking it for a moment. Waiting this long tells such a check from a real writer."""


class Locks:
    """The lock files of one run folder."""

    def __init__(self, run: Path) -> None:
        self.path = run / ".locks"
        self._run = run
        self._named_locks: dict[str, FileLock] = {}
        self._own_writer_file: Path | None = None

    @asynccontextmanager
    async def lock(self, name: str = "turn") -> AsyncIterator[None]:
        """Wait for a re-entrant lock, and hold it during the block.

        The default lock is held while a writer joins the folder, or replaces a file that all shards share.
        """
        lock = self._named_locks.setdefault(name, _new_lock(self.path / name))
        polls = 0
        while not self._try_acquire(lock, wait_seconds=0):
            polls += 1
            if polls == _POLLS_BEFORE_NOTICE:
                log.info("Waiting for another process that is at work in %s.", self._run)
            await asyncio.sleep(_POLL_SECONDS)

        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def writer(self, shard: Shard | None) -> Iterator[None]:
        """Be the writer of the whole folder, or of one shard, during the block. Enter it while holding `lock`.

        Raises:
            UsageError: Another process is writing the same work.
        """
        own_file = self._writer_file(shard)
        for path in self._writer_files():
            is_fellow_shard = shard is not None and path != own_file and path.stem.endswith(f"-of-{shard.count}")
            if not is_fellow_shard and _is_held(path, _PATIENCE_SECONDS):
                raise self._refusal(path)

        lock = _new_lock(own_file)
        if not self._try_acquire(lock, _PATIENCE_SECONDS):
            raise self._refusal(own_file)

        self._own_writer_file = own_file
        try:
            yield
        finally:
            self._own_writer_file = None
            lock.release()

    def others_write(self, *, surely: bool = False) -> bool:
        """Return whether another process is writing to the folder.

        Args:
            surely: Wait long enough to rule out a process that is only checking the lock. Otherwise answer at once.
        """
        wait_seconds = 0
        if surely:
            wait_seconds = _PATIENCE_SECONDS
        other_files = [path for path in self._writer_files() if path != self._own_writer_file]
        return any(_is_held(path, wait_seconds) for path in other_files)

    def _writer_file(self, shard: Shard | None) -> Path:
        if shard is None:
            return self.path / "whole.writer"
        return self.path / f"{shard.index}-of-{shard.count}.writer"

    def _writer_files(self) -> list[Path]:
        return sorted(self.path.glob("*.writer"))

    def _try_acquire(self, lock: FileLock, wait_seconds: float) -> bool:
        try:
            make_folder(self.path)
            lock.acquire(timeout=wait_seconds)
        except Timeout:
            return False
        except (OSError, NotImplementedError) as error:
            raise UsageError(f"Cannot create or lock {self._run} ({describe(error)}); name another folder.") from error
        return True

    def _refusal(self, held_file: Path) -> UsageError:
        role = ""
        if "-of-" in held_file.stem:
            role = " as shard " + held_file.stem.replace("-of-", "/")
        return UsageError(f"Another process is writing to {self._run}{role}; wait for it, or stop it first.")


def _new_lock(path: Path) -> FileLock:
    # A soft lock is only a file's existence, and so would outlive a killed holder.
    return FileLock(path, fallback_to_soft=False, preserve_lock_file=True)


def _is_held(path: Path, wait_seconds: float) -> bool:
    try:
        with _new_lock(path).acquire(timeout=wait_seconds):
            return False
    except Timeout:
        return True
    except OSError:  # The folder is read-only for us.
        return False

"""Writes files so that a crash or a full disk never leaves half of one, and locates the user's cache folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import FatalError

PARTIAL_SUFFIX = ".partial"
"""Ends the name of a file that is still being written."""
_temporary_files: list[Path] = []
"""The files of the `temporary_file` blocks that are running."""


def user_cache() -> Path:
    """Return the folder in which fanshot keeps downloads and other data that all runs share."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache_home, "fanshot")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError in the block, such as that of a full disk, into an error that names `path` and stops the run."""
    try:
        yield
    except OSError as error:
        raise FatalError(f"Cannot write to {path} ({error.strerror or error}); mend that, then resume.") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file of a run folder to write it atomically.

    The caller must hold the folder's lock. That makes it safe to reuse the partial file of a killed writer.
    """
    partial_name = f".{path.name}{PARTIAL_SUFFIX}"
    with writing(path), atomic_file(path, partial_name) as file:
        yield file


@contextmanager
def atomic_file(path: Path, partial_name: str) -> Iterator[BinaryIO]:
    """Open a file named `partial_name` beside `path`. When the block ends, sync the file and move it to `path`."""
    partial = path.with_name(partial_name)
    make_folder(path.parent)
    with temporary_file(partial):
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        sync_folder(path.parent)


@contextmanager
def temporary_file(path: Path) -> Iterator[None]:
    """Remove this file when the block ends, or sooner if `remove_temporary_files` is called."""
    _temporary_files.append(path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        _temporary_files.remove(path)


def remove_temporary_files() -> None:
    """Remove the temporary files at once, for a process that is about to exit without unwinding, as on a signal."""
    for path in list(_temporary_files):
        with suppress(OSError):
            path.unlink()


def make_folder(path: Path) -> None:
    """Create the folder and any missing parents, so that they survive a power loss."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Sync a folder's list of names. Until then, a power loss may undo the creation or renaming of a file in it."""
    if os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""Atomic, synced writes, and the user's cache folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import FatalError

PARTIAL_SUFFIX = ".partial"
_temporary_files: list[Path] = []


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fanshot")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full or failing disk into an error that stops the run."""
    try:
        yield
    except OSError as error:
        raise FatalError(f"Cannot write to {path} ({error.strerror or error}); mend that, then resume.") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file of a run folder. The caller holds its lock, so a killed writer's partial file is reused."""
    with writing(path), atomic_file(path, f".{path.name}{PARTIAL_SUFFIX}") as file:
        yield file


@contextmanager
def atomic_file(path: Path, partial_name: str) -> Iterator[BinaryIO]:
    """A file that is written beside `path`, and takes its place once it is whole and synced."""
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
    """For a process that is about to exit without unwinding, as it does on a signal."""
    for path in list(_temporary_files):
        with suppress(OSError):
            path.unlink()


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """A new name is durable only once the folder that lists it is."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

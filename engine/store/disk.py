"""Where files go, and writes that survive a crash."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import FatalError

PARTIAL_SUFFIX = ".partial"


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
    """A file that takes `path`'s place once it is whole and synced. The caller holds the run folder's lock."""
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    with writing(path):
        try:
            make_folder(path.parent)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
            sync_folder(path.parent)
        finally:
            partial.unlink(missing_ok=True)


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

"""How long a folder's commands took. Replies carry no time, so a command notes its own beside the journal."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from .folder import RunFolder

TIMES_FILE = "times.jsonl"


class Times(NamedTuple):
    seconds: float | None
    timed_commands: int
    untimed_commands: int
    """Commands that stored something, and were killed or are still running."""


@contextmanager
def timed(folder: RunFolder) -> Iterator[None]:
    """A command that stores nothing is not noted, so a finished run stays unchanged."""
    before, began = _segments(folder), time.monotonic()
    try:
        yield
    finally:
        if written := {name for name in _segments(folder) - before if f"-{os.getpid()}-" in name}:
            line = json.dumps({"segments": sorted(written), "seconds": round(time.monotonic() - began, 3)})
            with suppress(OSError), (folder.path / TIMES_FILE).open("a") as file:
                file.write(line + "\n")


def read_times(folder: RunFolder) -> Times:
    seconds, untimed = [], _segments(folder)
    with suppress(OSError):
        for line in (folder.path / TIMES_FILE).read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):
                note = json.loads(line)
                seconds.append(float(note["seconds"]))
                untimed -= set(note["segments"])
    return Times(sum(seconds) if seconds else None, len(seconds), len(untimed))


def _segments(folder: RunFolder) -> set[str]:
    with suppress(OSError):  # The run itself says what is wrong with its folder.
        return {path.name for path in folder.journal.glob("*.journal")}
    return set()

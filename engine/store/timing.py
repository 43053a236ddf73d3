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
    """The time that a folder's commands took."""

    seconds: float | None
    """The sum over the timed commands, or None if there are none."""
    timed_commands: int
    untimed_commands: int
    """The commands that stored something, and were killed or are still running."""


@contextmanager
def timed(folder: RunFolder) -> Iterator[None]:
    """Note how long the block takes. A command that stores nothing is not noted, so a finished run stays unchanged."""
    segments_before = _segments(folder)
    began = time.monotonic()
    try:
        yield
    finally:
        own_segments = [name for name in _segments(folder) - segments_before if f"-{os.getpid()}-" in name]
        if own_segments:
            line = json.dumps({"segments": sorted(own_segments), "seconds": round(time.monotonic() - began, 3)})
            with suppress(OSError), (folder.path / TIMES_FILE).open("a") as file:
                file.write(line + "\n")


def read_times(folder: RunFolder) -> Times:
    """Return the noted times. Each command writes one segment, so a segment with no note is an untimed command."""
    seconds = []
    untimed_segments = _segments(folder)
    with suppress(OSError):
        for line in (folder.path / TIMES_FILE).read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):
                note = json.loads(line)
                seconds.append(float(note["seconds"]))
                untimed_segments -= set(note["segments"])
    if not seconds:
        return Times(None, 0, len(untimed_segments))
    return Times(sum(seconds), len(seconds), len(untimed_segments))


def _segments(folder: RunFolder) -> set[str]:
    with suppress(OSError):  # The run itself says what is wrong with its folder.
        return {path.name for path in folder.journal.glob("*.journal")}
    return set()

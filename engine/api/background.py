"""Running a blocking call on another thread, for a caller that awaits it or reads its progress meanwhile.

The call is given an event. Once that is set, it must stop soon, as it would after Ctrl-C.
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Generator
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from ..threads import in_background, in_daemon_thread

T = TypeVar("T")

_MAX_GROUP_SIZE = 10_000


async def await_call(call: Callable[[threading.Event], T]) -> T:
    """Return what `call(stop)` returns. If the task is cancelled, stop the call and wait until it has ended."""
    stop = threading.Event()
    outcome = in_background(partial(call, stop))

    # A stopped call raises KeyboardInterrupt, which in an asyncio future would end the caller's whole event loop.
    # So the outcome is not awaited itself: `exception` waits for it without raising.
    try:
        await in_daemon_thread(outcome.exception)
    except asyncio.CancelledError:
        stop.set()
        await in_daemon_thread(outcome.exception)
        raise
    return outcome.result()


def stream_call(call: Callable[[Callable[[T], None], threading.Event], object]) -> Generator[list[T], None, None]:
    """Run `call(report, stop)`, and yield the values that it reports, in groups of those that have come so far.

    The call never waits for the reader. If it raises, that comes after the last group. Closing the generator stops
    the call, and waits until it has ended.
    """
    stop = threading.Event()
    reported: SimpleQueue[T | None] = SimpleQueue()
    outcome = in_background(partial(call, reported.put, stop))
    outcome.add_done_callback(lambda _: reported.put(None))  # None marks the end.

    try:
        group: list[T] = []
        for value in iter(reported.get, None):
            group.append(value)
            if reported.empty() or len(group) == _MAX_GROUP_SIZE:
                yield group
                group = []
        if group:
            yield group
        outcome.result()
    finally:
        stop.set()
        if not sys.is_finalizing():  # The call's thread no longer runs then, so it would never end.
            outcome.exception()

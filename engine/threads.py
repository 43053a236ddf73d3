"""Calling blocking work from async code, and async work from blocking code."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_LOOP_THREAD_NAME = "fanshot-loop"
_POLL_SECONDS = 0.05
_UNRESPONSIVE_SECONDS = 10
"""How long an interrupt waits for a loop that is stuck in one step, such as a study's own endless loop."""

_stop_events: list[threading.Event] = []
"""One event for each call of `LoopThread.run` that is waiting. Setting it stops that call's work."""


async def in_daemon_thread(function: Callable[[], T]) -> T:
    """Call a function on a thread that ends with it, and that nothing waits for when the program exits.

    `asyncio.to_thread` would keep its thread, which matters for torch. Each thread that computes has a pool of OpenMP
    threads. While two pools exist, their threads sleep between operators instead of spinning, which slows the model.
    """
    return await asyncio.wrap_future(in_background(function))


def in_background(function: Callable[[], T]) -> Future[T]:
    """Call a function on a new daemon thread, and return the future of its result."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(function())
        except SystemExit as error:
            outcome.set_exception(RuntimeError(f"it tried to exit with {error.code!r}"))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="fanshot-blocking", daemon=True).start()
    return outcome


class LoopThread:
    """An event loop on a thread of its own. Blocking calls use one, because a notebook's loop is already running."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name=_LOOP_THREAD_NAME, daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T], stop: threading.Event | None = None) -> T:
        """Run a coroutine to its end, and return its result.

        Raises:
            KeyboardInterrupt: Ctrl-C, `interrupt` or `stop` has cancelled the work. This is raised once the work has
                cleaned up, or once the loop has proved unresponsive.
        """
        stop = stop or threading.Event()
        tasks: list[asyncio.Task[T]] = []
        running = threading.Lock()  # A bare lock, because an interrupt could leave a Future's own lock held.
        running.acquire()

        def begin() -> None:
            tasks.append(self._loop.create_task(work))
            tasks[0].add_done_callback(lambda _: running.release())

        try:
            _stop_events.append(stop)
            self._loop.call_soon_threadsafe(begin)
            while not stop.is_set() and not running.acquire(timeout=_POLL_SECONDS):
                pass
        except KeyboardInterrupt:
            stop.set()
        finally:
            _stop_events.remove(stop)

        if stop.is_set():
            raise KeyboardInterrupt from self._cancel(tasks)
        return tasks[0].result()

    def close(self, *, wait: bool) -> None:
        """End the loop. Do not `wait` after an interrupt, since a thread may still be loading weights."""
        with suppress(RuntimeError):  # The loop has ended already.
            self._loop.call_soon_threadsafe(self._closing.set)
        if wait:
            self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())

    def _cancel(self, tasks: list[asyncio.Task[T]]) -> BaseException | None:
        """Cancel the task, wait until it has cleaned up, and return the exception that it raised instead, if any."""
        noticed = threading.Event()

        def cancel() -> None:
            for task in tasks:
                task.cancel()
            noticed.set()

        with suppress(RuntimeError):  # The loop has ended already.
            self._loop.call_soon_threadsafe(cancel)
        if not noticed.wait(_UNRESPONSIVE_SECONDS) or not tasks:
            return None
        while not tasks[0].done():
            time.sleep(0.01)
        if tasks[0].cancelled():
            return None
        return tasks[0].exception()


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on a new `LoopThread`, and return its result."""
    loop = LoopThread()
    try:
        result = loop.run(work)
    except BaseException:
        loop.close(wait=False)
        raise
    loop.close(wait=True)
    return result


def is_inside_a_run() -> bool:
    """Return whether the caller runs on a `LoopThread`, as a study's `solve` does during a blocking call."""
    return threading.current_thread().name == _LOOP_THREAD_NAME


def interrupt() -> bool:
    """Stop the work of every `LoopThread`, and return whether there was any. A signal handler may call this."""
    for stop in _stop_events:
        stop.set()
    return bool(_stop_events)

"""Blocking work from async code, and async work from blocking code."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_interrupts: list[threading.Event] = []
"""One for each call of `run_to_end` that is waiting."""
_LOOP_THREAD = "fanshot-loop"
_UNRESPONSIVE_SECONDS = 10
"""How long an interrupt waits for a loop that is busy with one step, such as a study's own endless loop."""


async def in_daemon_thread(function: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, except that leaving the event loop does not wait for it, and its thread ends with it.

    That matters for torch. Each thread that computes keeps a pool of OpenMP threads, and while two pools exist, their
    threads sleep between operators where they would spin, which slows the model.
    """
    return await asyncio.wrap_future(in_background(function))


def in_background(function: Callable[[], T]) -> Future[T]:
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


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Run it on a thread and a loop of its own, since a notebook's loop is already running.

    KeyboardInterrupt, or `interrupt`, cancels the work. KeyboardInterrupt is raised once that has cleaned up, or
    once the loop has proved unresponsive.
    """
    loop, interrupted = asyncio.new_event_loop(), threading.Event()
    task, running = loop.create_task(work), threading.Lock()  # An interrupt could leave a Future's own lock held.

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(asyncio.wait([task]))
        finally:
            running.release()

    running.acquire()
    threading.Thread(target=run, name=_LOOP_THREAD, daemon=True).start()
    try:
        _interrupts.append(interrupted)
        while not (running.acquire(timeout=0.05) or interrupted.is_set()):
            pass
    except KeyboardInterrupt:
        interrupted.set()
    finally:
        _interrupts.remove(interrupted)
    if not interrupted.is_set():
        return task.result()
    noticed = threading.Event()
    deadline = time.monotonic() + _UNRESPONSIVE_SECONDS
    with suppress(RuntimeError):  # It has just ended.
        loop.call_soon_threadsafe(task.cancel)
        loop.call_soon_threadsafe(noticed.set)
    while not task.done():  # Not the loop's end, which would wait for a thread that is still loading weights.
        if not noticed.is_set() and time.monotonic() > deadline:
            raise KeyboardInterrupt
        time.sleep(0.01)
    cause = None if task.cancelled() else task.exception()
    raise KeyboardInterrupt from cause


def is_inside_a_run() -> bool:
    """Whether the caller is code that `run_to_end` is running, such as a study's `solve`."""
    return threading.current_thread().name == _LOOP_THREAD


def interrupt() -> bool:
    """For a signal handler: stop what `run_to_end` is running, and return whether there is any."""
    for interrupted in _interrupts:
        interrupted.set()
    return bool(_interrupts)

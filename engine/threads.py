"""Blocking work from async code, and async work from blocking code."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
interruptible = threading.Event()
"""Set while `run_to_end` waits, which is when a signal handler may safely raise KeyboardInterrupt."""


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

    KeyboardInterrupt cancels the work, and is raised once that has cleaned up.
    """
    running: Future[asyncio.Task[T]] = Future()

    async def main() -> T:
        running.set_result(task := asyncio.create_task(work))
        return await task

    outcome = in_background(lambda: asyncio.run(main()))
    try:
        interruptible.set()
        _wait_for(outcome)
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # It has just ended.
            running.result().get_loop().call_soon_threadsafe(running.result().cancel)
        _wait_for(outcome)
        raise
    finally:
        interruptible.clear()
    return outcome.result()


def _wait_for(outcome: Future[T]) -> None:
    while not outcome.done():
        wait([outcome], timeout=0.1)  # Only between waits does every platform deliver a signal.

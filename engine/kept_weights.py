"""The local model whose weights stay in memory between a program's calls.

A local model takes most of the machine's free memory for its KV cache, so only one is kept: it is closed when another
one starts. A started backend belongs to the event loop that started it, so that loop is kept with it.
"""

import concurrent.futures.thread  # noqa: F401  (Its exit hook must be registered before ours, so that it runs after.)
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from .threads import LoopThread


class _Closable(Protocol):
    async def close(self) -> None: ...


@dataclass(frozen=True)
class KeptModel:
    """A backend that is started and idle, and the loop on which it runs."""

    backend: Any
    loop: LoopThread


_kept: list[KeptModel] = []
"""The kept model, if there is one."""
_lock = threading.RLock()


def keep(backend: _Closable, loop: LoopThread) -> None:
    """Keep a started backend for the next call, in place of any other."""
    _register_hooks()
    with _lock:
        unload()
        _kept.append(KeptModel(backend, loop))


def take(backends: Sequence[_Closable]) -> KeptModel | None:
    """Hand the kept model over to a call that uses it. The caller must then keep it again, or close it."""
    with _lock:
        if _kept and any(backend is _kept[0].backend for backend in backends):
            return _kept.pop()
        return None


def unload(backend: _Closable | None = None) -> None:
    """Close the kept model and its loop. Given a backend, do so only if that is the one."""
    with _lock:
        if not _kept or (backend is not None and backend is not _kept[0].backend):
            return
        model = _kept.pop()
        try:
            model.loop.run(model.backend.close())
        finally:
            model.loop.close(wait=False)


def forget(backend: _Closable) -> None:
    """Stop keeping a backend that a program has closed itself."""
    if not _kept:  # So it is during `unload`, whose thread holds the lock.
        return
    model = take([backend])
    if model:
        model.loop.close(wait=False)


def _disown() -> None:
    """Leave the kept model to the parent process. A forked child has none of its threads, and could not close it."""
    global _lock
    _lock = threading.RLock()
    _kept.clear()


@cache
def _register_hooks() -> None:
    os.register_at_fork(after_in_child=_disown)
    # Closing a backend needs asyncio's thread pool, which is gone by the time that `atexit` runs its functions.
    threading._register_atexit(unload)  # type: ignore[attr-defined]

"""A backend belongs to one event loop from its start to its close, so its users take turns."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..backend import Backend
from ..errors import UsageError
from ..threads import is_inside_a_run

_POLL_SECONDS = 0.05

_changed = threading.Condition()
_in_blocking_calls: set[int] = set()
_in_engines: set[int] = set()
"""Both hold the `instance_id` of backends, which need not be hashable."""


@contextmanager
def turn_for_blocking_call(backends: Sequence[Backend], stop: threading.Event | None = None) -> Iterator[None]:
    """Wait until other threads' calls have finished with these backends, and keep them until the block ends.

    Raises:
        UsageError: The wait might never end, since an open `Engine` has one of them, or the caller is itself a study.
        KeyboardInterrupt: `stop` was set during the wait.
    """
    wanted = {backend.instance_id for backend in backends}
    with _changed:
        while wanted & _in_blocking_calls and not is_inside_a_run():
            _changed.wait(_POLL_SECONDS)
            if stop and stop.is_set():
                raise KeyboardInterrupt
        require_free(backends)
        _in_blocking_calls.update(wanted)

    try:
        yield
    finally:
        with _changed:
            _in_blocking_calls.difference_update(wanted)
            _changed.notify_all()


@contextmanager
def turn_for_engine(backend: Backend) -> Iterator[None]:
    """Keep the backend until the block ends. An event loop must not wait, so one that is in use is refused."""
    with _changed:
        require_free([backend])
        _in_engines.add(backend.instance_id)

    try:
        yield
    finally:
        with _changed:
            _in_engines.remove(backend.instance_id)


def require_free(backends: Sequence[Backend]) -> None:
    """Raise UsageError if a call or an open `Engine` has one of these backends."""
    for backend in backends:
        if backend.instance_id in _in_blocking_calls or backend.instance_id in _in_engines:
            name = backend.identity.get("name", "This model")
            raise UsageError(
                f"{name} is in use by another call or an open Engine; let that finish, or `load` the model a second "
                "time."
            )

"""The entry point of the `fanshot` command. It sets up the process, and imports only what the command needs."""

import atexit
import gc
import os
import signal
import sys

_ALLOCATIONS_PER_COLLECTION = 50_000
"""At Python's usual pace, the garbage collector takes a fifth of the time of imports, and of a large run."""


def main() -> None:
    # The import takes a moment. A signal during it ends the process at once, since there is nothing to save yet.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: os._exit(128 + number))

    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)  # Otherwise Python searches every module for garbage several times as it ends.

    from . import overview

    words = sys.argv[1:]
    if overview.is_enough_for(words):
        overview.overview_app()(prog_name="fanshot")
        return
    if words[:1] == ["status"]:
        _keep_arrow_from_importing_pandas()

    from .app import run_app

    run_app()


def _keep_arrow_from_importing_pandas() -> None:
    """Hide pandas during Arrow's first conversion, when Arrow would import it only to recognize pandas' own types.

    That takes a quarter of the time of `fanshot status`, which meets no such type. `to_pandas` still works afterwards.
    """
    import pyarrow as pa

    finder = _NoPandas()
    sys.meta_path.insert(0, finder)
    pa.array([])
    sys.meta_path.remove(finder)


class _NoPandas:
    """A finder of modules that makes the import of pandas fail."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(fullname)

"""A backend that a program hands over, as a run folder records and continues it."""

from typing import cast

from .backend import Backend
from .store.folder import RunFolder
from .store.manifest import ModelSetup


def setup_of(backend: Backend) -> ModelSetup:
    """`load` notes how it made a backend, which lets `fanshot resume` make it again."""
    if origin := getattr(backend, "origin", None):
        return ModelSetup(**origin, pins=dict(backend.pins))
    return ModelSetup(label=str(backend.identity.get("name", type(backend).__name__)), backend="", arguments={})


def continuing(folder: RunFolder, backend: Backend, setup: ModelSetup | None = None) -> Backend:
    """`dtype="auto"` goes by the machine, and is part of every key. So a folder keeps to what it first meant there."""
    setup, in_dtype = setup or setup_of(backend), getattr(backend, "in_dtype", None)
    if not (in_dtype and _is_automatic(setup)):
        return backend
    recorded = folder.read_manifest()
    earlier = (
        seen.pins["dtype"]
        for seen in (recorded.models_seen.values() if recorded else ())
        if _is_automatic(seen) and (seen.backend, seen.pins.get("name")) == (setup.backend, setup.pins.get("name"))
    )
    # Format 1 recorded no model for direct calls.
    unrecorded = getattr(backend, "format_1_dtype", None) if folder.first_format() == 1 else None
    dtype = next(earlier, unrecorded)
    return backend if dtype in (None, setup.pins["dtype"]) else cast(Backend, in_dtype(dtype))


def _is_automatic(setup: ModelSetup) -> bool:
    return "dtype" in setup.pins and setup.arguments.get("dtype", "auto") == "auto"

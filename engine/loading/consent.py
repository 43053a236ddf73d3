"""A run folder may be someone else's. What in it would hand over a key, or run code, needs this user's own word."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from ..backend import Backend, Permission, permissions
from ..store.manifest import ModelSetup


def remember(setup: ModelSetup, backend: Backend) -> None:
    """This user has named all of it, and so need not do so again on a resume."""
    for permission in permissions(backend, setup.arguments | setup.pins):
        with suppress(OSError):  # Then the resume asks.
            (note := _note_of(permission)).parent.mkdir(parents=True, exist_ok=True)
            note.touch()


def objection(setup: ModelSetup, backend: Backend, given: Mapping[str, Any]) -> str | None:
    """Why this model must not be started. `given` are the options of the command at hand."""
    named = permissions(backend, given)
    for needed in permissions(backend, setup.arguments | setup.pins):
        if needed not in named and not _note_of(needed).exists():
            return (
                f"This run would {needed.effect}, which you have not asked for yourself; "
                f"if you trust it, add {needed.option}."
            )
    return None


def _note_of(permission: Permission) -> Path:
    name = hashlib.sha256(ascii((permission.subject, permission.option)).encode()).hexdigest()
    return user_state_path("fanshot") / "named" / name

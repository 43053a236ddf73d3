"""Keeping someone else's run folder from using this user's keys, or running code, unasked.

A folder may record such options as another server for an API key. A resume uses one only if this user names it again,
or has named it in an earlier command. An empty file in the user's state folder notes each one that they have named.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from ..backend import Backend, ModelSpec, Permission


def remember_consent(model_spec: ModelSpec, backend: Backend) -> None:
    """Note that this user has named everything in a spec, so that a resume need not ask."""
    for permission in backend.permissions(model_spec.arguments | model_spec.pins):
        note = _note_path(permission)
        with suppress(OSError):  # Without the note, the resume asks.
            note.parent.mkdir(parents=True, exist_ok=True)
            note.touch()


def start_refusal(model_spec: ModelSpec, backend: Backend, given: Mapping[str, Any]) -> str | None:
    """Return why a recorded model must not be started, or None if it may be. `given` are the resume's own options."""
    granted = backend.permissions(given)
    for needed in backend.permissions(model_spec.arguments | model_spec.pins):
        if needed not in granted and not _note_path(needed).exists():
            return (
                f"This run would {needed.effect}, which you have not asked for yourself; "
                f"if you trust it, add {needed.option}."
            )
    return None


def _note_path(permission: Permission) -> Path:
    name = hashlib.sha256(ascii((permission.subject, permission.option)).encode()).hexdigest()
    return user_state_path("fanshot") / "named" / name

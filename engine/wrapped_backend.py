"""Backends that stand for another object: a user's own that has no base class, or a local model on Ray."""

from typing import Any

from .backend import Backend
from .errors import UsageError

_REQUIRED_MEMBERS = ("identity", "pins", "capacity", "context_limit", "tokenizer", "start", "complete", "close")
"""An object with no base class must have all of these, so that a misspelt member is not replaced by its default."""


class WrappedBackend(Backend):
    """A backend whose members are those of another object. Where that object has none, `Backend`'s default applies."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped

    def __getattr__(self, name: str) -> Any:
        """Reach the wrapped object's further public members, which `Backend` does not declare."""
        if name.startswith("_") or name == "wrapped":
            raise AttributeError(name)
        return getattr(self.wrapped, name)


class _ForwardedMember:
    """One member of `WrappedBackend`. It is read at each use, since a backend may change it when it starts."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, backend: WrappedBackend | None, owner: type) -> Any:
        if backend is None:
            return self
        try:
            return getattr(backend.wrapped, self._name)
        except AttributeError:
            return getattr(super(WrappedBackend, backend), self._name)


_ABOUT_THE_WRAPPER = ("instance_id", "loaded_as", "unload")
for _name in vars(Backend):
    if not _name.startswith("_") and _name not in _ABOUT_THE_WRAPPER:
        setattr(WrappedBackend, _name, _ForwardedMember(_name))


class _UsersBackend(WrappedBackend):
    """Any object with the required members. Two wrappers of one object are the same backend."""

    def __setattr__(self, name: str, value: Any) -> None:
        """Set the object's own members on it, so that a program can change what `load` returned."""
        if name in ("wrapped", "loaded_as"):
            super().__setattr__(name, value)
        else:
            setattr(self.wrapped, name, value)

    @property
    def instance_id(self) -> int:
        return id(self.wrapped)

    @property
    def keeps_conversations(self) -> bool:  # type: ignore[override]
        return hasattr(self.wrapped, "cache_tokens")


def as_backend(given: Any) -> Backend:
    """Return what a program gave as a model, wrapped if it does not derive from `Backend`.

    Raises:
        UsageError: It is a model's name, or it lacks a member that every backend must have.
    """
    if isinstance(given, str):
        raise UsageError(f"A model's name is not yet a model; pass fanshot.load({given!r}).")
    for member in _REQUIRED_MEMBERS:
        if not hasattr(given, member):
            raise UsageError(
                f"A backend needs `{member}`, and this {type(given).__name__} has none; derive it from Backend."
            )
    if isinstance(given, Backend):
        return given
    return _UsersBackend(given)

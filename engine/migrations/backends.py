"""What a backend did differently in earlier folder formats."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, cast

from ..backend import Backend
from ..reply import Reply
from ..request import Request


class BackendHistory:
    """The past of one backend. This base class describes a backend that has not changed."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def format_2_identity(self) -> Mapping[str, Any]:
        """Return the identity that formats 1 and 2 gave the model."""
        return self.backend.identity

    def format_1_dtype(self) -> str | None:
        """Return the dtype that `auto` meant in format 1, for a backend that has one."""
        return None

    def format_1_options(self, recorded: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Return the options of `load` that give the model its keys in a folder of format 1 with these identities."""
        return {}

    def wrong_in_format_1(self, request: Request, reply: Reply) -> bool:
        """Return whether format 1 sent this request or read this reply wrongly, so that it must be asked again."""
        return False

    def wrong_in_format_2(self, request: Request, reply: Reply) -> bool:
        """Return whether formats 1 and 2 both did."""
        return False


def history_of(backend: Backend) -> BackendHistory:
    """Return a backend's history. The engine imports no backend, so it finds their file by its name."""
    find = resolve_name("fanshot.backends.migrations:history_of")
    return cast(BackendHistory, find(backend))

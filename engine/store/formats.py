"""The version of the run folder's format, and what the core asks about folders of earlier versions.

The core knows only the current format. `fanshot.engine.migrations` answers these questions.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from pkgutil import resolve_name
from typing import Any, Protocol, cast

import pyarrow as pa

from ..backend import Backend
from ..solving import Record

FORMAT = 3


class Migrations(Protocol):
    """What a folder of an earlier format needs, to be read and resumed as if it were current."""

    row_kinds: Sequence[str]
    """The kinds of journal record in which earlier formats stored rows. The first that an item has is shown."""

    def upgrade_manifest(self, content: dict[str, Any]) -> dict[str, Any]:
        """Return the content of an earlier run.json, with today's fields and with its old defaults written out."""

    def upgrade_row(self, row: Record) -> Record:
        """Return a row that an earlier format stored, with today's fields."""

    def frame_schema(self, kind: str, folder_format: int) -> pa.Schema:
        """Return the schema with which an earlier format wrote this kind of journal record."""

    def fingerprint_sources(self, sources: dict[str, Any]) -> dict[str, Any]:
        """Return the part of a folder's state that the fingerprint of its results covered in its own format."""

    def options_for_stored_keys(
        self, backend: Backend, first_format: int, recorded: Sequence[Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Return the options of `load` that give a model the keys which it has in a folder with these identities."""

    def unrecorded_dtype(self, backend: Backend, first_format: int) -> str | None:
        """Return the dtype that `auto` meant in a folder which does not record it, or None if it would be recorded."""

    def backend_for_record(self, backend: Backend, recorded: Mapping[str, Any]) -> Backend | None:
        """Return the backend that serves a job with this recorded identity, or None if the model has changed."""


@cache
def migrations() -> Migrations:
    return cast(Migrations, resolve_name("fanshot.engine.migrations.folders:FolderMigrations")())

"""The studies that a run folder can hold. Each has a module here that says how it is shown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import pyarrow as pa

from ...engine import UsageError
from ...engine.errors import SetAsideError
from ...engine.report.blocks import Page
from ...engine.report.runs import RunData
from ...engine.store.folder import RunFolder
from ...engine.store.manifest import OWN_STUDY, Manifest
from ...engine.store.results import COLUMNS
from ...engine.study import Completer, Item, Row, Study

_NAMES = ("blm", "classify", "equivalence", "flare", "run")


@dataclass(frozen=True)
class StudyView:
    study: Study
    page: Callable[[Sequence[RunData]], Page]
    scores: Callable[[pa.Table, Manifest], dict[str, Any]] | None = None
    """What the summary gains, as JSON, from every model's rows less their `key` and `text`."""
    show_scores: Callable[[Mapping[str, Any], str], None] | None = None
    """Prints one model's share of that summary."""
    text_rows: int | None = None
    """How many of a model's replies the page shows, if not all."""
    score: Callable[[Mapping[str, Any]], bool | None] = lambda row: row.get("correct")
    """Whether an item counts as right in the running accuracy, from its first row."""


def view_of(name: str) -> StudyView:
    view: StudyView = import_module(f"{__name__}.{'run' if name.startswith(OWN_STUDY) else name}").VIEW
    return view


async def _unavailable(item: Item, model: Completer) -> list[Row]:
    """A user's own study is in their program. Without it, stored rows can be read, but no more made."""
    raise SetAsideError("")


def recorded_run(folder: RunFolder) -> tuple[Study, Manifest]:
    manifest = folder.read_manifest()
    if manifest and manifest.study is None and any(folder.batches.glob("*.json")):
        raise UsageError(
            f"A Python program sent the batches in {folder.path}; run it again to collect them, "
            "or cancel them at the provider by the ids that `fanshot status` shows."
        )
    if manifest is None or manifest.study is None:
        raise UsageError(f"No run is recorded in {folder.path}; check the path, or repeat the original command.")
    if manifest.study.startswith(OWN_STUDY):
        columns = folder.result_columns()
        own_columns = columns[[column.name for column in columns].index(COLUMNS[-1].name) + 1 :]
        return Study(manifest.study, _unavailable, own_columns, manifest.study_version), manifest
    if manifest.study not in _NAMES:
        raise UsageError(f"{folder.path} holds the study {manifest.study!r}, which this fanshot does not have.")
    return view_of(manifest.study).study, manifest

"""A sweep file's models and studies, checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...engine.tables.files import File
from .keys import COMMANDS, MODEL_OPTIONS, SHARED_OPTIONS, study_options
from .toml import Table, parsed


@dataclass(frozen=True)
class ModelEntry:
    label: str
    name: str
    options: Mapping[str, Any]


@dataclass(frozen=True)
class StudyEntry:
    name: str
    command: str
    options: Mapping[str, Any]
    models: list[ModelEntry]
    place: str


@dataclass(frozen=True)
class SweepFile:
    out: Path | None
    models: list[ModelEntry]
    studies: list[StudyEntry]


def read_sweep(path: Path) -> SweepFile:
    top = parsed(File(path))
    top.allow({"out", "models", "studies", *SHARED_OPTIONS})
    models = _by_name([_model(table) for table in top.tables("models", "name")], "label")
    shared = top.options(SHARED_OPTIONS)
    studies = _by_name([_study(table, shared, models) for table in top.tables("studies", "command")], "name")
    out = top.text("out")
    return SweepFile(Path(out).expanduser() if out else None, list(models.values()), list(studies.values()))


def _model(table: Table) -> tuple[Table, str, ModelEntry]:
    table.allow({"name", "label", *MODEL_OPTIONS})
    if not (name := table.text("name")):
        raise table.error(None, 'a model needs a name, like name = "openai:gpt-6-luna"')
    label = table.text("label") or name
    return table, label, ModelEntry(label, name, table.options(MODEL_OPTIONS))


def _study(table: Table, shared: Mapping[str, Any], models: Mapping[str, ModelEntry]) -> tuple[Table, str, StudyEntry]:
    if not (command := table.text("command")):
        table.allow({"command", "name", "models", *(key for name in COMMANDS for key in study_options(name))})
        raise table.error(None, f"a study needs a command, one of {', '.join(COMMANDS)}")
    table.require_known("command", "command", command, COMMANDS)
    options = study_options(command)
    table.allow({"command", "name", "models", *options})
    for key, option in options.items():
        if option.default is option.empty and key not in table.values:
            raise table.error(None, f"a {command} study needs the key {key}")
    name = table.text("name") or command
    if not re.fullmatch(r"\w[\w .+-]{0,99}", name):
        raise table.error("name", "a study's name becomes its folder's, so keep to letters, digits and dashes")
    chosen = (
        [entry.text("name") or "" for entry in table.tables("models", "name")] if "models" in table.values else models
    )
    for label in chosen:
        table.require_known("models", "model", label, models)
    if command == "classify":  # Decoding options would turn its probabilities into generation.
        shared = {key: value for key, value in shared.items() if key == "seed"}
    if (judge := table.text("judge")) and not re.search("[:/]", judge):
        table.require_known("judge", "model", judge, models)
    entries = [models[label] for label in dict.fromkeys(chosen)]
    return table, name, StudyEntry(name, command, {**shared, **table.options(options)}, entries, table.place(None))


def _by_name(entries: list[tuple[Table, str, Any]], key: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for table, name, entry in entries:
        if name.casefold() in map(str.casefold, named):
            raise table.error(key, f"{name!r} comes twice; give one of them a {key} of its own")
        named[name] = entry
    return named

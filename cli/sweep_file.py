"""Reading a sweep file into one command for each study. Its keys are the commands' own options."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..engine.errors import located
from ..engine.loading.opening import ModelGroup
from ..engine.options import REQUIRED, Option, RunOptions
from ..engine.store.paths import local_path
from ..engine.tables.files import InputFile
from ..engine.tasks.options import SAMPLING_OPTIONS
from ..engine.tasks.task import Command, Task, all_tasks, find_task, task_names
from .options import MODEL_OPTIONS, RUN_OPTIONS, pick, sampling_options, sampling_settings
from .toml_table import TomlTable, read_toml

_MODEL_TABLE_OPTIONS = {**MODEL_OPTIONS, "concurrency": RUN_OPTIONS["concurrency"]}
_BUDGET = RUN_OPTIONS["budget_usd"]
_STUDY_KEYS = {"command", "name", "models"}
"""The keys of a [[studies]] table that are not options."""
_STUDY_NAME = re.compile(r"\w[\w .+-]{0,99}")


@dataclass(frozen=True)
class SweepFile:
    out: Path | None
    """The parent of the run folders, if the file names one."""
    commands: dict[str, Command]
    """The command of each study, by the study's name."""


def read_sweep(path: Path) -> SweepFile:
    """Read and check a sweep file. A mistake raises UsageError with its line."""
    top = read_toml(InputFile(path))
    _check_keys(top, {"out", "models", "studies", *SAMPLING_OPTIONS})

    models: dict[str, ModelGroup] = {}
    for table in top.tables("models", "name"):
        label, model = _read_model(table)
        _check_unique(table, "label", label, models)
        models[label] = model

    shared_settings = top.options(SAMPLING_OPTIONS)
    commands: dict[str, Command] = {}
    for table in top.tables("studies", "command"):
        name, command = _read_study(table, shared_settings, models)
        _check_unique(table, "name", name, commands)
        commands[name] = command

    out = top.text("out")
    if not out:
        return SweepFile(None, commands)
    with located(top.place("out")):
        return SweepFile(local_path(out), commands)


def _read_model(table: TomlTable) -> tuple[str, ModelGroup]:
    """Return the label of a [[models]] table, and the model with its options."""
    _check_keys(table, {"name", "label", *_keys_of(_MODEL_TABLE_OPTIONS)})
    name = table.text("name")
    if not name:
        raise table.error(None, 'a model needs a name, like name = "openai:gpt-6-luna"')

    label = table.text("label") or name
    values = table.options(_MODEL_TABLE_OPTIONS)
    concurrency = values.pop("concurrency", None)

    # A switch that is set to its default asks for nothing, even of a backend that lacks it.
    options = {keyword: value for keyword, value in values.items() if value is not MODEL_OPTIONS[keyword].default}
    return label, ModelGroup({label: name}, options, concurrency)


def _read_study(
    table: TomlTable, shared_settings: Mapping[str, Any], models: Mapping[str, ModelGroup]
) -> tuple[str, Command]:
    """Return the name of a [[studies]] table, and its command."""
    task = _read_task(table)
    name = table.text("name") or task.study.name
    if not _STUDY_NAME.fullmatch(name):
        raise table.error("name", "a study's name becomes its folder's, so keep to letters, digits and dashes")
    chosen_models = _chosen_models(table, models)

    values = {keyword: value for keyword, value in shared_settings.items() if keyword in task.sweep_settings}
    values |= table.options(_study_options(task))

    # A judge that is named by a label has the options under which it is listed.
    judge = ModelGroup()
    judge_name = values.get("judge")
    if judge_name and not re.search("[:/]", judge_name):
        table.require_known("judge", "model", judge_name, models)
    if judge_name and judge_name in models:
        judge = models[judge_name]
        values["judge"] = judge.names[judge_name]

    place = f"{table.place()}, study {name}"
    with located(place):
        settings = sampling_settings(task, values)
    run_options = RunOptions(budget_usd=values.get(_BUDGET.name))
    return name, Command(task, pick(values, task.options), settings, chosen_models, None, run_options, judge, place)


def _read_task(table: TomlTable) -> Task:
    """Return the task that a [[studies]] table names, and check that the table has the right keys for it."""
    command = table.text("command")
    if not command:  # The key may be misspelt, which says more than that it is missing.
        any_study_keys = set(_STUDY_KEYS)
        for task in all_tasks():
            any_study_keys |= _keys_of(_study_options(task))
        _check_keys(table, any_study_keys)
        raise table.error(None, f"a study needs a command, one of {', '.join(task_names())}")

    table.require_known("command", "command", command, task_names())
    task = find_task(command)
    options = _study_options(task)
    _check_keys(table, _STUDY_KEYS | _keys_of(options))
    for option in options.values():
        if option.default is REQUIRED and option.key not in table.values:
            raise table.error(None, f"a {command} study needs the key {option.key}")
    return task


def _chosen_models(table: TomlTable, models: Mapping[str, ModelGroup]) -> list[ModelGroup]:
    """Return the models whose labels a [[studies]] table lists, or all of them if it lists none."""
    if "models" not in table.values:
        return list(models.values())

    chosen = {}
    for entry in table.tables("models", "name"):
        label = entry.text("name") or ""
        table.require_known("models", "model", label, models)
        chosen[label] = models[label]
    return list(chosen.values())


def _study_options(task: Task) -> dict[str, Option]:
    return {**task.options, **sampling_options(task), _BUDGET.name: _BUDGET}


def _keys_of(options: Mapping[str, Option]) -> set[str]:
    return {option.key for option in options.values()}


def _check_keys(table: TomlTable, allowed: Collection[str]) -> None:
    """Refuse any other key. For one that belongs in another table, the error says which."""
    for key in table.values:
        if key in allowed:
            continue
        if key in _keys_of(_MODEL_TABLE_OPTIONS):
            raise table.error(key, f"{key} is a model's setting; move it into that [[models]] table")
        if key == _BUDGET.key:
            raise table.error(key, "a budget caps one study's folder; give each [[studies]] table its own")
        table.require_known(key, "key", key, sorted(allowed))


def _check_unique(table: TomlTable, key: str, name: str, earlier: Collection[str]) -> None:
    """Refuse a name that differs from an earlier one only in case, since some file systems do not tell them apart."""
    if any(name.casefold() == other.casefold() for other in earlier):
        raise table.error(key, f"{name!r} comes twice; give one of them a {key} of its own")

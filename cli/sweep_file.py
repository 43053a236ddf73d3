"""Reading a sweep file. Its keys are the commands' own options, and a mistake is named with its line."""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..engine.errors import UsageError, located, unknown
from ..engine.loading.setups import Models
from ..engine.store.paths import local_path
from ..engine.tables.files import File
from ..engine.tasks.options import Options, converted, options_of
from ..engine.tasks.task import Command, Task, all_tasks, find_task, task_names
from .escapes import as_meant, check_backslashes
from .options import MODEL_OPTIONS, SAMPLING_OPTIONS, Execution, models_of, sampling_options, sampling_settings

MAX_CHARACTERS = 1_000_000
_MOST_KEY_PARTS = 100


@dataclass(frozen=True)
class SweepFile:
    out: Path | None
    commands: dict[str, Command]
    """By the studies' names."""


def read_sweep(path: Path) -> SweepFile:
    top = _parsed(File(path))
    top.allow({"out", "models", "studies", *SAMPLING_OPTIONS})
    models = _by_name([_model(table) for table in top.tables("models", "name")], "label")
    shared = top.options(SAMPLING_OPTIONS)
    commands = _by_name([_study(table, shared, models) for table in top.tables("studies", "command")], "name")
    out = top.text("out")
    if not out:
        return SweepFile(None, commands)
    with located(top.place("out")):
        return SweepFile(local_path(out), commands)


def _model(table: "_Table") -> tuple["_Table", str, Models]:
    table.allow({"name", "label", *MODEL_OPTIONS})
    if not (name := table.text("name")):
        raise table.error(None, 'a model needs a name, like name = "openai:gpt-6-luna"')
    label, options = table.text("label") or name, table.options(MODEL_OPTIONS)
    with located(table.place(None)):
        return table, label, models_of({label: name}, options)


def _study(table: "_Table", shared: Mapping[str, Any], models: Mapping[str, Models]) -> tuple["_Table", str, Command]:
    own_keys = {"command", "name", "models"}
    if not (command := table.text("command")):
        table.allow({*own_keys, *(key for task in all_tasks() for key in _study_options(task))})
        raise table.error(None, f"a study needs a command, one of {', '.join(task_names())}")
    table.require_known("command", "command", command, task_names())
    options = _study_options(task := find_task(command))
    table.allow({*own_keys, *options})
    for key, option in options.items():
        if option.default is option.empty and key not in table.values:
            raise table.error(None, f"a {command} study needs the key {key}")
    name = table.text("name") or command
    if not re.fullmatch(r"\w[\w .+-]{0,99}", name):
        raise table.error("name", "a study's name becomes its folder's, so keep to letters, digits and dashes")
    labels = [e.text("name") or "" for e in table.tables("models", "name")] if "models" in table.values else models
    for label in labels:
        table.require_known("models", "model", label, models)

    values = {key: value for key, value in shared.items() if key in task.sweep_settings} | table.options(options)
    if (judge := values.get("judge")) and not re.search("[:/]", judge):
        table.require_known("judge", "model", judge, models)
    if judge and judge in models:  # It has the options under which it is listed.
        values["judge"] = models[judge].names[judge]
    with located(place := f"{table.place(None)}, study {name}"):
        settings = sampling_settings(task, values)
    asked = Command(
        task,
        {key: value for key, value in values.items() if key in task.options},
        settings,
        [models[label] for label in dict.fromkeys(labels)],
        budget_usd=values.get("budget"),
        judge=models.get(judge or "", Models()),
        place=place,
    )
    return table, name, asked


def _study_options(task: Task) -> Options:
    return {**task.options, **sampling_options(task), "budget": options_of(Execution)["budget"]}


def _by_name(entries: list[tuple["_Table", str, Any]], key: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for table, name, entry in entries:
        if name.casefold() in map(str.casefold, named):
            raise table.error(key, f"{name!r} comes twice; give one of them a {key} of its own")
        named[name] = entry
    return named


def _parsed(file: File) -> "_Table":
    lines, size = [], 0
    for number, line in file.lines():
        if (size := size + len(line) + 1) > MAX_CHARACTERS:
            raise file.error(number, f"a sweep file may have {MAX_CHARACTERS:,} characters; check the path")
        if re.match(rf"[\s\[]*(?:[\w\"' -]+\.){{{_MOST_KEY_PARTS}}}", line):
            raise file.error(number, "it is nested too deeply")
        lines.append(line)
    try:
        return _Table(file.name, lines, 1, tomllib.loads("\n".join(lines) + "\n"))
    except ValueError as error:
        problem, line, _ = [*re.split(r" \(at line (\d+).*", str(error)), str(len(lines)), ""][:3]
        hint = "; write a Windows path in single quotes" if "\\" in "".join(lines[int(line) - 1 : int(line)]) else ""
        raise file.error(int(line), f"not valid TOML ({problem}){hint}") from None
    except RecursionError:
        raise UsageError(f"{file.name} is nested too deeply.") from None


class _Table:
    """tomllib keeps no positions, so a key's line is looked for in the text, from where its table begins."""

    def __init__(self, file: str, lines: list[str], start: int, values: Mapping[str, Any]) -> None:
        self._file, self._lines, self._start = file, lines, start
        self.values: dict[str, Any] = {}
        for written, value in values.items():
            if (key := written.strip().lower().replace("-", "_")) in self.values:
                raise self.error(key, f"{key} is given twice, in two spellings; keep one")
            self.values[key] = value

    def allow(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key in keys:
                continue
            if key in MODEL_OPTIONS:
                raise self.error(key, f"{key} is a model's setting; move it into that [[models]] table")
            if key == "budget":
                raise self.error(key, "a budget caps one study's folder; give each [[studies]] table its own")
            self.require_known(key, "key", key, sorted(keys))

    def require_known(self, key: str, what: str, name: str, choices: Collection[str]) -> None:
        if name not in choices:
            problem = str(unknown(what, name, choices))
            raise UsageError(f"{self.place(key)}: {problem[0].lower()}{problem[1:]}")

    def text(self, key: str) -> str | None:
        if not isinstance(value := self.values.get(key), str | None):
            raise self.error(key, f"{key} must be text, in quotes")
        return value and value.strip()

    def options(self, options: Options) -> dict[str, Any]:
        given = {}
        for key in (key for key in self.values if key in options):
            try:
                check_backslashes(key, self.values[key])
                given[key] = as_meant(options[key], converted(options[key], self.values[key]))
            except UsageError as error:
                raise UsageError(f"{self.place(key)}: {error}") from None
            except ValueError as error:
                instead = "" if key == "header" else f", not {self.values[key]!r:.60}"  # That one is a secret.
                raise self.error(key, f"{key} must be {error}{instead}") from None
        return given

    def tables(self, key: str, bare: str) -> Iterator["_Table"]:
        """A list of tables, in which text alone stands for a table with just the key `bare`."""
        entries = self.values.get(key, [])
        entries = entries if isinstance(entries, list) else [entries]
        if not entries or not all(isinstance(entry, str | dict) for entry in entries):
            raise self.error(key, f"{key} must list one or more, each as text or as a [[{key}]] table")
        heads = self._find(rf"^\s*\[\[\s*{key}\s*\]\]")
        for number, entry in enumerate(entries):
            start = heads[number] if len(heads) == len(entries) else self._line(key)
            yield _Table(self._file, self._lines, start, {bare: entry} if isinstance(entry, str) else entry)

    def place(self, key: str | None) -> str:
        return f"{self._file}, line {self._line(key)}"

    def error(self, key: str | None, problem: str) -> UsageError:
        return UsageError(f"{self.place(key)}: {problem}.")

    def _line(self, key: str | None) -> int:
        spelling = re.escape(key or "").replace("_", "[_-]")
        return min(self._find(rf"""^[^#]*(?<![\w-]){spelling}["']?\s*[=.\]]""") if key else [], default=self._start)

    def _find(self, pattern: str) -> list[int]:
        lines = enumerate(self._lines, start=1)
        return [number for number, line in lines if number >= self._start and re.search(pattern, line, re.IGNORECASE)]

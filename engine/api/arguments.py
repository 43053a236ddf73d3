"""Turning the arguments of a Python call into the `Command` that the same flags would make."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ..backend import Backend
from ..errors import UsageError, unknown
from ..items.draws import separate_default_draws, separate_draws
from ..items.table import ItemTable
from ..loading.opening import ModelGroup
from ..message import Message
from ..options import REQUIRED, RunOptions, check_options
from ..request import Request
from ..solving import check_study
from ..store.manifest import OWN_STUDY
from ..store.paths import local_path
from ..store.results import OWN_COLUMNS
from ..study import ONE_REPLY, UNASKABLE, Item, Study
from ..tables.cells import is_blank
from ..tables.frames import Frame
from ..tasks.prompts.options import PromptOptions
from ..tasks.prompts.reordering import better_ending
from ..tasks.prompts.row import read_listed_messages
from ..tasks.task import Command, Dataset, JobInputs, Task, find_task
from ..wrapped_backend import as_backend

OneOrMoreModels = Backend | Sequence[Backend]
Prompt = str | Iterable[Message | Mapping[str, Any]] | Request
FolderName = str | os.PathLike[str]

_TABLE_OPTIONS = PromptOptions.declared().keys() - {"json_schema", "endpoint", "choices"}
"""The options of `fanshot run` that `Request` lacks. With any of them, a list of prompts is read as a table."""


def named_study_command(model: OneOrMoreModels, name: str, out: FolderName, keywords: Mapping[str, Any]) -> Command:
    """Return the command for a registered study. The keywords are its options and settings, and the run's options."""
    task = find_task(name)
    task_values = {}
    settings = {}
    run_values = {}
    for keyword, value in keywords.items():
        if keyword in task.settings:
            settings[keyword] = value
        elif keyword in task.options:
            task_values[keyword] = value
        elif keyword in RunOptions.declared():
            run_values[keyword] = value
        else:
            raise unknown(f"{name} option", keyword, [*task.options, *task.settings, *RunOptions.declared()])

    checked_settings = _checked_settings({"endpoint": task_values.get("endpoint"), **settings})
    options = check_options(task.options, task_values)
    for option in task.options.values():
        if option.default is REQUIRED and option.name not in options:
            raise UsageError(f"The study {name} needs the option {option.name}.")

    return Command(task, options, checked_settings, _as_models(model), local_path(out), RunOptions(**run_values))


def own_study_command(
    model: OneOrMoreModels, study: Study, items: Iterable[Item] | None, out: FolderName, keywords: Mapping[str, Any]
) -> Command:
    """Return the command for a program's own study. The keywords are the run's options."""
    run_options = RunOptions(**check_options(RunOptions.declared(), keywords, "argument"))
    if not isinstance(items, Iterable):
        raise UsageError("A study of your own needs its items.")
    check_study(study, OWN_COLUMNS)

    dataset = Dataset(list(items))
    task = Task(replace(study, name=OWN_STUDY + study.name), lambda: dataset)
    return Command(task, {}, {}, _as_models(model), local_path(out), run_options)


def table_command(model: OneOrMoreModels, table: Any, out: FolderName, keywords: Mapping[str, Any]) -> Command:
    """Return the command for a table of prompts. The keywords are `fanshot run`'s and the run's."""
    table_keywords = dict(keywords)
    if table_keywords.pop("sample", None) is not None:
        raise UsageError(
            "`sample` does not go with a table, or with an option such as `system`, `template` or `gold`; "
            "give a list in which each prompt is its whole text, or a list of messages."
        )
    return named_study_command(model, ONE_REPLY.name, out, {**table_keywords, "file": table})


def listed_prompts_command(
    model: OneOrMoreModels, prompts: Iterable[Prompt], out: FolderName, keywords: Mapping[str, Any]
) -> Command:
    """Return the command for a list of prompts. The keywords are `Request`'s, `fanshot run`'s and the run's."""
    if isinstance(prompts, str | Request | Mapping):
        raise UsageError("`prompts` takes several; put one prompt in a list, and a file's name in a Path.")
    if isinstance(prompts, pa.Array | pa.ChunkedArray):
        prompts = prompts.to_pylist()

    names_a_column = isinstance(keywords.get("choices"), str)
    if keywords.keys() & _TABLE_OPTIONS or names_a_column:
        table = Frame.of([_as_row(prompt) for prompt in prompts], "prompts")
        return table_command(model, table, out, keywords)

    settings = dict(keywords)
    run_values = {keyword: settings.pop(keyword) for keyword in RunOptions.declared() if keyword in keywords}
    dataset = _dataset_of(prompts, _checked_settings(settings))
    task = Task(ONE_REPLY, lambda: dataset)
    return Command(task, {}, {}, _as_models(model), local_path(out), RunOptions(**run_values))


def _as_models(model: OneOrMoreModels) -> list[ModelGroup]:
    given = model if isinstance(model, list | tuple) else [model]
    if not given:
        raise UsageError("Name one or more models.")
    return [ModelGroup(backends=[as_backend(backend) for backend in given])]


def _checked_settings(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the keywords of `Request` that are set, each in its one spelling."""
    try:
        return Request("", **given).settings
    except (TypeError, ValueError) as error:
        raise UsageError(f"A setting is wrong: {error}.") from None


def _as_row(prompt: Prompt) -> Mapping[str, Any]:
    """Return a prompt as a table's row. A dict is a row already."""
    if isinstance(prompt, Mapping):
        return prompt
    if isinstance(prompt, Request):
        raise UsageError("A Request is complete as it is; with these options, give text or lists of messages.")
    if isinstance(prompt, str | bytes) or not isinstance(prompt, Iterable):
        return {"prompt": prompt}

    messages = []
    for turn in prompt:
        messages.append(turn.as_openai() if isinstance(turn, Message) else turn)
    return {"messages": messages}


def _dataset_of(prompts: Iterable[Prompt], settings: Mapping[str, Any]) -> Dataset:
    items = list(separate_draws(_as_items(prompts, settings)))
    if items and all(UNASKABLE in item.data for item in items):
        raise UsageError(f"No prompt can be asked. {items[0].data[UNASKABLE]}")

    table = ItemTable.build(lambda: items)
    config = {}
    if "json_schema" in settings:  # The summary then gives the mean of each of its numbers.
        config["json_schema"] = settings["json_schema"]

    def inputs_for(backend: Backend) -> JobInputs:
        return JobInputs(separate_default_draws(backend, table), {})

    return Dataset(inputs_for, config, reordering=better_ending)


def _as_items(prompts: Iterable[Prompt], settings: Mapping[str, Any]) -> Iterator[Item]:
    """Yield an item for each prompt, numbered from 1. One that cannot be asked costs only its own row."""
    for number, prompt in enumerate(prompts, start=1):
        if isinstance(prompt, str) and is_blank(prompt):
            yield _unaskable_item(number, "is empty; fill it in, or remove it", settings)
            continue

        try:
            request = _as_request(prompt, settings)
        except (TypeError, ValueError) as error:
            yield _unaskable_item(number, f"is not text or a list of messages ({error})", settings)
        else:
            yield Item(str(number), request, {"sample": request.sample or 0})


def _unaskable_item(number: int, fault: str, settings: Mapping[str, Any]) -> Item:
    """Return the item that becomes a prompt's `error` row."""
    reason = f"The row cannot be asked: prompt {number} {fault}."
    return Item(str(number), Request("", **settings), {"sample": 0, UNASKABLE: reason})


def _as_request(prompt: Prompt, settings: Mapping[str, Any]) -> Request:
    if isinstance(prompt, Request):
        return prompt
    if isinstance(prompt, str):
        return Request(prompt, **settings)
    if isinstance(prompt, Mapping):
        raise TypeError("it is one dict; put a conversation's messages in a list of their own, or give a template")
    if isinstance(prompt, Iterable):
        return Request(read_listed_messages(prompt), **settings)
    raise TypeError(f"it is {prompt!r:.40}")

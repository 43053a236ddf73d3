"""The calls that users make. Each blocks, in a script or in a notebook's running loop."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from .backend import Backend, require_backend
from .errors import UsageError, unknown
from .items.draws import drawn_by, separate_draws
from .items.shards import Shard
from .items.table import ItemTable
from .loading.setups import Models
from .loading.turns import turn_for_blocking_call
from .message import Message
from .request import Request
from .run import Run, execute_spec
from .solving import check_study
from .store.folder import RunFolder
from .store.manifest import OWN_STUDY
from .store.paths import local_path
from .store.results import OWN_COLUMNS
from .study import ONE_REPLY, UNASKABLE, Item, Study
from .tables.frames import Frame, is_frame
from .tasks.commands import make_specs
from .tasks.options import converted
from .tasks.prompts.reordering import better_ending
from .tasks.task import Command, Dataset, JobInputs, Task, find_task

Prompt = str | Iterable[Message | Mapping[str, Any]] | Request
Table = Path | Run | Any
"""Or a data frame, which is known by its Arrow interface."""


def run_prompts(
    model: Backend | Sequence[Backend], prompts: Iterable[Prompt] | Table, *, out: str | Path, **options: Any
) -> Any:
    """Answer each prompt, and return an Arrow table with a row for each, in order.

    `prompts` is a data frame, a `Path` or a `Run`, with the options of `fanshot run`; or else it lists the prompts.
    It takes `Request`'s settings for every prompt that is not a `Request`, and the keywords of `run_study`.
    """
    if isinstance(prompts, Path | Run) or is_frame(prompts):
        return run_study(model, ONE_REPLY.name, file=_table(prompts, "prompts"), out=out, **options)
    if isinstance(prompts, str | Request | Mapping):
        raise UsageError("`prompts` takes several; put one prompt in a list, and a file's name in a Path.")
    if isinstance(prompts, pa.Array | pa.ChunkedArray):
        prompts = prompts.to_pylist()
    if options.keys() & find_task(ONE_REPLY.name).options.keys() - {"json_schema", "endpoint"}:
        rows = [prompt if isinstance(prompt, Mapping) else _row(prompt) for prompt in prompts]
        return run_study(model, ONE_REPLY.name, file=Frame.of(rows, "prompts"), out=out, **options)
    how = {name: options.pop(name) for name in _HOW if name in options}
    items = list(separate_draws(_items(prompts, options)))
    if items and all(UNASKABLE in item.data for item in items):
        raise UsageError(f"No prompt can be asked. {items[0].data[UNASKABLE]}")
    table = ItemTable.build(lambda: items)
    dataset = Dataset(lambda backend: JobInputs(drawn_by(backend, table), {}), reordering=better_ending)
    return _run(model, Task(ONE_REPLY, lambda: dataset), {}, {}, out, **how)


def run_study(
    model: Backend | Sequence[Backend],
    study: Study | str,
    items: Iterable[Item] | int | None = None,
    *,
    out: str | Path,
    **options: Any,
) -> Any:
    """Solve each item with each model, and return the rows as an Arrow table. Calling it again resumes.

    `study` is your own, with its `items`, or the name of a command such as "flare", with that command's options.
    It also takes `budget_usd`, `progress`, `wait`, `shard`, `concurrency` and `output`.
    With `dry_run`, it returns the plan.
    """
    if isinstance(study, str):
        task = find_task(study)
        given = {name: options.pop(name) for name in task.settings if name in options}
        settings = _settings(given, options.get("endpoint"))
        how = {name: options.pop(name) for name in _HOW if name in options and name not in task.options}
        options |= {} if items is None else {"items": items}  # BLM has an option of that name.
        return _run(model, task, _task_options(task, options), settings, out, **how)
    how = {name: options.pop(name) for name in _HOW if name in options}
    if options:
        raise unknown("argument", min(options), _HOW)
    if items is None or isinstance(items, int):
        raise UsageError("A study of your own needs its items.")
    check_study(study, OWN_COLUMNS)
    dataset = Dataset(list(items))
    return _run(model, Task(replace(study, name=OWN_STUDY + study.name), lambda: dataset), {}, {}, out, **how)


def classify(
    model: Backend | Sequence[Backend], examples: str | Table, inputs: str | Table, *, out: str | Path, **options: Any
) -> Any:
    """Label the table `inputs` from the table `examples`. It takes the options of `fanshot classify` as keywords."""
    tables = {"examples": _table(examples, "examples"), "inputs": _table(inputs, "inputs")}
    return run_study(model, "classify", out=out, **tables, **options)


def open_run(path: str | Path) -> Run:
    if RunFolder(local_path(path)).read_manifest() is None:
        raise UsageError(f"No run is recorded in {path}; check the path, or repeat the original command.")
    return Run(path)


def _run(
    model: Backend | Sequence[Backend],
    task: Task,
    options: Mapping[str, Any],
    settings: Mapping[str, Any],
    out: str | Path,
    *,
    budget_usd: float | None = None,
    progress: bool = True,
    dry_run: bool = False,
    wait: bool = True,
    shard: str | None = None,
    concurrency: int | None = None,
    output: str | Path | None = None,
) -> Any:
    if not (backends := model if isinstance(model, list | tuple) else [model]):
        raise UsageError("Name one or more models.")
    models = Models(backends=list(map(require_backend, backends)), concurrency=concurrency)
    command = Command(
        task,
        options,
        settings,
        [models],
        local_path(out),
        budget_usd,
        Shard.parse(shard),
        dry_run,
        output=local_path(output) if output else None,
    )
    with turn_for_blocking_call(models.backends):
        [spec] = make_specs([command])
        results = execute_spec(spec, progress=progress, dry_run=dry_run, wait=wait)
    if command.output and not dry_run:
        Run(out).write_output(command.output)
    return results


_HOW = list(_run.__kwdefaults__ or ())


def _table(given: Any, argument: str) -> Any:
    if isinstance(given, Run):
        return Frame(str(given.path), given.results())
    return Frame.of(given, argument) if is_frame(given) or isinstance(given, list) else given


def _row(prompt: Prompt) -> dict[str, Any]:
    if isinstance(prompt, Request):
        raise UsageError("A Request is complete as it is; with these options, give text or lists of messages.")
    if isinstance(prompt, str | bytes) or not isinstance(prompt, Iterable):
        return {"prompt": prompt}
    return {"messages": [turn.as_openai() if isinstance(turn, Message) else turn for turn in prompt]}


def _items(prompts: Iterable[Prompt], settings: Mapping[str, Any]) -> Iterator[Item]:
    """A prompt that is neither text nor messages costs its own row."""
    shared = _settings(settings)
    for number, prompt in enumerate(prompts, start=1):
        try:
            if not isinstance(prompt, Request | Iterable):
                raise TypeError(f"it is {prompt!r:.40}")
            request = prompt if isinstance(prompt, Request) else Request(prompt, **shared)
        except (TypeError, ValueError) as error:
            reason = f"The row cannot be asked: prompt {number} is not text or a list of messages ({error})."
            yield Item(str(number), Request("", **shared), {"sample": 0, UNASKABLE: reason})
        else:
            yield Item(str(number), request, {"sample": request.sample or 0})


def _settings(given: Mapping[str, Any], endpoint: str | None = None) -> Mapping[str, Any]:
    try:
        return Request("", **{"endpoint": endpoint, **given}).settings
    except (TypeError, ValueError) as error:
        raise UsageError(f"A setting is wrong: {error}.") from None


def _task_options(task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, value in given.items():
        if name not in task.options:
            raise unknown(f"{task.study.name} option", name, [*task.options, *task.settings, *_HOW])
        try:
            options |= {} if value is None else {name: converted(task.options[name], value)}
        except ValueError as error:
            raise UsageError(f"{name} must be {error}, not {value!r:.60}.") from None
    for name, option in task.options.items():
        if option.default is option.empty and name not in options:
            raise UsageError(f"The study {task.study.name} needs the option {name}.")
    return options

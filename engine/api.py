"""The calls that users make. Each blocks, in a script or in a notebook's running loop."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .backend import Backend, require_backend
from .errors import UsageError, unknown
from .items.draws import drawn_by, separate_draws
from .items.shards import Shard
from .items.table import ItemTable
from .loading.setups import Models
from .request import Message, Request
from .run import Run, execute_spec
from .sampling import SETTINGS
from .solving import check_study
from .store.folder import RunFolder
from .store.manifest import OWN_STUDY
from .store.results import OWN_COLUMNS
from .study import ONE_REPLY, Item, Study
from .tasks.commands import make_specs
from .tasks.options import converted
from .tasks.prompts.reordering import better_ending
from .tasks.task import Command, Dataset, JobInputs, Task, find_task

Prompt = str | Iterable[Message | Mapping[str, Any]] | Request


def run_prompts(
    model: Backend | Sequence[Backend], prompts: Iterable[Prompt], *, out: str | Path, **options: Any
) -> Any:
    """Answer each prompt, and return an Arrow table with a row for each, in order.

    It takes `Request`'s settings for every prompt that is not a `Request`, and the keywords of `run_study`.
    """
    how = {name: options.pop(name) for name in _HOW if name in options}
    items = list(separate_draws(_items(prompts, options)))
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
    It also takes `budget_usd`, `progress`, `wait`, `shard` and `concurrency`. With `dry_run`, it returns the plan.
    """
    if isinstance(study, str):
        task, settings = find_task(study), {name: options.pop(name) for name in SETTINGS if name in options}
        how = {name: options.pop(name) for name in _HOW if name in options and name not in task.options}
        options |= {} if items is None else {"items": items}  # BLM has an option of that name.
        return _run(model, task, _task_options(task, options), _settings(settings), out, **how)
    how = {name: options.pop(name) for name in _HOW if name in options}
    if options:
        raise unknown("argument", min(options), _HOW)
    if items is None or isinstance(items, int):
        raise UsageError("A study of your own needs its items.")
    check_study(study, OWN_COLUMNS)
    dataset = Dataset(list(items))
    return _run(model, Task(replace(study, name=OWN_STUDY + study.name), lambda: dataset), {}, {}, out, **how)


def classify(
    model: Backend | Sequence[Backend], examples: str | Path, inputs: str | Path, *, out: str | Path, **options: Any
) -> Any:
    """Label the table `inputs` from the table `examples`. It takes the options of `fanshot classify` as keywords."""
    return run_study(model, "classify", examples=examples, inputs=inputs, out=out, **options)


def open_run(path: str | Path) -> Run:
    if RunFolder(path).read_manifest() is None:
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
) -> Any:
    if not (backends := model if isinstance(model, list | tuple) else [model]):
        raise UsageError("Name one or more models.")
    models = Models(backends=list(map(require_backend, backends)), concurrency=concurrency)
    [spec] = make_specs(
        [Command(task, options, settings, [models], Path(out), budget_usd, Shard.parse(shard), dry_run)]
    )
    return execute_spec(spec, progress=progress, dry_run=dry_run, wait=wait)


_HOW = list(_run.__kwdefaults__ or ())


def _items(prompts: Iterable[Prompt], settings: Mapping[str, Any]) -> Iterator[Item]:
    if isinstance(prompts, str | Request | Mapping):
        raise UsageError("`prompts` takes several; put a single prompt in a list.")
    if hasattr(type(prompts), "columns"):
        raise UsageError("`prompts` takes one column of a data frame, such as frame['prompt'], and not all of it.")
    shared = _settings(settings)
    for number, prompt in enumerate(prompts, start=1):
        try:
            request = prompt if isinstance(prompt, Request) else Request(prompt, **shared)
        except (TypeError, ValueError) as error:
            raise UsageError(f"Prompt {number} is not text or a list of messages ({error}).") from None
        yield Item(str(number), request, {"sample": request.sample or 0})


def _settings(given: Mapping[str, Any]) -> Mapping[str, Any]:
    try:
        return Request("", **given).settings
    except (TypeError, ValueError) as error:
        raise UsageError(f"A setting is wrong: {error}.") from None


def _task_options(task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, value in given.items():
        if name not in task.options:
            raise unknown(f"{task.study.name} option", name, [*task.options, *SETTINGS, *_HOW])
        try:
            options |= {} if value is None else {name: converted(task.options[name], value)}
        except ValueError as error:
            raise UsageError(f"{name} must be {error}, not {value!r:.60}.") from None
    for name, option in task.options.items():
        if option.default is option.empty and name not in options:
            raise UsageError(f"The study {task.study.name} needs the option {name}.")
    return options

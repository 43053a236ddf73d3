"""From commands to run specs: check every input, then open every model, and only then make the items."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..backend import Backend
from ..errors import UsageError, located
from ..loading.setups import OpenBackends, open_models, remember
from ..runner import check_spec
from ..spec import Job, RunSpec
from ..store.manifest import ModelSetup
from ..tables.export import check_output
from ..tables.parquet import would_read
from .options import called_with
from .task import Command, Dataset, job_inputs


def make_specs(commands: Sequence[Command]) -> list[RunSpec]:
    """Making items can take minutes or cost money, so it comes last. A command that asks for no run gives no spec."""
    datasets, models, specs, opened = [], [], [], OpenBackends()
    for command in commands:
        with located(command.place):
            _require_another_folder(command)
            dataset = called_with(command.task.dataset, {**command.options, "command": command})
            if isinstance(dataset, Dataset):
                datasets.append((command, dataset))
            elif command.has_models:
                raise UsageError(f"The study {command.task.study.name} must return a Dataset, not {dataset!r:.60}.")
    for command, dataset in datasets:
        with located(command.place):
            models.append(_open_models(command, dataset, opened))
    for (command, dataset), own in zip(datasets, models, strict=True):
        with located(command.place):
            specs.append(_spec(command, dataset, own))
            check_spec(specs[-1])
    return specs


def _require_another_folder(command: Command) -> None:
    for path in (value for value in command.options.values() if isinstance(value, Path)):
        is_among = path.name == command.folder.results.name and would_read(path, command.folder.results)
        if is_among or path.resolve() == command.folder.path.resolve():
            raise UsageError(f"{path} is an input, and the results would replace it; give another --out.")
        if command.run_options.output and would_read(path, command.run_options.output):
            raise UsageError(
                f"{command.run_options.output} would be read as part of the input {path}; give another --output."
            )


class _Opened(NamedTuple):
    setup: ModelSetup
    backend: Backend
    concurrency: int | None


def _open_models(command: Command, dataset: Dataset, opened: OpenBackends) -> list[_Opened]:
    """The judge is the last."""
    folder, groups = command.folder, list(command.models)
    folder.manifest_for(command.task.study.name)
    judge = {f"{dataset.judge.model} (judge)": dataset.judge.model} if dataset.judge else {}
    if judge and command.judge:
        groups.append(replace(command.judge, names=judge))
    elif judge:
        groups[0] = replace(groups[0], names={**groups[0].names, **judge}, unadapted=judge)
    models = [
        _Opened(setup, backend, group.concurrency or command.run_options.concurrency)
        for group in groups
        for setup, backend in open_models(group, dataset.model_options, folder, opened)
    ]
    if len({model.setup.label for model in models}) < len(models):
        raise UsageError("Name one or more models, each once; give one model's other set-up a folder of its own.")
    for model in () if command.dry_run else models:
        remember(model.setup, model.backend)
    return sorted(models, key=lambda model: model.setup.label in judge)


def _spec(command: Command, dataset: Dataset, models: Sequence[_Opened]) -> RunSpec:
    study, jobs = (command.task.variant(dataset.config) or command.task).study, list[Job]()
    if command.run_options.output:
        check_output(command.folder, command.run_options.output, len(models), dataset.config)
    for number, (setup, backend, concurrency) in enumerate(models, start=1):
        if dataset.judge and number == len(models):
            jobs.append(Job(setup, backend, dataset.judge.items(jobs, backend), follows=True, concurrency=concurrency))
        else:
            jobs.append(Job(setup, backend, *job_inputs(dataset, backend, study), concurrency=concurrency))
    spec = RunSpec(command.folder, study, jobs, dataset.config, command.budget_usd, command.shard, dataset.costs_money)
    return replace(spec, reordering=dataset.reordering(jobs[0].items)) if jobs and not command.shard else spec

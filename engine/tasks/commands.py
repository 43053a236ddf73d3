"""From commands to run specs, in three steps: read every input, open every model, and make the items."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..backend import Backend, ModelSpec
from ..errors import UsageError, located
from ..loading.consent import remember_consent
from ..loading.opening import BackendPool, ModelGroup, open_models
from ..preflight import check_spec
from ..spec import Job, RunSpec
from ..study import Study
from ..tables.export import check_output
from ..tables.parquet import would_read
from .options import called_with
from .task import Command, Dataset, Judge, job_inputs


def make_specs(commands: Sequence[Command]) -> list[RunSpec]:
    """Return a checked run spec for each command that asks for a run.

    Making items can take minutes or cost money. So it comes last, when no command has a mistake that could be found
    without them.

    Raises:
        UsageError: An input, a model or an option is wrong. The message begins with the command's `place`.
    """
    datasets = []
    for command in commands:
        with located(command.place):
            dataset = _read_inputs(command)
        if dataset:
            datasets.append((command, dataset))

    pool = BackendPool()
    models_by_command = []
    for command, dataset in datasets:
        with located(command.place):
            models_by_command.append(_open_models(command, dataset, pool))

    specs = []
    for (command, dataset), models in zip(datasets, models_by_command, strict=True):
        with located(command.place):
            specs.append(_make_spec(command, dataset, models))
    return specs


def _read_inputs(command: Command) -> Dataset | None:
    """Return the task's dataset, or None if the task has carried out a command that names no model."""
    _check_outputs_spare_inputs(command)
    dataset = called_with(command.task.dataset, {**command.options, "command": command})
    if isinstance(dataset, Dataset):
        return dataset
    if command.has_models:
        raise UsageError(f"The study {command.task.study.name} must return a Dataset, not {dataset!r:.60}.")
    return None


def _check_outputs_spare_inputs(command: Command) -> None:
    """Refuse a command whose results or export would replace an input, or be read as part of one."""
    folder = command.folder
    output = command.run_options.output
    inputs = [value for value in command.options.values() if isinstance(value, Path)]
    for path in inputs:
        is_the_results = path.name == folder.results.name and would_read(path, folder.results)
        if is_the_results or path.resolve() == folder.path.resolve():
            raise UsageError(f"{path} is an input, and the results would replace it; give another --out.")
        if output and would_read(path, output):
            raise UsageError(f"{output} would be read as part of the input {path}; give another --output.")


def _open_models(command: Command, dataset: Dataset, pool: BackendPool) -> list[tuple[ModelSpec, Backend]]:
    """Return the spec and the backend of each of a command's models, and of its judge if it has one."""
    command.folder.manifest_for(command.task.study.name)  # This refuses a folder that holds another study.
    models = []
    for group in _model_groups(command, dataset.judge):
        models += open_models(group, dataset.model_options, command.folder, pool)

    labels = {model_spec.label for model_spec, _ in models}
    if len(labels) < len(models):
        raise UsageError("Name one or more models, each once; give one model's other set-up a folder of its own.")

    if not command.dry_run:
        for model_spec, backend in models:
            remember_consent(model_spec, backend)
    return models


def _model_groups(command: Command, judge: Judge | None) -> list[ModelGroup]:
    """Return the command's models, with the judge among them. Unless it has its own options, it shares the first's."""
    groups = list(command.models)
    if judge is None:
        return groups

    names = {judge.label: judge.model}
    if command.judge:
        groups.append(replace(command.judge, names=names))
    else:
        groups[0] = replace(groups[0], names={**groups[0].names, **names}, without_adapter=names)
    return groups


def _make_spec(command: Command, dataset: Dataset, models: Sequence[tuple[ModelSpec, Backend]]) -> RunSpec:
    """Make each model's items, and return the checked spec."""
    task = command.task.variant(dataset.config) or command.task
    if command.run_options.output:
        check_output(command.folder, command.run_options.output, len(models), dataset.config)

    jobs = _make_jobs(command, dataset, task.study, models)
    reordering = None
    if jobs and not command.shard:
        reordering = dataset.reordering(jobs[0].items)

    spec = RunSpec(
        command.folder,
        task.study,
        jobs,
        dataset.config,
        options=command.run_options,
        inputs_cost_money=dataset.costs_money,
        reordering=reordering,
    )
    check_spec(spec)
    return spec


def _make_jobs(
    command: Command, dataset: Dataset, study: Study, models: Sequence[tuple[ModelSpec, Backend]]
) -> list[Job]:
    """Return a job for each model. The judge's comes last, and depends on all the others."""
    judge = dataset.judge
    judge_model = None
    jobs = []
    for model_spec, backend in models:
        if judge and model_spec.label == judge.label:
            judge_model = (model_spec, backend)
        else:
            inputs = job_inputs(dataset, backend, study)
            jobs.append(Job(model_spec, backend, inputs.items, inputs.draws))

    if judge and judge_model:
        model_spec, backend = judge_model
        jobs.append(Job(model_spec, backend, judge.items(jobs, backend), depends_on=[job.label for job in jobs]))

    own_concurrency: dict[str, int] = {}
    for group in _model_groups(command, judge):
        if group.concurrency:
            own_concurrency |= dict.fromkeys(group.names_by_label(), group.concurrency)
    return [replace(job, concurrency=own_concurrency.get(job.label, command.run_options.concurrency)) for job in jobs]

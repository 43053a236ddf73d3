"""A study as a command. A `Task` turns a `Command`, which is what the user asked, into a `Dataset` of items.

Tasks register in the entry-point group `fanshot.studies`.
"""

import logging
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from ..backend import Backend
from ..errors import UsageError, describe, unknown
from ..items.sample import Reordering
from ..items.shards import NO_BUDGET, Shard
from ..items.table import ItemTable
from ..loading.opening import ModelGroup
from ..options import Option, RunOptions
from ..report.blocks import Page
from ..report.runs import RunData
from ..sampling import COMMON_SETTINGS, SETTINGS
from ..solving import check_study, checked_item
from ..spec import Job
from ..store.folder import RunFolder
from ..store.manifest import OWN_STUDY, Manifest
from ..store.results import OWN_COLUMNS
from ..study import ONE_REPLY, Item, Study
from .options import options_of

if TYPE_CHECKING:
    from ..report.terminal import Line

log = logging.getLogger(__name__)

_ENTRY_POINT_GROUP = "fanshot.studies"
_GLOB_CHARACTERS = re.compile(r"[*?[]")
_TABLE_SUFFIX = re.compile(r"\.\w{1,7}(\.(gz|zstd?|zip))?$|\.xls[xm](?=#)", re.IGNORECASE)
"""The end of a table's name, such as .csv.gz, or the .xlsx in book.xlsx#Sheet."""


class JobInputs(NamedTuple):
    """One model's items, and what was drawn at random to make them, which run.json records."""

    items: ItemTable
    draws: dict[str, Any]


class Judge(NamedTuple):
    """A model that runs last, on items that quote the other models' replies."""

    model: str
    """Its name, as `load` takes it."""
    items: Callable[[Sequence[Job], Backend], ItemTable]
    """Makes its items from the other models' jobs and its own backend."""

    @property
    def label(self) -> str:
        return f"{self.model} (judge)"


@dataclass(frozen=True)
class Dataset:
    """A task's inputs, which are read and checked before any model is opened or any money is spent.

    Example:
        Dataset([Item("1", Request("What is 2 + 2?"), {"gold": 4})], config={"count": 1})
    """

    items: Sequence[Item] | Callable[[Backend], Iterable[Item] | JobInputs]
    """Every model's items, or a function that returns one model's. That is called once all the models are open."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """The task's options as JSON, which run.json records and the report shows."""
    model_options: Mapping[str, Any] = field(default_factory=dict)
    """Defaults for the keywords of `load`. They go to each backend that takes all of them."""
    judge: Judge | None = None
    costs_money: bool = False
    """Whether making the items calls a hosted model."""
    reordering: Callable[[ItemTable], Reordering | None] = lambda items: None
    """Looks for an order of the prompts' parts that would share more. Every model must have the same prompts."""


@dataclass(frozen=True)
class Task:
    """A study with options, a summary and a report. Once it is registered, it is a command of `fanshot`.

    Example:
        def dataset(command: Command, count: int = 10) -> Dataset:
            return Dataset([Item(str(n), Request(f"What is {n} + {n}?")) for n in range(count)])

        TASK = Task(Study("sums", solve_sum), dataset)
    """

    study: Study
    dataset: Callable[..., Dataset | None]
    """Reads the inputs. Its parameters are `command` and the task's options, and its docstring is the command's help.

    If no model is named, it may carry out the command itself and return None.
    """
    summary: Callable[[pa.Table, Manifest], dict[str, Any]] | None = None
    """Returns what the run's status gains, as JSON. It is given every model's rows, without `key` and `text`."""
    summary_lines: "Callable[[Mapping[str, Any], str], Iterable[Line]] | None" = None
    """Yields what the terminal shows of one model. It is given that status and the model's label."""
    page: Callable[[Sequence[RunData]], Page] | None = None
    """Makes the report. Without it, the report has only the usage and the first replies."""
    page_replies: int | None = None
    """The number of each model's replies that the page needs, if it does not need all."""
    is_correct: Callable[[Mapping[str, Any]], bool | None] = lambda row: row.get("correct")
    """Says from an item's first row whether it counts as right in the progress display's accuracy."""
    named_after: str | None = None
    """The option whose file gives the default run folder its name. Without it, the study's name is used."""
    settings: Collection[str] = COMMON_SETTINGS
    """The sampling settings that the command takes."""
    sweep_settings: Collection[str] = tuple(SETTINGS)
    """The sampling settings that it also takes from the top of a sweep file."""
    variant: "Callable[[Mapping[str, Any]], Task | None]" = lambda config: None
    """Returns, for a dataset's config, another task whose study, summary and page take the place of these."""
    needs_model: bool = True
    commands: Sequence[Callable[..., "Iterable[Line]"]] = ()
    """Further commands. Each has its function's name, and the function yields what is to be printed."""
    summary_reads_text: bool = False
    """Whether `summary` is given the column `text` after all."""

    @cached_property
    def options(self) -> Mapping[str, Option]:
        """The task's own options, by their keywords."""
        return options_of(self.dataset, leave_out=["command"])


@dataclass(frozen=True)
class Command:
    """What a user asks of a task, on the command line, in a sweep file or in Python.

    A task's `dataset` function is given one, and may read `settings`, `folder`, `budget_usd` and `dry_run`.

    Example:
        def dataset(command: Command) -> Dataset:
            return Dataset([Item("1", Request("Hello!", **command.settings))])
    """

    task: Task
    options: Mapping[str, Any]
    """The values of the task's own options."""
    settings: Mapping[str, Any]
    """The sampling settings that the user gave."""
    models: Sequence[ModelGroup]
    out: Path | None = None
    """The run folder, if the user named one."""
    run_options: RunOptions = field(default_factory=RunOptions)
    judge: ModelGroup | None = None
    """The options of the dataset's judge, if they are not those of the first models."""
    place: str = ""
    """Where the command is written, such as a sweep file's line. Its errors begin with this."""

    def __post_init__(self) -> None:
        """Refuse these mistakes before any input is read or paid for."""
        if self.shard and self.budget_usd not in (None, math.inf):
            raise UsageError(NO_BUDGET)
        if self.shard and self.run_options.output:
            raise UsageError(
                "A shard has only part of the results; leave out --output, and use `fanshot export` at the end."
            )
        if self.task.needs_model and not self.has_models:
            raise UsageError("No model is named; give --model, such as hf:HuggingFaceTB/SmolLM2-135M-Instruct.")

    @property
    def budget_usd(self) -> float | None:
        return self.run_options.budget_usd

    @property
    def dry_run(self) -> bool:
        return self.run_options.dry_run

    @property
    def shard(self) -> Shard | None:
        return self.run_options.shard

    @property
    def has_models(self) -> bool:
        return any(models.names or models.backends for models in self.models)

    @property
    def folder(self) -> RunFolder:
        """The run folder: the one that the user named, or else the task's default."""
        if self.out:
            return RunFolder(self.out)
        if self.task.named_after:
            return RunFolder(folder_for(self.options[self.task.named_after]))
        return RunFolder(Path("runs", self.task.study.name))


def job_inputs(dataset: Dataset, backend: Backend, study: Study) -> JobInputs:
    """Return one model's items, checked and in a table, whichever form the dataset gives them in."""
    given = dataset.items(backend) if callable(dataset.items) else dataset.items
    if isinstance(given, JobInputs):
        return given

    items = [checked_item(item, study) for item in given]
    return JobInputs(ItemTable.build(lambda: items), {})


def folder_for(file: Path) -> Path:
    """Return the run folder that is named after an input, such as runs/reviews for reviews.csv.gz."""
    is_a_run = file.is_dir() and RunFolder(file).has_begun()
    if is_a_run or RunFolder.owning(file):  # The new run must not take the folder of its own input.
        input_folder = file if file.is_dir() else file.parent
        return Path("runs", f"{input_folder.resolve().name}-next")

    while _GLOB_CHARACTERS.search(file.name) and not file.exists():
        file = file.absolute().parent

    name = _TABLE_SUFFIX.sub("", file.name).replace("#", "-")
    if name == "-" or file.parent == Path("/dev/fd"):
        return Path("runs", "stdin")
    return Path("runs", name.strip(".") or "run")


def task_names() -> list[str]:
    """Return the names of the registered tasks, without importing any."""
    return sorted(_entry_points().names)


@cache  # Finding them reads a file of every installed package.
def _entry_points() -> EntryPoints:
    return entry_points(group=_ENTRY_POINT_GROUP)


@cache
def find_task(name: str) -> Task:
    """Import and check the task that is registered under a name.

    Raises:
        UsageError: There is no such task, or it cannot be imported, or it is declared wrongly.
    """
    if name not in task_names():
        raise unknown("study", name, task_names())

    entry_point = _entry_points()[name]
    options: Mapping[str, Option] = {}
    try:
        task = entry_point.load()
        if isinstance(task, Task):
            options = task.options
    except Exception as error:
        raise UsageError(f"The study {name} cannot be loaded from {entry_point.value} ({describe(error)}).") from error

    if not isinstance(task, Task) or task.study.name != name:
        raise UsageError(f"{entry_point.value} must be a Task whose study is named {name!r}, like its entry point.")
    if any(type(option.default).__module__.startswith("typer") for option in options.values()):
        raise UsageError(f"Declare the options of the study {name} like `count: Annotated[int, Option()] = 3`.")
    check_study(task.study, OWN_COLUMNS)
    return task


def all_tasks() -> Iterator[Task]:
    """Yield every task that loads. A broken one gives a warning, and does not stop the others."""
    for name in task_names():
        try:
            yield find_task(name)
        except UsageError as error:
            log.warning("%s", error)


def task_of(study: str, config: Mapping[str, Any] | None = None) -> Task:
    """Return the task for a study's name in run.json. A program's own study is shown as plain prompts are."""
    if study.startswith(OWN_STUDY):
        study = ONE_REPLY.name
    task = find_task(study)
    return task.variant(config or {}) or task

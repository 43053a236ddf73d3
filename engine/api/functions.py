"""The calls that programs make. docs/python.md is their guide.

Each call turns its arguments into a `Command`, as the command line does, and carrying_out.py carries that out.
"""

from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias, Unpack, overload

import pyarrow as pa

from ..errors import UsageError
from ..options import RunKeywords
from ..sampling import CommonSamplingKeywords, SamplingKeywords
from ..store.folder import RunFolder
from ..store.paths import local_path
from ..study import Item, Study
from ..tables.frames import Frame, is_frame
from ..tasks.classify.options import ClassifyKeywords
from ..tasks.prompts.options import PromptKeywords
from ..tasks.task import Command
from ..threads import in_daemon_thread
from .arguments import (
    FolderName,
    OneOrMoreModels,
    Prompt,
    listed_prompts_command,
    named_study_command,
    own_study_command,
    table_command,
)
from .background import await_call
from .carrying_out import carry_out, refuse_endless_wait, stream_rows
from .run import Run

PlanJson = dict[str, Any]
"""A plan, as `--dry-run --json` prints it."""


class _HasColumns(Protocol):
    @property
    def columns(self) -> Any: ...


class _HasColumnNames(Protocol):
    @property
    def column_names(self) -> Any: ...


TableLike: TypeAlias = Path | Run | _HasColumns | _HasColumnNames | pa.RecordBatchReader
"""A table's file, a run's results, or a data frame of pandas, Polars, Arrow or Hugging Face."""
Prompts: TypeAlias = Iterable[Prompt] | Iterable[Mapping[str, Any]] | TableLike


class RunPromptsKeywords(RunKeywords, SamplingKeywords, PromptKeywords, total=False):
    """The keywords of `run_prompts`. `sample` needs a list of prompts, and no option such as `system`."""

    sample: int | None


class RunClassifyKeywords(RunKeywords, CommonSamplingKeywords, ClassifyKeywords, total=False):
    """The keywords of `classify`."""


@overload
def run_prompts(
    model: OneOrMoreModels,
    prompts: Prompts,
    *,
    out: FolderName,
    dry_run: Literal[False] = False,
    **keywords: Unpack[RunPromptsKeywords],
) -> pa.Table: ...
@overload
def run_prompts(
    model: OneOrMoreModels,
    prompts: Prompts,
    *,
    out: FolderName,
    dry_run: Literal[True],
    **keywords: Unpack[RunPromptsKeywords],
) -> PlanJson: ...
@overload
def run_prompts(
    model: OneOrMoreModels, prompts: Prompts, *, out: FolderName, dry_run: bool, **keywords: Unpack[RunPromptsKeywords]
) -> pa.Table | PlanJson: ...
def run_prompts(
    model: OneOrMoreModels,
    prompts: Prompts,
    *,
    out: FolderName,
    dry_run: bool = False,
    **keywords: Unpack[RunPromptsKeywords],
) -> pa.Table | PlanJson:
    """Answer each prompt, and return a table of the replies.

    It blocks, in a script or in a notebook. Calling it again asks only what the folder has not stored.

    Args:
        model: A model from `load`, or a list of several.
        prompts: A list in which each prompt is text, a list of messages or a `Request`. Or else a data frame, a `Path`
            or a `Run`, which is read as `fanshot run` reads a file.
        out: The run folder.
        dry_run: If true, return the plan, and ask and write nothing.
        **keywords: The settings for every prompt that is not a `Request`, such as `max_tokens` and `temperature`; the
            options of `fanshot run`, such as `system` and `template`; and those of the run, such as `budget_usd`.

    Returns:
        An Arrow table with a row for each model, prompt and sample, in order. A prompt that got no answer has a
        `status` other than "ok". With `dry_run`, it returns the plan as a dict.

    Raises:
        UsageError: An argument, the input or the set-up is wrong.
        BudgetError: The budget is reached. What finished is kept.
        FatalError: A fault would hit every prompt, such as a full disk. What finished is kept.

    Example:
        model = load("hf:HuggingFaceTB/SmolLM2-135M-Instruct")
        table = run_prompts(model, ["What is the capital of Peru?"], out="runs/capitals", max_tokens=10)
        print(table["text"].to_pylist())
    """
    return carry_out(_prompts_command(model, prompts, out, {**keywords, "dry_run": dry_run}))


@overload
async def run_prompts_async(
    model: OneOrMoreModels,
    prompts: Prompts,
    *,
    out: FolderName,
    dry_run: Literal[False] = False,
    **keywords: Unpack[RunPromptsKeywords],
) -> pa.Table: ...
@overload
async def run_prompts_async(
    model: OneOrMoreModels,
    prompts: Prompts,
    *,
    out: FolderName,
    dry_run: Literal[True],
    **keywords: Unpack[RunPromptsKeywords],
) -> PlanJson: ...
@overload
async def run_prompts_async(
    model: OneOrMoreModels, prompts: Prompts, *, out: FolderName, dry_run: bool, **keywords: Unpack[RunPromptsKeywords]
) -> pa.Table | PlanJson: ...
async def run_prompts_async(
    model: OneOrMoreModels,
    prompts: Prompts,
    *,
    out: FolderName,
    dry_run: bool = False,
    **keywords: Unpack[RunPromptsKeywords],
) -> pa.Table | PlanJson:
    """Do what `run_prompts` does, without blocking the event loop.

    Cancelling the task stops the run, and keeps what finished. Calls that share a model take turns.

    Args:
        model: A model from `load`, or a list of several.
        prompts: A list of prompts or a table, as for `run_prompts`.
        out: The run folder.
        dry_run: If true, return the plan, and ask and write nothing.
        **keywords: The settings and the options of `run_prompts`.

    Returns:
        The same Arrow table as `run_prompts`, or the same plan.

    Raises:
        UsageError: An argument, the input or the set-up is wrong.
        BudgetError: The budget is reached. What finished is kept.
        FatalError: A fault would hit every prompt, such as a full disk. What finished is kept.

    Example:
        table = await run_prompts_async(model, ["What is the capital of Peru?"], out="runs/capitals")
    """
    command = await in_daemon_thread(lambda: _prompts_command(model, prompts, out, {**keywords, "dry_run": dry_run}))
    refuse_endless_wait(command)
    return await await_call(lambda stop: carry_out(command, stop=stop))


def stream_prompts(
    model: OneOrMoreModels, prompts: Prompts, *, out: FolderName, **keywords: Unpack[RunPromptsKeywords]
) -> Generator[dict[str, Any], None, None]:
    """Do what `run_prompts` does, and give each row as soon as it is finished.

    The run begins when the first row is asked for, and does not wait for the reader. Leaving the loop early, or
    closing the iterator, stops the run and keeps what finished.

    Args:
        model: A model from `load`, or a list of several.
        prompts: A list of prompts or a table, as for `run_prompts`.
        out: The run folder.
        **keywords: The settings and the options of `run_prompts`.

    Returns:
        An iterator over the rows, each as a dict with the results' columns. A model's stored rows come first, and the
        order is not the input's.

    Raises:
        UsageError: An argument, the input or the set-up is wrong.
        BudgetError: The budget is reached. The iterator raises this after the last row that finished.
        FatalError: A fault would hit every prompt, such as a full disk. This also comes after the last row.

    Example:
        for row in stream_prompts(model, ["Hello!", "Goodbye!"], out="runs/greetings", max_tokens=10):
            print(row["id"], row["text"])
    """
    command = _prompts_command(model, prompts, out, keywords)
    if command.dry_run:
        raise UsageError("A dry run has no rows; use run_prompts for the plan.")
    refuse_endless_wait(command)
    return stream_rows(command)


@overload
def run_study(
    model: OneOrMoreModels,
    study: Study,
    items: Iterable[Item],
    *,
    out: FolderName,
    dry_run: Literal[False] = False,
    **keywords: Unpack[RunKeywords],
) -> pa.Table: ...
@overload
def run_study(
    model: OneOrMoreModels,
    study: Study,
    items: Iterable[Item],
    *,
    out: FolderName,
    dry_run: Literal[True],
    **keywords: Unpack[RunKeywords],
) -> PlanJson: ...
@overload
def run_study(
    model: OneOrMoreModels, study: str, *, out: FolderName, dry_run: Literal[False] = False, **keywords: Any
) -> pa.Table: ...
@overload
def run_study(
    model: OneOrMoreModels, study: str, *, out: FolderName, dry_run: Literal[True], **keywords: Any
) -> PlanJson: ...
@overload
def run_study(
    model: OneOrMoreModels, study: Study | str, items: Any = None, *, out: FolderName, dry_run: bool, **keywords: Any
) -> pa.Table | PlanJson: ...
def run_study(
    model: OneOrMoreModels,
    study: Study | str,
    items: Any = None,
    *,
    out: FolderName,
    dry_run: bool = False,
    **keywords: Any,
) -> pa.Table | PlanJson:
    """Solve each item of a study with each model, and return a table of the rows. Calling it again resumes.

    Args:
        model: A model from `load`, or a list of several.
        study: Your own `Study`, or the name of a study's command, such as "flare".
        items: The items of your own study.
        out: The run folder.
        dry_run: If true, return the plan, and ask and write nothing.
        **keywords: The options of the run, such as `budget_usd` and `progress`. A study that is given by its name also
            takes its command's options. These differ between studies, so they are checked when the call is made.

    Returns:
        An Arrow table with the study's rows for each model. With `dry_run`, it returns the plan as a dict.

    Raises:
        UsageError: An argument, the input or the set-up is wrong.
        BudgetError: The budget is reached. What finished is kept.
        FatalError: A fault would hit every item, such as a full disk. What finished is kept.

    Example:
        table = run_study(model, "flare", out="runs/flare", languages=["first"], tests=4)
    """
    keywords["dry_run"] = dry_run
    if not isinstance(study, str):
        return carry_out(own_study_command(model, study, items, out, keywords))

    if items is not None:  # A command may have an option of that name, as `fanshot blm` does.
        keywords["items"] = items
    return carry_out(named_study_command(model, study, out, keywords))


@overload
def classify(
    model: OneOrMoreModels,
    examples: str | list[Any] | TableLike,
    inputs: str | list[Any] | TableLike,
    *,
    out: FolderName,
    dry_run: Literal[False] = False,
    **keywords: Unpack[RunClassifyKeywords],
) -> pa.Table: ...
@overload
def classify(
    model: OneOrMoreModels,
    examples: str | list[Any] | TableLike,
    inputs: str | list[Any] | TableLike,
    *,
    out: FolderName,
    dry_run: Literal[True],
    **keywords: Unpack[RunClassifyKeywords],
) -> PlanJson: ...
@overload
def classify(
    model: OneOrMoreModels,
    examples: str | list[Any] | TableLike,
    inputs: str | list[Any] | TableLike,
    *,
    out: FolderName,
    dry_run: bool,
    **keywords: Unpack[RunClassifyKeywords],
) -> pa.Table | PlanJson: ...
def classify(
    model: OneOrMoreModels,
    examples: str | list[Any] | TableLike,
    inputs: str | list[Any] | TableLike,
    *,
    out: FolderName,
    dry_run: bool = False,
    **keywords: Unpack[RunClassifyKeywords],
) -> pa.Table | PlanJson:
    """Label the rows of one table from the labelled rows of another, as `fanshot classify` does.

    Args:
        model: A model from `load`, or a list of several.
        examples: The labelled rows, as a file, a data frame, a list of dicts or a `Run`.
        inputs: The rows to label, in any of the same forms.
        out: The run folder.
        dry_run: If true, return the plan, and ask and write nothing.
        **keywords: The options of `fanshot classify`, such as `shots` and `instruction`, and those of the run, such as
            `budget_usd`.

    Returns:
        An Arrow table with each input's label in `predicted`. With `dry_run`, it returns the plan as a dict.

    Raises:
        UsageError: An argument, a table or the set-up is wrong.
        BudgetError: The budget is reached. What finished is kept.
        FatalError: A fault would hit every row, such as a full disk. What finished is kept.

    Example:
        table = classify(model, "labelled.csv", "tickets.csv", out="runs/tickets", shots=20)
        print(table["predicted"].to_pylist())
    """
    tables = {"examples": _as_table(examples, "examples"), "inputs": _as_table(inputs, "inputs")}
    return carry_out(named_study_command(model, "classify", out, {**keywords, **tables, "dry_run": dry_run}))


def open_run(path: FolderName) -> Run:
    """Open a run folder, whether a command or a program made it. This loads no model, and the run may be going.

    Args:
        path: The run folder.

    Returns:
        The run, which has `status`, `results`, `resume`, `export`, `report` and `cancel`.

    Raises:
        UsageError: No run is recorded there.

    Example:
        run = open_run("runs/capitals")
        print(run.status()["complete"], run.results().num_rows)
    """
    folder = RunFolder(local_path(path))
    if folder.read_manifest() is None:
        raise UsageError(f"No run is recorded in {path}; check the path, or repeat the original command.")
    return Run(folder.path)


def _prompts_command(model: OneOrMoreModels, prompts: Any, out: FolderName, keywords: Mapping[str, Any]) -> Command:
    if "examples" in keywords:
        keywords = {**keywords, "examples": _as_table(keywords["examples"], "examples")}
    if isinstance(prompts, Path | Run) or is_frame(prompts):
        return table_command(model, _as_table(prompts, "prompts"), out, keywords)
    return listed_prompts_command(model, prompts, out, keywords)


def _as_table(given: Any, argument: str) -> Any:
    """Return a table that the program holds as a `Frame`, whose errors name the argument. A path stays as it is."""
    if isinstance(given, Run):
        return Frame(str(given.path), given.results())
    if is_frame(given) or isinstance(given, list):
        return Frame.of(given, argument)
    return given

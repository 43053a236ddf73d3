"""The task of `fanshot classify`: its options, and its summary of how the labels fell."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ...errors import UsageError
from ...hosted.account import charges
from ...loading.registry import option_names, split_name
from ...tables import recorded_name
from ...tables.template import Template
from ..options import Encoding, IncludeHidden, Limit
from ..task import Command, Dataset, Task
from ..text_options import text_or_file
from ..unchanged import cached_dataset
from .inputs import Design, Inputs
from .report import SAMPLE_ROWS, classify_page
from .study import STUDY
from .summary import summary, summary_lines


@dataclass(frozen=True)
class Tables:
    examples: Annotated[Path, Option(metavar="FILE", help="Labelled rows, from which the prefix is drawn.")]
    inputs: Annotated[Path, Option(metavar="FILE", help="The rows to label. Any labels there are scored against.")]
    text_column: Annotated[str | None, Option(metavar="NAME", help="In both tables. [default: text]")] = None
    label_column: Annotated[str, Option(metavar="NAME", help="In both tables.")] = "label"
    template: Annotated[
        str | None, Option(metavar="TEXT", help="A text made of several columns, like '{title}: {body}'; or its file.")
    ] = None
    encoding: Encoding = None
    limit: Limit = None
    include_hidden: IncludeHidden = False


@dataclass(frozen=True)
class Prefix:
    shots: Annotated[
        int | None, Option(min=2, metavar="N", help="Examples in the prefix, shared equally. [default: 100]")
    ] = None
    instruction: Annotated[str, Option(metavar="TEXT", help="What the labels mean; or its file.")] = (
        "Classify each text."
    )
    method: Annotated[
        str,
        Option(metavar="NAME", help="probability, which gives a confidence; constrained; generation; or auto."),
    ] = "auto"
    nearest: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help="Examples like each text, shown after the prefix. [default: 8 if every model is local, else 0]",
        ),
    ] = None
    calibrate: Annotated[
        bool | None,
        Option(
            help="Blend the model's labels with the examples' evidence, for up to 100 more calls. [default: on]",
            show_default=False,
        ),
    ] = None


def dataset(command: Command, tables: Tables, prefix: Prefix) -> Dataset:
    """Label a table's rows from your labelled examples.

    The tables are CSV, TSV, xlsx, Parquet, JSON or JSON Lines. The examples become one shared prefix, drawn by --seed
    with an equal share for each class. If the inputs have labels, the report scores the predictions. The run folder is
    named after the inputs, under runs/.

    \b
    Example:
      fanshot classify --examples labelled.csv --inputs tickets.csv \\
        --model hf:HuggingFaceTB/SmolLM2-135M-Instruct
      fanshot export runs/tickets --out predictions.xlsx
    """
    if tables.template is not None and tables.text_column is not None:
        raise UsageError("--template and --text-column both say what the text is; keep one.")
    template = (
        Template.of_column(tables.text_column or "text") if tables.template is None else Template.read(tables.template)
    )
    prefix = replace(prefix, instruction=text_or_file(prefix.instruction, "--instruction"))
    design = Design(
        template,
        tables.label_column,
        **vars(prefix),
        settings=command.settings,
        encoding=tables.encoding,
        limit=tables.limit,
        include_hidden=tables.include_hidden,
        has_hosted_model=_has_hosted_model(command),
    )
    given = {name: value for name, value in (vars(tables) | vars(prefix)).items() if value is not None}
    config = given | {name: recorded_name(given[name]) for name in ("examples", "inputs")} | dict(design.settings)
    files = tables.examples, tables.inputs
    jobs = command.folder.manifest_for(STUDY.name).jobs

    def read() -> Dataset:
        inputs = Inputs(*files, design, jobs)
        return Dataset(inputs.items_for, config | {"held_out": inputs.held_out_count})

    return cached_dataset(command, read, files, (design, config))


def _has_hosted_model(command: Command) -> bool:
    for models in command.models:
        if any(map(charges, models.backends)):
            return True
        for name in models.names.values():
            backend, _ = split_name(name)
            if backend and "route" in option_names(backend):
                return True
    return False


TASK = Task(
    STUDY,
    dataset,
    summary,
    summary_lines,
    classify_page,
    page_replies=SAMPLE_ROWS,
    is_correct=lambda row: None if row.get("in_prefix") else row.get("correct"),
    named_after="inputs",
    sweep_settings=["seed"],  # Any other would turn its probabilities into generation.
)

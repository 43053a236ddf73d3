"""The task of `fanshot classify`, which turns its options into a dataset."""

from collections.abc import Mapping
from typing import Annotated, Any

from ...errors import UsageError
from ...hosted.account import charges
from ...loading.registry import is_hosted, split_name
from ...options import Flag
from ...tables import Source, recorded_name
from ...tables.template import Template
from ..options import takes_a_table
from ..task import Command, Dataset, Task
from ..text_options import text_or_file
from ..unchanged import cached_dataset
from .inputs import Design, Inputs
from .options import ClassifyOptions
from .report import SAMPLE_ROWS, classify_page
from .study import STUDY
from .summary import summary, summary_lines

ExamplesTable = Annotated[
    Source, takes_a_table("examples"), Flag("The labelled rows, from which the prefix is drawn.", "FILE")
]
InputsTable = Annotated[
    Source, takes_a_table("inputs"), Flag("The rows to label. Any labels there are used for scoring.", "FILE")
]


def dataset(command: Command, examples: ExamplesTable, inputs: InputsTable, options: ClassifyOptions) -> Dataset:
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
    design = Design(
        template=_text_template(options),
        label_column=options.label_column,
        instruction=text_or_file(options.instruction, "--instruction"),
        shots=options.shots,
        method=options.method,
        settings=command.settings,
        nearest=options.nearest,
        calibrate=options.calibrate,
        encoding=options.encoding,
        limit=options.limit,
        include_hidden=options.include_hidden,
        has_hosted_model=_has_hosted_model(command),
    )

    config: dict[str, Any] = {"examples": recorded_name(examples), "inputs": recorded_name(inputs)}
    config |= options.model_dump(exclude_none=True)
    config["instruction"] = design.instruction
    config |= design.settings
    recorded_jobs = command.folder.manifest_for(STUDY.name).jobs

    def read() -> Dataset:
        tables = Inputs(examples, inputs, design, recorded_jobs)
        return Dataset(tables.items_for, config | {"held_out": tables.held_out_count})

    return cached_dataset(command, read, [examples, inputs], (design, config))


def _text_template(options: ClassifyOptions) -> Template:
    """Return the template that makes a row's text."""
    if options.template is None:
        return Template.of_column(options.text_column or "text")
    if options.text_column is not None:
        raise UsageError("--template and --text-column both say what the text is; keep one.")
    return Template.read(options.template)


def _has_hosted_model(command: Command) -> bool:
    for models in command.models:
        if any(charges(backend) for backend in models.backends):
            return True
        for name in models.names.values():
            backend_name, _ = split_name(name)
            if backend_name and is_hosted(backend_name):
                return True
    return False


def _is_correct(row: Mapping[str, Any]) -> bool | None:
    """A row that is itself one of the prefix's examples does not count toward the accuracy."""
    if row.get("in_prefix"):
        return None
    return row.get("correct")


TASK = Task(
    STUDY,
    dataset,
    summary,
    summary_lines,
    classify_page,
    page_replies=SAMPLE_ROWS,
    is_correct=_is_correct,
    named_after="inputs",
    sweep_settings=["seed"],  # Any other would turn its probabilities into generation.
)

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from ..grouping import grouped
from ..options import Decoding, Encoding, Execution, ModelOptions, Out, folder_for
from ..proposals import Proposal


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


@dataclass(frozen=True)
class Prompt:
    shots: Annotated[
        int | None, Option(min=2, metavar="N", help="Examples in the prefix, shared equally. [default: 100]")
    ] = None
    instruction: Annotated[str, Option(metavar="TEXT", help="What the labels mean.")] = "Classify each text."
    method: Annotated[
        str,
        Option(metavar="NAME", help="probability, which gives a confidence; generation; auto for the first if local."),
    ] = "auto"


@grouped
def classify(
    *, tables: Tables, models: ModelOptions, out: Out = None, prompt: Prompt, decoding: Decoding, how: Execution
) -> Proposal:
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
    from ...engine import UsageError
    from ...engine.tables.template import Template
    from ...engine.tasks.classify.study import STUDY
    from ...engine.tasks.classify.task import Design, Task
    from ..unchanged import Reading, unless_unchanged

    if tables.template is not None and tables.text_column is not None:
        raise UsageError("--template and --text-column both say what the text is; keep one.")
    template = (
        Template.of_column(tables.text_column or "text") if tables.template is None else Template.read(tables.template)
    )
    design = Design(
        template, tables.label_column, **vars(prompt), settings=decoding.settings(), encoding=tables.encoding
    )
    given = {name: value for name, value in (vars(tables) | vars(prompt)).items() if value is not None}
    config = given | {name: str(given[name].absolute()) for name in ("examples", "inputs")} | dict(design.settings)
    files, out = (tables.examples, tables.inputs), out or folder_for(tables.inputs)

    def read() -> Reading:
        return Reading(Task(*files, design).items_for, config)

    return Proposal(STUDY, *unless_unchanged(read, files, (design, config), STUDY, out), out, models, how)

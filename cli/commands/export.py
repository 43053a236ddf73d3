from pathlib import Path
from typing import Annotated

from typer import Option

from ..options import Folder

Target = Annotated[
    Path | None, Option("--out", "-o", metavar="FILE", help="Where to write. [default: standard output]")
]
Format = Annotated[
    str | None,
    Option("--format", metavar="NAME", help="csv, tsv, jsonl, xlsx, parquet or openai. [default: by the file's name]"),
]
Model = Annotated[str | None, Option(metavar="NAME", help="Only this model's rows.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]


def export(
    path: Folder, out: Target = None, form: Format = None, model: Model = None, overwrite: Overwrite = False
) -> None:
    """Write a run's results for a spreadsheet or another program.

    The run may be unfinished or still going. If it came from an OpenAI batch file, JSON Lines are that batch's output
    file, unless you give --format jsonl.

    \b
    Examples:
      fanshot export runs/tickets --out predictions.xlsx
      fanshot export runs/batch --format openai > output.jsonl
    """
    from ..exports import export_run

    export_run(path, out, form, model, overwrite=overwrite)

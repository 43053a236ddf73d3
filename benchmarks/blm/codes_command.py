"""The command `fanshot codes`, which exports a blank coding sheet or imports a filled one."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...engine.api.functions import open_run
from ...engine.errors import UsageError
from ...engine.report.terminal import Line
from ...engine.tasks.options import Encoding
from ...engine.wording import counted
from .coding.explanations import Explanation, explanations_in
from .coding.sheets import coder_of, read_sheet, store_codes, write_blank_sheet
from .study import STUDY

log = logging.getLogger(__name__)

Folder = Annotated[Path, Argument(metavar="DIR", help="The run folder.", show_default=False)]
BlankSheet = Annotated[Path | None, Option("--export", metavar="FILE", help="Write a blank sheet, as CSV.")]
FilledSheet = Annotated[
    Path | None, Option("--import", metavar="FILE", help="Store a filled sheet under the file's name.")
]


def codes(
    path: Folder, blank: BlankSheet = None, filled: FilledSheet = None, encoding: Encoding = None
) -> Iterator[Line]:
    """Let people code the explanations of a blm run.

    Give each coder a copy of the sheet under a name of their own. The report then shows their codes, and how far they
    agree with each other and with the judge.

    \b
    Example:
      fanshot codes runs/blm --export ada.csv
      fanshot codes runs/blm --import ada.csv
    """
    if bool(blank) == bool(filled):
        raise UsageError("Give either --export FILE for a blank sheet, or --import FILE for a filled one.")

    run = open_run(path)
    study_name = run.recorded()[0].study.name
    if study_name != STUDY.name:
        raise UsageError(f"{path} belongs to `fanshot {study_name}`; only `fanshot blm` has explanations to code.")
    explanations = explanations_in(run.data())
    if not explanations:
        raise UsageError(
            f"{path} has no explanation to code; run it with --prompts reasoning or --ask-rule, or resume it."
        )

    if blank:
        write_blank_sheet(explanations, blank)
        distinct_keys = {explanation.key for explanation in explanations}
        yield f"Wrote {counted(len(distinct_keys), 'explanation')} to {blank}; its second row is a guide."
    elif filled:
        yield from _import_sheet(filled, encoding, explanations, path)
        log.info("Report: %s", run.report())


def _import_sheet(sheet: Path, encoding: str | None, explanations: Sequence[Explanation], path: Path) -> Iterator[Line]:
    """Store a sheet's codes in the run folder at `path`, say how many there were, and warn about blank cells."""
    codings = read_sheet(sheet, explanations, encoding)
    coder = coder_of(sheet)
    replaced_earlier = store_codes(path, coder, codings)

    values: list[bool] = []
    for coding in codings.values():
        values += coding.values()
    explanation_by_key = {explanation.key: explanation for explanation in explanations}
    message = (
        f"Stored {counted(len(values), 'code')}, {values.count(True):,} of them 1, for {len(codings):,} of "
        f"{counted(len(explanation_by_key), 'explanation')} as {coder}"
    )
    if replaced_earlier:
        message += ", in place of the earlier ones"
    yield f"{message}."

    cells_to_fill = sum(len(explanation_by_key[key].codes) for key in codings)
    blank_cells = cells_to_fill - len(values)
    if blank_cells:
        log.warning("Those rows have %s: blank means not coded, not 0.", counted(blank_cells, "blank cell"))

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..options import Encoding, Folder

if TYPE_CHECKING:
    from ...benchmarks.blm.coding.explanations import Explanation

Blank = Annotated[Path | None, Option("--export", metavar="FILE", help="Write a blank sheet, as CSV.")]
Filled = Annotated[Path | None, Option("--import", metavar="FILE", help="Store a filled sheet under the file's name.")]


def codes(path: Folder, blank: Blank = None, filled: Filled = None, encoding: Encoding = None) -> None:
    """Let people code the explanations of a blm run.

    Give each coder a copy of the sheet under a name of their own. The report then shows their codes, and how far they
    agree with each other and with the judge.

    \b
    Example:
      fanshot codes runs/blm --export ada.csv
      fanshot codes runs/blm --import ada.csv
    """
    from ...engine import UsageError

    if blank and not filled:
        _export(_explanations(path), blank)
    elif filled and not blank:
        _import(_explanations(path), filled, path, encoding)
    else:
        raise UsageError("Give either --export FILE for a blank sheet, or --import FILE for a filled one.")


def _explanations(path: Path) -> list["Explanation"]:
    from ...benchmarks.blm.coding.explanations import explanations_in
    from ...engine import UsageError
    from ...engine.report.runs import read_run
    from ...engine.store.folder import RunFolder
    from ...engine.store.journal import Journal
    from ...engine.store.results import Results
    from ..studies import recorded_run

    folder = RunFolder(path)
    study, manifest = recorded_run(folder)
    if study.name != "blm":
        raise UsageError(f"{path} belongs to `fanshot {study.name}`; only `fanshot blm` has explanations to code.")
    rows = Results.of_folder(study, manifest, folder, Journal(folder.journal)).batches()
    if not (found := explanations_in(read_run(folder, manifest, rows, None))):
        raise UsageError(f"{path} has no explanation to code; run it with --prompts reasoning, or resume it.")
    return found


def _export(explanations: list["Explanation"], sheet: Path) -> None:
    from ...benchmarks.blm.coding.sheets import write_blank_sheet
    from ...engine.wording import counted
    from ..terminal import show

    write_blank_sheet(explanations, sheet)
    show(f"Wrote {counted(len({e.key for e in explanations}), 'explanation')} to {sheet}; its second row is a guide.")


def _import(explanations: list["Explanation"], sheet: Path, path: Path, encoding: str | None) -> None:
    from ...benchmarks.blm.coding.sheets import coder_of, read_sheet, store_codes
    from ...engine.wording import counted
    from ..reports import write_report
    from ..terminal import say, show

    codings, asked = read_sheet(sheet, explanations, encoding), {e.key: len(e.codes) for e in explanations}
    replaced = store_codes(path, coder_of(sheet), codings)
    values = [value for coding in codings.values() for value in coding.values()]
    show(
        f"Stored {counted(len(values), 'code')}, {sum(values):,} of them 1, for {len(codings):,} of "
        f"{counted(len(asked), 'explanation')} as {coder_of(sheet)}{', in place of the earlier ones' * replaced}."
    )
    if blanks := sum(asked[key] for key in codings) - len(values):
        say(f"Warning: Those rows have {counted(blanks, 'blank cell')}: blank means not coded, not 0.", style="yellow")
    say(f"Report: {write_report([path])}")

"""The task of `fanshot blm`: its options, and the command `codes`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ...engine.api import open_run
from ...engine.backend import Backend, reasons
from ...engine.errors import UsageError
from ...engine.items.table import ItemTable
from ...engine.report.terminal import Line
from ...engine.spec import Job
from ...engine.tasks.options import Encoding, split_lists
from ...engine.tasks.task import Command, Dataset, JobInputs, Judge, Task
from ...engine.wording import counted
from .coding.explanations import explanations_in
from .coding.judge import judge_items
from .coding.sheets import coder_of, read_sheet, store_codes, write_blank_sheet
from .design import Design
from .files import write_puzzles
from .prompts import REASONING
from .report.page import blm_page
from .selection import Selection
from .study import STUDY
from .summary import summary, summary_lines

log = logging.getLogger(__name__)

JudgeModel = Annotated[str | None, Option(metavar="NAME", help="A model that codes each explanation.")]
Export = Annotated[Path | None, Option(metavar="FILE", help="Write the puzzles here, and ask no model.")]
Blank = Annotated[Path | None, Option("--export", metavar="FILE", help="Write a blank sheet, as CSV.")]
Filled = Annotated[Path | None, Option("--import", metavar="FILE", help="Store a filled sheet under the file's name.")]


@dataclass(frozen=True)
class Puzzles:
    problems: Annotated[
        list[str] | None,
        Option(
            metavar="A,B", help="agreement, causative, tenses, mixed; decreasing if named. [default: the first four]"
        ),
    ] = None
    languages: Annotated[
        list[str] | None, Option(metavar="A,B", help="en, it. Tenses and mixed are Italian only. [default: both]")
    ] = None
    types: Annotated[list[str] | None, Option(metavar="A,B", help="Lexical types: I, II, III. [default: I,III]")] = None
    answers: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Answer sets: paper, appendix, or hard to foil shortcuts. [default: paper]"),
    ] = None
    items: Annotated[
        int | None, Option(min=1, metavar="N", help="Puzzles of each kind. [default: 20, or all in --data]")
    ] = None
    shots: Annotated[int, Option(min=0, metavar="N", help="Solved examples before each puzzle.")] = 0
    data: Annotated[Path | None, Option(metavar="FILE", help="A public BLM file, or one from --export.")] = None
    encoding: Encoding = None


@dataclass(frozen=True)
class Procedure:
    prompts: Annotated[
        list[str] | None, Option(metavar="A,B", help="reasoning, letter, probability. [default: reasoning]")
    ] = None
    hints: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="grammar, to say that the rules are grammatical; none. [default: grammar]"),
    ] = None
    controls: Annotated[
        list[str] | None, Option(metavar="A,B", help="Ask each puzzle again: no-context, shuffled.")
    ] = None
    templates: Annotated[
        list[str] | None,
        Option(
            "--templates", "--template", metavar="A,B", help="Wordings: default, italian-reasoning, italian, or files."
        ),
    ] = None
    dialogue: Annotated[bool, Option("--dialogue", help="After a miss, give up to three ever stronger hints.")] = False
    ask_rule: Annotated[bool, Option("--ask-rule", help="After the first reply, ask the model to state the rule.")] = (
        False
    )


def dataset(
    command: Command, *, puzzles: Puzzles, export: Export = None, procedure: Procedure, judge: JudgeModel = None
) -> Dataset | None:
    """Test whether a model finds the rules behind Blackbird Language Matrices.

    A puzzle is seven sentences and candidates for the eighth. Decoding is greedy, with seed 42 and 1,500 tokens of
    reasoning; a letter gets 16. The run folder is runs/blm unless --out names another.

    \b
    Example:
      fanshot blm --model hf:HuggingFaceTB/SmolLM2-135M-Instruct \\
        --problems agreement --languages en --prompts probability
    """
    if export and (command.has_models or judge or command.dry_run):
        raise UsageError("--export only writes puzzles; leave out --model, --judge and --dry-run.")
    if not (export or command.has_models):
        raise UsageError("No model is named; give --model, or --export FILE to write the puzzles.")
    design = Design(Selection(**_with_lists_split(puzzles)), **_with_lists_split(procedure), settings=command.settings)
    if export:
        tests = [puzzle for group in design.sets for puzzle in group.tests]
        write_puzzles(tests, export)
        log.info("Wrote %s to %s", counted(len(tests), "puzzle"), export)
        return None
    if judge is not None and REASONING not in design.prompts and not design.ask_rule:
        raise UsageError("Only the reasoning prompt and --ask-rule give --judge explanations to code; add one.")
    draws = design.draws

    @cache
    def inputs(*, thinking: bool) -> JobInputs:
        return JobInputs(ItemTable.build(lambda: design.items(thinking=thinking)), draws)

    def codings(solvers: Sequence[Job], coder: Backend) -> ItemTable:
        return ItemTable.build(lambda: judge_items(solvers, design.settings["seed"], thinking=reasons(coder)))

    coder = None if judge is None else Judge(judge, codings)
    return Dataset(lambda backend: inputs(thinking=reasons(backend)), design.config, judge=coder)


def _with_lists_split(options: object) -> dict[str, Any]:
    given = vars(options).items()
    return {name: split_lists(value, at_spaces=False) if isinstance(value, list) else value for name, value in given}


def codes(
    path: Annotated[Path, Argument(metavar="DIR", help="The run folder.", show_default=False)],
    blank: Blank = None,
    filled: Filled = None,
    encoding: Encoding = None,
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
    if (name := run.recorded()[0].study.name) != STUDY.name:
        raise UsageError(f"{path} belongs to `fanshot {name}`; only `fanshot blm` has explanations to code.")
    if not (explanations := explanations_in(run.data())):
        raise UsageError(
            f"{path} has no explanation to code; run it with --prompts reasoning or --ask-rule, or resume it."
        )
    asked = {explanation.key: len(explanation.codes) for explanation in explanations}
    if blank:
        write_blank_sheet(explanations, blank)
        yield f"Wrote {counted(len(asked), 'explanation')} to {blank}; its second row is a guide."
    elif filled:
        codings, coder = read_sheet(filled, explanations, encoding), coder_of(filled)
        instead = ", in place of the earlier ones" if store_codes(path, coder, codings) else ""
        values = [value for coding in codings.values() for value in coding.values()]
        yield (
            f"Stored {counted(len(values), 'code')}, {sum(values):,} of them 1, for {len(codings):,} of "
            f"{counted(len(asked), 'explanation')} as {coder}{instead}."
        )
        if blanks := sum(asked[key] for key in codings) - len(values):
            log.warning("Those rows have %s: blank means not coded, not 0.", counted(blanks, "blank cell"))
        log.info("Report: %s", run.report())


TASK = Task(STUDY, dataset, summary, summary_lines, blm_page, needs_model=False, commands=[codes])

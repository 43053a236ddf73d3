"""The task of `fanshot blm`: its options, and how they become a dataset. `coding/command.py` has `fanshot codes`."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ...engine.backend import Backend
from ...engine.errors import UsageError
from ...engine.items.table import ItemTable
from ...engine.options import Flag, Options
from ...engine.spec import Job
from ...engine.tasks.options import Encoding, split_lists
from ...engine.tasks.task import Command, Dataset, JobInputs, Judge, Task
from ...engine.wording import counted
from .codes_command import codes
from .coding.judge import judge_items
from .design import Design
from .files import write_puzzles
from .prompts import REASONING
from .puzzle import Puzzle
from .report.page import blm_page
from .selection import Names, Selection
from .study import STUDY
from .summary import summary, summary_lines

log = logging.getLogger(__name__)

JudgeModel = Annotated[str | None, Flag("A model that codes each explanation.", "NAME")]
ExportFile = Annotated[Path | None, Flag("Write the puzzles here, and ask no model.", "FILE")]


class PuzzleOptions(Options):
    """Which puzzles are asked."""

    problems: Annotated[
        list[str] | None,
        Flag("agreement, causative, tenses, mixed; decreasing if named. [default: the first four]", "A,B"),
    ] = None
    languages: Annotated[
        list[str] | None, Flag("en, it. Tenses and mixed are Italian only. [default: both]", "A,B")
    ] = None
    types: Annotated[list[str] | None, Flag("Lexical types: I, II, III. [default: I,III]", "A,B")] = None
    answers: Annotated[
        list[str] | None, Flag("Answer sets: paper, appendix, or hard to foil shortcuts. [default: paper]", "A,B")
    ] = None
    items: Annotated[int | None, Field(ge=1), Flag("Puzzles of each kind. [default: 20, or all in --data]", "N")] = None
    shots: Annotated[int, Field(ge=0), Flag("Solved examples before each puzzle. [default: 0]", "N")] = 0
    data: Annotated[Path | None, Flag("A public BLM file, or one from --export.", "FILE")] = None
    encoding: Encoding = None


class ProcedureOptions(Options):
    """How each puzzle is asked."""

    prompts: Annotated[list[str] | None, Flag("reasoning, letter, probability. [default: reasoning]", "A,B")] = None
    hints: Annotated[
        list[str] | None, Flag("grammar, to say that the rules are grammatical; none. [default: grammar]", "A,B")
    ] = None
    controls: Annotated[list[str] | None, Flag("Ask each puzzle again: no-context, shuffled.", "A,B")] = None
    templates: Annotated[
        list[str] | None,
        Flag("Wordings: default, italian-reasoning, italian, or files.", "A,B", short_name="--template"),
    ] = None
    dialogue: Annotated[bool, Flag("After a miss, give up to three ever stronger hints.")] = False
    ask_rule: Annotated[bool, Flag("After the first reply, ask the model to state the rule.")] = False


def dataset(
    command: Command,
    *,
    puzzles: PuzzleOptions,
    export: ExportFile = None,
    procedure: ProcedureOptions,
    judge: JudgeModel = None,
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

    design = _design(command, puzzles, procedure)
    if export:
        _export_puzzles(design, export)
        return None

    # Models differ in their items only by whether they think first, so the items are built at most twice.
    @cache
    def job_inputs(*, thinking: bool) -> JobInputs:
        return JobInputs(ItemTable.build(lambda: design.items(thinking=thinking)), design.draws)

    def inputs_for(backend: Backend) -> JobInputs:
        return job_inputs(thinking=backend.reasons)

    return Dataset(inputs_for, design.config, judge=_judge(judge, design))


def _design(command: Command, puzzles: PuzzleOptions, procedure: ProcedureOptions) -> Design:
    selection = Selection(
        problems=_split_at_commas(puzzles.problems),
        languages=_split_at_commas(puzzles.languages),
        types=_split_at_commas(puzzles.types),
        answers=_split_at_commas(puzzles.answers),
        items=puzzles.items,
        shots=puzzles.shots,
        data=puzzles.data,
        encoding=puzzles.encoding,
    )
    return Design(
        selection,
        prompts=_split_at_commas(procedure.prompts),
        hints=_split_at_commas(procedure.hints),
        controls=_split_at_commas(procedure.controls),
        templates=_split_at_commas(procedure.templates),
        dialogue=procedure.dialogue,
        ask_rule=procedure.ask_rule,
        settings=command.settings,
    )


def _split_at_commas(values: list[str] | None) -> Names:
    if values is None:
        return None
    return split_lists(values, at_spaces=False)


def _export_puzzles(design: Design, path: Path) -> None:
    tests: list[Puzzle] = []
    for puzzle_set in design.sets:
        tests += puzzle_set.tests
    write_puzzles(tests, path)
    log.info("Wrote %s to %s", counted(len(tests), "puzzle"), path)


def _judge(model: str | None, design: Design) -> Judge | None:
    """Return the judge that --judge names, after checking that it will have explanations to code."""
    if model is None:
        return None
    if REASONING not in design.prompts and not design.ask_rule:
        raise UsageError("Only the reasoning prompt and --ask-rule give --judge explanations to code; add one.")

    def items(solvers: Sequence[Job], backend: Backend) -> ItemTable:
        return ItemTable.build(lambda: judge_items(solvers, design.settings["seed"], thinking=backend.reasons))

    return Judge(model, items)


TASK = Task(STUDY, dataset, summary, summary_lines, blm_page, needs_model=False, commands=[codes])

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated

from typer import Option

from ..blm_options import Protocol, Puzzles, Solvers
from ..grouping import grouped
from ..options import Decoding, Execution, Out
from ..proposals import Judge, Proposal

JudgeModel = Annotated[str | None, Option(metavar="NAME", help="A model that codes each explanation.")]
Export = Annotated[Path | None, Option(metavar="FILE", help="Write the puzzles here, and ask no model.")]


@grouped
def blm(
    *,
    models: Solvers,
    out: Out = None,
    puzzles: Puzzles,
    export: Export = None,
    protocol: Protocol,
    judge: JudgeModel = None,
    decoding: Decoding,
    how: Execution,
) -> Proposal | None:
    """Test whether a model finds the rules behind Blackbird Language Matrices.

    A puzzle is seven sentences and candidates for the eighth. Decoding is greedy, with seed 42 and 1,500 tokens of
    reasoning; a letter gets 16. The run folder is runs/blm unless --out names another.

    \b
    Example:
      fanshot blm --model hf:HuggingFaceTB/SmolLM2-135M-Instruct \\
        --problems agreement --languages en --prompts probability
    """
    from ...benchmarks.blm.coding.judge import judge_items
    from ...benchmarks.blm.design import Design
    from ...benchmarks.blm.files import write_puzzles
    from ...benchmarks.blm.prompts import REASONING
    from ...benchmarks.blm.study import STUDY
    from ...engine import UsageError
    from ...engine.backend import Backend, reasons
    from ...engine.items.table import ItemTable
    from ...engine.jobs import Job
    from ...engine.wording import counted
    from ..terminal import show

    if export and (models.model or judge or how.dry_run or how.json):
        raise UsageError("--export only writes puzzles; leave out --model, --judge, --dry-run and --json.")
    if not (export or models.model):
        raise UsageError("No model is named; give --model, or --export FILE to write the puzzles.")
    design = Design(puzzles.selection(), **protocol.arguments(), settings=decoding.settings())
    if export:
        tests = [puzzle for group in design.sets for puzzle in group.tests]
        write_puzzles(tests, export)
        show(f"Wrote {counted(len(tests), 'puzzle')} to {export}")
        return None
    if judge is not None and REASONING not in design.prompts:
        raise UsageError("Only the reasoning prompt gives --judge explanations to code; add it to --prompts.")

    @cache
    def items(*, thinking: bool) -> ItemTable:
        return ItemTable.build(lambda: design.items(thinking=thinking))

    def codings(solvers: Sequence[Job], coder: Backend) -> ItemTable:
        return ItemTable.build(lambda: judge_items(solvers, design.settings["seed"], thinking=reasons(coder)))

    draws, folder, coder = design.draws, out or Path("runs/blm"), None if judge is None else Judge(judge, codings)
    return Proposal(
        STUDY, lambda solver: (items(thinking=reasons(solver)), draws), design.config, folder, models, how, coder
    )

"""The page: findings first, then what supports them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ....engine.report.blocks import Page, Section
from ....engine.report.groups import grouped
from ....engine.report.replies import reply_browser
from ....engine.report.runs import RunData
from ....engine.report.usage import notices, usage_section
from ....engine.wording import counted
from ..answers import CUT_OFF
from ..scores import answered
from .accuracy import accuracy_blocks
from .coding import coding_blocks, read_coders, stale_codes
from .comparisons import compare, comparison_tables, contrast_types
from .findings import findings
from .mistakes import dialogue_tables, distractor_tables, reading_table
from .solvers import Solver, read_solvers

_AXES = ("problem", "language", "lexical_type", "answer_set", "prompt", "hint", "context")
_FACTS = ("gold", "predicted", "chosen", "unreadable", "probability", "hints_needed", "finish_reason")


def blm_page(runs: Sequence[RunData]) -> Page:
    solvers, coders = read_solvers(runs), read_coders(runs)
    comparisons, contrasts = compare(solvers), contrast_types(solvers)
    sections = [
        Section("Accuracy", accuracy_blocks(solvers)),
        Section("What helps", comparison_tables(comparisons, contrasts)),
        Section("Dialogue", dialogue_tables(solvers)),
        Section("Explanations", coding_blocks(coders)),
        Section("Mistakes", [*distractor_tables(solvers), reading_table(solvers)]),
        Section("Replies", [reply_browser(runs, _varied_axes(runs), _FACTS)]),
        usage_section(runs),
    ]
    sources = (f"{', '.join(f'“{run.name}”' for run in alike)}, {data}" for data, alike in grouped(runs, _data).items())
    return Page(
        "Blackbird Language Matrices",
        f"{counted(len(solvers), 'model')}. From {'; '.join(sources)}.",
        [*notices(runs), *_notices(runs, solvers), *stale_codes(coders)],
        findings(solvers, comparisons, contrasts, coders),
        sections,
    )


def _data(run: RunData) -> str:
    config = run.manifest.config
    total = sum(config["puzzles"].values())
    source = f"{counted(total, 'puzzle')} in “{Path(config['data']).name}”" if config["data"] else None
    examples = f", each after {counted(config['shots'], 'solved example')}" if config["shots"] else ""
    return f"run on {source or counted(total, 'generated puzzle')}{examples}"


def _notices(runs: Sequence[RunData], solvers: Sequence[Solver]) -> Iterator[str]:
    if len({str([run.manifest.config[name] for name in ("puzzles", "data", "seed")]) for run in runs}) > 1:
        yield "These folders were run on different puzzles, so their models' scores compare only roughly."
    for solver in solvers:
        replies = answered(solver.trials)
        if cut := sum(trial.unreadable == CUT_OFF for trial in replies):
            yield (
                f"{solver.label}: {cut:,} of {len(replies):,} replies reached their token limit before any answer, "
                "and count as wrong."
            )
        if overflowed := sum(trial.status == "context_overflow" for trial in solver.trials):
            yield f"{solver.label}: left out because they did not fit its context: {counted(overflowed, 'prompt')}."
        if unended := sum(not trial.ended for trial in replies):
            yield f"{solver.label}: only the first reply counts in {counted(unended, 'unfinished dialogue')}."


def _varied_axes(runs: Sequence[RunData]) -> list[str]:
    tables = [model.rows for run in runs for model in run.models]
    return [axis for axis in _AXES if len({value for rows in tables for value in rows[axis].unique().to_pylist()}) > 1]

"""The page: findings first, and then what supports them."""

from collections.abc import Iterator, Sequence

from ....engine.report.blocks import Page, Section
from ....engine.report.groups import grouped
from ....engine.report.model_pairs import confounds, pair_tables
from ....engine.report.replies import reply_browser
from ....engine.report.runs import RunData
from ....engine.report.usage import notices, usage_section
from ....engine.wording import counted
from ..answers import CUT_OFF
from ..prompts import PROBABILITY
from ..scores import answered
from .accuracy import accuracy_blocks
from .coding import coding_blocks, read_coders, stale_codes
from .comparisons import compare, compare_models, comparison_tables, contrast_types
from .findings import findings
from .hints import dialogue_tables
from .methods import data_of, methods
from .mistakes import distractor_tables, reading_table
from .solvers import Solver, read_solvers

_AXES = ("problem", "language", "lexical_type", "answer_set", "prompt", "hint", "context", "template")
_FACTS = ("gold", "predicted", "chosen", "unreadable", "probability", "hints_needed", "finish_reason")
_PAIRS = "A pair is the first reply to one puzzle, with the same candidates in the same order."


def blm_page(runs: Sequence[RunData]) -> Page:
    solvers, coders = read_solvers(runs), read_coders(runs)
    comparisons, contrasts, pairs = compare(solvers), contrast_types(solvers), compare_models(solvers)
    sections = [
        Section("Accuracy", accuracy_blocks(solvers)),
        Section("Models", pair_tables("models", "Models compared", _PAIRS, "puzzles", pairs)),
        Section("What helps", comparison_tables(comparisons, contrasts)),
        Section("Dialogue", dialogue_tables(solvers)),
        Section("Explanations", coding_blocks(coders)),
        Section("Mistakes", [*distractor_tables(solvers), reading_table(solvers)]),
        methods(runs),
        Section("Replies", [reply_browser(runs, _varied_axes(runs), _FACTS)]),
        usage_section(runs),
    ]
    sources = (
        f"{', '.join(f'“{run.name}”' for run in alike)}, run on {data}"
        for data, alike in grouped(runs, data_of).items()
    )
    return Page(
        "Blackbird Language Matrices",
        f"{counted(len(solvers), 'model')}. From {'; '.join(sources)}.",
        [*notices(runs), *_notices(runs, solvers), *stale_codes(coders)],
        findings(solvers, comparisons, contrasts, coders, pairs),
        sections,
    )


def _notices(runs: Sequence[RunData], solvers: Sequence[Solver]) -> Iterator[str]:
    if len({str([run.manifest.config[name] for name in ("puzzles", "data", "seed")]) for run in runs}) > 1:
        yield "These folders were run on different puzzles, so their models' scores compare only roughly."
    yield from confounds(runs, "shots", "templates", "max_tokens", "temperature")
    for solver in solvers:
        answer_sets = grouped(solver.puzzles.values(), lambda puzzle: puzzle.answer_set).values()
        if repeats := sum(len(own) - len({puzzle.context for puzzle in own}) for own in answer_sets):
            yield f"{solver.label}: the findings count a sequence once, and so leave out {counted(repeats, 'repeat')}."
        replies = answered(solver.trials)
        if cut := sum(trial.unreadable == CUT_OFF for trial in replies):
            yield (
                f"{solver.label}: {cut:,} of {len(replies):,} replies reached their token limit before any answer, "
                "and count as wrong."
            )
        unreadable = sum(trial.unreadable not in (None, CUT_OFF) for trial in replies)
        if unreadable:
            yield f"{solver.label}: {unreadable:,} of {len(replies):,} replies are unreadable, and count as wrong."
        if overflowed := sum(trial.status == "context_overflow" for trial in solver.trials):
            yield f"{solver.label}: left out because they did not fit its context: {counted(overflowed, 'prompt')}."
        dialogues = [t for t in answered(solver.main) if solver.had_dialogue and t.setting.prompt != PROBABILITY]
        if unended := sum(not trial.ended for trial in dialogues):
            yield f"{solver.label}: only the first reply counts in {counted(unended, 'unfinished dialogue')}."


def _varied_axes(runs: Sequence[RunData]) -> list[str]:
    tables = [model.rows for run in runs for model in run.models]
    return [axis for axis in _AXES if len({value for rows in tables for value in rows[axis].unique().to_pylist()}) > 1]

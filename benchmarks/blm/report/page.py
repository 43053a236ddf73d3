"""Puts the report together: notices and findings first, and then the sections that support them."""

from collections.abc import Iterator, Sequence

from ....engine.report.blocks import Page, Section
from ....engine.report.groups import grouped
from ....engine.report.model_pairs import confound_notices, pair_tables
from ....engine.report.replies import reply_browser
from ....engine.report.runs import RunData
from ....engine.report.usage import notices, usage_section
from ....engine.wording import counted
from ..prompts import PROBABILITY
from ..reading import CUT_OFF
from ..scores import answered
from .accuracy import accuracy_blocks
from .coding import coding_blocks, read_coders, stale_code_notices
from .comparisons import compare_lexical_types, compare_models, compare_settings, comparison_tables
from .dialogues import dialogue_tables
from .findings import findings
from .methods import describe_puzzles, methods
from .mistakes import distractor_tables, reading_table
from .solvers import Solver, read_solvers

# The columns by which the reply browser can choose replies, and those that it shows beside each.
_BROWSER_AXES = ("problem", "language", "lexical_type", "answer_set", "prompt", "hint", "context", "template")
_BROWSER_FACTS = ("gold", "predicted", "chosen", "unreadable", "probability", "hints_needed", "finish_reason")
_MODELS_CAPTION = "A pair is the first reply to one puzzle, with the same candidates in the same order."


def blm_page(runs: Sequence[RunData]) -> Page:
    """Return the report of one or more BLM runs."""
    solvers = read_solvers(runs)
    coders = read_coders(runs)
    setting_comparisons = compare_settings(solvers)
    type_comparisons = compare_lexical_types(solvers)
    model_pairs = compare_models(solvers)

    sections = [
        Section("Accuracy", accuracy_blocks(solvers)),
        Section("Models", pair_tables("models", "Models compared", _MODELS_CAPTION, "puzzles", model_pairs)),
        Section("What helps", comparison_tables(setting_comparisons, type_comparisons)),
        Section("Dialogue", dialogue_tables(solvers)),
        Section("Explanations", coding_blocks(coders)),
        Section("Mistakes", [*distractor_tables(solvers), reading_table(solvers)]),
        methods(runs),
        Section("Replies", [reply_browser(runs, _varied_axes(runs), _BROWSER_FACTS)]),
        usage_section(runs),
    ]

    all_notices = [*notices(runs), *_comparability_notices(runs)]
    for solver in solvers:
        all_notices += _solver_notices(solver)
    all_notices += stale_code_notices(coders)

    return Page(
        title="Blackbird Language Matrices",
        subtitle=f"{counted(len(solvers), 'model')}. From {_describe_sources(runs)}.",
        notices=all_notices,
        findings=findings(solvers, setting_comparisons, type_comparisons, coders, model_pairs),
        sections=sections,
    )


def _describe_sources(runs: Sequence[RunData]) -> str:
    sources = []
    for puzzles, runs_on_puzzles in grouped(runs, describe_puzzles).items():
        names = ", ".join(f"“{run.name}”" for run in runs_on_puzzles)
        sources.append(f"{names}, run on {puzzles}")
    return "; ".join(sources)


def _comparability_notices(runs: Sequence[RunData]) -> Iterator[str]:
    """Yield notices if the runs differ in more than their models."""
    configs = [run.manifest.config for run in runs]
    puzzle_sources = {str([config["puzzles"], config["data"], config["seed"]]) for config in configs}
    if len(puzzle_sources) > 1:
        yield "These folders were run on different puzzles, so their models' scores compare only roughly."
    yield from confound_notices(runs, "shots", "templates", "max_tokens", "temperature")


def _solver_notices(solver: Solver) -> Iterator[str]:
    """Yield notices about the trials that a solver's figures leave out or count as wrong."""
    distinct_puzzles = {(puzzle.answer_set, puzzle.context) for puzzle in solver.puzzles.values()}
    repeats = len(solver.puzzles) - len(distinct_puzzles)
    if repeats:
        yield f"{solver.label}: the findings count a sequence once, and so leave out {counted(repeats, 'repeat')}."

    replied = answered(solver.trials)
    cut_off = sum(1 for trial in replied if trial.unreadable == CUT_OFF)
    if cut_off:
        yield (
            f"{solver.label}: {cut_off:,} of {len(replied):,} replies reached their token limit before any answer, "
            "and count as wrong."
        )

    unreadable = sum(1 for trial in replied if trial.unreadable not in (None, CUT_OFF))
    if unreadable:
        yield f"{solver.label}: {unreadable:,} of {len(replied):,} replies are unreadable, and count as wrong."

    overflowed = sum(1 for trial in solver.trials if trial.status == "context_overflow")
    if overflowed:
        yield f"{solver.label}: left out because they did not fit its context: {counted(overflowed, 'prompt')}."

    if solver.had_dialogue:
        dialogues = [trial for trial in answered(solver.main_trials) if trial.setting.prompt != PROBABILITY]
        unfinished = sum(1 for trial in dialogues if not trial.dialogue_ended)
        if unfinished:
            yield f"{solver.label}: only the first reply counts in {counted(unfinished, 'unfinished dialogue')}."


def _varied_axes(runs: Sequence[RunData]) -> list[str]:
    """Return the browser's axes that have more than one value in these runs."""
    varied = []
    for axis in _BROWSER_AXES:
        values = set()
        for run in runs:
            for model in run.models:
                values.update(model.rows[axis].unique().to_pylist())
        if len(values) > 1:
            varied.append(axis)
    return varied

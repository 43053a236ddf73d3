"""The Mistakes section: which distractors were chosen, and which replies could not be read."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ....engine.report.blocks import BLANK, Block, Entry, Table, columns, count, decimal, percent
from ....engine.report.groups import grouped
from ..design import FULL
from ..puzzle import CORRECT
from ..scores import Trial
from .solvers import Solver, problem_name

_MAX_UNFOLDED_ROWS = 30


def distractor_tables(solvers: Sequence[Solver]) -> list[Block]:
    """Return the table of wrong answers by kind of distractor, or no block if there is no readable wrong answer."""
    rows: list[list[Entry]] = []
    for solver in solvers:
        misses = [trial for trial in solver.main_trials if trial.chosen not in (None, CORRECT)]
        misses_by_problem = grouped(misses, lambda trial: problem_name(trial.kind, with_language=False))
        for problem, trials in misses_by_problem.items():
            rows += [[solver.label, problem, *row] for row in _distractor_rows(trials)]
    if not rows:
        return []

    table = Table(
        "distractors",
        "Wrong answers by kind of distractor",
        "Over readable wrong first replies, in every prompt but the controls. Expected is the count if each had picked "
        "blindly among its puzzle's distractors, so a ratio above 1 marks a kind that attracts. Small counts vary "
        "widely. The kinds are explained in docs/blm-puzzles.md.",
        columns("Model", "Problem", "Distractor", "Times offered", "Chosen", "Expected", "Ratio"),
        rows,
        folded=len(rows) > _MAX_UNFOLDED_ROWS,
    )
    return [table]


def _distractor_rows(misses: Sequence[Trial]) -> list[list[Entry]]:
    """Return a row for each kind of distractor, beginning with the one that attracts the most."""
    offered = Counter[str]()
    expected = defaultdict[str, float](float)
    for trial in misses:
        distractors = [kind for kind in trial.offered if kind != CORRECT]
        for kind in distractors:
            offered[kind] += 1
            expected[kind] += 1 / len(distractors)

    chosen = Counter(trial.chosen for trial in misses)
    ratios = {kind: chosen[kind] / expected[kind] for kind in offered}
    return [
        [kind, count(offered[kind]), count(chosen[kind]), decimal(expected[kind], 1), decimal(ratios[kind])]
        for kind in sorted(ratios, key=lambda kind: -ratios[kind])
    ]


def reading_table(solvers: Sequence[Solver]) -> Table:
    """Return the table that counts each model's readable, unreadable and missing replies in each setting."""
    groups: list[list[Trial]] = []
    for solver in solvers:
        groups += grouped(solver.trials, lambda trial: trial.setting).values()

    reasons = []
    for trials in groups:
        for trial in trials:
            if trial.unreadable and trial.unreadable not in reasons:
                reasons.append(trial.unreadable)

    return Table(
        "reading",
        "Readable, unreadable and unanswered",
        "First replies. An unreadable one counts as wrong, and a puzzle that is not answered counts nowhere. The right "
        "letter is shuffled, so one letter that takes most picks is the model's habit.",
        [
            *columns("Model", "Prompt"),
            *columns("Replies", "Commonest letter", group="Readable"),
            *columns(*(reason.capitalize() for reason in reasons), group="Unreadable"),
            *columns("Overflow", "Error", "Pending", group="Not answered"),
        ],
        [_reading_row(trials, reasons) for trials in groups],
    )


def _reading_row(trials: Sequence[Trial], reasons: Sequence[str]) -> list[Entry]:
    setting = trials[0].setting
    setting_name = setting.label
    if setting.context != FULL:
        setting_name += f", {setting.context}"

    letters = Counter(trial.predicted for trial in trials if trial.predicted)
    commonest_letter = BLANK
    if letters:
        [(letter, times)] = letters.most_common(1)
        commonest_letter = replace(percent(times, letters.total()), note=letter)

    unreadable = Counter(trial.unreadable for trial in trials)
    statuses = Counter(trial.status for trial in trials)
    return [
        trials[0].model,
        setting_name,
        count(letters.total()),
        commonest_letter,
        *(count(unreadable[reason]) for reason in reasons),
        count(statuses["context_overflow"]),
        count(statuses["error"]),
        count(statuses["pending"]),
    ]

"""All the cells of a report, and the choices among them that every table shares."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ....engine.report.groups import grouped
from ....engine.report.runs import RunData
from ....engine.report.stats import SIGNIFICANCE, best_of_p_value, chance_best_of
from ..baselines import baseline_rows
from ..encodings import TOKENS_PER_SYMBOL
from ..languages import LANGUAGES
from ..languages.language import (
    CONTEXT_FREE_CLASS,
    CONTEXT_SENSITIVE_CLASS,
    DETERMINISTIC_CLASS,
    OWN_CLASS,
    REGULAR_CLASS,
)
from ..release import PAPER_EXAMPLE_CHECKSUMS
from ..samples import recorded_samples
from .cells import Cell, Score, read_cells

PAPER_SHOTS = 100
PAPER_TESTS = 100
_CLASS_ABBREVIATIONS = {
    REGULAR_CLASS: "R",
    DETERMINISTIC_CLASS: "DCF",
    CONTEXT_FREE_CLASS: "CF",
    CONTEXT_SENSITIVE_CLASS: "CS",
}
_ExampleChecksums = dict[tuple[str, str, int | None, int | None], int]
_ROUNDING_SLACK = 1e-9
"""Keeps a whole number that floating point left slightly short from being rounded down."""


@dataclass(frozen=True)
class Best:
    """A model's best cell of one language."""

    cell: Cell
    tries: int
    """The number of cells from which it was chosen."""

    @classmethod
    def among(cls, cells: Sequence[Cell]) -> "Best":
        """Choose among the fully answered cells. If there is none, the fullest stands in, to show what it lacks."""
        complete = [cell for cell in cells if cell.score.is_complete]
        if complete:
            return cls(max(complete, key=lambda cell: cell.score.accuracy_or_zero), tries=len(complete))
        return cls(max(cells, key=lambda cell: cell.score.answered), tries=1)

    @property
    def score(self) -> Score:
        return self.cell.score

    @property
    def is_perfect(self) -> bool:
        return self.score.is_complete and self.score.accuracy == 1

    @property
    def chance(self) -> float:
        """The accuracy that the best of as many coins would have, on average."""
        if not self.score.answered:
            return 0.5
        return chance_best_of(self.tries, round(self.score.effective_strings))


def p_against_chance(bests: Sequence[Best]) -> float:
    """Return the probability that coins, given as many tries, do at least this well over all these languages.

    The cells must be fully answered, since a part of one may hold only one label.
    """
    contests = []
    correct = 0.0
    for best in bests:
        strings = int(best.score.effective_strings + _ROUNDING_SLACK)
        contests.append((best.tries, strings))
        correct += best.score.accuracy_or_zero * strings
    return best_of_p_value(int(correct + _ROUNDING_SLACK), contests)


@dataclass(frozen=True)
class Grid:
    """The cells of every model and baseline in a report."""

    cells: Sequence[Cell]
    baseline_cells: Sequence[Cell] = ()
    example_checksums: _ExampleChecksums = field(default_factory=dict)
    """The checksum of the examples that were shown, by model, language, shots and seed."""
    models_on_generated_data: Collection[str] = ()
    is_like_the_paper: bool = False
    """Whether every run has the paper's examples and as many test strings, so that its figures can stand beside it."""

    @cached_property
    def main_cells(self) -> list[Cell]:
        """Each model's cells at one number of examples. The headline tables use these."""
        return _at_main_shots(self.cells)

    @cached_property
    def llm_cells(self) -> dict[str, list[Cell]]:
        """The main cells of each LLM."""
        return by_model(cell for cell in self.main_cells if cell.is_llm)

    @cached_property
    def model_bests(self) -> dict[str, dict[str, Best]]:
        """The best main cell by model and language. The LLMs come first."""
        return _bests(sorted(self.main_cells, key=lambda cell: not cell.is_llm))

    @cached_property
    def baseline_bests(self) -> dict[str, dict[str, Best]]:
        """The same for the baselines, at a number of examples that the main cells have."""
        main_shots = {cell.shots for cell in self.main_cells}
        comparable = [cell for cell in self.baseline_cells if cell.shots in main_shots]
        return _bests(_at_main_shots(comparable))

    @cached_property
    def all_bests(self) -> dict[str, dict[str, Best]]:
        """The models' bests, and then the baselines'."""
        return self.model_bests | self.baseline_bests

    @cached_property
    def languages(self) -> list[str]:
        """The languages that were run: FLaRe's in the paper's order, and then any others."""
        return _in_known_order([cell.language for cell in self.cells], LANGUAGES)

    @cached_property
    def encodings(self) -> list[str]:
        """The encodings that were run, from the fewest tokens to the most."""
        return _in_known_order([cell.encoding for cell in self.cells if cell.is_llm], TOKENS_PER_SYMBOL)

    def recognizes(self, best: Best) -> bool:
        """Check that every string is right, and that luck would hardly give that to any model in any language."""
        opportunities = sum(len(bests) for bests in self.model_bests.values())
        return best.is_perfect and p_against_chance([best]) * opportunities < SIGNIFICANCE


def read_grid(runs: Sequence[RunData]) -> Grid:
    """Score every model of these runs, and run the baselines on the same examples and test strings."""
    cells: list[Cell] = []
    checksums: _ExampleChecksums = {}
    on_generated_data = set()
    for run in runs:
        for model in run.models:
            cells += read_cells(model.rows, model.label)
            checksums |= _checksums_for(model.label, run)
            if run.manifest.config.get("data") is None:
                on_generated_data.add(model.label)

    baseline_cells: list[Cell] = []
    for run, run_baselines in _distinct_baselines(runs):
        baseline_cells += run_baselines
        for name in by_model(run_baselines):
            checksums |= _checksums_for(name, run)

    has_paper_data = all(has_the_papers_examples(run) and run.manifest.config["tests"] == PAPER_TESTS for run in runs)
    has_paper_shots = all(cell.shots == PAPER_SHOTS for cell in _at_main_shots(cells))
    return Grid(cells, baseline_cells, checksums, on_generated_data, has_paper_data and has_paper_shots)


def _distinct_baselines(runs: Sequence[RunData]) -> list[tuple[RunData, list[Cell]]]:
    """Return the baselines' cells for each run whose examples or test strings differ from those of the runs before.

    The models of one run share their examples and test strings. If runs differ, a baseline is named after its run.
    """
    distinct: dict[object, tuple[RunData, list[Cell]]] = {}
    for run in runs:
        first_model = run.models[0]
        cells = read_cells(baseline_rows(first_model.rows, first_model.job.draws))
        examples = frozenset(_example_checksums(run).items())
        answers = tuple((cell.model, *cell.answers) for cell in cells)
        distinct.setdefault((examples, answers), (run, cells))
    if len(distinct) == 1:
        return list(distinct.values())

    renamed = []
    for run, cells in distinct.values():
        renamed.append((run, [replace(cell, model=f"{cell.model} ({run.name})") for cell in cells]))
    return renamed


def has_the_papers_examples(run: RunData) -> bool:
    """Check the examples of each FLaRe language in a run. A data folder's name says nothing about its strings."""
    checksums = _example_checksums(run)
    languages = [name for name in run.manifest.config["languages"] if name in LANGUAGES]
    if not languages:
        return False
    return all(checksums.get((name, PAPER_SHOTS, None)) == PAPER_EXAMPLE_CHECKSUMS[name] for name in languages)


def _example_checksums(run: RunData) -> dict[tuple[str, int, int | None], int]:
    """Return the checksum of each sample of a run, by language, shots and seed."""
    samples = recorded_samples(run.models[0].job.draws)
    return {(sample.language, sample.shots, sample.seed): sample.checksum for sample in samples}


def _checksums_for(model: str, run: RunData) -> _ExampleChecksums:
    return {(model, *sample): checksum for sample, checksum in _example_checksums(run).items()}


def class_of(language: str) -> str:
    """Return the abbreviation of a language's class in the Chomsky hierarchy."""
    if language not in LANGUAGES:
        return OWN_CLASS
    return _CLASS_ABBREVIATIONS[LANGUAGES[language].chomsky_class]


def by_model(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    return grouped(cells, lambda cell: cell.model)


def _at_main_shots(cells: Sequence[Cell]) -> list[Cell]:
    """Keep each model's cells at the paper's number of examples if those have answers, or else at the largest."""
    main_cells = []
    for model_cells in by_model(cells).values():
        with_answers = [cell for cell in model_cells if cell.score.answered]
        shot_counts = {cell.shots for cell in with_answers or model_cells}
        main_shots: int | None = PAPER_SHOTS
        if PAPER_SHOTS not in shot_counts:
            main_shots = max(shot_counts, key=lambda shots: shots or 0)
        main_cells += [cell for cell in model_cells if cell.shots == main_shots]
    return main_cells


def _bests(cells: Sequence[Cell]) -> dict[str, dict[str, Best]]:
    bests = {}
    for model, model_cells in by_model(cells).items():
        by_language = grouped(model_cells, lambda cell: cell.language)
        bests[model] = {language: Best.among(candidates) for language, candidates in by_language.items()}
    return bests


def _in_known_order(names: Iterable[str], known: Collection[str]) -> list[str]:
    """Return the distinct names: the known ones in their own order, and then the rest."""
    present = dict.fromkeys(names)
    known_names = [name for name in known if name in present]
    other_names = [name for name in present if name not in known]
    return known_names + other_names

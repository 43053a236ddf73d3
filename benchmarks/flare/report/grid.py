"""All the cells of a report, and the choices that every table shares."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ....engine.report.groups import grouped
from ....engine.report.runs import RunData
from ....engine.report.stats import best_of_p_value, chance_best_of
from ..baselines import baseline_rows
from ..encodings import TOKENS_PER_SYMBOL
from ..languages import LANGUAGES
from .cells import NEARLY_ALL, Cell, Score, read_cells

PAPER_SHOTS = 100
CLASSES = {"regular": "R", "deterministic context-free": "DCF", "context-free": "CF", "context-sensitive": "CS"}


class Best(NamedTuple):
    """A model's best cell of a language, and among how many it was chosen."""

    cell: Cell
    tries: int

    @property
    def score(self) -> Score:
        return self.cell.score

    @property
    def recognized(self) -> bool:
        return self.score.complete and self.score.accuracy == 1

    @property
    def chance(self) -> float:
        return chance_best_of(self.tries, round(self.score.strings)) if self.score.answered else 0.5


def p_against_chance(bests: Iterable[Best]) -> float:
    """Against as many coins. A part of a cell may hold one label only, so only nearly whole cells count."""
    whole = [best for best in bests if best.score.nearly_complete]
    correct = sum((best.score.accuracy or 0) * best.score.strings for best in whole)
    return best_of_p_value(int(correct + 1e-9), [(best.tries, round(best.score.strings)) for best in whole])


def best_of(cells: Sequence[Cell]) -> Best:
    """Only the most fully answered cells compete: else a few lucky answers would win."""
    most = max(cell.score.answered / cell.score.asked for cell in cells)
    eligible = [cell for cell in cells if cell.score.answered / cell.score.asked >= NEARLY_ALL * most]
    return Best(max(eligible, key=lambda cell: (cell.score.accuracy or 0, cell.score.answered)), len(eligible))


@dataclass(frozen=True)
class Grid:
    cells: Sequence[Cell]
    baseline_cells: Sequence[Cell] = ()
    near_misses_only: bool = False

    @cached_property
    def main(self) -> list[Cell]:
        return _at_main_shots(self.cells)

    @cached_property
    def prompted(self) -> dict[str, list[Cell]]:
        """The main cells of each LLM."""
        return grouped((cell for cell in self.main if cell.prompted), lambda cell: cell.model)

    @cached_property
    def models(self) -> dict[str, dict[str, Best]]:
        """By model and language."""
        return _bests(sorted(self.main, key=lambda cell: not cell.prompted))

    @cached_property
    def baselines(self) -> dict[str, dict[str, Best]]:
        shots = {cell.shots for cell in self.main}
        return _bests(_at_main_shots([cell for cell in self.baseline_cells if cell.shots in shots]))

    @cached_property
    def languages(self) -> list[str]:
        return _in_order((cell.language for cell in self.cells), LANGUAGES)

    @cached_property
    def encodings(self) -> list[str]:
        """From the fewest tokens to the most."""
        return _in_order((cell.encoding for cell in self.cells if cell.prompted), TOKENS_PER_SYMBOL)

    def baselines_for(self, bests: Sequence[Best]) -> dict[str, Score]:
        """The mean of each baseline that met the same test strings, with as many examples."""
        rivals = {}
        for name, cells in grouped(self.baseline_cells, lambda cell: cell.model).items():
            scores = {_test(cell): cell.score for cell in cells}
            if all(_test(best.cell) in scores for best in bests):
                rivals[name] = Score.mean(scores[_test(best.cell)] for best in bests)
        return rivals


def read_grid(runs: Sequence[RunData]) -> Grid:
    cells = [cell for run in runs for model in run.models for cell in read_cells(model.rows, model.label)]
    # A folder's models share examples and test strings. So may two folders, whose baselines are then shown once.
    distinct: dict[object, tuple[str, list[Cell]]] = {}
    for run in runs:
        baselines = read_cells(baseline_rows(run.models[0].rows, run.models[0].job.draws))
        distinct.setdefault(tuple((c.model, c.shots, *c.answers) for c in baselines), (run.name, baselines))
    return Grid(
        cells,
        [
            replace(cell, model=f"{cell.model} ({name})") if len(distinct) > 1 else cell
            for name, baselines in distinct.values()
            for cell in baselines
        ],
        any(run.manifest.config.get("negatives") == "near-miss" for run in runs),
    )


def class_of(language: str) -> str:
    return CLASSES[LANGUAGES[language].chomsky_class] if language in LANGUAGES else "own"


def _test(cell: Cell) -> object:
    return cell.language, cell.shots, frozenset((a.string, a.seed, a.gold, a.length) for a in cell.answers)


def _at_main_shots(cells: Sequence[Cell]) -> list[Cell]:
    """For each model, the paper's number of examples if it has answers, and else the largest that has."""
    main = []
    for of_model in grouped(cells, lambda cell: cell.model).values():
        counts = {cell.shots for cell in of_model if cell.score.answered} or {cell.shots for cell in of_model}
        shots = max(counts, key=lambda shots: (shots == PAPER_SHOTS, shots or 0))
        main += [cell for cell in of_model if cell.shots == shots]
    return main


def _bests(cells: Sequence[Cell]) -> dict[str, dict[str, Best]]:
    return {
        model: {language: best_of(rivals) for language, rivals in grouped(of_model, lambda c: c.language).items()}
        for model, of_model in grouped(cells, lambda cell: cell.model).items()
    }


def _in_order(names: Iterable[str], known: Iterable[str]) -> list[str]:
    present = dict.fromkeys(names)
    return list(dict.fromkeys([*(name for name in known if name in present), *present]))

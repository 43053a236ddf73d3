"""Paired tests between models: two LLMs, an LLM and the transformer trained from scratch, or one and a baseline."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product

from ....engine.report.blocks import Block
from ....engine.report.groups import grouped
from ....engine.report.model_pairs import ModelPair, Tallies, Tally, pair_models, pair_tables
from ....engine.report.stats import holm_corrected
from .cells import Cell
from .grid import Grid, by_model

_CAPTION = "A pair is one test string after the same examples, over all languages. No setting is picked for its score."
_SCRATCH_CAPTION = (
    f"{_CAPTION} The test speaks for the networks that were trained, and several seeds count with their mean."
)

TalliesBySetting = Mapping[str, Mapping[str, Tallies]]
"""By model and setting."""


@dataclass(frozen=True)
class Rivals:
    """Three families of paired tests, each of which is corrected on its own."""

    llms: list[ModelPair]
    """Each two LLMs, in each setting that both have."""
    scratch: list[ModelPair]
    """Each setting of an LLM against each transformer that was trained from scratch."""
    baselines: list[ModelPair]
    """Each setting of an LLM, and each trained transformer, against each baseline."""


def compare_rivals(grid: Grid) -> Rivals:
    """Run every paired test between two models."""
    llms = {}
    for model, cells in grid.llm_cells.items():
        by_setting = grouped(cells, lambda cell: cell.setting)
        llms[model] = {setting: _tallies(grid, group) for setting, group in by_setting.items()}

    trained = _tallies_by_model(grid, [cell for cell in grid.main_cells if not cell.is_llm])
    trained_by_setting = {model: {"training": tallies} for model, tallies in trained.items()}
    baselines = _tallies_by_model(grid, grid.baseline_cells)
    return Rivals(
        llms=holm_corrected(_pair_in_same_setting(llms)),
        scratch=holm_corrected(_pair_each_setting(llms, trained)),
        baselines=holm_corrected(_pair_each_setting(llms | trained_by_setting, baselines)),
    )


def rival_tables(rivals: Rivals) -> list[Block]:
    """Return a table for each family that has tests."""
    scratch_title = "Against the transformer trained from scratch"
    return [
        *pair_tables("models", "Models compared", _CAPTION, "strings", rivals.llms),
        *pair_tables("scratch", scratch_title, _SCRATCH_CAPTION, "strings", rivals.scratch),
        *pair_tables("baselines", "Against the baselines", _CAPTION, "strings", rivals.baselines),
    ]


def _pair_in_same_setting(models: TalliesBySetting) -> Iterator[ModelPair | None]:
    for first, second in combinations(models, 2):
        for setting, tallies in models[first].items():
            yield pair_models(first, second, setting, tallies, models[second].get(setting, {}))


def _pair_each_setting(models: TalliesBySetting, opponents: Mapping[str, Tallies]) -> Iterator[ModelPair | None]:
    for model, opponent in product(models, opponents):
        for setting, tallies in models[model].items():
            yield pair_models(model, opponent, setting, tallies, opponents[opponent])


def _tallies_by_model(grid: Grid, cells: Iterable[Cell]) -> dict[str, Tallies]:
    return {model: _tallies(grid, model_cells) for model, model_cells in by_model(cells).items()}


def _tallies(grid: Grid, cells: Iterable[Cell]) -> Tallies:
    """Count the answers to each question. A question's key holds all that must be equal for two models to be paired."""
    tallies: dict[tuple[object, object], Tally] = {}
    for cell in cells:
        for answer in cell.answers:
            examples = grid.example_checksums.get((cell.model, cell.language, cell.shots, answer.seed))
            question = (answer.row, answer.gold, answer.seed, cell.shots, examples)

            right, answered = tallies.get((answer.unit, question), (0, 0))
            if answer.correct:
                right += 1
            if answer.is_answered:
                answered += 1
            tallies[answer.unit, question] = Tally(right, answered)
    return tallies

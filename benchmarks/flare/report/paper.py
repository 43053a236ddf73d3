"""The paper's own figures, to set beside a run's. published/CREDIT.txt says whose they are."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from statistics import fmean

from ....engine.report.blocks import Block, Entry, Table, Value, columns
from ....engine.report.stats import chance_best_of
from .cells import Cell, Score
from .grid import PAPER_SHOTS, PAPER_TESTS, Grid, class_of
from .settings import settings_table

_CREDIT = "From “Which Formal Languages Can Large Language Models Learn In Context?” (anonymous authors)"
_LLM_COUNT = 6
_SETTING_COUNT = 12
BEST_LLM_CHANCE = chance_best_of(_LLM_COUNT * _SETTING_COUNT, PAPER_TESTS)
"""What coins would average if they were chosen as the paper's best LLM is: from every LLM in every setting."""


def published_grid() -> Grid:
    """Return the cells of the paper's Tables 8 to 10."""
    cells = []
    for row in _read_csv("flare-accuracy.csv"):
        score = _parse_score(row["accuracy"])
        cells.append(Cell(row["model"], row["language"], row["encoding"], row["prompt"], None, PAPER_SHOTS, score))
    return Grid(cells)


def published_best() -> dict[str, dict[str, Score]]:
    """Return the paper's Table 2 as it is printed, by language and model."""
    table = {}
    for row in _read_csv("flare-best.csv"):
        language = row.pop("language")
        table[language] = {model: _parse_score(text) for model, text in row.items()}
    return table


def best_published_llm() -> dict[str, Score]:
    """Return the highest score of any of the paper's LLMs, by language."""
    bests = {}
    for language, scores in published_best().items():
        llm_scores = [score for model, score in scores.items() if _is_llm(model)]
        bests[language] = max(llm_scores, key=lambda score: score.accuracy_or_zero)
    return bests


def published_transformer() -> dict[str, float]:
    """Return the accuracy of the paper's transformer that was trained on the 100 examples, by language."""
    return {language: scores["transformer-100"].accuracy_or_zero for language, scores in published_best().items()}


def published_leader(languages: Sequence[str]) -> tuple[str, float] | None:
    """Return the paper's LLM with the highest mean over these languages, and that mean, or None if it lacks one."""
    table = published_best()
    if not all(language in table for language in languages):
        return None

    means = {}
    for model in filter(_is_llm, table[languages[0]]):
        means[model] = fmean(table[language][model].accuracy_or_zero for language in languages)
    leader = max(means, key=lambda model: means[model])
    return leader, means[leader]


def paper_blocks(grid: Grid) -> list[Block]:
    """Return the paper's tables, cut down to the languages that were run here."""
    published = published_best()
    best_scores = {language: published[language] for language in grid.languages if language in published}
    if not best_scores:
        return []

    cells = [cell for cell in published_grid().cells if cell.language in best_scores]
    settings = replace(
        settings_table(Grid(cells)),
        name="published-settings",
        title="Published accuracy by encoding and prompt",
        caption=f"{_CREDIT}: means of its Tables 8 to 10 over the languages run here, where no cell is blank.",
        folded=True,
    )
    return [_published_best_table(best_scores), settings]


def _published_best_table(best_scores: dict[str, dict[str, Score]]) -> Table:
    models = list(next(iter(best_scores.values())))
    rows: list[list[Entry]] = []
    for language, scores in best_scores.items():
        rows.append([language, class_of(language), *[_value(model, scores[model]) for model in models]])

    mean_row: list[Entry] = ["mean", ""]
    for model in models:
        mean_row.append(_value(model, Score.mean(scores[model] for scores in best_scores.values())))

    return Table(
        "published-best",
        "Published best accuracy (the paper's Table 2)",
        f"{_CREDIT}, for the languages run here, on FLaRe's published data. Each LLM figure is a best of 12 on 100 "
        f"strings, where coins average {chance_best_of(_SETTING_COUNT, PAPER_TESTS):.2f}; the intervals are ours. "
        "transformer-10k is from Butoi et al. (2025), on the full test set.",
        columns("Language", "Class", *models),
        [*rows, mean_row],
    )


def _value(model: str, score: Score) -> Value:
    value = score.value(shaded=True)
    if model == "transformer-10k":  # It was tested on far more strings than the interval assumes.
        return replace(value, interval=None)
    return value


def _is_llm(model: str) -> bool:
    return not model.startswith("transformer")


def _parse_score(text: str) -> Score:
    """Read a printed accuracy. A blank one counts as not answered."""
    if not text:
        return Score(None, effective_strings=0, answered=0, asked=PAPER_TESTS)
    return Score(float(text), effective_strings=PAPER_TESTS, answered=PAPER_TESTS, asked=PAPER_TESTS)


def _read_csv(name: str) -> list[dict[str, str]]:
    text = (files(__package__) / "published" / name).read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))

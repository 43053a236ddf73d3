"""Grouping rows into cells, and scoring a set of answers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple, Self

import pyarrow as pa

from ....engine.report.blocks import BLANK, Value
from ....engine.report.stats import wilson
from ....engine.solving import REPLIED
from ..study import TRAINED

_NO_PROMPT = ""
"""The prompt and the encoding of a baseline's cell."""


class Answer(NamedTuple):
    """One row of the results: a test string and what became of it. The fields from `seed` on are its columns."""

    language: str
    string: str
    row: str
    """The string's line in the test split."""
    seed: int | None
    training_seed: int | None
    status: str
    gold: int
    predicted: int | None
    correct: bool | None
    length: int
    kind: str | None
    member: bool | None
    probability: float | None
    finish_reason: str | None

    @property
    def unit(self) -> tuple[str, str]:
        """The unit of every statistic. A string that is asked again, or that occurs twice, is no independent trial."""
        return self.language, self.string

    @property
    def is_answered(self) -> bool:
        return self.status in REPLIED


@dataclass(frozen=True)
class Score:
    """An accuracy, and how many answers it rests on."""

    accuracy: float | None
    """The share of the answered strings that are correct, or None if there are none. Unintelligible is wrong."""
    effective_strings: float
    """The size of the sample for the interval: the distinct strings, or fewer if they weigh unequally (Kish)."""
    answered: int
    asked: int

    @classmethod
    def of(cls, answers: Sequence[Answer]) -> Self:
        """Score some answers, each of which weighs the same."""
        replied = [answer for answer in answers if answer.is_answered]
        if not replied:
            return cls(None, 0, 0, len(answers))

        correct = [answer for answer in replied if answer.correct]
        repeats = Counter(answer.unit for answer in replied).values()
        effective_strings = len(replied) ** 2 / sum(repeat**2 for repeat in repeats)
        return cls(len(correct) / len(replied), effective_strings, len(replied), len(answers))

    @classmethod
    def mean(cls, scores: Iterable["Score"]) -> Self:
        """Average the scores of different languages, each of which weighs the same."""
        scores = list(scores)
        answered = sum(score.answered for score in scores)
        asked = sum(score.asked for score in scores)
        known = [score for score in scores if score.accuracy is not None]
        if not known:
            return cls(None, 0, answered, asked)

        accuracy = fmean(score.accuracy_or_zero for score in known)
        effective_strings = len(known) ** 2 / sum(1 / score.effective_strings for score in known)
        return cls(accuracy, effective_strings, answered, asked)

    @property
    def is_complete(self) -> bool:
        """Whether there are strings, and all of them were answered."""
        return 0 < self.answered == self.asked

    @property
    def accuracy_or_zero(self) -> float:
        return self.accuracy or 0

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval. Only a score with an answer has one."""
        assert self.accuracy is not None
        return wilson(self.accuracy, self.effective_strings)

    def value(self, *, shaded: bool = False, strong: bool = False) -> Value:
        """Return the score for a table. A partial score has a note of its coverage, and is never shaded."""
        if not self.asked:
            return BLANK
        if self.accuracy is None:
            return Value(BLANK.text, note="not answered")

        note = ""
        shade = 0.0
        if not self.is_complete:
            note = f"{self.answered:,} of {self.asked:,}"
        elif shaded:
            shade = 2 * self.accuracy - 1
        return Value(f"{self.accuracy:.2f}", self.accuracy, self.interval, note, shade, strong)

    def value_if_complete(self, *, shaded: bool = False, strong: bool = False) -> Value:
        """Return the score for a table that is read beside the paper's. A partial score shows only its coverage."""
        if self.answered and not self.is_complete:
            return Value(BLANK.text, note=f"{self.answered:,} of {self.asked:,} answered")
        return self.value(shaded=shaded, strong=strong)


def highest_complete_accuracy(scores: Iterable[Score]) -> float | None:
    """Return the highest accuracy among the fully answered scores, or None if there are none."""
    return max((score.accuracy_or_zero for score in scores if score.is_complete), default=None)


def interval_ends(scores: Iterable[Score]) -> tuple[list[float], list[float]]:
    """Return the lower ends and the upper ends of the scores' intervals, for a plot."""
    intervals = [score.interval for score in scores]
    return [low for low, _ in intervals], [high for _, high in intervals]


@dataclass(frozen=True, eq=False)
class Cell:
    """One model's answers for one language in one setting.

    Seeds are pooled. They are repeats of a setting, and to choose among them would be to choose luck.
    """

    model: str
    language: str
    encoding: str
    prompt: str
    template: str | None
    shots: int | None
    score: Score
    answers: Sequence[Answer] = field(default=(), repr=False)

    @property
    def is_llm(self) -> bool:
        """Whether an LLM answered, and not a baseline or the transformer trained from scratch."""
        return self.prompt not in (TRAINED, _NO_PROMPT)

    @property
    def has_training_seeds(self) -> bool:
        """Whether the score is a mean over the networks of numbered training seeds."""
        return any(answer.training_seed for answer in self.answers)

    @property
    def wording(self) -> str:
        """The prompt style, and the template unless it is the default."""
        if self.template in (None, "default"):
            return self.prompt
        return f"{self.prompt}, {self.template}"

    @property
    def setting(self) -> str:
        return f"{self.encoding}, {self.wording}"


def read_cells(rows: pa.Table, model: str | None = None) -> list[Cell]:
    """Group rows into cells. If `model` is given, it replaces the rows' own label."""
    axis_values = _read_columns(rows, ["model", "language", "encoding", "prompt", "template", "shots"])
    answer_values = _read_columns(rows, ["id", "string", *Answer._fields[Answer._fields.index("seed") :]])

    by_cell: dict[tuple[str, str, str, str, str | None, int | None], list[Answer]] = {}
    for axes, values in zip(axis_values, answer_values, strict=True):
        label, language, encoding, prompt, template, shots = axes
        row_id, string, *other_fields = values
        line = row_id.rpartition("/")[2]
        key = (model or label, language, encoding or _NO_PROMPT, prompt or _NO_PROMPT, template, shots)
        by_cell.setdefault(key, []).append(Answer(language, string, line, *other_fields))
    return [Cell(*key, Score.of(answers), answers) for key, answers in by_cell.items()]


def _read_columns(rows: pa.Table, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """Yield each row's values in these columns. A column that the rows lack, as a baseline's do, is null."""
    columns = []
    for name in names:
        if name in rows.column_names:
            columns.append(rows[name].to_pylist())
        else:
            columns.append([None] * len(rows))
    return zip(*columns, strict=True)


def all_answers(cells: Iterable[Cell]) -> list[Answer]:
    """Return the rows of these cells, whether or not they got a reply."""
    answers: list[Answer] = []
    for cell in cells:
        answers += cell.answers
    return answers


def replied_answers(cells: Iterable[Cell]) -> list[Answer]:
    """Return the rows of these cells that got a reply."""
    return [answer for answer in all_answers(cells) if answer.is_answered]

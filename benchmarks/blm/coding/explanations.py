"""Finds the explanations in a run.

An explanation is a model's first reply to a puzzle, followed by its statement of the rule if that was asked for.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ....engine.report.runs import ModelRun, RunData
from ..design import FULL, puzzle_in
from ..prompts import REASONING, known_problem
from ..puzzle import Puzzle
from .scheme import codes_for


@dataclass(frozen=True)
class Explanation:
    """How one model explained its answer to one puzzle."""

    model: str
    key: str
    """The request key of its last reply. Codes are stored under this key."""
    text: str
    correct: bool
    """Whether the first reply chose the right option."""
    puzzle: Puzzle

    @property
    def codes(self) -> list[str]:
        """The codes that apply to it."""
        return codes_for(known_problem(self.puzzle))


def asks_for_explanation(data: Mapping[str, Any]) -> bool:
    """Return whether an item asks for reasoning or for the rule. A control does not count."""
    asks_for_reasoning = data["prompt"] == REASONING and data["context"] == FULL
    return asks_for_reasoning or "rule_question" in data


def with_stated_rule(first_reply: str, stated_rule: str) -> str:
    """Return the text of an explanation that has two replies."""
    return f"{first_reply}\n\n[Asked to state the rules:]\n{stated_rule}"


def is_judge(model: ModelRun) -> bool:
    """Return whether a model coded explanations in this run, rather than solving puzzles."""
    return bool(model.rows["explanation_key"].null_count < len(model.rows))


def item_data(run: RunData, model: ModelRun) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the id and the data of each item that a model was given."""
    items = run.folder.read_items(model.job.items)
    return items.read_data(range(len(items)))


def explanations_in(run: RunData) -> list[Explanation]:
    """Return the run's explanations. One that still lacks a reply is left out."""
    explanations: list[Explanation] = []
    for model in run.models:
        if not is_judge(model):
            explanations += _explanations_of(run, model)
    return explanations


def _explanations_of(run: RunData, model: ModelRun) -> Iterator[Explanation]:
    rows = model.rows.select(["id", "key", "text", "correct", "turn", "stated_rule"]).to_pylist()
    first_rows = {row["id"]: row for row in rows if row["turn"] == 0}
    rule_rows = {row["id"]: row for row in rows if row["stated_rule"] is not None}
    if not first_rows:
        return

    for item_id, data in item_data(run, model):
        if not asks_for_explanation(data) or item_id not in first_rows:
            continue
        first = first_rows[item_id]
        if "rule_question" not in data:
            yield Explanation(model.label, first["key"], first["text"], first["correct"], puzzle_in(data))
        elif item_id in rule_rows:
            rule = rule_rows[item_id]
            text = with_stated_rule(first["text"], rule["text"])
            yield Explanation(model.label, rule["key"], text, first["correct"], puzzle_in(data))

"""A run's explanations, with what the judge made of them."""

from dataclasses import dataclass

from ....engine.report.runs import ModelRun, RunData
from ....engine.solving import REPLIED
from ..design import puzzle_in
from ..patterns import template_of
from ..puzzle import Puzzle
from .judge import is_coded
from .scheme import Coding, codes_for


@dataclass(frozen=True)
class Explanation:
    model: str
    key: str
    text: str
    correct: bool
    puzzle: Puzzle

    @property
    def codes(self) -> list[str]:
        return codes_for(template_of(self.puzzle))


def is_judge(model: ModelRun) -> bool:
    return bool(model.rows["explanation_key"].null_count < len(model.rows))


def explanations_in(run: RunData) -> list[Explanation]:
    found = []
    for model in run.models:
        rows = [] if is_judge(model) else model.rows.select(["id", "key", "text", "correct", "turn"]).to_pylist()
        if first_replies := {row["id"]: row for row in rows if row["turn"] == 0}:
            items = run.folder.read_items(model.job.items)
            for name, data in items.read_data(range(len(items))):
                if is_coded(data) and (row := first_replies.get(name)):
                    found.append(Explanation(model.label, row["key"], row["text"], row["correct"], puzzle_in(data)))
    return found


def judge_codings(judge: ModelRun, explanations: list[Explanation]) -> dict[str, Coding | None]:
    """By the explanation's key, for those that the judge has replied on; None where that reply is unreadable."""
    rows = judge.rows.select(["explanation_key", "model_labelled_codes", "status"]).to_pylist()
    present = {row["explanation_key"]: row["model_labelled_codes"] for row in rows if row["status"] in REPLIED}
    return {
        e.key: None if present[e.key] is None else {code: code in present[e.key] for code in e.codes}
        for e in explanations
        if e.key in present
    }

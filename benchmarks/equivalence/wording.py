"""What a model is told after the introduction: each trial's question, and the feedback."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from ..templates import Templates, fill_placeholders
from .design import Trial

GOES_WITH = "goes-with"
"""The template whose introduction names a relation, and a symmetric one."""
TEMPLATES = Templates(
    folder=Path(__file__).with_name("templates"),
    built_in=("default", GOES_WITH),
    placeholders={"question": ("sample", "options")},
)


class Wording(NamedTuple):
    """The sections of a template that follow the introduction. An item stores them as a list, in this order."""

    question: str
    conjunction: str
    """The word between two options, such as "or"."""
    right: str
    """The feedback for a right answer."""
    wrong: str

    @classmethod
    def from_sections(cls, sections: Mapping[str, str]) -> Self:
        return cls(sections["question"], sections["or"], sections["right"], sections["wrong"])

    @classmethod
    def from_item_data(cls, data: Mapping[str, Any]) -> Self:
        """Return the wording that an item stores, or the default if it stores none."""
        if "wording" in data:
            return cls(*data["wording"])
        return cls.from_sections(TEMPLATES.load().sections)

    def ask(self, trial: Trial) -> str:
        """Return the question of a trial."""
        separator = f"{self.conjunction} "
        if not self.conjunction.startswith((",", ";")):
            separator = f" {separator}"
        return fill_placeholders(self.question, sample=trial.sample, options=separator.join(trial.comparisons))

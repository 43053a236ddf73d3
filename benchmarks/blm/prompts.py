"""Puts together what a model is told: the task, a puzzle, how to answer, and the hints of a dialogue.

The words themselves are in `templates/`, in named sections.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..templates import Template, Templates
from .puzzle import Puzzle
from .puzzles import LANGUAGES_OF

# The ways to ask for an answer.
REASONING = "reasoning"
LETTER = "letter"
PROBABILITY = "probability"
PROMPTS = (REASONING, LETTER, PROBABILITY)

HINTS = ("grammar", "none")
"""Whether the task says that the rules are about grammar."""
MAX_DIALOGUE_HINTS = 3
"""With a fourth hint, a model that tried each of five letters in turn could not fail."""
TEMPLATES = Templates(Path(__file__).with_name("templates"), ("default", "italian-reasoning", "italian"))


def known_problem(puzzle: Puzzle) -> str | None:
    """Return the puzzle's problem if fanshot generated it, and so knows its rules.

    A file from elsewhere may be named like one of our problems and follow other rules. It gives no answer set.
    """
    if puzzle.answer_set and puzzle.problem in LANGUAGES_OF:
        return puzzle.problem
    return None


@dataclass(frozen=True)
class Wording:
    """Writes the parts of a prompt in the words of one template."""

    template: Template

    def __getitem__(self, section: str) -> str:
        return self.template.sections[section]

    def preamble(self, hint: str, examples: Sequence[Puzzle]) -> str:
        """Return the prefix that all puzzles of a kind share: the task, and any solved examples."""
        text = self["task"]
        if hint == "grammar":
            text += f" {self['grammar']}"
        text += "\n\n"

        for example in examples:
            layout = self.layout(example, example.context)
            text += f"{self['example']}\n{layout}\n{self['answer']} {example.gold}\n\n"
        if examples:
            text += f"{self['puzzle']}\n"
        return text

    def layout(self, puzzle: Puzzle, context: Sequence[str]) -> str:
        """Return `context` as numbered rows, followed by the puzzle's lettered options."""
        rows = [f"{number}. {sentence}" for number, sentence in enumerate(context, start=1)]
        if not rows:
            rows = [self["withheld"]]
        options = [f"{letter}. {option.text}" for letter, option in zip(puzzle.letters, puzzle.options, strict=True)]
        return "\n".join([self["sequence"], *rows, "", self["candidates"], *options, ""])

    def instruction(self, prompt: str) -> str:
        """Return how to answer. The probability prompt asks for a letter too."""
        if prompt == REASONING:
            return self["reasoning"]
        return self["letter"]

    def rules(self, puzzle: Puzzle) -> str | None:
        """Return the puzzle's rules in words, if they are known. They settle the eighth sentence but never name it."""
        problem = known_problem(puzzle)
        if problem is None:
            return None
        return self[f"{problem}-rules"]

    def dialogue_hints(self, puzzle: Puzzle) -> list[str]:
        """Return the hints of a dialogue, weakest first. None of them names a letter or quotes an option."""
        rules = self.rules(puzzle)
        if rules:
            return [self["first-hint"], self[f"{puzzle.problem}-topic"], f"{self['rules']} {rules}"]
        return [self["first-hint"], self["second-hint"], self["third-hint"]]

    def around_hints(self, prompt: str) -> list[str]:
        """Return what precedes a hint after a wrong reply, what precedes it after an unreadable one, and its ending."""
        return [self["wrong"], self["unreadable"], self.instruction(prompt)]


def default_wording() -> Wording:
    return Wording(TEMPLATES.load())

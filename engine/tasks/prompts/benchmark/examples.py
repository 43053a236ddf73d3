"""The solved examples that go before a question."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ....message import Message
from ....wording import counted


class ShownQuestion(NamedTuple):
    prompt: str
    options: frozenset[str] = frozenset()
    """Two rows with one prompt, such as "Which is true?", are different questions if these differ."""


class Example(NamedTuple):
    question: ShownQuestion
    answer: str


class Examples:
    """Each group's examples in the order of their file, so that more of them only extend the prefix of fewer.

    Args:
        name: What messages call the file.
        shots: Every number of examples that the run asks with.
    """

    def __init__(self, name: str, shots: Collection[int]) -> None:
        self._name = name
        self._shots = shots
        self._by_group: dict[str | None, list[Example]] = defaultdict(list)
        self.has_blank_lines = False
        """Whether some answer has a blank line in it."""

    def add(self, group: str | None, example: Example) -> None:
        """Add an example. Those with no group serve every group that has none of its own."""
        self._by_group[group].append(example)
        if "\n\n" in example.answer:
            self.has_blank_lines = True

    def conversation(self, question: ShownQuestion, group: str | None, count: int | None) -> list[Message]:
        """Return the first `count` examples of a group, or all of them, as turns that end with the question.

        An example that is the question itself would give its answer away, so the next one takes its place.

        Raises:
            ValueError: The group has too few examples.
        """
        available = self._by_group.get(group) or self._by_group.get(None, [])
        chosen = _first_others(available, question, count)
        whose = ""
        if group is None and not available:
            whose = " for a row with no group"
        if group is not None:
            whose = f" for {group[:40]!r}"
        if not chosen and count != 0:
            raise ValueError(f"{self._name} has no example{whose}, other than the question itself")
        if len(chosen) < (count or 0):
            examples = counted(len(chosen), "other example")
            raise ValueError(f"{self._name} has only {examples}{whose}; add some, or lower --shots")

        messages = []
        for number, (shown, answer) in enumerate([*chosen, Example(question, "")]):
            message = Message("user", shown.prompt)
            if number and (number in self._shots or number == len(chosen)):
                message = message.after("")  # A declared prefix ends here, which the item table then holds once.
            messages += [message, Message("assistant", answer)]
        return messages[:-1]


def _first_others(examples: Sequence[Example], question: ShownQuestion, count: int | None) -> list[Example]:
    chosen: list[Example] = []
    for example in examples:
        if len(chosen) == count:
            break
        if example.question != question:
            chosen.append(example)
    return chosen

"""A training set, written as the prefix of a request so that the engine stores and resumes it like any other."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ....engine import Message, Request
from ..languages.language import String
from ..prompts import LABELS

LabelledString = tuple[int, String]
_SEPARATOR = "\n\n"


@dataclass(frozen=True)
class TrainingSet:
    """All that decides which network is trained."""

    alphabet: String
    split_seed: int
    """Chooses the examples that are held out for validation."""
    examples: list[LabelledString]
    training_seed: int
    """Draws the first weights, the learning rate and the batch size."""

    def request(self, test_string: String) -> Request:
        """Return the request that asks this set's network for the label of a string."""
        message = Message("user", (self._prefix, " ".join(test_string)))
        return Request([message], choices=LABELS)

    @cached_property
    def _prefix(self) -> str:
        # This text is part of every request's key, so the names and the order of its fields are fixed.
        fields = {
            "alphabet": self.alphabet,
            "seed": self.split_seed,
            "examples": [" ".join([str(label), *symbols]) for label, symbols in self.examples],
            "run": self.training_seed,
        }
        return json.dumps(fields, ensure_ascii=False, indent=1) + _SEPARATOR

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the text that `split_request` returns. Other text raises ValueError, KeyError or TypeError."""
        fields = json.loads(text)
        examples = []
        for line in fields["examples"]:
            label, *symbols = str.split(line)
            examples.append((int(label), tuple(symbols)))
        return cls(tuple(fields["alphabet"]), fields["seed"], examples, fields["run"])


def split_request(request: Request) -> tuple[str, String]:
    """Return the text of a request's training set, and its test string."""
    text, _, test_line = request.messages[0].text.rpartition(_SEPARATOR)
    return text, tuple(test_line.split())

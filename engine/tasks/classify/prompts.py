"""The many-shot prompt: examples as turns of a conversation, or as one text for a model with no chat template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...request import Message, Piece, Request
from ...study import THINKING_TOKENS
from .examples import Example
from .labels import closing_mark

GENERATION, PROBABILITY = METHODS = ("generation", "probability")
_SPARE_TOKENS = 8


@dataclass(frozen=True)
class Prompter:
    instruction: str
    labels: Sequence[str]
    examples: Sequence[Example]
    method: str
    chat: bool
    settings: Mapping[str, Any]
    thinking: bool = False

    def request(self, text: str) -> Request:
        """The shared prefix ends where the text begins."""
        return self._opening.continued((Piece(None, text if self.chat else f"Text: {text}\nLabel:"),))

    @cached_property
    def _opening(self) -> Request:
        return Request([*self._turns, Message("user", "")] if self.chat else self._document, **self._settings)

    @cached_property
    def _task(self) -> str:
        separator = "; " if any("," in label for label in self.labels) else ", "
        return f"{self.instruction} Answer with one of these labels and nothing else: {separator.join(self.labels)}"

    @cached_property
    def _closing(self) -> str:
        return closing_mark(self.labels) if self.method == PROBABILITY else ""

    @cached_property
    def _turns(self) -> list[Message]:
        """The task opens the first turn, because some chat templates take no system message."""
        turns = []
        for number, (text, label) in enumerate(self.examples):
            turns += [
                Message("user", text if number else f"{self._task}\n\n{text}"),
                Message("assistant", label + self._closing),
            ]
        return turns

    @cached_property
    def _document(self) -> str:
        return "".join(
            [f"{self._task}\n\n", *(f"Text: {t}\nLabel: {label}{self._closing}\n\n" for t, label in self.examples)]
        )

    @cached_property
    def _settings(self) -> dict[str, Any]:
        if self.method == PROBABILITY:
            return {"choices": [(" " if not self.chat else "") + label + self._closing for label in self.labels]}
        room = THINKING_TOKENS if self.thinking else _SPARE_TOKENS + max(len(label.encode()) for label in self.labels)
        return {"max_tokens": room, "stop": None if self.chat else "\n", **self.settings}

"""The many-shot prompt: the instruction and the examples as a shared prefix, and then one text to label."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...message import Message, Piece
from ...request import Request
from ...schemas import canonical_schema
from ...study import THINKING_TOKENS
from .examples import Example
from .labels import closing_mark

GENERATION = "generation"
"""The method in which the model writes freely, and its label is read from the reply."""
CONSTRAINED = "constrained"
"""The method in which a JSON Schema holds the reply to one of the labels."""
PROBABILITY = "probability"
"""The method in which each label is scored as the reply."""
METHODS = (GENERATION, CONSTRAINED, PROBABILITY)

LABEL_FIELD = "label"
_SPARE_TOKENS = 8
_JSON_TOKENS = 16


def label_schema(labels: Sequence[str]) -> str:
    """Return the schema of a constrained reply. It is an object, since OpenAI takes no bare list of values."""
    properties = {LABEL_FIELD: {"type": "string", "enum": list(labels)}}
    schema = {"type": "object", "properties": properties, "required": [LABEL_FIELD], "additionalProperties": False}
    return canonical_schema(schema)


@dataclass(frozen=True)
class Prompter:
    """Writes the requests for one model.

    Attributes:
        instruction: What the labels mean, in the user's words.
        labels: The classes' names.
        examples: The examples in the shared prefix.
        method: One of `METHODS`.
        is_chat: Whether the examples are turns of a conversation. A model with no chat template gets them as one text.
        settings: The user's sampling settings.
        is_reasoning: Whether the model reasons before it answers, and so needs room for that.
    """

    instruction: str
    labels: Sequence[str]
    examples: Sequence[Example]
    method: str
    is_chat: bool
    settings: Mapping[str, Any]
    is_reasoning: bool = False

    def request(self, text: str, nearest: Sequence[Example] = ()) -> Request:
        """Return the request to label a text.

        Args:
            text: The text to label.
            nearest: Further examples, the nearest first. They follow the prefix, with the nearest next to the text.
        """
        farthest_first = nearest[::-1]
        if not self.is_chat:
            ending = f"{self._as_document(farthest_first)}Text: {text}\nLabel:"
            return self._prefix.continued((Piece(None, ending),))

        pieces = []
        for example in farthest_first:
            pieces.append(Piece("user", example.text))
            pieces.append(Piece("assistant", self._answer_for(example.label)))
        pieces.append(Piece("user", text))

        # The prefix ends with an empty turn of the user's, which the first piece continues.
        pieces[0] = Piece(None, pieces[0].text)
        return self._prefix.continued(tuple(pieces))

    @cached_property
    def _prefix(self) -> Request:
        if not self.is_chat:
            document = f"{self._task}\n\n{self._as_document(self.examples)}"
            return Request(document, **self._request_settings())
        return Request([*self._example_turns(), Message("user", "")], **self._request_settings())

    @cached_property
    def _task(self) -> str:
        separator = ", "
        if any("," in label for label in self.labels):
            separator = "; "
        return f"{self.instruction} Answer with one of these labels and nothing else: {separator.join(self.labels)}"

    @cached_property
    def _closing_mark(self) -> str:
        if self.method == PROBABILITY:
            return closing_mark(self.labels)
        return ""

    def _answer_for(self, label: str) -> str:
        """Return a label as the model is expected to write it."""
        if self.method == CONSTRAINED:
            return json.dumps({LABEL_FIELD: label}, ensure_ascii=False)
        return label + self._closing_mark

    def _as_document(self, examples: Sequence[Example]) -> str:
        return "".join(f"Text: {example.text}\nLabel: {self._answer_for(example.label)}\n\n" for example in examples)

    def _example_turns(self) -> list[Message]:
        """Return the prefix's turns. The task opens the first one, since some chat templates take no system message."""
        turns: list[Message] = []
        for example in self.examples:
            text = example.text
            if not turns:
                text = f"{self._task}\n\n{text}"
            turns.append(Message("user", text))
            turns.append(Message("assistant", self._answer_for(example.label)))
        return turns

    def _request_settings(self) -> dict[str, Any]:
        if self.method == PROBABILITY:
            choices = [self._answer_for(label) for label in self.labels]
            if not self.is_chat:
                choices = [f" {choice}" for choice in choices]
            return {"choices": choices}

        # No label takes more tokens than it has bytes.
        max_tokens = _SPARE_TOKENS + max(len(label.encode()) for label in self.labels)
        if self.is_reasoning:
            max_tokens = THINKING_TOKENS
        if self.method == CONSTRAINED:
            return {"max_tokens": max_tokens + _JSON_TOKENS, "json_schema": label_schema(self.labels), **self.settings}

        stop = None
        if not self.is_chat:
            stop = "\n"
        return {"max_tokens": max_tokens, "stop": stop, **self.settings}

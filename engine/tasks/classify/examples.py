"""The labelled rows, the seeded and balanced draw of the examples, and the many-shot prompt that they make."""

import hashlib
import json
import logging
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from statistics import median
from typing import Any, NamedTuple

from ...errors import UsageError
from ...message import Message, Piece
from ...report.groups import grouped
from ...request import Request
from ...schemas import canonical_schema
from ...study import THINKING_TOKENS
from ...tables.carrying import Unaskable
from ...tables.cells import is_blank, text_of
from ...tables.records import Table, folded, listed
from ...tables.template import Template
from .labels import classes_by_spelling, closing_mark, tidy

log = logging.getLogger(__name__)


DEFAULT_SHOTS = 100
MAX_LABEL_CHARACTERS = 200
_RARE_ROWS = 2
_OUTSIZED_CHARACTERS = 4000
_OUTSIZED_FACTOR = 20
GENERATION, CONSTRAINED, PROBABILITY = METHODS = ("generation", "constrained", "probability")
LABEL_FIELD = "label"
_SPARE_TOKENS, _JSON_TOKENS = 8, 16


class Example(NamedTuple):
    text: str
    label: str


def label_in(cells: Mapping[str, Any], column: str) -> str | None:
    value = cells.get(folded(column))
    if isinstance(value, list | dict):
        raise ValueError(f"{column!r} must be one label, not several")
    if len(text_of(value)) > MAX_LABEL_CHARACTERS:
        raise ValueError(f"the label is over {MAX_LABEL_CHARACTERS} characters long; is {column!r} the right column?")
    return None if is_blank(value) else text_of(value)


def read_examples(table: Table, template: Template, label_column: str) -> list[Example]:
    """The distinct ones. A row with no label is passed over, so one table can be both the examples and the inputs."""
    written = []
    rows = 0
    unlabelled = 0
    damaged = Unaskable(table, "are left out")
    for record in table.all_records():
        rows += 1
        try:
            record.check()
            label = label_in(record.cells, label_column)
            if label is None:
                unlabelled += 1
                continue
            written.append(Example(template.fill(record.cells).strip(), label))
        except ValueError as error:
            damaged.data(record, error)
    damaged.check(rows)
    classes = classes_by_spelling(example.label for example in written)
    if len(set(classes.values())) < 2:
        raise UsageError(
            f"{table.name} needs two or more labels under {label_column!r}, and has {listed(set(classes.values()))}."
        )
    if merged := sorted(f"{spelling!r} as {label!r}" for spelling, label in classes.items() if spelling != label):
        merges = ", ".join(merged)
        log.warning("%s has labels that differ only in case or form, and they count as one: %s.", table.name, merges)
    if unlabelled:
        log.info("%s: %s of the rows have no label, and are not examples.", table.name, f"{unlabelled:,}")
    examples = list(dict.fromkeys(Example(text, classes[tidy(label)]) for text, label in written))
    if disputed := [text for text, count in Counter(example.text for example in examples).items() if count > 1]:
        log.warning("%s gives one text different labels, and each may be shown: %s.", table.name, listed(disputed))
    _warn_of_slips(Counter(example.label for example in examples))
    return examples


def _warn_of_slips(counts: Counter[str]) -> None:
    """A typing slip becomes a class of its own."""
    common = [label for label, count in counts.items() if count > _RARE_ROWS]
    for label in (label for label, count in counts.items() if count <= _RARE_ROWS):
        if near := get_close_matches(unicodedata.normalize("NFKC", label), common, n=1, cutoff=0.85):
            log.warning("The rare label %r counts as a class of its own; mend it if %r is meant.", label, near[0])


def without_outsized(examples: Sequence[Example]) -> list[Example]:
    """The examples, less any that is so much longer than the rest that it could fill a prompt. No class is lost."""
    typical_length = median(len(example.text) for example in examples)
    limit = max(_OUTSIZED_CHARACTERS, _OUTSIZED_FACTOR * typical_length)
    kept = []
    for members in grouped(examples, lambda example: example.label).values():
        fitting = [example for example in members if len(example.text) <= limit]
        kept += fitting or members
    return kept


def lot(purpose: str, seed: int, value: object) -> bytes:
    """A key that sorts values into a seeded random order, whatever order they came in."""
    return hashlib.sha256(ascii((purpose, seed, value)).encode()).digest()


def draw(examples: Sequence[Example], shots: int | None, seed: int) -> list[Example]:
    """An equal share for each class, or all that it has, shuffled. The order of the file's rows plays no part."""
    shuffled = sorted(examples, key=lambda example: lot("draw", seed, example.text))
    classes = grouped(shuffled, lambda example: example.label)
    if shots is not None and shots < len(classes):
        raise UsageError(f"--shots {shots} cannot show each of the {len(classes):,} classes; raise it.")
    share, spare = divmod(shots or max(DEFAULT_SHOTS, len(classes)), len(classes))
    by_size = sorted(classes, key=lambda label: (len(classes[label]) <= share, lot("spare", seed, label.casefold())))
    drawn = [example for rank, label in enumerate(by_size) for example in classes[label][: share + (rank < spare)]]
    return sorted(drawn, key=lambda example: (lot("order", seed, example.text), example.label))


def label_schema(labels: Sequence[str]) -> str:
    """An object, since OpenAI takes no bare list of values."""
    properties = {LABEL_FIELD: {"type": "string", "enum": list(labels)}}
    return canonical_schema(
        {"type": "object", "properties": properties, "required": [LABEL_FIELD], "additionalProperties": False}
    )


@dataclass(frozen=True)
class Prompter:
    """The examples are turns of a conversation, or one text for a model with no chat template."""

    instruction: str
    labels: Sequence[str]
    examples: Sequence[Example]
    method: str
    chat: bool
    settings: Mapping[str, Any]
    thinking: bool = False

    def request(self, text: str, nearest: Sequence[Example] = ()) -> Request:
        """The shared prefix ends where the text begins, or its nearest examples, of which the first stands last."""
        if not self.chat:
            return self._opening.continued((Piece(None, f"{self._written(nearest[::-1])}Text: {text}\nLabel:"),))
        turns = [
            p for own, label in nearest[::-1] for p in (Piece("user", own), Piece("assistant", self._answer(label)))
        ]
        first, *rest = *turns, Piece("user", text)
        return self._opening.continued((Piece(None, first.text), *rest))

    def _answer(self, label: str) -> str:
        return (
            json.dumps({LABEL_FIELD: label}, ensure_ascii=False)
            if self.method == CONSTRAINED
            else label + self._closing
        )

    def _written(self, examples: Sequence[Example]) -> str:
        return "".join(f"Text: {text}\nLabel: {self._answer(label)}\n\n" for text, label in examples)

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
                Message("assistant", self._answer(label)),
            ]
        return turns

    @cached_property
    def _document(self) -> str:
        return f"{self._task}\n\n{self._written(self.examples)}"

    @cached_property
    def _settings(self) -> dict[str, Any]:
        if self.method == PROBABILITY:
            return {"choices": [(" " if not self.chat else "") + label + self._closing for label in self.labels]}
        room = THINKING_TOKENS if self.thinking else _SPARE_TOKENS + max(len(label.encode()) for label in self.labels)
        if self.method == CONSTRAINED:
            return {"max_tokens": room + _JSON_TOKENS, "json_schema": label_schema(self.labels), **self.settings}
        return {"max_tokens": room, "stop": None if self.chat else "\n", **self.settings}

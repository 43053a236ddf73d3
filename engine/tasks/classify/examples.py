"""The labelled examples: reading them from their table, and drawing those that the prefix shows."""

import hashlib
import logging
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from statistics import median
from typing import Any, NamedTuple

from ...errors import UsageError
from ...report.groups import grouped
from ...tables.cells import is_blank, text_of
from ...tables.records import InputTable, normalize_name, quote_names
from ...tables.template import Template
from ...tables.unaskable import UnaskableRows
from .labels import classes_by_spelling, tidy

log = logging.getLogger(__name__)

DEFAULT_SHOTS = 100
MAX_LABEL_CHARACTERS = 200
_MAX_ROWS_OF_RARE_LABEL = 2
_MIN_LIKENESS_OF_TYPO = 0.85

# An example is outsized if it is longer than both this many characters and this many times the median.
_OUTSIZED_CHARACTERS = 4000
_OUTSIZED_FACTOR = 20


class Example(NamedTuple):
    """A text and its class. Its `repr` goes into seeded draws and prompt ids, so the names here must not change."""

    text: str
    label: str


def label_in(cells: Mapping[str, Any], column: str) -> str | None:
    """Return a row's label as text, or None if its cell is blank.

    Raises:
        ValueError: The cell holds several values, or is too long to be a label.
    """
    value = cells.get(normalize_name(column))
    if isinstance(value, list | dict):
        raise ValueError(f"{column!r} must be one label, not several")
    if len(text_of(value)) > MAX_LABEL_CHARACTERS:
        raise ValueError(f"the label is over {MAX_LABEL_CHARACTERS} characters long; is {column!r} the right column?")
    if is_blank(value):
        return None
    return text_of(value)


def read_examples(table: InputTable, template: Template, label_column: str) -> list[Example]:
    """Return the table's distinct examples, with one spelling for each class.

    A row with no label is passed over, so that one table can be both the examples and the inputs.

    Raises:
        UsageError: The table has fewer than two classes.
    """
    as_written, unlabelled_rows = _labelled_rows(table, template, label_column)
    classes = classes_by_spelling(example.label for example in as_written)
    class_names = set(classes.values())
    if len(class_names) < 2:
        raise UsageError(
            f"{table.name} needs two or more labels under {label_column!r}, and has {quote_names(class_names)}."
        )
    _warn_of_merged_spellings(table, classes)
    if unlabelled_rows:
        log.info("%s: %s of the rows have no label, and are not examples.", table.name, f"{unlabelled_rows:,}")

    respelt = [Example(example.text, classes[tidy(example.label)]) for example in as_written]
    examples = list(dict.fromkeys(respelt))
    _warn_of_conflicting_labels(table, examples)
    _warn_of_typos(examples)
    return examples


def without_outsized(examples: Sequence[Example]) -> list[Example]:
    """Leave out any example that is so much longer than the rest that it could fill a prompt. No class is lost."""
    median_characters = median(len(example.text) for example in examples)
    max_characters = max(_OUTSIZED_CHARACTERS, _OUTSIZED_FACTOR * median_characters)
    kept = []
    for members in grouped(examples, lambda example: example.label).values():
        fitting = [example for example in members if len(example.text) <= max_characters]
        kept += fitting or members
    return kept


def shuffle_key(purpose: str, seed: int, value: object) -> bytes:
    """Return a key that sorts values into a seeded random order, whatever order they came in."""
    return hashlib.sha256(ascii((purpose, seed, value)).encode()).digest()


def draw(examples: Sequence[Example], shots: int | None, seed: int) -> list[Example]:
    """Draw the examples of the prefix, and return them shuffled. The order of the table's rows plays no part.

    Each class gets an equal share of the shots, or all of its examples if it has fewer.

    Raises:
        UsageError: There are fewer shots than classes.
    """
    shuffled = sorted(examples, key=lambda example: shuffle_key("draw", seed, example.text))
    classes = grouped(shuffled, lambda example: example.label)
    if shots is None:
        shots = max(DEFAULT_SHOTS, len(classes))
    if shots < len(classes):
        raise UsageError(f"--shots {shots} cannot show each of the {len(classes):,} classes; raise it.")
    share, spare_shots = divmod(shots, len(classes))

    def claim_to_a_spare_shot(label: str) -> tuple[bool, bytes]:
        is_used_up = len(classes[label]) <= share
        return is_used_up, shuffle_key("spare", seed, label.casefold())

    drawn = []
    for rank, label in enumerate(sorted(classes, key=claim_to_a_spare_shot)):
        count = share
        if rank < spare_shots:
            count += 1
        drawn += classes[label][:count]
    return sorted(drawn, key=lambda example: (shuffle_key("order", seed, example.text), example.label))


def _labelled_rows(table: InputTable, template: Template, label_column: str) -> tuple[list[Example], int]:
    """Return the rows that have a label, and the number of those that have none. A damaged row is left out."""
    examples = []
    rows = 0
    unlabelled_rows = 0
    damaged = UnaskableRows(table, "are left out")
    for record in table.all_records():
        rows += 1
        try:
            record.check()
            label = label_in(record.cells, label_column)
            if label is None:
                unlabelled_rows += 1
            else:
                examples.append(Example(template.fill(record.cells).strip(), label))
        except ValueError as error:
            damaged.data(record, error)
    damaged.check(rows)
    return examples, unlabelled_rows


def _warn_of_merged_spellings(table: InputTable, classes: Mapping[str, str]) -> None:
    merges = sorted(f"{spelling!r} as {label!r}" for spelling, label in classes.items() if spelling != label)
    if merges:
        message = "%s has labels that differ only in case or form, and they count as one: %s."
        log.warning(message, table.name, ", ".join(merges))


def _warn_of_conflicting_labels(table: InputTable, examples: Sequence[Example]) -> None:
    labels_per_text = Counter(example.text for example in examples)
    conflicting = [text for text, count in labels_per_text.items() if count > 1]
    if conflicting:
        log.warning(
            "%s gives one text different labels, and each may be shown: %s.", table.name, quote_names(conflicting)
        )


def _warn_of_typos(examples: Sequence[Example]) -> None:
    """Point out each rare label that looks like a common one, since a typing error becomes a class of its own."""
    counts = Counter(example.label for example in examples)
    common = [label for label, count in counts.items() if count > _MAX_ROWS_OF_RARE_LABEL]
    rare = [label for label, count in counts.items() if count <= _MAX_ROWS_OF_RARE_LABEL]
    for label in rare:
        alike = get_close_matches(unicodedata.normalize("NFKC", label), common, n=1, cutoff=_MIN_LIKENESS_OF_TYPO)
        if alike:
            log.warning("The rare label %r counts as a class of its own; mend it if %r is meant.", label, alike[0])

"""Reads and writes files of puzzles.

The public BLM files of CLCL-Geneva come in two layouts, and both are read. One has numbered columns (`Sent_1`,
`Answer_1`, `Answer_value_1` and so on). The other is GenBench's JSON Lines, which is converted to the first. Puzzles
are written in the first layout, with a few columns of our own.
"""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from ...engine import UsageError
from ...engine.tables import open_table
from ...engine.tables.cells import text_of
from ...engine.tables.files import write_new
from ...engine.tables.records import InputRecord, MissingColumnError
from ...engine.tables.unaskable import UnaskableRows
from ...engine.wording import counted, listed
from .puzzle import CORRECT, Option, Puzzle
from .puzzles.draft import Dice

_CONTEXT_COLUMNS = [f"Sent_{row}" for row in range(1, 8)]
_ANSWER_COLUMNS = ["Answer", "Answer_label", "Answer_value", "Answer_breaks"]
"""Each option has these columns, with its number appended."""
_KIND_COLUMNS = ["Problem", "Language", "Lexical_type", "Answer_set"]
_GOLD_LETTER_COLUMN = "Gold_letter"
"""If a row fills in this column, its options are already in their order and are not shuffled."""
_GENBENCH_COLUMNS = ["input", "target", "target_options"]

_MIN_OPTIONS = 2
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TRUTH_VALUES = {"true": True, "1": True, "false": False, "0": False}
_LOOKS_LIKE_FORMULA = re.compile(r"'*[=+\-@]")

Cells = dict[str, str]
"""The text of one row, by the lower-case name of each column."""


# Writing


def write_puzzles(puzzles: Sequence[Puzzle], path: Path) -> None:
    """Write the puzzles to a new file as tab-separated text, as the public files are."""
    # A file with such a name is read as JSON, so it would not read back.
    if path.suffix.lower() in _JSON_SUFFIXES:
        raise UsageError(f"Puzzles are written as tab-separated text, and not as {path.suffix}; name a .tsv file.")

    max_options = max((len(puzzle.options) for puzzle in puzzles), default=0)
    header = ["", *_CONTEXT_COLUMNS]
    for column in _ANSWER_COLUMNS:
        header += [f"{column}_{number}" for number in range(1, max_options + 1)]
    header += [*_KIND_COLUMNS, _GOLD_LETTER_COLUMN]

    output = io.StringIO()
    writer = csv.DictWriter(output, header, delimiter="\t", lineterminator="\n")
    writer.writeheader()
    for index, puzzle in enumerate(puzzles):
        row = {column: _escape_formula(text) for column, text in _columns_of(puzzle).items()}
        writer.writerow({"": str(index), **row})
    write_new(path, output.getvalue().encode())


def _columns_of(puzzle: Puzzle) -> dict[str, str]:
    row = dict(zip(_CONTEXT_COLUMNS, puzzle.context, strict=True))
    for number, option in enumerate(puzzle.options, start=1):
        row[f"Answer_{number}"] = option.text
        row[f"Answer_label_{number}"] = option.kind
        row[f"Answer_value_{number}"] = str(option.kind == CORRECT)
        row[f"Answer_breaks_{number}"] = " ".join(option.breaks)
    for column, value in zip(_KIND_COLUMNS, puzzle.kind, strict=True):
        row[column] = value or ""
    row[_GOLD_LETTER_COLUMN] = puzzle.gold
    return row


def _escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    Text that already looks escaped is escaped again, so that it reads back whole.
    """
    if _LOOKS_LIKE_FORMULA.match(text):
        return f"'{text}"
    return text


# Reading


def read_puzzles(path: Path, seed: int, encoding: str | None = None) -> list[Puzzle]:
    """Read a file's puzzles. A row that is not a valid puzzle is left out, with a warning.

    Args:
        path: A table in either layout.
        seed: The seed for shuffling the options, which is done unless a row gives its gold letter.
        encoding: The file's text encoding, if the user named one.

    Raises:
        UsageError: The file has neither layout, or none of its rows is a valid puzzle.
    """
    numbered_columns = _CONTEXT_COLUMNS + _required_answer_columns(_MIN_OPTIONS)
    puzzles = []
    try:
        table = open_table(path, numbered_columns, _GENBENCH_COLUMNS, encoding=encoding, ragged=True)
        left_out = UnaskableRows(table, "are left out")
        rows = 0
        for record in table.all_records():
            rows += 1
            try:
                puzzles.append(_parse_puzzle(_cells_of(record), path.stem, seed))
            except ValueError as error:
                left_out.data(record, error)
        left_out.check(rows)
    except MissingColumnError as error:
        raise UsageError(
            f"{error}; name them Sent_1 to Sent_7, Answer_1, Answer_value_1 and so on, or {listed(_GENBENCH_COLUMNS)}."
        ) from None
    return puzzles


def _cells_of(record: InputRecord) -> Cells:
    """Return a record's cells as clean text, in the layout with numbered columns."""
    record.check()
    cells = record.cells
    if "sent_1" not in cells:
        cells = _from_genbench(cells)
    return {name: _clean_text(cell) for name, cell in cells.items()}


def _clean_text(cell: object) -> str:
    """Normalize a cell's Unicode and spaces, and undo `_escape_formula`."""
    words = unicodedata.normalize("NFC", text_of(cell)).split()
    text = " ".join(words)
    if _LOOKS_LIKE_FORMULA.match(text):
        return text.removeprefix("'")
    return text


def _from_genbench(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a GenBench row to numbered columns. Its target is the right option's position, counted from 0."""
    sentences = text_of(cells.get("input")).strip().removesuffix("</s>").split("</s>")
    if len(sentences) != len(_CONTEXT_COLUMNS):
        raise ValueError(f"input has {counted(len(sentences), 'sentence')}; write seven, with </s> between them")

    options = cells.get("target_options")
    with suppress(TypeError, ValueError, RecursionError):  # A spreadsheet holds the list as text.
        options = json.loads(options or "")
    if not (options and isinstance(options, list) and all(isinstance(option, str) for option in options)):
        raise ValueError('target_options is not a list of sentences; write it like ["One.", "Two."]')

    target = text_of(cells.get("target")).strip().removesuffix(".0")
    if target not in map(str, range(len(options))):
        raise ValueError(f"target is {target[:20]!r}; give the right option's place, from 0 to {len(options) - 1}")

    row = dict(cells)
    for column, sentence in zip(_CONTEXT_COLUMNS, sentences, strict=True):
        row[column.lower()] = sentence
    for index, option in enumerate(options):
        row[f"answer_{index + 1}"] = option
        row[f"answer_value_{index + 1}"] = str(index == int(target))
    return row


def _required_answer_columns(option_count: int) -> list[str]:
    columns = []
    for number in range(1, option_count + 1):
        columns += [f"Answer_{number}", f"Answer_value_{number}"]
    return columns


def _parse_puzzle(cells: Cells, default_problem: str, seed: int) -> Puzzle:
    """Return the puzzle in one row. Raises ValueError with a message that says how to mend the row."""
    option_count = _count_options(cells)
    for column in _CONTEXT_COLUMNS:
        if not cells.get(column.lower()):
            raise ValueError(f"{column} is empty; a puzzle needs seven sentences")
    context = tuple(cells[column.lower()] for column in _CONTEXT_COLUMNS)

    options = _parse_options(cells, option_count)
    gold_letter = cells.get(_GOLD_LETTER_COLUMN.lower(), "").upper()
    if not gold_letter:
        # Sorting first makes the order independent of the file's, in which the right option comes first.
        options.sort(key=lambda option: option.text)
        options = Dice("blm file", seed, *context).shuffled(options)

    problem, language, lexical_type, answer_set = (cells.get(column.lower()) or None for column in _KIND_COLUMNS)
    puzzle = Puzzle(problem or default_problem, language, lexical_type, answer_set, context, tuple(options))
    if gold_letter and gold_letter != puzzle.gold:
        raise ValueError(
            f"{_GOLD_LETTER_COLUMN} is {gold_letter[:20]!r}, but the True answer is {puzzle.gold}; mend or empty it"
        )
    return puzzle


def _count_options(cells: Cells) -> int:
    """Return the highest option number in the row, and check that every option up to it has its columns."""
    numbers = []
    for column in cells:
        match = re.fullmatch(r"answer_([1-9]\d{0,3})", column)
        if match:
            numbers.append(int(match[1]))

    count = max(numbers, default=_MIN_OPTIONS)
    if count > len(ascii_uppercase):
        raise ValueError(f"there are more answers than letters; keep at most {len(ascii_uppercase)}")
    for column in _required_answer_columns(count):
        if column.lower() not in cells:
            raise ValueError(f"there is no column {column!r}; add it")
    return count


def _parse_options(cells: Cells, option_count: int) -> list[Option]:
    """Return the row's distinct options. Of those that read the same, the right one or else the first is kept."""
    option_by_text: dict[str, Option] = {}
    for number in range(1, option_count + 1):
        option = _parse_option(cells, number)
        if option is None:
            continue
        if option.text not in option_by_text or option.kind == CORRECT:
            option_by_text[option.text] = option
    options = list(option_by_text.values())

    right_count = [option.kind for option in options].count(CORRECT)
    if right_count != 1:
        raise ValueError(
            f"{right_count} different answers are marked True; mark exactly one in the Answer_value columns"
        )
    if len(options) < _MIN_OPTIONS:
        raise ValueError("no answer differs from the right one; add a wrong one")
    return options


def _parse_option(cells: Cells, number: int) -> Option | None:
    """Return the option with this number, or None if the row leaves it empty."""
    text, label, value, breaks = (cells.get(f"{column.lower()}_{number}", "") for column in _ANSWER_COLUMNS)
    is_right = _TRUTH_VALUES.get(value.lower())
    if not text:
        if is_right:
            raise ValueError(f"Answer_{number} is marked True but is empty; fill it in")
        return None

    if is_right is None:
        raise ValueError(f"Answer_value_{number} is {value[:20]!r}; write True or False")
    if is_right:
        return Option(text, CORRECT)
    if label == CORRECT:
        raise ValueError(f"Answer_{number} is labelled {CORRECT} but marked False; change its label or its value")
    return Option(text, label or "unlabelled", tuple(breaks.split()))

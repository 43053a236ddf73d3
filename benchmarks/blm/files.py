"""Puzzles in the two layouts of the public BLM files of CLCL-Geneva: numbered columns, and GenBench's JSON Lines."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from ...engine import UsageError
from ...engine.tables import open_table
from ...engine.tables.carrying import Unaskable
from ...engine.tables.cells import text_of
from ...engine.tables.files import write_new
from ...engine.tables.records import MissingColumnError, Record
from ...engine.wording import counted, listed
from .puzzle import CORRECT, Option, Puzzle
from .puzzles.draft import Dice

_CONTEXT = [f"Sent_{row}" for row in range(1, 8)]
_ABOUT = ["Problem", "Language", "Lexical_type", "Answer_set"]
_ANSWER = ["Answer", "Answer_label", "Answer_value", "Answer_breaks"]
_GOLD_LETTER = "Gold_letter"
"""Filled in, it says that a row's options are already in their order."""
_GENBENCH = ["input", "target", "target_options"]
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
"""A file with such a name is read as JSON, so an export would not read back."""
_UNLABELLED = "unlabelled"
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_FORMULA = re.compile(r"'*[=+\-@]")

Row = dict[str, str]
"""Cells by the lower-case name of their column."""


def read_puzzles(path: Path, seed: int, encoding: str | None = None) -> list[Puzzle]:
    """Read a file's puzzles. A row that is no puzzle is left out with a warning, unless no other is left.

    Repeated options are merged. Options are shuffled, except in a row that names its gold letter.
    """
    puzzles = []
    try:
        table = open_table(path, _CONTEXT + _answer_columns(2), _GENBENCH, encoding=encoding, ragged=True)
        left_out = Unaskable(table, "are left out")
        rows = 0
        for record in table.all_records():
            rows += 1
            try:
                puzzles.append(_puzzle(_row_of(record), path.stem, seed))
            except ValueError as error:
                left_out.data(record, error)
        left_out.check(rows)
    except MissingColumnError as error:
        raise UsageError(
            f"{error}; name them Sent_1 to Sent_7, Answer_1, Answer_value_1 and so on, or {listed(_GENBENCH)}."
        ) from None
    return puzzles


def _row_of(record: Record) -> Row:
    record.check()
    cells = record.cells
    if "sent_1" not in cells:
        cells = _numbered(cells)
    return {name: _text_of(cell) for name, cell in cells.items()}


def write_puzzles(puzzles: Sequence[Puzzle], path: Path) -> None:
    """Write the puzzles as tab-separated text, as the public files are."""
    if path.suffix.lower() in _JSON_SUFFIXES:
        raise UsageError(f"Puzzles are written as tab-separated text, and not as {path.suffix}; name a .tsv file.")
    width = max((len(puzzle.options) for puzzle in puzzles), default=0)
    answers = [f"{column}_{number}" for column in _ANSWER for number in range(1, width + 1)]
    sink = io.StringIO()
    writer = csv.DictWriter(sink, ["", *_CONTEXT, *answers, *_ABOUT, _GOLD_LETTER], delimiter="\t", lineterminator="\n")
    writer.writeheader()
    for index, puzzle in enumerate(puzzles):
        writer.writerow({"": str(index)} | {column: _guarded(text) for column, text in _cells(puzzle)})
    write_new(path, sink.getvalue().encode())


def _cells(puzzle: Puzzle) -> Iterator[tuple[str, str]]:
    yield from zip(_CONTEXT, puzzle.context, strict=True)
    for number, option in enumerate(puzzle.options, start=1):
        cells = option.text, option.kind, str(option.kind == CORRECT), " ".join(option.breaks)
        yield from zip((f"{column}_{number}" for column in _ANSWER), cells, strict=True)
    about = puzzle.problem, puzzle.language, puzzle.lexical_type, puzzle.answer_set
    yield from zip(_ABOUT, (value or "" for value in about), strict=True)
    yield _GOLD_LETTER, puzzle.gold


def _guarded(text: str) -> str:
    """A spreadsheet would run such text as a formula. One that looks guarded is guarded again, to read back whole."""
    return f"'{text}" if _FORMULA.match(text) else text


def _text_of(cell: object) -> str:
    text = " ".join(unicodedata.normalize("NFC", text_of(cell)).split())
    return text.removeprefix("'") if _FORMULA.match(text) else text


def _numbered(cells: Mapping[str, Any]) -> dict[str, Any]:
    """A row of GenBench in the other layout. Its target is an option's place, from 0."""
    context, target, options = (cells.get(name) for name in _GENBENCH)
    sentences = text_of(context).strip().removesuffix("</s>").split("</s>")
    if len(sentences) != len(_CONTEXT):
        raise ValueError(f"input has {counted(len(sentences), 'sentence')}; write seven, with </s> between them")
    with suppress(TypeError, ValueError, RecursionError):  # A spreadsheet holds the list as text.
        options = json.loads(options or "")
    if not (options and isinstance(options, list) and all(isinstance(option, str) for option in options)):
        raise ValueError('target_options is not a list of sentences; write it like ["One.", "Two."]')
    if (place := text_of(target).strip().removesuffix(".0")) not in map(str, range(len(options))):
        raise ValueError(f"target is {place[:20]!r}; give the right option's place, from 0 to {len(options) - 1}")
    row = {**cells, **{name.lower(): sentence for name, sentence in zip(_CONTEXT, sentences, strict=True)}}
    for number, option in enumerate(options):
        row |= {f"answer_{number + 1}": option, f"answer_value_{number + 1}": str(number == int(place))}
    return row


def _answer_columns(count: int) -> list[str]:
    return [f"{column}_{number}" for number in range(1, count + 1) for column in ("Answer", "Answer_value")]


def _answer_numbers(columns: Row) -> list[int]:
    return sorted(int(match[1]) for name in columns if (match := re.fullmatch(r"answer_([1-9]\d{0,3})", name)))


def _puzzle(row: Row, stem: str, seed: int) -> Puzzle:
    if (count := max(_answer_numbers(row), default=2)) > len(ascii_uppercase):
        raise ValueError(f"there are more answers than letters; keep at most {len(ascii_uppercase)}")
    if missing := [name for name in _answer_columns(count) if name.lower() not in row]:
        raise ValueError(f"there is no column {missing[0]!r}; add it")
    for name in _CONTEXT:
        if not row.get(name.lower()):
            raise ValueError(f"{name} is empty; a puzzle needs seven sentences")
    context = tuple(row[name.lower()] for name in _CONTEXT)
    options = _options(row)
    letter = row.get(_GOLD_LETTER.lower(), "").upper()
    if not letter:
        options = Dice("blm file", seed, *context).shuffled(sorted(options, key=lambda option: option.text))
    problem, language, lexical_type, answer_set = (row.get(name.lower()) or None for name in _ABOUT)
    puzzle = Puzzle(problem or stem, language, lexical_type, answer_set, context, tuple(options))
    if letter and letter != puzzle.gold:
        raise ValueError(f"{_GOLD_LETTER} is {letter[:20]!r}, but the True answer is {puzzle.gold}; mend or empty it")
    return puzzle


def _options(row: Row) -> list[Option]:
    """Of options that read the same, the gold or else the first stands for all."""
    merged: dict[str, Option] = {}
    for option in filter(None, (_option(row, number) for number in _answer_numbers(row))):
        if option.text not in merged or option.kind == CORRECT:
            merged[option.text] = option
    golds = sum(option.kind == CORRECT for option in merged.values())
    if golds != 1:
        raise ValueError(f"{golds} different answers are marked True; mark exactly one in the Answer_value columns")
    if len(merged) < 2:
        raise ValueError("no answer differs from the right one; add a wrong one")
    return list(merged.values())


def _option(row: Row, number: int) -> Option | None:
    text, label, value, breaks = (row.get(f"{column.lower()}_{number}", "") for column in _ANSWER)
    is_gold = _TRUTH.get(value.lower())
    if not text:
        if is_gold:
            raise ValueError(f"Answer_{number} is marked True but is empty; fill it in")
        return None
    if is_gold is None:
        raise ValueError(f"Answer_value_{number} is {value[:20]!r}; write True or False")
    if is_gold:
        return Option(text, CORRECT)
    if label == CORRECT:
        raise ValueError(f"Answer_{number} is labelled {CORRECT} but marked False; change its label or its value")
    return Option(text, label or _UNLABELLED, tuple(breaks.split()))

"""Writes the files that the cases read. The texts are made-up words, and are the same at every run."""

import csv
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from random import Random

_VOCABULARY_WORDS = 5000
_SYLLABLES = [consonant + vowel for consonant in "bdfghklmnprstvwz" for vowel in "aeiou"]
_WORDS_IN_A_ROW = 12
_WORDS_IN_THE_PREFIX = 500
_WORDS_OF_A_LABEL = 6
_LABEL_WORDS_IN_A_ROW = 2
_ROWS_OF_A_WIDE_TABLE = 20

_SWEEP = """\
models = ["instant:Yes", "instant:No"]

[[studies]]
command = "run"
file = "prompts.csv"
prefix_file = "prefix.txt"
"""


def nothing(folder: Path, size: int) -> None:
    """Write no file, for a case that reads none."""


def prompts(folder: Path, rows: int) -> None:
    """Write prompts.csv, a prefix for them in prefix.txt, and sweep.toml, which asks them of two models."""
    random = Random(0)
    table = [(f"p{row}", f"{_text(random, _WORDS_IN_A_ROW)} {row}") for row in range(rows)]
    _write_csv(folder / "prompts.csv", ["id", "prompt"], table)
    (folder / "prefix.txt").write_text(_text(random, _WORDS_IN_THE_PREFIX) + "\n")
    (folder / "sweep.toml").write_text(_SWEEP)


def wide_prompts(folder: Path, columns: int) -> None:
    """Write the files of `prompts`, with only a few rows but this many further columns."""
    prompts(folder, 0)
    header = ["id", "prompt", *(f"column {number}" for number in range(columns))]
    table = []
    for row in range(_ROWS_OF_A_WIDE_TABLE):
        table.append([f"p{row}", f"Question {row}", *range(row, row + columns)])
    _write_csv(folder / "prompts.csv", header, table)


def rows_to_label(folder: Path, rows: int) -> None:
    """Write examples.csv, with 40 examples of each of 50 labels, and this many labelled rows in inputs.csv."""
    _labelled_tables(folder, labels=50, examples=2000, inputs=rows)


def many_labels(folder: Path, labels: int) -> None:
    """Write examples.csv with five examples of each label, and inputs.csv with two rows of each."""
    _labelled_tables(folder, labels=labels, examples=5 * labels, inputs=2 * labels)


def _labelled_tables(folder: Path, *, labels: int, examples: int, inputs: int) -> None:
    random = Random(0)
    own_words = [random.sample(_vocabulary(), _WORDS_OF_A_LABEL) for _ in range(labels)]
    for name, rows in (("examples.csv", examples), ("inputs.csv", inputs)):
        table = []
        for row in range(rows):
            label = row % labels
            hints = random.sample(own_words[label], _LABEL_WORDS_IN_A_ROW)
            common_text = _text(random, _WORDS_IN_A_ROW - len(hints))
            table.append((" ".join([common_text, *hints]), f"class_{label}"))
        _write_csv(folder / name, ["text", "label"], table)


def _text(random: Random, words: int) -> str:
    return " ".join(random.choices(_vocabulary(), cum_weights=_zipf_weights(), k=words))


@cache
def _vocabulary() -> list[str]:
    random = Random(0)
    return ["".join(random.choices(_SYLLABLES, k=random.randint(1, 4))) for _ in range(_VOCABULARY_WORDS)]


@cache
def _zipf_weights() -> list[float]:
    """Return cumulative weights under which a few words are common and most are rare, as in a language."""
    return list(accumulate(1 / rank for rank in range(1, _VOCABULARY_WORDS + 1)))


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)

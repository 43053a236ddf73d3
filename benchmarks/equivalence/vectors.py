"""Words as vectors: the distances between them, and reading them from a file."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...engine.errors import UsageError
from ...engine.tables.files import read_lines

_FORMAT_ADVICE = 'each line must be a word and its numbers, or the file one JSON object like {"cat": [0.1, 0.3]}'
_WORD_BEFORE_NUMBERS = re.compile(r'"?(.+?)"?[\s,;]["\[\s]*(?=[-+]?\.?\d|nan\b|-?inf\b)')
_SEARCHED_CHARACTERS = 300
"""How far into a line its word must end."""


class WordVectors:
    """The unit vectors of some words.

    Args:
        vectors: Each word's vector, of any length but zero.
        source: Where the vectors came from, for messages.
    """

    def __init__(self, vectors: Mapping[str, Sequence[float]], source: str) -> None:
        sizes = sorted({len(vector) for vector in vectors.values()})
        if len(sizes) > 1 or sizes[0] < 2:
            found = " and ".join(map(str, sizes))
            raise UsageError(f"The vectors from {source} have {found} numbers; all need the same count, of 2 or more.")

        matrix = np.array(list(vectors.values()), dtype=float)
        with np.errstate(all="ignore"):
            self._unit_vectors = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
        self._rows = {word: row for row, word in enumerate(vectors)}
        for word, row in self._rows.items():
            if not np.isclose(np.linalg.norm(self._unit_vectors[row]), 1):
                raise UsageError(f"The vector of {word!r} from {source} is zero or not finite; mend it.")
        self._distances = 1 - self._unit_vectors @ self._unit_vectors.T

    def distance(self, words: Sequence[str]) -> float:
        """Return the mean cosine distance between the words, rounded so that every machine makes the same items."""
        rows = [self._rows[word] for word in words]
        total = float(self._distances[np.ix_(rows, rows)].sum())
        ordered_pairs = len(rows) * (len(rows) - 1)
        return round(total / ordered_pairs, 6)

    def principal_components(self) -> tuple[dict[str, list[float]], list[float]]:
        """Return each word's place on the first two components, and the share of the variance that each explains."""
        centred = self._unit_vectors - self._unit_vectors.mean(axis=0)
        left_vectors, singular_values, _ = np.linalg.svd(centred, full_matrices=False)
        places = left_vectors[:, :2] * singular_values[:2]

        # A component's sign is arbitrary. Fix it so that the word that is farthest out is on the positive side.
        farthest = places[np.abs(places).argmax(axis=0), [0, 1]]
        places *= np.where(farthest < 0, -1, 1)

        shares = singular_values[:2] ** 2 / max(np.sum(singular_values**2), 1e-12)
        return dict(zip(self._rows, places.round(5).tolist(), strict=True)), shares.round(5).tolist()


class _Entry(NamedTuple):
    """One word of a file. Its numbers are not yet parsed, since a GloVe file has millions that nobody needs."""

    place: str
    word: str
    numbers: Any


def read_vectors(path: Path, words: Sequence[str]) -> dict[str, list[float]]:
    """Read the vectors of these words from GloVe's or word2vec's text format, CSV or JSON.

    A word is matched in any case, and with underscores for spaces, unless the file also has it exactly as spelt.

    Raises:
        UsageError: A word has no vector, or its vector is malformed.
    """
    wanted = {_normalize(word): word for word in words}
    found: dict[str, list[float]] = {}
    for entry in _read_entries(path):
        word = wanted.get(_normalize(entry.word))
        if word is None:
            continue
        if word not in found or entry.word == word:
            found[word] = _parse_vector(entry, word)

    missing = [word for word in words if word not in found]
    if missing:
        named = repr(missing[0])
        if len(missing) > 1:
            named += f" and {len(missing) - 1} more"
        raise UsageError(f"{path} has no vector for {named}; {_FORMAT_ADVICE}.")
    return {word: found[word] for word in words}


def _read_entries(path: Path) -> Iterator[_Entry]:
    """Read a file as JSON if it begins with a brace, and otherwise as a word on each line."""
    lines = ((number, line.strip()) for number, line in read_lines(path) if line.strip())
    first_number, first_line = next(lines, (1, ""))
    all_lines = chain([(first_number, first_line)], lines)
    if first_line.startswith("{"):
        return _json_entries(path, all_lines)
    return _line_entries(path, all_lines)


def _line_entries(path: Path, lines: Iterable[tuple[int, str]]) -> Iterator[_Entry]:
    for number, line in lines:
        match = _WORD_BEFORE_NUMBERS.match(line[:_SEARCHED_CHARACTERS])
        if match:
            yield _Entry(f"{path}, line {number}", match[1].strip(), line[match.end() :])


def _json_entries(path: Path, lines: Iterable[tuple[int, str]]) -> Iterator[_Entry]:
    try:
        document = json.loads("\n".join(line for _, line in lines))
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is not whole JSON; {_FORMAT_ADVICE}.") from None
    for word, numbers in document.items():
        yield _Entry(str(path), word, numbers)


def _parse_vector(entry: _Entry, word: str) -> list[float]:
    numbers = entry.numbers
    if isinstance(numbers, str):
        numbers = _split_numbers(numbers)
    try:
        return [float(number) for number in numbers]
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"{entry.place}: the vector of {word!r} is not a list of numbers; {_FORMAT_ADVICE}.") from None


def _split_numbers(text: str) -> list[str]:
    """Split at only one kind of separator, so that a decimal comma is an error and not two numbers."""
    text = text.replace('"', "").strip(" \t,;[]")
    for separator in (";", "\t", ","):
        if separator in text:
            return text.split(separator)
    return text.split()


def _normalize(word: str) -> str:
    return unicodedata.normalize("NFC", word).replace("_", " ").casefold()

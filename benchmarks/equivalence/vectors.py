"""Words as vectors: reading them from a file, and measuring with them."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ...engine import UsageError
from ...engine.tables.files import read_lines

_FORM = 'each line must be a word and its numbers, or the file one JSON object like {"cat": [0.1, 0.3]}'


class Space:
    """Unit vectors."""

    def __init__(self, vectors: Mapping[str, Sequence[float]], source: str) -> None:
        if len(sizes := {len(vector) for vector in vectors.values()}) > 1 or min(sizes) < 2:
            found = " and ".join(map(str, sorted(sizes)))
            raise UsageError(f"The vectors from {source} have {found} numbers; all need the same count, of 2 or more.")
        matrix = np.array(list(vectors.values()), dtype=float)
        with np.errstate(all="ignore"):
            self._unit = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
        self._rows = {word: row for row, word in enumerate(vectors)}
        if unfit := [word for word, row in self._rows.items() if not np.isclose(np.linalg.norm(self._unit[row]), 1)]:
            raise UsageError(f"The vector of {unfit[0]!r} from {source} is zero or not finite; mend it.")
        self._distances = 1 - self._unit @ self._unit.T

    def distance(self, words: Sequence[str]) -> float:
        """The mean cosine distance over their pairs, rounded so that the machine's arithmetic changes no item."""
        rows = [self._rows[word] for word in words]
        return round(float(self._distances[np.ix_(rows, rows)].sum()) / (len(rows) * (len(rows) - 1)), 6)

    def principal_components(self) -> tuple[dict[str, list[float]], list[float]]:
        """Each word's place on the first two, and the share of the variance that each explains."""
        left, sizes, _ = np.linalg.svd(self._unit - self._unit.mean(axis=0), full_matrices=False)
        places = left[:, :2] * sizes[:2]
        places *= np.where(places[np.abs(places).argmax(axis=0), [0, 1]] < 0, -1, 1)  # A component's sign is arbitrary.
        shares = sizes[:2] ** 2 / max(np.sum(sizes**2), 1e-12)
        return dict(zip(self._rows, places.round(5).tolist(), strict=True)), shares.round(5).tolist()


def read_vectors(path: Path, words: Sequence[str]) -> dict[str, list[float]]:
    """From GloVe's or word2vec's text format, CSV or JSON. A word that is not there as spelt is found in any case."""
    wanted = {_folded(word): word for word in words}
    found: dict[str, list[float]] = {}
    for place, name, numbers in _entries(path):
        word = wanted.get(_folded(name))
        if word is not None and (word not in found or name == word):
            try:
                found[word] = list(map(float, _split(numbers) if isinstance(numbers, str) else numbers))
            except (TypeError, ValueError, OverflowError):
                raise UsageError(f"{place}: the vector of {word!r} is not a list of numbers; {_FORM}.") from None
    if missing := [word for word in words if word not in found]:
        others = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise UsageError(f"{path} has no vector for {missing[0]!r}{others}; {_FORM}.")
    return {word: found[word] for word in words}


def _entries(path: Path) -> Iterator[tuple[str, str, Any]]:
    """Where each is, its word, and its numbers unread: a GloVe file has millions that nobody needs."""
    lines = ((number, line.strip()) for number, line in read_lines(path) if line.strip())
    first = next(lines, (1, ""))
    if not first[1].startswith("{"):
        for number, line in chain([first], lines):
            if entry := re.match(r'"?(.+?)"?[\s,;]["\[\s]*(?=[-+]?\.?\d|nan\b|-?inf\b)', line[:300]):
                yield f"{path}, line {number}", entry[1].strip(), line[entry.end() :]
        return
    try:
        document = json.loads("\n".join(line for _, line in chain([first], lines)))
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is not whole JSON; {_FORM}.") from None
    yield from ((str(path), name, numbers) for name, numbers in document.items())


def _split(numbers: str) -> list[str]:
    """At one kind of separator, so that a decimal comma is an error and not two numbers."""
    numbers = numbers.replace('"', "").strip(" \t,;[]")
    return numbers.split(next((separator for separator in ";\t," if separator in numbers), None))


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word).replace("_", " ").casefold()

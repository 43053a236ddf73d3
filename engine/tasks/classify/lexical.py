"""Finding a text's nearest examples by TF-IDF, and classifying it with a linear SVM. No language model is needed."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .character_grams import CharacterGrams
from .examples import Example
from .folds import text_key
from .svm import Svm
from .weights import ScoreArray

_SIMILARITIES_AT_ONCE = 1 << 22
_CHARACTERS_AT_EACH_END = 5000
_ENCODED_DATA = re.compile(r"[!-~]{200,}")
"""Data such as an attachment in base64, which would add many character n-grams that mean nothing."""


def excerpt(text: str) -> str:
    """Return the text, or both ends of a very long one. This bounds the work on any row."""
    if len(text) <= 2 * _CHARACTERS_AT_EACH_END:
        return text
    ends = f"{text[:_CHARACTERS_AT_EACH_END]} {text[-_CHARACTERS_AT_EACH_END:]}"
    return _ENCODED_DATA.sub(" ", ends)


class Neighbour(NamedTuple):
    """An example that is near a text. The similarity is the mean of the cosines over words and over characters."""

    example: Example
    similarity: float


class TfidfIndex:
    """An index of examples by the TF-IDF of their words, pairs of words, and runs of two to five characters."""

    def __init__(self, examples: Sequence[Example], labels: Sequence[str]) -> None:
        from scipy.sparse import hstack
        from sklearn.feature_extraction.text import TfidfVectorizer

        self._examples = sorted(examples)  # The order of the file's rows plays no part.
        self._labels = labels
        self._words = TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True)
        self._characters = CharacterGrams(2, 5)
        texts = [example.text for example in self._examples]
        self._vectors = hstack([self._words.fit_transform(texts), self._characters.fit_transform(texts)], "csr")
        self._positions_by_key: dict[str, list[int]] = {}
        for position, example in enumerate(self._examples):
            self._positions_by_key.setdefault(text_key(example.text), []).append(position)

    def vectors_of(self, texts: Sequence[str]) -> Any:
        """Return a sparse matrix with a row for each text."""
        from scipy.sparse import hstack

        excerpts = list(map(excerpt, texts))
        return hstack([self._words.transform(excerpts), self._characters.transform(excerpts)], "csr")

    def nearest(self, texts: Sequence[str], vectors: Any, count: int) -> list[list[Neighbour]]:
        """Return up to `count` neighbours of each text, the nearest first.

        An example that is the text itself is never its neighbour, since it would give its label away.
        """
        texts_at_once = max(1, _SIMILARITIES_AT_ONCE // len(self._examples))
        neighbours = []
        for start in range(0, len(texts), texts_at_once):
            end = start + texts_at_once
            products = (vectors[start:end] @ self._by_term).toarray()
            for text, products_of_text in zip(texts[start:end], products, strict=True):
                own_positions = self._positions_by_key.get(text_key(text), [])
                products_of_text[own_positions] = -1
                neighbours.append(self._top(products_of_text, count))
        return neighbours

    def margins(self, vectors: Any) -> ScoreArray:
        """Return the SVM's score of each text for each label, in the order of the labels."""
        return self._svm.margins(vectors)

    def _top(self, products: ScoreArray, count: int) -> list[Neighbour]:
        """Return the examples whose dot products with a text are the highest.

        Ties go to the earlier example, and rounding keeps them ties on every machine.
        """
        products = products.round(9)
        count = min(count, len(products))
        threshold = max(0, np.partition(products, -count)[-count])
        candidates = np.flatnonzero(products >= threshold)
        ranked = candidates[np.argsort(-products[candidates], kind="stable")[:count]]
        return [Neighbour(self._examples[position], products.item(position) / 2) for position in ranked.tolist()]

    @cached_property
    def _by_term(self) -> Any:
        """The examples' vectors, transposed: a sparse matrix of shape (terms, examples)."""
        return self._vectors.T.tocsr()

    @cached_property
    def _svm(self) -> Svm:
        numbers = {label: number for number, label in enumerate(self._labels)}
        return Svm(self._vectors, [numbers[example.label] for example in self._examples])


class Matches:
    """The nearest examples and the SVM's scores of some texts.

    Each result, and the index itself, is computed only when it is first needed.
    """

    def __init__(self, get_index: Callable[[], TfidfIndex], texts: Sequence[str], neighbour_count: int) -> None:
        self.texts = texts
        self._get_index = get_index
        self._neighbour_count = neighbour_count

    @cached_property
    def neighbours(self) -> list[list[Neighbour]]:
        return self._get_index().nearest(self.texts, self._vectors, self._neighbour_count)

    @cached_property
    def margins(self) -> ScoreArray:
        return self._get_index().margins(self._vectors)

    @cached_property
    def _vectors(self) -> Any:
        return self._get_index().vectors_of(self.texts)

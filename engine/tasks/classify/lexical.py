"""What TF-IDF alone can do: find a text's nearest examples, and classify it with a linear SVM."""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .examples import Example
from .folds import text_key
from .weights import Scores

_SIMILARITIES_AT_ONCE = 1 << 22
_CHARACTERS_AT_EACH_END = 5000
_ENCODED_DATA = re.compile(r"[!-~]{200,}")
"""Such as an attachment in base64, which has many runs of characters and no meaning in them."""


def excerpt(text: str) -> str:
    """The text, or both ends of a very long one, which bounds the work on any row."""
    if len(text) <= 2 * _CHARACTERS_AT_EACH_END:
        return text
    ends = f"{text[:_CHARACTERS_AT_EACH_END]} {text[-_CHARACTERS_AT_EACH_END:]}"
    return _ENCODED_DATA.sub(" ", ends)


class Neighbour(NamedTuple):
    example: Example
    similarity: float
    """The mean of the cosines over words and over characters."""


class Lexicon:
    """Examples by their words, pairs of words and runs of two to five characters."""

    def __init__(self, examples: Sequence[Example], labels: Sequence[str]) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.pipeline import make_union

        self._examples = sorted(examples)  # The order of the file's rows plays no part.
        self._labels = labels
        self._vectorizer = make_union(
            TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
        )
        self._vectors = self._vectorizer.fit_transform([example.text for example in self._examples])
        self._positions_by_key: dict[str, list[int]] = {}
        for position, example in enumerate(self._examples):
            self._positions_by_key.setdefault(text_key(example.text), []).append(position)

    def vectors_of(self, texts: Sequence[str]) -> Any:
        """A sparse matrix with a row for each text."""
        return self._vectorizer.transform(list(map(excerpt, texts)))

    def nearest(self, texts: Sequence[str], vectors: Any, count: int) -> list[list[Neighbour]]:
        """For each text, the nearest first. An example that is the text itself would give its label away."""
        step = max(1, _SIMILARITIES_AT_ONCE // len(self._examples))
        found = []
        for start in range(0, len(texts), step):
            products = (vectors[start : start + step] @ self._by_term).toarray()
            for text, row in zip(texts[start : start + step], products, strict=True):
                row[self._positions_by_key.get(text_key(text), [])] = -1
                found.append(self._top(row, count))
        return found

    def margins(self, vectors: Any) -> Scores:
        """The SVM's score of each text for each label, in the order of the labels."""
        margins = self._classifier.decision_function(vectors)
        if margins.ndim == 1:  # Two classes have one boundary.
            return np.column_stack([-margins, margins])
        return np.asarray(margins)

    def _top(self, products: Scores, count: int) -> list[Neighbour]:
        """Ties go to the earlier example. Rounding keeps them ties on every machine."""
        products = products.round(9)
        count = min(count, len(products))
        threshold = max(0, np.partition(products, -count)[-count])
        candidates = np.flatnonzero(products >= threshold)
        ranked = candidates[np.argsort(-products[candidates], kind="stable")[:count]]
        return [Neighbour(self._examples[at], products.item(at) / 2) for at in ranked.tolist()]

    @cached_property
    def _by_term(self) -> Any:
        return self._vectors.T.tocsr()

    @cached_property
    def _classifier(self) -> Any:
        from sklearn.svm import LinearSVC

        numbers = {label: number for number, label in enumerate(self._labels)}
        classes = [numbers[example.label] for example in self._examples]
        with warnings.catch_warnings(action="ignore"):  # Of many classes with few examples each.
            return LinearSVC(random_state=0).fit(self._vectors, classes)


class Matches:
    """Some texts, set against a lexicon. Each result, and the lexicon itself, is made when it is first needed."""

    def __init__(self, get_lexicon: Callable[[], Lexicon], texts: Sequence[str], neighbour_count: int) -> None:
        self.texts = texts
        self._get_lexicon = get_lexicon
        self._neighbour_count = neighbour_count

    @cached_property
    def neighbours(self) -> list[list[Neighbour]]:
        return self._get_lexicon().nearest(self.texts, self._vectors, self._neighbour_count)

    @cached_property
    def margins(self) -> Scores:
        return self._get_lexicon().margins(self._vectors)

    @cached_property
    def _vectors(self) -> Any:
        return self._get_lexicon().vectors_of(self.texts)

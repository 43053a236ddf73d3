"""The TF-IDF of the short runs of characters within a text's words."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

_REMEMBERED_WORDS = 32_768
_MAX_REMEMBERED_CHARACTERS = 32
"""A longer word seldom recurs, and would take much memory."""


class CharacterGrams:
    """Gives the vectors of scikit-learn's `TfidfVectorizer` with `analyzer="char_wb"`, to the last bit.

    No run crosses from one word to the next. So each word is cut into runs once, and not in every text that has it.

    Args:
        min_characters: The length of the shortest runs.
        max_characters: The length of the longest runs.
    """

    def __init__(self, min_characters: int, max_characters: int) -> None:
        from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

        lengths = (min_characters, max_characters)
        self._counter = CountVectorizer(analyzer="char_wb", ngram_range=lengths, lowercase=False, dtype=np.float64)
        self._runs_in = self._counter.build_analyzer()
        self._weighting = TfidfTransformer(sublinear_tf=True)
        self._remembered_columns = lru_cache(maxsize=_REMEMBERED_WORDS)(self._columns_of)

    def fit_transform(self, texts: Sequence[str]) -> Any:
        """Learn the runs and their weights from these texts, and return a sparse matrix with a row for each."""
        counts = self._counter.fit_transform([text.lower() for text in texts])
        return self._weighting.fit(counts).transform(counts, copy=False)

    def transform(self, texts: Sequence[str]) -> Any:
        """Return a sparse matrix with a row for each text."""
        from scipy.sparse import csr_matrix

        columns = array("i")
        row_ends = [0]
        for text in texts:
            for word in text.lower().split():
                if len(word) <= _MAX_REMEMBERED_CHARACTERS:
                    columns += self._remembered_columns(word)
                else:
                    columns += self._columns_of(word)
            row_ends.append(len(columns))

        shape = (len(texts), len(self._counter.vocabulary_))
        counts = csr_matrix((np.ones(len(columns)), np.asarray(columns), row_ends), shape=shape)
        counts.sum_duplicates()
        return self._weighting.transform(counts, copy=False)

    def _columns_of(self, word: str) -> "array[int]":
        """Return the column of each of a word's runs. One that no fitted text had is left out."""
        vocabulary = self._counter.vocabulary_
        return array("i", [vocabulary[run] for run in self._runs_in(word) if run in vocabulary])

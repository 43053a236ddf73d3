"""The linear SVM that scores each label of a text from its TF-IDF vector."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .weights import ScoreArray

_MAX_UNMERGED_WEIGHTS = 16_000_000
"""The SVM has a weight for each class and term, and holds them twice as it is fitted. This many take 256 MB."""
_COMPARED_DIGITS = 12


class Svm:
    """scikit-learn's `LinearSVC`. Where its weights would take much memory, it is given fewer, merged terms.

    Args:
        vectors: A sparse matrix of shape (examples, terms).
        classes: The number of each example's class.
    """

    def __init__(self, vectors: Any, classes: Sequence[int]) -> None:
        from sklearn.svm import LinearSVC

        example_count, term_count = vectors.shape
        self._merging = None
        if len(set(classes)) * term_count > _MAX_UNMERGED_WEIGHTS:
            self._merging = merging_matrix(vectors)

        # This is the solver that scikit-learn picks for the terms as they are, and merging must not change it.
        self._classifier = LinearSVC(dual=example_count < term_count, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # It warns of many classes with few examples each.
            self._classifier.fit(self._merged(vectors), classes)

    def margins(self, vectors: Any) -> ScoreArray:
        """Return each text's score for each class, as an array of shape (texts, classes)."""
        margins = self._classifier.decision_function(self._merged(vectors))
        if margins.ndim == 1:  # Two classes have one boundary.
            return np.column_stack([-margins, margins])
        return np.asarray(margins)

    def _merged(self, vectors: Any) -> Any:
        if self._merging is None:
            return vectors
        return vectors @ self._merging


def merging_matrix(vectors: Any) -> Any:
    """Return a sparse matrix of shape (terms, merged terms) that joins the terms whose columns are proportional.

    The runs of characters in one rare word are such terms. Merging them keeps the dot product of each example with any
    text, and an SVM depends on nothing else. So its scores stay the same, up to rounding.
    """
    from scipy.sparse import csr_matrix
    from sklearn.preprocessing import normalize

    by_term = vectors.T.tocsr()
    group_numbers: dict[tuple[bytes, bytes], int] = {}
    groups = []
    for start, end in pairwise(by_term.indptr.tolist()):
        examples = by_term.indices[start:end]
        proportions = by_term.data[start:end] / by_term.data[start]
        pattern = (examples.tobytes(), proportions.round(_COMPARED_DIGITS).tobytes())
        groups.append(group_numbers.setdefault(pattern, len(group_numbers)))

    first_values = by_term.data[by_term.indptr[:-1]]
    merging = csr_matrix((first_values, (np.arange(len(groups)), groups)))
    return normalize(merging, axis=0).tocsr()

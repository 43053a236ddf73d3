"""The quicker and smaller forms of TF-IDF and of the SVM give scikit-learn's values, so that no prompt changes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from fanshot.engine.tasks.classify import svm
from fanshot.engine.tasks.classify.character_grams import CharacterGrams

EXAMPLES = [
    "My card has not arrived",
    "Where is my new CARD?",
    "I was charged twice for one transfer",
    "Überweisung doppelt\tgebucht",
    "What is the exchange rate for İstanbul?",
    "Wrong exchange rate on ΟΔΟΣ " + "x" * 40,
]
PIECES = [*" ".join(EXAMPLES).split(), " ", "  ", "\n", "\u00a0", "\x1f", "zq"]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), min_size=1, max_size=4))
def test_character_grams_equal_scikit_learns_to_the_last_bit(texts):
    ours = CharacterGrams(2, 5)
    theirs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    assert np.array_equal(ours.fit_transform(EXAMPLES).toarray(), theirs.fit_transform(EXAMPLES).toarray())
    assert np.array_equal(ours.transform(texts).toarray(), theirs.transform(texts).toarray())


def test_merged_terms_give_the_same_margins(monkeypatch):
    grams = CharacterGrams(2, 5)
    vectors = grams.fit_transform(EXAMPLES)
    classes = [0, 0, 1, 1, 2, 2]
    inputs = grams.transform(["the rate of my card", "charged", "doppel"])
    expected = LinearSVC(random_state=0).fit(vectors, classes).decision_function(inputs)

    monkeypatch.setattr(svm, "_MAX_UNMERGED_WEIGHTS", 0)
    assert svm.merging_matrix(vectors).shape[1] < vectors.shape[1] / 5
    assert svm.Svm(vectors, classes).margins(inputs) == pytest.approx(expected, abs=1e-9)

"""What the examples say about a text, with no language model.

Four sources are weighed on held-out folds: a TF-IDF classifier, the votes of the nearest examples, the text's likeness
to each label's name, and the class priors. The result travels in the text's item, where `blend.py` finds it.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...report.groups import grouped
from .examples import Example, lot
from .folds import FOLDS, assign_folds, text_key, without_fold
from .lexical import Lexicon, Matches, excerpt
from .weights import Part, Scores, fit_weights

VOTERS = 8
"""The number of nearest examples that vote."""
_PARTS = (Part("tfidf", 5.0), Part("neighbours", 1.5), Part("label_names", 6.0), Part("priors", 0.0, None))
"""The classifier and the votes lean to the common classes already, so the priors start at zero and may lean back."""
_PENALTY = 0.1
_RULED_OUT = -1e4
_ENOUGH_TO_FIT = 1000
"""No further fold is held out once this many examples have been."""
_MOST_OF_A_FOLD = 3000
_KEPT_LABELS = 10
_HUNDREDTHS = 100

Packed = Sequence[int]
"""Log-likelihood ratios in hundredths: one for all unlisted labels, and then a label's number and its own, in turn."""
NO_EVIDENCE: Packed = (0,)


def unpack(packed: Packed, label_count: int) -> Scores:
    """For each label, the logarithm of how much likelier the text makes it than its prior."""
    ratios = np.full(label_count, packed[0] / _HUNDREDTHS)
    for number, hundredths in zip(packed[1::2], packed[2::2], strict=True):
        ratios[number] = hundredths / _HUNDREDTHS
    return ratios


class Evidence:
    def __init__(self, examples: Sequence[Example], labels: Sequence[str], seed: int) -> None:
        self._examples = examples
        self._labels = labels
        self._seed = seed
        self._numbers = {label: number for number, label in enumerate(labels)}
        counts = Counter(example.label for example in examples)
        self._counts = [counts[label] for label in labels]
        self._priors = np.array(self._counts) / len(examples)
        self._fold_lexicons: dict[int, Lexicon] = {}

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self._examples, self._labels)

    def record(self) -> dict[str, Any]:
        """What the blend needs beside each text's evidence, as JSON."""
        names = [part.name for part in _PARTS]
        return {"counts": self._counts, "weights": dict(zip(names, self._weights.tolist(), strict=True))}

    def for_matches(self, matches: Matches) -> list[Packed]:
        """The evidence on each text, from the examples that it was matched with."""
        from scipy.special import softmax

        shares = softmax(self._scores(matches) @ self._weights, axis=1).clip(min=1e-12)
        order = np.argsort(-shares, axis=1, kind="stable")
        kept = order[:, :_KEPT_LABELS]
        others = order[:, _KEPT_LABELS:]
        ratios = np.ones((len(shares), 1 + kept.shape[1]))
        ratios[:, 1:] = np.take_along_axis(shares, kept, axis=1) / self._priors[kept]
        if others.size:
            ratios[:, 0] = np.take_along_axis(shares, others, axis=1).sum(axis=1) / self._priors[others].sum(axis=1)
        packed = np.empty((len(shares), 1 + 2 * kept.shape[1]), int)
        packed[:, 0::2] = np.rint(_HUNDREDTHS * np.log(ratios))
        packed[:, 1::2] = kept
        return list(packed.tolist())

    def for_held_out(self, texts: Sequence[str]) -> dict[str, Packed]:
        """The evidence on texts that are examples, each from the folds that it is not in."""
        found: dict[str, Packed] = {}
        for fold, members in grouped(texts, lambda text: self._folds.get(text_key(text))).items():
            if fold is None:
                found |= dict.fromkeys(members, NO_EVIDENCE)
            else:
                found.update(zip(members, self.for_matches(self._match_outside(fold, members)), strict=True))
        return found

    @cached_property
    def _folds(self) -> dict[str, int]:
        return assign_folds(self._examples, self._seed)

    @cached_property
    def _weights(self) -> Scores:
        shuffled = sorted(self._examples, key=lambda example: lot("fit", self._seed, example))
        by_fold = grouped(shuffled, lambda example: self._folds.get(text_key(example.text)))
        scores = [np.empty((0, len(self._labels), len(_PARTS)))]
        truth: list[int] = []
        for fold in range(FOLDS):
            if fold not in by_fold or len(truth) >= _ENOUGH_TO_FIT:
                break
            members = by_fold[fold][:_MOST_OF_A_FOLD]
            scores.append(self._scores(self._match_outside(fold, [example.text for example in members])))
            truth += [self._numbers[example.label] for example in members]
        # A class with one example is never held out. Left in the running, it would seem never to occur.
        is_held_out = np.isin(np.arange(len(self._labels)), truth)
        offsets = np.where(is_held_out, 0.0, _RULED_OUT)
        return fit_weights(_PARTS, np.concatenate(scores), truth, _PENALTY, offsets)

    def _match_outside(self, fold: int, texts: Sequence[str]) -> Matches:
        if fold not in self._fold_lexicons:
            self._fold_lexicons[fold] = Lexicon(without_fold(self._examples, self._folds, fold), self._labels)
        return Matches(lambda: self._fold_lexicons[fold], texts, VOTERS)

    def _scores(self, matches: Matches) -> Scores:
        """An array of shape (texts, labels, parts)."""
        votes = np.zeros_like(matches.margins)
        for row, neighbours in enumerate(matches.neighbours):
            for example, similarity in neighbours[:VOTERS]:
                votes[row, self._numbers[example.label]] += similarity
        likeness = (self._name_vectorizer.transform(map(excerpt, matches.texts)) @ self._name_vectors.T).toarray()
        priors = np.broadcast_to(np.log(self._priors), votes.shape)
        return np.stack([matches.margins, votes, likeness, priors], axis=-1)

    @cached_property
    def _name_vectorizer(self) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer

        return TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True).fit(self._names)

    @cached_property
    def _name_vectors(self) -> Any:
        return self._name_vectorizer.transform(self._names)

    @cached_property
    def _names(self) -> list[str]:
        """`card_arrival` is read as two words."""
        return [label.replace("_", " ").strip() or label for label in self._labels]

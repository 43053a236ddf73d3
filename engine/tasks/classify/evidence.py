"""What the examples alone say about a text, with no language model.

Four sources are weighed on held-out folds: a TF-IDF classifier, the votes of the nearest examples, the text's likeness
to each label's name, and the class priors. The result travels in the text's item, where `blend.py` finds it.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...report.groups import grouped
from .character_grams import CharacterGrams
from .examples import Example, shuffle_key
from .folds import FOLDS, assign_folds, text_key, without_fold
from .lexical import Matches, TfidfIndex, excerpt
from .weights import Part, ScoreArray, fit_weights

VOTERS = 8
"""The number of nearest examples that vote."""
_PARTS = (Part("tfidf", 5.0), Part("neighbours", 1.5), Part("label_names", 6.0), Part("priors", 0.0, None))
"""The classifier and the votes already favour the common classes, so the priors start at zero and may be negative."""
_PENALTY = 0.1
_RULED_OUT_SCORE = -1e4
_ENOUGH_TO_FIT = 1000
"""No further fold is held out once this many examples have been."""
_MAX_EXAMPLES_PER_FOLD = 3000
_LISTED_LABELS = 10
_HUNDREDTHS = 100

PackedEvidence = Sequence[int]
"""One text's evidence, as it is stored in its item: each label's log-likelihood ratio, in hundredths.

Only the likeliest labels are listed: `[ratio of every unlisted label, label number, ratio, label number, ratio, ...]`.
"""
NO_EVIDENCE: PackedEvidence = (0,)


def unpack(packed: PackedEvidence, label_count: int) -> ScoreArray:
    """Return, for each label, the logarithm of how much likelier the text makes it than its prior."""
    ratios = np.full(label_count, packed[0] / _HUNDREDTHS)
    for number, hundredths in zip(packed[1::2], packed[2::2], strict=True):
        ratios[number] = hundredths / _HUNDREDTHS
    return ratios


class Evidence:
    """Computes the evidence on texts from one set of examples. Nothing is trained until it is needed."""

    def __init__(self, examples: Sequence[Example], labels: Sequence[str], seed: int) -> None:
        self._examples = examples
        self._labels = labels
        self._seed = seed
        self._label_numbers = {label: number for number, label in enumerate(labels)}

        counts = Counter(example.label for example in examples)
        self._class_counts = [counts[label] for label in labels]
        self._priors = np.array(self._class_counts) / len(examples)
        self._indexes_without_fold: dict[int, TfidfIndex] = {}

    @cached_property
    def index(self) -> TfidfIndex:
        """The index of all the examples."""
        return TfidfIndex(self._examples, self._labels)

    def record(self) -> dict[str, Any]:
        """Return what the blend needs besides each text's evidence, as JSON: the class counts and the weights."""
        names = [part.name for part in _PARTS]
        weights = dict(zip(names, self._weights.tolist(), strict=True))
        return {"counts": self._class_counts, "weights": weights}

    def for_matches(self, matches: Matches) -> list[PackedEvidence]:
        """Return the evidence on each text, from the examples that it was matched with."""
        from scipy.special import softmax

        probabilities = softmax(self._part_scores(matches) @ self._weights, axis=1)
        return self._pack(probabilities.clip(min=1e-12))

    def for_held_out(self, texts: Sequence[str]) -> dict[str, PackedEvidence]:
        """Return the evidence on texts that are examples themselves, each from the folds that it is not in."""
        evidence: dict[str, PackedEvidence] = {}
        for fold, members in grouped(texts, self._fold_of).items():
            if fold is None:
                evidence.update(dict.fromkeys(members, NO_EVIDENCE))
            else:
                matches = self._matches_outside(fold, members)
                evidence.update(zip(members, self.for_matches(matches), strict=True))
        return evidence

    def _pack(self, probabilities: ScoreArray) -> list[PackedEvidence]:
        """Pack each row of an array of shape (texts, labels)."""
        likeliest_first = np.argsort(-probabilities, axis=1, kind="stable")
        listed = likeliest_first[:, :_LISTED_LABELS]
        unlisted = likeliest_first[:, _LISTED_LABELS:]
        text_count, listed_count = listed.shape

        ratios = np.ones((text_count, 1 + listed_count))
        ratios[:, 1:] = np.take_along_axis(probabilities, listed, axis=1) / self._priors[listed]
        if unlisted.size:
            unlisted_probability = np.take_along_axis(probabilities, unlisted, axis=1).sum(axis=1)
            ratios[:, 0] = unlisted_probability / self._priors[unlisted].sum(axis=1)

        packed = np.empty((text_count, 1 + 2 * listed_count), int)
        packed[:, 0::2] = np.rint(_HUNDREDTHS * np.log(ratios))
        packed[:, 1::2] = listed
        return list(packed.tolist())

    def _fold_of(self, text: str) -> int | None:
        return self._folds.get(text_key(text))

    @cached_property
    def _folds(self) -> dict[str, int]:
        return assign_folds(self._examples, self._seed)

    @cached_property
    def _weights(self) -> ScoreArray:
        """The parts' weights, fitted on each fold's examples as the other folds score them."""
        shuffled = sorted(self._examples, key=lambda example: shuffle_key("fit", self._seed, example))
        by_fold = grouped(shuffled, lambda example: self._fold_of(example.text))

        scores = [np.empty((0, len(self._labels), len(_PARTS)))]
        true_labels: list[int] = []
        for fold in range(FOLDS):
            if fold not in by_fold or len(true_labels) >= _ENOUGH_TO_FIT:
                break
            members = by_fold[fold][:_MAX_EXAMPLES_PER_FOLD]
            matches = self._matches_outside(fold, [example.text for example in members])
            scores.append(self._part_scores(matches))
            true_labels += [self._label_numbers[example.label] for example in members]

        # A class with one example is never held out. If it took part in the fit, it would seem never to occur.
        is_held_out = np.isin(np.arange(len(self._labels)), true_labels)
        offsets = np.where(is_held_out, 0.0, _RULED_OUT_SCORE)
        return fit_weights(_PARTS, np.concatenate(scores), true_labels, _PENALTY, offsets)

    def _matches_outside(self, fold: int, texts: Sequence[str]) -> Matches:
        """Match the texts with the examples of all other folds."""
        if fold not in self._indexes_without_fold:
            other_examples = without_fold(self._examples, self._folds, fold)
            self._indexes_without_fold[fold] = TfidfIndex(other_examples, self._labels)
        return Matches(lambda: self._indexes_without_fold[fold], texts, VOTERS)

    def _part_scores(self, matches: Matches) -> ScoreArray:
        """Return each part's scores, as an array of shape (texts, labels, parts)."""
        votes = np.zeros_like(matches.margins)
        for row, neighbours in enumerate(matches.neighbours):
            for example, similarity in neighbours[:VOTERS]:
                votes[row, self._label_numbers[example.label]] += similarity

        text_vectors = self._name_vectorizer.transform(list(map(excerpt, matches.texts)))
        likeness_to_names = (text_vectors @ self._name_vectors.T).toarray()
        log_priors = np.broadcast_to(np.log(self._priors), votes.shape)
        return np.stack([matches.margins, votes, likeness_to_names, log_priors], axis=-1)

    @cached_property
    def _name_vectorizer(self) -> CharacterGrams:
        vectorizer = CharacterGrams(3, 5)
        vectorizer.fit_transform(self._names)
        return vectorizer

    @cached_property
    def _name_vectors(self) -> Any:
        return self._name_vectorizer.transform(self._names)

    @cached_property
    def _names(self) -> list[str]:
        """The labels as words, so that `card_arrival` is two of them."""
        return [label.replace("_", " ").strip() or label for label in self._labels]

"""Blend a model's answer with the examples' evidence, by weights that are fitted on its held-out answers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .evidence import Packed, unpack
from .weights import Part, Scores, fit_weights

_PARTS = (Part("examples", 1.0), Part("model", 0.5), Part("priors", 0.0, None))
"""The priors count once in any case, and their part here is a correction to that."""
_PENALTY = 0.3
_SHRINKING_EXAMPLES = 4
_LEAST_LOGPROB = -50.0
_MOST_UNLISTED_LOGPROB = -10.0
"""An API lists only its likeliest tokens. A label that it leaves out is taken to be no likelier than this."""
_ODDS_OF_A_NAMED_LABEL = 16
_ABSENT = 1e-9
"""The count for a class that has no held-out example, since zero has no logarithm."""


class Answer(NamedTuple):
    """What the model and the examples say about one text."""

    label: int | None
    """The number of the model's label, or None if it named none."""
    logprobs: Sequence[float] | None
    evidence: Packed


class Blend:
    def __init__(self, record: Mapping[str, Any], held_out: Sequence[Answer], truth: Sequence[int]) -> None:
        """Fit the weights.

        Args:
            record: The class counts and the weights within the evidence, from `Evidence.record`.
            held_out: The model's answers on held-out examples. With none, the weights keep their defaults.
            truth: The number of each one's true label.
        """
        counts = np.array(record["counts"])
        self._label_count = len(counts)
        self._log_priors = np.log(counts / counts.sum())
        self._bias = self._fit_bias(held_out, truth)

        scores = np.zeros((len(held_out), self._label_count, len(_PARTS)))
        for row, answer in enumerate(held_out):
            scores[row] = np.column_stack([self._ratios(answer), self._unbiased(answer), self._log_priors])
        # The held-out examples were drawn in equal shares, so their own counts take the place of the priors.
        offsets = np.log(np.bincount(np.asarray(truth, np.intp), minlength=self._label_count) + _ABSENT)
        weights = fit_weights(_PARTS, scores, truth, _PENALTY, offsets)
        # Weights that are fitted on few examples are too sure of themselves, so they are shrunk.
        shrinkage = 1 - _SHRINKING_EXAMPLES / (len(held_out) + 2 * _SHRINKING_EXAMPLES)
        self._evidence_weight, self._model_weight, prior_correction = (shrinkage * weights).round(3).tolist()
        self._prior_scores = (1 + prior_correction) * self._log_priors

        self.weights = {"model": self._model_weight}
        for name, weight in record["weights"].items():
            self.weights[name] = round(self._evidence_weight * weight, 3)
        self.weights["priors"] = round(self.weights["priors"] - self._evidence_weight + 1 + prior_correction, 3)
        if counts.min() == counts.max():
            self.weights["priors"] = 0.0  # Equal priors favour no label, whatever their weight.

    def shares(self, answer: Answer) -> Scores:
        """Each label's probability. Where the model named no label, the examples decide alone."""
        if answer.label is None:
            scores = self._ratios(answer) + self._log_priors
        else:
            scores = self._evidence_weight * self._ratios(answer) + self._model_weight * self._unbiased(answer)
            scores += self._prior_scores
        odds = np.exp(scores - scores.max())
        return np.asarray(odds / odds.sum())

    def _ratios(self, answer: Answer) -> Scores:
        return unpack(answer.evidence, self._label_count)

    def _unbiased(self, answer: Answer) -> Scores:
        return self._model_scores(answer) - self._bias

    def _model_scores(self, answer: Answer) -> Scores:
        """The log-probabilities, less the highest. A model that gives none has one high score, for its label."""
        if answer.logprobs:
            scores = np.array(answer.logprobs) - max(answer.logprobs)
            if scores.min() == -math.inf:
                is_listed = np.isfinite(scores)
                scores[~is_listed] = min(scores[is_listed].min(), _MOST_UNLISTED_LOGPROB)
            return np.asarray(np.maximum(scores, _LEAST_LOGPROB))
        scores = np.zeros(self._label_count)
        scores[answer.label] = math.log(_ODDS_OF_A_NAMED_LABEL * self._label_count)
        return scores

    def _fit_bias(self, held_out: Sequence[Answer], truth: Sequence[int]) -> Scores:
        """A model favours some labels whatever the text. That shows in a label's mean score where it is wrong."""
        totals = np.zeros(self._label_count)
        counts = np.zeros(self._label_count)
        for answer, true_label in zip(held_out, truth, strict=True):
            is_wrong = np.arange(self._label_count) != true_label
            totals += is_wrong * self._model_scores(answer)
            counts += is_wrong
        if not counts.all():
            return np.zeros(self._label_count)
        return totals / counts

"""Blend a model's answer with the examples' evidence, by weights that are fitted on its held-out answers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .evidence import PackedEvidence, unpack
from .weights import Part, ScoreArray, fit_weights

_PARTS = (Part("examples", 1.0), Part("model", 0.5), Part("priors", 0.0, None))
"""The priors count once in any case, and their part here is a correction to that."""
_PENALTY = 0.3
_SHRINKAGE_EXAMPLES = 4
"""With n held-out examples, the fitted weights are multiplied by (n + this) / (n + twice this)."""
_MIN_LOGPROB = -50.0
_MAX_UNLISTED_LOGPROB = -10.0
"""An API lists only its likeliest tokens. A label that it leaves out is taken to be no likelier than this."""
_ODDS_OF_A_NAMED_LABEL = 16
"""A model that only names a label is taken to favour it by about these odds over all the others together."""
_COUNT_OF_ABSENT_CLASS = 1e-9
"""The count for a class that has no held-out example, since zero has no logarithm."""


class Answer(NamedTuple):
    """What the model and the examples say about one text.

    Attributes:
        label: The number of the model's label, or None if it named none.
        logprobs: The model's log-probability of each label, if it gives any.
        evidence: What the examples say.
    """

    label: int | None
    logprobs: Sequence[float] | None
    evidence: PackedEvidence


class Blend:
    """A weighted sum of the examples' evidence, the model's scores and the class priors.

    Attributes:
        weights: The overall weight of the model and of each source of evidence, by name, for reports.
    """

    def __init__(self, record: Mapping[str, Any], held_out: Sequence[Answer], true_labels: Sequence[int]) -> None:
        """Fit the weights.

        Args:
            record: The class counts and the weights within the evidence, from `Evidence.record`.
            held_out: The model's answers on held-out examples. With none, the weights keep their defaults.
            true_labels: The number of each one's true label.
        """
        class_counts = np.array(record["counts"])
        self._label_count = len(class_counts)
        self._log_priors = np.log(class_counts / class_counts.sum())
        self._bias = self._fit_bias(held_out, true_labels)

        self._evidence_weight, self._model_weight, prior_correction = self._fit_weights(held_out, true_labels)
        self._prior_scores = (1 + prior_correction) * self._log_priors
        self.weights = self._overall_weights(record, prior_correction)

    def probabilities(self, answer: Answer) -> ScoreArray:
        """Return each label's probability. Where the model named no label, the examples decide alone."""
        if answer.label is None:
            scores = self._evidence_scores(answer) + self._log_priors
        else:
            scores = self._evidence_weight * self._evidence_scores(answer)
            scores += self._model_weight * self._unbiased_scores(answer)
            scores += self._prior_scores
        odds = np.exp(scores - scores.max())
        return np.asarray(odds / odds.sum())

    def _fit_bias(self, held_out: Sequence[Answer], true_labels: Sequence[int]) -> ScoreArray:
        """Return how much the model favours each label whatever the text: its mean score where it is the wrong one."""
        totals = np.zeros(self._label_count)
        counts = np.zeros(self._label_count)
        for answer, true_label in zip(held_out, true_labels, strict=True):
            is_wrong = np.arange(self._label_count) != true_label
            totals[is_wrong] += self._model_scores(answer)[is_wrong]
            counts[is_wrong] += 1
        if not counts.all():
            return np.zeros(self._label_count)
        return totals / counts

    def _fit_weights(self, held_out: Sequence[Answer], true_labels: Sequence[int]) -> list[float]:
        """Return the weight of each of `_PARTS`."""
        scores = np.zeros((len(held_out), self._label_count, len(_PARTS)))
        for row, answer in enumerate(held_out):
            parts = [self._evidence_scores(answer), self._unbiased_scores(answer), self._log_priors]
            scores[row] = np.column_stack(parts)

        # The held-out examples were drawn in equal shares, so their own counts take the place of the priors.
        held_out_counts = np.bincount(np.asarray(true_labels, np.intp), minlength=self._label_count)
        offsets = np.log(held_out_counts + _COUNT_OF_ABSENT_CLASS)
        weights = fit_weights(_PARTS, scores, true_labels, _PENALTY, offsets)

        # Weights that are fitted on few examples give overconfident probabilities, so they are shrunk.
        shrinkage = 1 - _SHRINKAGE_EXAMPLES / (len(held_out) + 2 * _SHRINKAGE_EXAMPLES)
        return list((shrinkage * weights).round(3).tolist())

    def _overall_weights(self, record: Mapping[str, Any], prior_correction: float) -> dict[str, float]:
        weights = {"model": self._model_weight}
        for name, weight_within_evidence in record["weights"].items():
            weights[name] = round(self._evidence_weight * weight_within_evidence, 3)

        # The evidence is a ratio to the priors, so it takes them out once. The blend then adds them again.
        weights["priors"] = round(weights["priors"] - self._evidence_weight + 1 + prior_correction, 3)
        if len(set(record["counts"])) == 1:
            weights["priors"] = 0.0  # Equal priors favour no label, whatever their weight.
        return weights

    def _evidence_scores(self, answer: Answer) -> ScoreArray:
        return unpack(answer.evidence, self._label_count)

    def _unbiased_scores(self, answer: Answer) -> ScoreArray:
        return self._model_scores(answer) - self._bias

    def _model_scores(self, answer: Answer) -> ScoreArray:
        """Return the log-probabilities less the highest. A model that gives none has one high score, for its label."""
        if not answer.logprobs:
            scores = np.zeros(self._label_count)
            scores[answer.label] = math.log(_ODDS_OF_A_NAMED_LABEL * self._label_count)
            return scores

        scores = np.array(answer.logprobs) - max(answer.logprobs)
        if scores.min() == -math.inf:
            is_listed = np.isfinite(scores)
            scores[~is_listed] = min(scores[is_listed].min(), _MAX_UNLISTED_LOGPROB)
        return np.asarray(np.maximum(scores, _MIN_LOGPROB))

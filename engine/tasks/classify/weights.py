"""Fit one weight for each source of evidence, by the likelihood of held-out examples' labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]


class Part(NamedTuple):
    """A source of evidence in a weighted sum of scores."""

    name: str
    default_weight: float
    """The weight that it keeps where the held-out examples show nothing."""
    least_weight: float | None = 0.0
    """Zero keeps evidence for a label from being counted against it."""


def fit_weights(
    parts: Sequence[Part], scores: Scores, truth: Sequence[int], penalty: float, offsets: Scores | float = 0.0
) -> Scores:
    """The weights under which `softmax(scores @ weights + offsets)` best predicts the true labels.

    Args:
        parts: The sources of evidence.
        scores: An array of shape (examples, labels, parts).
        truth: The number of each example's label.
        penalty: The cost of the squared distance from the default weights.
        offsets: A fixed addition to each label's score.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    defaults = np.array([part.default_weight for part in parts])
    true_cells = (np.arange(len(truth)), np.asarray(truth, np.intp))

    def loss_and_gradient(weights: Scores) -> tuple[float, Scores]:
        logprobs = log_softmax(scores @ weights + offsets, axis=1)
        errors = np.exp(logprobs)
        errors[true_cells] -= 1
        change = weights - defaults
        loss = -logprobs[true_cells].sum() + penalty * (change @ change) / 2
        return loss, np.tensordot(errors, scores) + penalty * change

    bounds = [(part.least_weight, None) for part in parts]
    fitted = minimize(loss_and_gradient, defaults, jac=True, method="L-BFGS-B", bounds=bounds).x
    return np.asarray(fitted.round(3))  # Shards on different machines must arrive at the same items.

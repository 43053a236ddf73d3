"""Fit one weight for each source of evidence, by the likelihood of held-out examples' labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ScoreArray = NDArray[np.float64]


class Part(NamedTuple):
    """A source of evidence in a weighted sum of scores.

    Attributes:
        name: The name under which its weight is recorded.
        default_weight: The weight that it keeps where the held-out examples show nothing.
        min_weight: Zero keeps evidence for a label from being counted against it. None sets no bound.
    """

    name: str
    default_weight: float
    min_weight: float | None = 0.0


def fit_weights(
    parts: Sequence[Part], scores: ScoreArray, true_labels: Sequence[int], penalty: float, offsets: ScoreArray
) -> ScoreArray:
    """Return the weights under which `softmax(scores @ weights + offsets)` best predicts the true labels.

    scikit-learn's logistic regression cannot share one weight among all classes, or bound it, so SciPy does the fit.

    Args:
        parts: The sources of evidence.
        scores: An array of shape (examples, labels, parts).
        true_labels: The number of each example's label.
        penalty: The cost of the squared distance from the default weights.
        offsets: A fixed addition to each label's score.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    defaults = np.array([part.default_weight for part in parts])
    true_cells = (np.arange(len(true_labels)), np.asarray(true_labels, np.intp))

    def loss_and_gradient(weights: ScoreArray) -> tuple[float, ScoreArray]:
        logprobs = log_softmax(scores @ weights + offsets, axis=1)
        errors = np.exp(logprobs)
        errors[true_cells] -= 1
        change = weights - defaults
        loss = -logprobs[true_cells].sum() + penalty * (change @ change) / 2
        return loss, np.tensordot(errors, scores) + penalty * change

    bounds = [(part.min_weight, None) for part in parts]
    fitted = minimize(loss_and_gradient, defaults, jac=True, method="L-BFGS-B", bounds=bounds).x
    return np.asarray(fitted.round(3))  # Rounded, so that shards on different machines make the same items.

"""The calibration of a `classify` job that was recorded in folder format 2. A new job is blended instead.

A resume derives every row again from the stored replies. Such a job's items hold no evidence for a blend, so its labels
stay as they were only if its calibration is fitted again, from the stored replies to its calibration examples.

A label's calibrated score is the sum of its scaled log-probability, an offset against the model's bias, and the votes
of the text's nearest examples. The prompt shows those examples, but only the votes say how near they are.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import ContextOverflowError, FatalError, RequestError
from ..message import Piece
from ..reply import normalized
from ..request import Request
from ..study import Completer, Item

_PENALTY = 0.2
"""The cost of the squared distance from no correction. It was chosen on Banking77's training split."""
_MIN_LOGPROB = -50

_Array = NDArray[np.float64]
_Votes = Sequence[tuple[int, float]]
"""For each nearest example, the number of its label and its similarity."""


class _Probe(NamedTuple):
    """An example to calibrate on: the span that follows the prefix, the number of its label, and its votes."""

    tail: Sequence[Sequence[Any]]
    label: int
    votes: _Votes


class _Correction(NamedTuple):
    scale: float
    vote_weight: float
    offsets: _Array


class Calibration:
    """One job's calibration, which is fitted when the first item needs it."""

    def __init__(self, recorded_probes: Sequence[Sequence[Any]]) -> None:
        self._probes = [_Probe(*probe) for probe in recorded_probes]
        self._fitting = asyncio.Lock()
        self._is_fitted = False
        self._correction: _Correction | None = None

    async def probabilities(self, item: Item, logprobs: Sequence[float], model: Completer) -> Sequence[float] | None:
        """Return each label's calibrated probability, or None if no calibration example could be scored."""
        async with self._fitting:
            if not self._is_fitted:
                self._correction = await self._fit_to_model(item.request, model)
                self._is_fitted = True
        if self._correction is None:
            return None

        scale, vote_weight, offsets = self._correction
        votes = _vote_totals(item.data["votes"], len(logprobs))
        scores = scale * np.asarray(logprobs) + vote_weight * votes + offsets
        return normalized(scores.tolist())

    async def _fit_to_model(self, any_request: Request, model: Completer) -> _Correction | None:
        """Score the calibration examples after the prefix that `any_request` has, and fit the correction."""
        calls = [_score(probe, any_request, model) for probe in self._probes]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)

        probes = []
        logprobs = []
        for probe, outcome in zip(self._probes, outcomes, strict=True):
            if isinstance(outcome, RequestError):
                raise FatalError(f"An example for calibration failed. {outcome}")
            if isinstance(outcome, BaseException):
                raise outcome
            if outcome:
                probes.append(probe)
                logprobs.append(outcome)
        if not probes:
            return None
        return _fit(np.asarray(logprobs), probes)


async def _score(probe: _Probe, any_request: Request, model: Completer) -> Sequence[float] | None:
    """Return the labels' log-probabilities for one example, or None if it does not fit the context."""
    tail = tuple(Piece(*piece) for piece in probe.tail)
    request = Request.from_spans([*any_request.spans[:-1], tail], any_request.settings)
    try:
        reply = await model.complete(request)
    except ContextOverflowError:
        return None
    return reply.logprobs


def _fit(logprobs: _Array, probes: Sequence[_Probe]) -> _Correction:
    """Fit by penalised likelihood, with each class weighed alike. A class with no example here gets no offset."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    label_count = logprobs.shape[1]
    true_labels = [probe.label for probe in probes]
    classes, class_numbers, class_counts = np.unique(true_labels, return_inverse=True, return_counts=True)

    # Each of these has the shape (examples, classes that occur).
    scores = log_softmax(logprobs.clip(min=-1e4), axis=1)[:, classes].clip(min=_MIN_LOGPROB)
    votes = np.stack([_vote_totals(probe.votes, label_count) for probe in probes])[:, classes]
    one_hot = np.eye(len(classes))[class_numbers]
    example_weights = (class_counts.mean() / class_counts)[class_numbers, None]

    def loss_and_gradient(change: _Array) -> tuple[float, _Array]:
        """`change` holds the change of scale, the weight of the votes, and then each class's offset."""
        corrected = log_softmax((1 + change[0]) * scores + change[1] * votes + change[2:], axis=1)
        loss = -(example_weights * one_hot * corrected).sum() + _PENALTY * change @ change / 2
        errors = example_weights * (np.exp(corrected) - one_hot)
        gradient = np.r_[(errors * scores).sum(), (errors * votes).sum(), errors.sum(axis=0)] + _PENALTY * change
        return loss, gradient

    # Neither the model's scores nor the votes may count against a label.
    bounds = [(-0.95, None), (0, None), *[(None, None)] * len(classes)]
    change = minimize(loss_and_gradient, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds).x
    offsets = np.zeros(label_count)
    offsets[classes] = change[2:]
    return _Correction(1 + float(change[0]), float(change[1]), offsets)


def _vote_totals(votes: _Votes, label_count: int) -> _Array:
    totals = np.zeros(label_count)
    for label, similarity in votes:
        totals[label] += similarity
    return totals

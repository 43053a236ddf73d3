"""The calibration with which a run of folder format 2 resumes. A new run is blended instead.

A label's score is its log-probability, scaled; an offset, against the model's bias; and the votes of its nearest
examples, since the prompt shows those but not how near they are.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import ContextOverflowError, FatalError, RequestError
from ...message import Piece
from ...request import Request
from ...study import Completer

_PENALTY = 0.2
"""On the squared distance from no correction. It was chosen on Banking77's training split."""
_LEAST_LOGPROB = -50

Votes = Sequence[tuple[int, float]]
"""For each nearest example, the number of its label and its similarity."""


class Probe(NamedTuple):
    """An example to calibrate on."""

    tail: Sequence[Sequence[Any]]
    """The span that follows the prefix."""
    label: int
    votes: Votes


class Correction(NamedTuple):
    scale: float
    vote_weight: float
    offsets: Sequence[float]

    def applied(self, logprobs: Sequence[float], votes: Votes) -> list[float]:
        tally = _tally(votes, len(logprobs))
        return list((self.scale * np.asarray(logprobs) + self.vote_weight * tally + self.offsets).tolist())


async def calibrate(probes: Sequence[Probe], like: Request, model: Completer) -> Correction | None:
    """`like` is any request with the prefix. An example that does not fit the context is passed over."""

    async def scored(tail: Sequence[Sequence[Any]]) -> Sequence[float] | None:
        span = tuple(Piece(*piece) for piece in tail)
        try:
            return (await model.complete(Request.from_spans([*like.spans[:-1], span], like.settings))).logprobs
        except ContextOverflowError:
            return None

    outcomes = await asyncio.gather(*(scored(probe.tail) for probe in probes), return_exceptions=True)
    for error in (outcome for outcome in outcomes if isinstance(outcome, BaseException)):
        raise FatalError(f"An example for calibration failed. {error}") if isinstance(error, RequestError) else error
    kept = [(row, probe) for row, probe in zip(outcomes, probes, strict=True) if isinstance(row, Sequence) and row]
    return fit([row for row, _ in kept], [probe for _, probe in kept]) if kept else None


def fit(logprobs: Sequence[Sequence[float]], probes: Sequence[Probe]) -> Correction:
    """By penalised likelihood, with each class weighed alike. A class with no example here gets no offset."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    labels = len(logprobs[0])
    seen, numbers, counts = np.unique([probe.label for probe in probes], return_inverse=True, return_counts=True)
    scores = log_softmax(np.asarray(logprobs).clip(min=-1e4), axis=1)[:, seen].clip(min=_LEAST_LOGPROB)
    votes = np.stack([_tally(probe.votes, labels) for probe in probes])[:, seen]
    truth, weights = np.eye(len(seen))[numbers], (counts.mean() / counts)[numbers, None]

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        corrected = log_softmax((1 + change[0]) * scores + change[1] * votes + change[2:], axis=1)
        slopes = weights * (np.exp(corrected) - truth)
        gradient = np.r_[(slopes * scores).sum(), (slopes * votes).sum(), slopes.sum(axis=0)] + _PENALTY * change
        return -(weights * truth * corrected).sum() + _PENALTY * change @ change / 2, gradient

    bounds = [(-0.95, None), (0, None), *[(None, None)] * len(seen)]  # Neither kind of evidence may be turned round.
    change = minimize(loss, np.zeros(2 + len(seen)), jac=True, method="L-BFGS-B", bounds=bounds).x
    offsets = np.zeros(labels)
    offsets[seen] = change[2:]
    return Correction(1 + float(change[0]), float(change[1]), offsets.tolist())


def _tally(votes: Votes, labels: int) -> np.ndarray:
    return np.bincount(np.array([label for label, _ in votes], int), [similarity for _, similarity in votes], labels)

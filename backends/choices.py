"""A request's choices as a tree of tokens, so that what they have in common is computed once."""

import math
from collections.abc import Iterable, Sequence

from ..engine import RequestError

NOT_FINITE = "The model's logits are not finite; try --dtype bfloat16 or float32."

Stem = tuple[int, ...]
"""Tokens with which some choice begins, and after which it goes on. The empty stem is the prompt's end."""


class ChoiceTree:
    def __init__(self, choices: Sequence[Sequence[int]]) -> None:
        self._choices = [tuple(choice) for choice in choices]
        self._logprobs: dict[tuple[int, ...], float] = {}
        self.branches: dict[Stem, list[int]] = {}
        """The tokens that can follow each stem, with the stems in depth-first order."""
        for *stem, token in sorted({start for choice in self._choices for start in _starts(choice)}):
            self.branches.setdefault(tuple(stem), []).append(token)
        self._unscored = iter(self.branches)
        self.next_stem: Stem | None = next(self._unscored)
        """The one to `record` next, or None once all are."""

    def record(self, logprobs: Iterable[float]) -> None:
        """Take the log-probabilities of the next stem's branches."""
        stem = self.next_stem
        assert stem is not None
        self._logprobs.update(zip(((*stem, token) for token in self.branches[stem]), logprobs, strict=True))
        self.next_stem = next(self._unscored, None)

    def totals(self) -> list[float]:
        """Each choice's log-probability."""
        totals = [sum(self._logprobs[start] for start in _starts(choice)) for choice in self._choices]
        if any(map(math.isnan, totals)):
            raise RequestError(NOT_FINITE)
        return totals


def _starts(choice: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [choice[:length] for length in range(1, len(choice) + 1)]

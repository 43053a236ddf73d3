"""The rule that a call goes alone until the provider has accepted its shape."""

from collections import Counter

from ...errors import ContextOverflowError, RequestError
from ..faults import MAX_REJECTIONS, ContentError, rejection_in

_FEW_CALLS = 16
"""A rejection costs nothing, so a run is not stopped just to spare this many calls."""


class ShapeRule:
    """Tracks which shapes of request the provider accepts, and notices when it rejects call after call.

    A shape is accepted once a call of that shape is answered. A streak of identical rejections takes every acceptance
    back, so that calls go alone again until it is clear whether the rows or the whole run are at fault.
    """

    def __init__(self) -> None:
        self.accepted: frozenset[str] = frozenset()
        """The shapes whose calls may go side by side. Each change makes a new object."""
        self._answered: set[str] = set()
        self._rejections_by_shape: Counter[str] = Counter()
        self._row_faults: set[str] = set()
        """The rejections that are known to concern only some rows, because a probe was answered."""

        self._streak_rejection: str | None = None
        self._streak_shape = ""
        self._streak = 0
        self._lone_streak = 0
        """How many calls of the streak went alone while no shape was accepted."""

    @property
    def has_answers(self) -> bool:
        return bool(self._answered)

    @property
    def shape_to_avoid(self) -> str | None:
        """The shape that the next lone call should not have, or None if the calls can go in order.

        Bad rows often lie side by side, and a few of them must not stop the run. So during a streak, every second
        call is taken from elsewhere in the queue.
        """
        if self._streak % 2 == 1:
            return self._streak_shape
        return None

    def record_answer(self, shape: str) -> None:
        self._end_streak()
        self._answered.add(shape)
        self._accept(shape)

    def record_failure(self, shape: str, error: RequestError, *, was_alone: bool) -> None:
        """Take note of a call that has failed for good."""
        rejection = rejection_in(error)
        if isinstance(error, ContextOverflowError | ContentError) or rejection in self._row_faults:
            self._accept(shape)  # The provider has read the request, and found no other fault.
            return
        if rejection is None:
            return

        if self._answered and shape not in self._answered:
            # Other shapes work, so this fault costs only the rows of its own shape.
            self._rejections_by_shape[shape] += 1
            if self._rejections_by_shape[shape] >= MAX_REJECTIONS:
                self._accept(shape)
            return

        if rejection != self._streak_rejection:
            self._end_streak()
        self._streak_rejection = rejection
        self._streak_shape = shape
        self._streak += 1
        if was_alone and not self.accepted:
            self._lone_streak += 1
        if self._streak >= MAX_REJECTIONS and self.accepted:
            self.accepted = frozenset()

    def seems_to_hit_every_row(self, error: RequestError, waiting_calls: int) -> bool:
        """Return whether the run should stop if a probe is rejected as well, after a lone call got this error."""
        if self._streak_rejection is None or rejection_in(error) != self._streak_rejection:
            return False
        return self._lone_streak + 1 >= MAX_REJECTIONS and waiting_calls > _FEW_CALLS

    def record_row_fault(self, shape: str) -> None:
        """Take note that a probe was answered, so the streak's rejection concerns only the rows that get it."""
        self._row_faults.add(self._streak_rejection or "")
        self.record_answer(shape)

    def _accept(self, shape: str) -> None:
        if shape not in self.accepted:
            self.accepted |= {shape}

    def _end_streak(self) -> None:
        self._streak = 0
        self._lone_streak = 0

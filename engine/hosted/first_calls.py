"""The first call of each shape goes alone, and the same rejection on call after call stops the run."""

import asyncio
import re
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ..errors import ContextOverflowError, FanshotError, RequestError, UsageError
from .faults import ContentError, TooLargeError, TransientError
from .probes import Probe

MOST_REJECTIONS = 4
_FEW_CALLS = 16
"""A rejection costs nothing, so the run is not stopped to spare this many."""
PATIENCE_SECONDS = 30
"""A rejection comes at once. So when a lone call has been out for this long, another may go."""


def rejection_in(error: FanshotError) -> str | None:
    """The provider's words, less counts and ids, if they may hold for every request."""
    if not isinstance(error, RequestError):
        return None
    if isinstance(error, TransientError | ContextOverflowError | ContentError | TooLargeError):
        return None
    return without_ids(error)


def without_ids(error: FanshotError) -> str:
    return re.sub(r"\w*\d\w*", "", str(error))


def rejected_again_and_again(error: FanshotError) -> UsageError:
    return UsageError(f"Request after request is rejected in the same way. {error}")


@dataclass(eq=False)
class Turn:
    shape: str
    granted: asyncio.Future[None]
    is_alone: bool = False


class FirstCalls:
    """A shape is accepted once a call of it is answered. A streak of one rejection makes every call go alone again."""

    def __init__(self) -> None:
        self.accepted: set[str] = set()
        self._answered: set[str] = set()
        self._waiting: deque[Turn] = deque()
        self._alone: Turn | None = None
        self._together = 0
        self._rejections: Counter[str] = Counter()
        self._rejection: str | None = None
        self._rejected_shape = ""
        self._row_faults: set[str] = set()
        self._streak = self._lone_streak = 0

    @asynccontextmanager
    async def turn(self, shape: str, probe: Probe) -> AsyncIterator[Turn]:
        loop = asyncio.get_running_loop()
        turn, is_counted, patience = Turn(shape, loop.create_future()), False, None
        try:
            if shape not in self.accepted:
                self._waiting.append(turn)
                self._send_one_alone()
                await turn.granted
            if turn.is_alone:
                patience = loop.call_later(PATIENCE_SECONDS, self.make_way, turn)
            else:
                self._together, is_counted = self._together + 1, True
            yield turn
        except RequestError as error:
            self._failed(turn, error)
            if turn.is_alone and self._seems_to_hit_every_row(error):
                if not await probe():
                    raise rejected_again_and_again(error) from error
                self._row_faults.add(self._rejection or "")
                self.answered(turn)
            raise
        finally:
            self._together -= is_counted
            if patience:
                patience.cancel()
            self.make_way(turn)

    @property
    def has_answers(self) -> bool:
        return bool(self._answered)

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def may_go(self, turn: Turn) -> bool:
        """False if a streak of rejections has begun since its turn came."""
        return turn.is_alone or turn.shape in self.accepted

    def answered(self, turn: Turn) -> bool:
        """Return whether calls were waiting for this."""
        self._streak = self._lone_streak = 0
        self._answered.add(turn.shape)
        return turn.shape not in self.accepted and self._accept(turn.shape)

    def _accept(self, shape: str) -> bool:
        self.accepted.add(shape)
        due = [turn for turn in self._waiting if turn.shape == shape and not turn.granted.cancelled()]
        self._waiting = deque(turn for turn in self._waiting if turn.shape != shape)
        for turn in due:
            turn.granted.set_result(None)
        return bool(due)

    def _failed(self, turn: Turn, error: RequestError) -> None:
        rejection = rejection_in(error)
        if isinstance(error, ContextOverflowError | ContentError) or rejection in self._row_faults:
            self._accept(turn.shape)  # The provider has read it, and found no other fault.
            return
        if rejection is None:
            return
        if self._answered and turn.shape not in self._answered:  # The fault is of this shape, and costs only its rows.
            self._rejections[turn.shape] += 1
            if self._rejections[turn.shape] >= MOST_REJECTIONS:
                self._accept(turn.shape)
            return
        if rejection != self._rejection:
            self._streak = self._lone_streak = 0
        self._rejection, self._rejected_shape = rejection, turn.shape
        self._streak += 1
        self._lone_streak += turn.is_alone and not self.accepted
        if self._streak >= MOST_REJECTIONS:
            self.accepted.clear()

    def _seems_to_hit_every_row(self, error: RequestError) -> bool:
        """Whether one more rejection, that of a probe, would stop the run."""
        is_in_streak = self._rejection is not None and rejection_in(error) == self._rejection
        return is_in_streak and self._lone_streak + 1 >= MOST_REJECTIONS and len(self._waiting) > _FEW_CALLS

    def make_way(self, turn: Turn) -> None:
        """Let the next call go alone, whether or not this one has ended."""
        if self._alone is turn:
            self._alone = None
        self._send_one_alone()

    def _send_one_alone(self) -> None:
        """After a streak of rejections it waits for the calls that are out, since an answer would end the streak."""
        while self._waiting and self._alone is None and (self.accepted or not self._together):
            turn = self._least_like_the_rejected() if self._streak % 2 else self._waiting[0]
            self._waiting.remove(turn)
            if not turn.granted.cancelled():
                self._alone, turn.is_alone = turn, True
                turn.granted.set_result(None)

    def _least_like_the_rejected(self) -> Turn:
        """Bad rows often lie side by side, and a few of them must not stop the run."""
        others = (turn for turn in reversed(self._waiting) if turn.shape != self._rejected_shape)
        return next(others, self._waiting[-1])

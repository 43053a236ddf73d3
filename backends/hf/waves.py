"""When to start waiting sequences, on a device that replays decode steps as CUDA graphs.

A step that prefills cannot be replayed, and launches each of its kernels from Python. With ragged replies some sequence
ends at nearly every step, so filling each free place at once would leave few steps to replay. Waiting sequences are
therefore held back, and started together in a *wave*.

Holding back has a price too. A decode step reads all the weights however small its batch is, so one that leaves a
tenth of its places empty wastes about a tenth of a step. A wave starts once that waste has reached the price of a step
that prefills, which keeps the sum of the two least. Replies of about N tokens then give a wave every sqrt(2 N) steps.
"""

from .memory import MAX_SEQUENCES

_WAVE_PRICE_STEPS = 1.0
"""What a step that prefills is taken to cost beyond its arithmetic, in decode steps."""
_MAX_WAIT_STEPS = 16
"""Waiting longer would replay few more steps, and would delay the last replies of a run."""


class Waves:
    """Says how many sequences may start now."""

    def __init__(self) -> None:
        self.begin()

    def begin(self) -> None:
        """Begin a wave. It lasts until the next decode step."""
        self.allowance = MAX_SEQUENCES
        """How many more sequences may start. It is bounded, or a stream of one-token replies would stall the others."""
        self._waited_steps = 0
        self._wasted_steps = 0.0

    def note_decode_step(self, decoding: int, held_back: int) -> None:
        """Note a step of `decoding` sequences, in which `held_back` more would have had room."""
        self.allowance = 0
        if not held_back:
            return

        self._waited_steps += 1
        self._wasted_steps += held_back / (decoding + held_back)
        if self._wasted_steps >= _WAVE_PRICE_STEPS or self._waited_steps >= _MAX_WAIT_STEPS:
            self.begin()

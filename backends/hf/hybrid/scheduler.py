"""The model runner and the scheduler of a hybrid model, and the share of the memory budget that its states get."""

from collections.abc import Callable
from typing import cast

import numpy as np
from torch import Tensor

from ..admission import Admission
from ..layout import Chunk
from ..memory import MAX_SEQUENCES, MemoryLimits
from ..model_runner import ModelRunner, Tuning, UnreadTokens
from ..scheduler import Scheduler
from ..sequence import Sequence
from ..transfers import to_device
from .admission import HybridAdmission
from .decoder import HybridDecoder, StepScans
from .running import Scan, ScannedChunk
from .states import MIN_STATES, StatePool

_MAX_STATES = 3 * MAX_SEQUENCES
"""A conversation has a state while it runs, and two checkpoints between its turns."""
_WORKING_COPIES = 5
"""How many copies of one layer's states transformers' modules hold during a decode step."""


def states_within(budget_bytes: int, model: HybridDecoder) -> tuple[int, int]:
    """Return how many states a replica gets, which is up to a third of its budget, and the bytes that they need."""
    bytes_by_layer = []
    for mixer in model.mixers:
        bytes_by_layer.append(sum(tensor.nbytes for tensor in mixer.example))
    state_bytes = sum(bytes_by_layer) + _WORKING_COPIES * max(bytes_by_layer)

    states = max(MIN_STATES, min(_MAX_STATES, budget_bytes // 3 // state_bytes))
    return states, states * state_bytes


class HybridRunner(ModelRunner):
    """A model runner that also owns the recurrent states."""

    model: HybridDecoder

    def __init__(self, model: HybridDecoder, slots: int, tuning: Tuning, states: int) -> None:
        self.pool = StatePool([mixer.example for mixer in model.mixers], states)
        super().__init__(model, slots, tuning)

    def run(
        self,
        chunks: list[Chunk],
        token_ids: list[int],
        unread: UnreadTokens | None,
        is_long: bool,
        check_stop: Callable[[], None],
    ) -> Tensor:
        with self.model.scanning(self._arrange_scans(chunks)):
            return super().run(chunks, token_ids, unread, is_long, check_stop)

    def _arrange_scans(self, chunks: list[Chunk]) -> StepScans:
        """Set apart the scans that can go as a batch, and move their states together."""
        batched = []
        others = []
        for scans in _scans_by_sequence(chunks):
            first = scans[0]
            if len(scans) == 1 and first.length == 1 and not first.source and not first.target:
                batched.append(first)
            else:
                others += scans

        self.pool.move_to_front([scan.state for scan in batched])
        batched.sort(key=lambda scan: scan.state.row)
        rows = np.array([scan.first_row for scan in batched], np.int64)
        return StepScans(self.pool, to_device(rows, self.model.device), others)


def _scans_by_sequence(chunks: list[Chunk]) -> list[list[Scan]]:
    """Return each sequence's scans with the step's own row numbers, in order of admission.

    The rows are in another order, but a sequence may begin from a checkpoint of any that was admitted before it.
    """
    scans_by_number = {}
    first_row = 0
    for chunk in chunks:
        if isinstance(chunk, ScannedChunk):
            scans = [scan._replace(first_row=first_row + scan.first_row) for scan in chunk.scans]
            scans_by_number[chunk.admission_number] = scans
        first_row += chunk.length
    return [scans_by_number[number] for number in sorted(scans_by_number)]


class HybridScheduler(Scheduler):
    """A scheduler for a `HybridRunner`.

    A step that runs out of memory has changed some states and not others, so it cannot be repeated. The running
    sequences are then computed again from their first token, in smaller steps.
    """

    _admission: HybridAdmission
    _restarted: tuple[Sequence, ...] = ()

    def _new_admission(self, limits: MemoryLimits) -> Admission:
        return HybridAdmission(self._runner, limits, cast(HybridRunner, self._runner).pool)

    def _note_success(self) -> None:
        """Let steps grow again only once the restarted sequences have ended, or they might be restarted without end."""
        if all(sequence.ended.is_done for sequence in self._restarted):
            self._restarted = ()
            super()._note_success()

    def _note_out_of_memory(self, step_tokens: int) -> None:
        super()._note_out_of_memory(step_tokens)
        self._executor.read_results()
        self._restarted = (*self._restarted, *self._admission.restart())

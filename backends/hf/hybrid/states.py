"""The tensors that hold the recurrent states of all the sequences and checkpoints of one replica."""

import logging
from dataclasses import dataclass

from torch import Tensor

from ..memory import is_out_of_memory, large_tensor

log = logging.getLogger(__name__)

MIN_STATES = 2
"""One for a sequence, and one for the checkpoint that it begins from."""


@dataclass(eq=False)
class State:
    """Room for the state of every recurrent layer of one sequence."""

    row: int
    """Where it lies in the pool's tensors. That changes when the pool is rearranged."""


class StatePool:
    """A fixed number of states. It gets fewer than `size` if they do not fit."""

    def __init__(self, examples: list[list[Tensor]], size: int) -> None:
        """Allocate the pool. `examples` has each recurrent module's tensors for one sequence, as (1, ...)."""
        self.layers = _allocate(examples, size)
        """For each recurrent module, its tensors as (states, ...)."""
        self.size = len(self.layers[0][0])
        self._state_in_row = [State(row) for row in range(self.size)]

    @property
    def states(self) -> list[State]:
        return list(self._state_in_row)

    def clear(self, state: State) -> None:
        """Make a state that of an empty sequence."""
        for tensors in self.layers:
            for tensor in tensors:
                tensor[state.row] = 0

    def move_to_front(self, states: list[State]) -> None:
        """Move these states into the first rows, so that a layer can work on them as one tensor with no copy.

        Those that are there already stay, so a batch that goes on decoding moves one state for each that ends.
        """
        wanted = set(states)
        misplaced = [state for state in states if state.row >= len(states)]
        in_the_way = [state for state in self._state_in_row[: len(states)] if state not in wanted]
        for first, second in zip(misplaced, in_the_way, strict=True):
            self._swap(first, second)

    def _swap(self, first: State, second: State) -> None:
        first_row = first.row
        second_row = second.row
        for tensors in self.layers:
            for tensor in tensors:
                saved = tensor[first_row].clone()
                tensor[first_row] = tensor[second_row]
                tensor[second_row] = saved

        first.row = second_row
        second.row = first_row
        self._state_in_row[second_row] = first
        self._state_in_row[first_row] = second


def _allocate(examples: list[list[Tensor]], wanted_size: int) -> list[list[Tensor]]:
    """Return tensors with a row for each state, halving their number until they fit."""
    size = wanted_size
    while True:
        try:
            layers = [_tensors_like(tensors, size) for tensors in examples]
            break
        except Exception as error:
            if not is_out_of_memory(error) or size == MIN_STATES:
                raise
            size = max(MIN_STATES, size // 2)

    if size < wanted_size:
        log.warning("The memory budget is not free; going on with %d recurrent states.", size)
    return layers


def _tensors_like(examples: list[Tensor], rows: int) -> list[Tensor]:
    return [large_tensor((rows, *example.shape[1:]), example.dtype, example.device) for example in examples]

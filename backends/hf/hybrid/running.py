"""A running sequence of a hybrid model: how its tokens are cut into scans, and which state each scan works on."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ...local.choice_tree import Node
from ..layout import Chunk
from ..running import RunningSequence, ScoringSequence
from .checkpoints import Checkpoint
from .states import State


class Scan(NamedTuple):
    """Consecutive tokens of one sequence, which go through each recurrent layer in one call."""

    first_row: int
    length: int
    state: State
    source: State | None
    """What is copied into `state` before the scan."""
    target: State | None
    """Where `state` is copied after it."""


@dataclass(frozen=True)
class ScannedChunk(Chunk):
    """A sequence's first chunk in a step, with the scans of all its chunks. Their rows count from this chunk's."""

    scans: tuple[Scan, ...] = ()
    admission_number: int = 0


class HybridSequence(RunningSequence):
    """A sequence with a recurrent state. `HybridAdmission` sets these fields when it starts the sequence."""

    admission_number: int
    states: list[State]
    """The first follows the prompt and the output. Only a scored sequence has more."""
    source: Checkpoint | None
    """The checkpoint that it begins from, until its first step has copied that."""
    promises: dict[int, Checkpoint]
    """The checkpoints that it has yet to write, by position."""

    def chunks(self, length: int) -> list[Chunk]:
        first, *others = super().chunks(length)
        scans = self._scans(self.computed_tokens, self.computed_tokens + length)
        return [
            ScannedChunk(first.shared, first.own, first.length, first.outputs, scans, self.admission_number),
            *others,
        ]

    def _scans(self, start: int, stop: int) -> tuple[Scan, ...]:
        """Return the scans of its tokens from index `start` up to `stop`."""
        inner_cuts = [cut for cut in self._cuts() if start < cut < stop]
        scans = []
        for first, end in pairwise([start, *sorted(inner_cuts), stop]):
            state, source = self._state_and_source(first)
            target = None
            if end in self.promises:
                target = self.promises[end].state
            scans.append(Scan(first - start, end - first, state, source, target))
        return tuple(scans)

    def _cuts(self) -> set[int]:
        """Return the indices of the tokens that must begin a scan."""
        return set(self.promises)

    def _state_and_source(self, index: int) -> tuple[State, State | None]:
        """Return the state that the token at `index` changes, and the one that must be copied into that first."""
        if self.source and index == self.source.place.position:
            return self.states[0], self.source.state
        return self.states[0], None


class HybridScoringSequence(HybridSequence, ScoringSequence):
    """A scored sequence with a stack of states, so that each node of its trie goes on from its parent's state."""

    @cached_property
    def _level_of_node(self) -> dict[Node, int]:
        return stack_levels(self.nodes)

    def _cuts(self) -> set[int]:
        cuts = super()._cuts()
        for index, (previous, node) in enumerate(pairwise(self.nodes), start=len(self.prompt)):
            if node.parent is not previous or self._level_of_node[node] != self._level_of_node[previous]:
                cuts.add(index)
        return cuts

    def _state_and_source(self, index: int) -> tuple[State, State | None]:
        if index < len(self.prompt):
            return super()._state_and_source(index)

        node = self.nodes[index - len(self.prompt) + 1]  # The root is the prompt's last token.
        state = self.states[self._level_of_node[node]]
        assert node.parent is not None
        parent_state = self.states[self._level_of_node[node.parent]]
        if state is parent_state:
            return state, None
        return state, parent_state


def stack_levels(nodes: list[Node]) -> dict[Node, int]:
    """Return which state of a stack each node of a trie works on. The nodes are in depth-first order from the root.

    A node's last child uses its state up. Any other child works on a copy, one level further up the stack.
    """
    last_child = {node.parent: node for node in nodes}
    levels = {nodes[0]: 0}
    for node in nodes[1:]:
        assert node.parent is not None
        levels[node] = levels[node.parent]
        if node is not last_child[node.parent]:
            levels[node] += 1
    return levels

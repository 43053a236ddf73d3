"""Start and retire the sequences of a hybrid model: give each its states, and decide where checkpoints are taken."""

from itertools import count
from typing import cast

from ....engine import RequestError
from ..admission import Admission
from ..kv_cache import BLOCK_TOKENS, REWRITTEN_TOKENS, BlockHasher, PrefixCache, extend_hashes, reusable_blocks
from ..memory import MAX_SEQUENCES, MemoryLimits
from ..model_runner import ModelRunner
from ..running import RunningSequence
from ..sequence import Sequence
from .checkpoints import CheckpointedAllocation, CheckpointedCache, Checkpoints, Place
from .running import HybridScoringSequence, HybridSequence, stack_levels
from .states import StatePool

_MIN_CHECKPOINT_TOKENS = 16
"""A checkpoint costs a copy and a scan of its own, so it must lie this far beyond the one before."""
_RUNNING_SHARE = 0.75
"""The share of the states that running sequences may hold. The others are left for checkpoints."""


class HybridAdmission(Admission):
    """Admits a sequence when both its slots and its states have room."""

    _generating_class = HybridSequence
    _scoring_class = HybridScoringSequence

    def __init__(self, runner: ModelRunner, limits: MemoryLimits, pool: StatePool) -> None:
        self._pool = pool
        self._checkpoints = Checkpoints(pool.states)
        super().__init__(runner, limits)
        self._admission_numbers = count()
        self._hasher = BlockHasher()
        self._blocks_of_waiting: dict[Sequence, list[bytes]] = {}
        self._has_new_arrivals = False

    @property
    def _hybrids(self) -> list[HybridSequence]:
        return cast(list[HybridSequence], self.running)

    def add(self, sequence: Sequence) -> None:
        super().add(sequence)
        self._expect(sequence)

    def admit(self, step_tokens: int, max_started: int = MAX_SEQUENCES) -> int:
        if self._has_new_arrivals:  # They may part from a prompt that is still being computed.
            self._has_new_arrivals = False
            for running in self._hybrids:
                if running.is_prefilling:
                    self._promise_forks(running, [])
        return super().admit(step_tokens, max_started)

    def retire(self) -> None:
        for running in self._hybrids:
            self._unpin_passed_checkpoints(running)
        super().retire()

    def restart(self) -> list[Sequence]:
        """Forget every state, and queue the running sequences again with their output so far. Return them."""
        sequences = [running.sequence for running in self.running]
        self.running.clear()
        self._continuing.extendleft(reversed(sequences))
        self._cache_is_full = False

        self._checkpoints = Checkpoints(self._pool.states)
        self._cache = self._empty_cache()
        self._blocks_of_waiting.clear()
        for sequence in [*self._continuing, *self._waiting]:
            self._expect(sequence)
        return sequences

    def _empty_cache(self) -> PrefixCache:
        return CheckpointedCache(self._runner.slots, self._checkpoints)

    def _expect(self, sequence: Sequence) -> None:
        prompt = sequence.call.tokens
        self._blocks_of_waiting[sequence] = reusable_blocks(self._hasher.hash_blocks(prompt), prompt)
        self._checkpoints.expect(self._blocks_of_waiting[sequence])
        self._has_new_arrivals = True

    def _start(self, sequence: Sequence) -> RunningSequence | None:
        needed_states = 1
        if sequence.tree:
            needed_states += max(stack_levels(sequence.tree.nodes).values())

        if needed_states >= self._pool.size:
            message = (
                f"Its choices need {needed_states + 1} recurrent states, more than the budget has; raise --memory."
            )
            sequence.end(RequestError(message))
        elif not self._has_room_for(needed_states):
            self._cache_is_full = True
            return None

        running = super()._start(sequence)
        if not self._cache_is_full:
            self._checkpoints.stop_expecting(self._blocks_of_waiting.pop(sequence, []))
        if running is not None:
            self._give_states(cast(HybridSequence, running), needed_states)
        return running

    def _has_room_for(self, needed_states: int) -> bool:
        """Return whether a sequence can get this many states now."""
        if not self.running:
            return True
        held_states = sum(len(running.states) for running in self._hybrids)
        if held_states + needed_states > _RUNNING_SHARE * self._pool.size:
            return False
        # It pins the checkpoint that it begins from, and must spare one more for the prefix that others wait for.
        return needed_states + 2 <= self._checkpoints.available_states

    def _give_states(self, running: HybridSequence, needed_states: int) -> None:
        """Give a sequence that has just got its slots its states, and the checkpoints that it is to write."""
        allocation = cast(CheckpointedAllocation, running.allocation)
        running.admission_number = next(self._admission_numbers)
        running.promises = {}
        running.source = allocation.source
        if running.source:
            running.source.pins += 1
        self._checkpoints.supersede(allocation.own)

        running.states = [self._checkpoints.take_state() for _ in range(needed_states)]
        if not running.source:
            self._pool.clear(running.states[0])

        # An earlier prompt that parted from this one left no checkpoint there, and a later one may part there too.
        if not allocation.is_next_turn:
            self._promise_forks(running, [_whole_blocks(allocation.seen_tokens)])
            return
        self._promise_forks(running, [_before_rewritten_tokens(allocation.seen_tokens)])

        # The next turn can go on from the reply's end only if it repeats this one exactly, which many templates do not.
        turn_end = _before_rewritten_tokens(len(running.prompt))
        if turn_end > running.computed_tokens and not running.sequence.output:
            self._promise(running, turn_end, is_for_next_turn=True)

    def _promise_forks(self, running: HybridSequence, other_positions: list[int]) -> None:
        """Have a sequence write a checkpoint wherever a waiting prompt parts from it, and at the other positions."""
        forks = self._checkpoints.forks(running.allocation.block_hashes)
        last_position = running.allocation.cached_tokens
        for position in sorted({*forks, *other_positions}):
            if position > running.computed_tokens and position >= last_position + _MIN_CHECKPOINT_TOKENS:
                self._promise(running, position, is_for_next_turn=False)
                last_position = position

    def _promise(self, running: HybridSequence, position: int, *, is_for_next_turn: bool) -> None:
        conversation = None
        if is_for_next_turn:
            conversation = running.allocation.own
        place = Place.at(position, running.prompt, running.allocation.block_hashes)
        checkpoint = self._checkpoints.promise(place, conversation)
        if checkpoint:
            running.promises[position] = checkpoint

    def _unpin_passed_checkpoints(self, running: HybridSequence) -> None:
        passed = []
        if running.source and running.computed_tokens > running.source.place.position:
            passed.append(running.source)
            running.source = None
        for position in list(running.promises):
            if position <= running.computed_tokens:
                passed.append(running.promises.pop(position))

        for checkpoint in passed:
            checkpoint.pins -= 1
            self._cache_is_full = False

    def _release(self, running: RunningSequence) -> None:
        """Also keep the state at the reply's end, if it follows exactly the tokens that stay cached.

        It does not after a trie, or where a step was queued with a token that a cancelled sequence never got.
        """
        super()._release(running)
        states = cast(HybridSequence, running).states
        tokens = running.reusable_tokens()
        block_hashes = extend_hashes(running.allocation.block_hashes, tokens)
        if len(tokens) == running.computed_tokens and len(tokens) >= _MIN_CHECKPOINT_TOKENS:
            self._checkpoints.keep(Place.at(len(tokens), tokens, block_hashes), states.pop(0), running.allocation.own)
        self._checkpoints.give_back(states)
        self._checkpoints.refresh_forks(tokens, block_hashes)


def _whole_blocks(tokens: int) -> int:
    return tokens - tokens % BLOCK_TOKENS


def _before_rewritten_tokens(prompt_tokens: int) -> int:
    """Return the last position in a prompt that its next turn surely repeats, and at which any prompt can begin."""
    return _whole_blocks(prompt_tokens - REWRITTEN_TOKENS)

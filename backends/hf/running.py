"""A sequence that has slots in the KV cache: which of its tokens come next, and what each of them attends to."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..local.choice_tree import Node
from .contexts import Contexts
from .kv_cache import Allocation, Extent
from .layout import Chunk
from .sequence import Sequence


@dataclass(eq=False)
class RunningSequence:
    """A sequence that prefills its prompt, and then generates one token in each step."""

    sequence: Sequence
    allocation: Allocation
    prompt: list[int]
    """The tokens to prefill: the prompt, and any output from before this allocation."""
    is_long: bool
    """Whether LongRoPE gives it the keys of a long sequence."""
    max_output_tokens: int
    """How long its output can grow within this allocation."""

    def __post_init__(self) -> None:
        self.computed_tokens = self.allocation.cached_tokens
        """How many of its tokens are in the KV cache."""
        self.unread_row: int | None = None
        """Its place in the last step's results, until those are read from the device."""
        self.extents = np.array([*self._shared_extents(), self._own_extent(self.computed_tokens)])
        """Where its tokens lie, as (extents, 3). The length of the last, which is its own, is not kept up to date."""

    @property
    def is_prefilling(self) -> bool:
        return self.computed_tokens < len(self.prompt)

    @property
    def is_decoding(self) -> bool:
        """Whether all that it needs of the next step is one more token of its reply."""
        return self.computed_tokens >= len(self.prompt) and not self.is_used_up

    @property
    def is_used_up(self) -> bool:
        """Whether it has done all that this allocation has room for."""
        output_tokens = len(self.sequence.output)
        if self.unread_row is not None:
            output_tokens += 1
        return output_tokens >= self.max_output_tokens

    def pending_tokens(self, max_logit_rows: int) -> list[int]:
        """Return the tokens to compute next: the rest of the prompt in prefill, and the last output token in decode."""
        if self.is_prefilling:
            return self.prompt[self.computed_tokens :]
        return [self.last_output_token()]

    def last_output_token(self) -> int:
        if self.unread_row is not None:
            return 0  # Only the device knows the token yet, and it replaces this placeholder.
        return self.sequence.output[-1]

    def chunks(self, length: int) -> list[Chunk]:
        """Return where the first `length` pending tokens go, and what they attend to."""
        outputs = 1
        if self.computed_tokens + length < len(self.prompt):  # The middle of a prompt needs no logits.
            outputs = 0
        return [Chunk(self._shared_extents(), self._own_extent(self.computed_tokens), length, outputs)]

    def reusable_tokens(self) -> list[int]:
        """Return its tokens in the KV cache that a later prompt can share."""
        tokens = self.sequence.call.tokens + self.sequence.output
        del tokens[self.computed_tokens :]
        return tokens

    def _shared_extents(self) -> list[Extent]:
        return [extent for _, extent in self.allocation.shared]

    def _own_extent(self, stop_position: int) -> Extent:
        own = self.allocation.own
        return own.extent(own.position, stop_position)


@dataclass(eq=False)
class ScoringSequence(RunningSequence):
    """A sequence whose choices are scored.

    Each node of the choices' trie is one token, which attends to the prompt and to the node's ancestors. The root is
    the prompt's last token, and the other nodes take the slots that follow it.
    """

    nodes: list[Node]
    """The nodes to score, in depth-first order from the root."""

    @property
    def is_decoding(self) -> bool:
        return False

    @property
    def is_used_up(self) -> bool:
        return self._next_node_index == len(self.nodes)

    def pending_tokens(self, max_logit_rows: int) -> list[int]:
        """Return the rest of the prompt, and then the tokens of as many nodes as may give logits."""
        node_tokens = [node.token for node in self.next_nodes(max_logit_rows) if node.parent]
        return self.prompt[self.computed_tokens :] + node_tokens

    def next_nodes(self, count: int) -> list[Node]:
        """Return the first `count` nodes that are not yet computed."""
        start = self._next_node_index
        return self.nodes[start : start + count]

    def chunks(self, length: int) -> list[Chunk]:
        """Return a chunk for the rest of the prompt, and then those of the nodes."""
        prompt_tokens_left = max(0, len(self.prompt) - self.computed_tokens)
        prompt_tokens = min(length, prompt_tokens_left)
        chunks = []
        if prompt_tokens:
            chunks = super().chunks(prompt_tokens)

        first_node = max(1, self._next_node_index)  # The root is computed with the prompt.
        return chunks + self._node_chunks(first_node, first_node + length - prompt_tokens)

    def reusable_tokens(self) -> list[int]:
        return self.prompt

    @property
    def _next_node_index(self) -> int:
        return max(0, self.computed_tokens - len(self.prompt) + 1)

    @cached_property
    def _index_of_node(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    def _node_chunks(self, first: int, stop: int) -> list[Chunk]:
        """Return a chunk for each run in `nodes[first:stop]` in which every node is the child of the one before."""
        run_starts = []
        for index in range(first, stop):
            if index == first or self.nodes[index].parent is not self.nodes[index - 1]:
                run_starts.append(index)

        own_prompt = self._own_extent(len(self.prompt))
        whole_prompt = [*self._shared_extents(), own_prompt]
        root_slot = own_prompt.slot + own_prompt.length - 1

        chunks = []
        for run_start, run_stop in pairwise([*run_starts, stop]):
            extents = []
            for node in self.nodes[run_start].path()[1:]:
                extents.append(Extent(root_slot + self._index_of_node[node], len(self.prompt) + node.depth - 1, 1))

            context = [*whole_prompt, *_join_adjacent(extents[:-1])]
            own = extents[-1]._replace(length=0)
            run_length = run_stop - run_start
            chunks.append(Chunk(context, own, run_length, outputs=run_length))
        return chunks


def decode_contexts(batch: list[RunningSequence]) -> Contexts:
    """Return the contexts of sequences that decode, each up to and with the token that the next step computes."""
    extents = [running.extents for running in batch]
    contexts = Contexts(np.concatenate(extents), np.fromiter(map(len, extents), np.int64))

    own = contexts.last_extents
    new_positions = np.array([running.computed_tokens for running in batch])
    contexts.extents[own, 2] = new_positions + 1 - contexts.extents[own, 1]
    return contexts


def _join_adjacent(extents: list[Extent]) -> list[Extent]:
    """Join the extents whose slots touch. Their positions must be consecutive."""
    joined = extents[:1]
    for extent in extents[1:]:
        last = joined[-1]
        if last.slot + last.length == extent.slot:
            joined[-1] = last._replace(length=last.length + extent.length)
        else:
            joined.append(extent)
    return joined

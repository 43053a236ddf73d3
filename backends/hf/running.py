"""A sequence that has slots in the KV cache: which of its tokens come next, and what each of them attends to."""

from dataclasses import dataclass
from itertools import pairwise

from ..local.choice_tree import Node
from .kv_cache import Allocation, Extent
from .layout import Chunk
from .sequence import Sequence


@dataclass(eq=False)
class Running:
    """One that generates."""

    sequence: Sequence
    allocation: Allocation
    prompt: list[int]
    """The tokens to prefill: the prompt, and any output from before this allocation."""
    is_long: bool
    """Whether LongRoPE gives it the keys of a long sequence."""
    most_output_tokens: int
    """How long its output can grow within this allocation."""

    def __post_init__(self) -> None:
        self.computed_tokens = self.allocation.cached_tokens
        """How many of its tokens are in the KV cache."""
        self.unread_row: int | None = None
        """Its place in the last step's results, until those are read from the device."""

    @property
    def is_prefilling(self) -> bool:
        return self.computed_tokens < len(self.prompt)

    @property
    def is_used_up(self) -> bool:
        """Whether it needs another allocation to go on."""
        return len(self.sequence.output) + (self.unread_row is not None) >= self.most_output_tokens

    def pending(self, logit_rows: int) -> list[int]:
        """The tokens to compute next: the rest of the prompt in prefill, and the last output token in decode."""
        if self.is_prefilling:
            return self.prompt[self.computed_tokens :]
        return self.sequence.output[-1:] if self.unread_row is None else [0]  # The device fills it in.

    def chunks(self, length: int) -> list[Chunk]:
        """For the first `length` pending tokens."""
        own, outputs = self.allocation.own, int(self.computed_tokens + length >= len(self.prompt))
        return [Chunk(self._shared(), own.extent(own.position, self.computed_tokens), length, outputs)]

    def reusable(self) -> list[int]:
        """The tokens in the KV cache that a later prompt can share."""
        return (self.sequence.call.tokens + self.sequence.output)[: self.computed_tokens]

    def _shared(self) -> list[Extent]:
        return [extent for _, extent in self.allocation.shared]


@dataclass(eq=False)
class Scoring(Running):
    """One whose choices are scored. Each node of their trie is one token behind the prompt, and sees its ancestors."""

    nodes: list[Node]
    """In depth-first order, from the root, which is the prompt's last token."""

    @property
    def is_used_up(self) -> bool:
        return self._next_node == len(self.nodes)

    def pending(self, logit_rows: int) -> list[int]:
        return self.prompt[self.computed_tokens :] + [node[-1] for node in self.next_nodes(logit_rows) if node]

    def next_nodes(self, count: int) -> list[Node]:
        return self.nodes[self._next_node : self._next_node + count]

    def chunks(self, length: int) -> list[Chunk]:
        """The rest of the prompt, and then a chunk for each run of nodes in which one is the child of the last."""
        of_prompt = min(length, max(0, len(self.prompt) - self.computed_tokens))
        first = max(1, self._next_node)
        stop = first + length - of_prompt
        starts = [n for n in range(first, stop) if n == first or self.nodes[n][:-1] != self.nodes[n - 1]]
        own = self.allocation.own
        context = [*self._shared(), own.extent(own.position, len(self.prompt))]
        slots = {node: context[-1].slot + context[-1].length - 1 + n for n, node in enumerate(self.nodes[:stop])}
        chunks = super().chunks(of_prompt) if of_prompt else []
        for start, end in pairwise([*starts, stop]):
            node = self.nodes[start]
            *ancestors, new = (Extent(slots[node[: n + 1]], len(self.prompt) + n, 1) for n in range(len(node)))
            chunks.append(Chunk([*context, *_joined(ancestors)], new._replace(length=0), end - start, end - start))
        return chunks

    def reusable(self) -> list[int]:
        return self.prompt

    @property
    def _next_node(self) -> int:
        return max(0, self.computed_tokens - len(self.prompt) + 1)


def _joined(extents: list[Extent]) -> list[Extent]:
    joined = extents[:1]
    for extent in extents[1:]:
        if (last := joined[-1]).slot + last.length == extent.slot:
            joined[-1] = last._replace(length=last.length + extent.length)
        else:
            joined.append(extent)
    return joined

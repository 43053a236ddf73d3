"""Finds the prefixes that prompts share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeVar

from ..message import Piece, Span
from ..request import Request
from ..streaming.scratch import Scratch
from .spans import span_digest

MIN_PREFIX_CHARS = 200
"""A shorter prefix is not stored separately. Local backends share it anyway, by comparing token ids."""
_MAX_EDGE_CHARS_IN_MEMORY = 32
"""An edge of the radix tree that is longer than this waits in a scratch file."""
_MAX_WORD_CHARS = 32
"""How far a cut moves back to avoid dividing a word."""

T = TypeVar("T")


def common_length(a: Sequence[T], b: Sequence[T]) -> int:
    """Return the length of the longest prefix that two sequences of one type share.

    It is a binary search that compares slices, which keeps the work on single elements out of Python.
    """
    low = 0
    high = min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


class SharingEstimate:
    """Estimates the tokens of each prompt that need no computing. Prompts that share a prefix must come together."""

    def __init__(self) -> None:
        self._previous_tokens: list[int] = []

    def shared_tokens(self, tokens: list[int]) -> int:
        """Return how many tokens this prompt shares with the one before it."""
        # The last token is always computed, because its logits begin the answer.
        shared_count = common_length(self._previous_tokens, tokens[:-1])
        self._previous_tokens = tokens
        return shared_count


class _StoredText(NamedTuple):
    """Where a text lies in the scratch file."""

    offset: int
    size_bytes: int


@dataclass(slots=True)
class _Node:
    """A node of a radix tree."""

    edge: str | _StoredText
    """The text that leads to it from its parent."""
    count: int = 1
    """How many texts pass through it."""
    children: dict[str, "_Node"] = field(default_factory=dict)
    """By the first character of each child's edge."""


class PrefixFinder:
    """Finds what requests share beyond the prefixes that they declare.

    Pass every request to `add`, which builds radix trees of their tails. Then pass each one to `split`.
    """

    def __init__(self) -> None:
        self._roots: defaultdict[bytes, _Node] = defaultdict(lambda: _Node(""))
        self._scratch = Scratch()
        self.has_found = False
        """Whether `split` will give any request a new prefix."""

    def add(self, request: Request) -> None:
        text = _flatten(request.spans[-1])
        if len(text) < MIN_PREFIX_CHARS:
            return
        shared_chars = self._insert(self._root_for(request), text)
        if shared_chars >= MIN_PREFIX_CHARS:
            self.has_found = True

    def split(self, request: Request) -> Request:
        """Return the same request, with its messages cut into parts that end where shared prefixes do."""
        *declared_prefixes, tail = request.spans
        cuts = list(self._find_cuts(self._root_for(request), _flatten(tail)))
        if not cuts:
            return request
        return Request.from_spans([*declared_prefixes, *_cut_span(tail, cuts)], request.settings)

    def _root_for(self, request: Request) -> _Node:
        """Return the root of the request's tree. Requests that declare the same prefixes share a tree."""
        declared_digests = b"".join(map(span_digest, request.spans[:-1]))
        return self._roots[declared_digests]

    def _insert(self, node: _Node, text: str) -> int:
        """Add a text to the tree, and return how many of its characters were there already.

        An ending that is too short to be a prefix is left out, which keeps the tree small.
        """
        position = 0
        last_cut = 0
        while position < len(text) and len(text) - last_cut >= MIN_PREFIX_CHARS:
            child = node.children.get(text[position])
            if child is None:
                node.children[text[position]] = _Node(self._new_edge(text[position:]))
                break

            edge = self._edge_text(child)
            if not text.startswith(edge, position):
                shared_chars = common_length(edge, text[position : position + len(edge)])
                _split_edge(child, edge[:shared_chars], edge[shared_chars:])
                edge = edge[:shared_chars]

            child.count += 1
            node = child
            position += len(edge)
            if position - last_cut >= MIN_PREFIX_CHARS:
                last_cut = position
        return position

    def _find_cuts(self, node: _Node, text: str) -> Iterator[int]:
        """Yield each offset in the text at which a prefix that it shares with another text ends."""
        position = 0
        last_cut = 0
        while position < len(text):
            child = node.children.get(text[position])
            if child is None or child.count == 1:
                return
            edge = self._edge_text(child)
            if not text.startswith(edge, position):
                return

            node = child
            position += len(edge)
            if position - last_cut >= MIN_PREFIX_CHARS:
                last_cut = _start_of_word(text, position)
                yield last_cut

    def _new_edge(self, text: str) -> str | _StoredText:
        if len(text) <= _MAX_EDGE_CHARS_IN_MEMORY:
            return text
        content = text.encode()
        return _StoredText(self._scratch.append(content), len(content))

    def _edge_text(self, node: _Node) -> str:
        if isinstance(node.edge, str):
            return node.edge
        return self._scratch.read(node.edge.offset, node.edge.size_bytes).decode()


def _split_edge(node: _Node, head: str, rest: str) -> None:
    """End the node's edge after `head`, and move the rest of it, with the node's children, to a new child."""
    old_edge = node.edge
    child = _Node(rest, node.count, node.children)
    node.edge = head
    node.children = {rest[0]: child}

    if isinstance(old_edge, _StoredText):
        head_bytes = len(head.encode())
        if len(head) > _MAX_EDGE_CHARS_IN_MEMORY:
            node.edge = _StoredText(old_edge.offset, head_bytes)
        if len(rest) > _MAX_EDGE_CHARS_IN_MEMORY:
            child.edge = _StoredText(old_edge.offset + head_bytes, old_edge.size_bytes - head_bytes)


def _cut_span(span: Span, cuts: Sequence[int]) -> list[Span]:
    """Cut a span into several at these offsets in its flattened text."""
    spans: list[list[Piece]] = [[]]
    piece_start = 0
    for role, text in span:
        text_start = piece_start + len(_role_marker(role))
        text_end = text_start + len(text)
        # A cut inside the role's marker moves to the start of the text.
        offsets = [max(cut - text_start, 0) for cut in cuts if piece_start < cut <= text_end]
        piece_start = text_end

        # The header of a message with images or tool calls may differ from row to row, so that cut goes before it.
        has_extras = role is not None and not role.isprintable()
        if has_extras and 0 in offsets:
            offsets = [offset for offset in offsets if offset > 0]
            if spans[-1]:
                spans.append([Piece(None, "")])

        parts = [text[start:end] for start, end in pairwise([0, *offsets, len(text)])]
        spans[-1].append(Piece(role, parts[0]))
        for part in parts[1:]:
            spans.append([Piece(None, part)])
    return [tuple(pieces) for pieces in spans]


def _role_marker(role: str | None) -> str:
    if role is None:
        return ""
    return f"\0{role}\0"


def _flatten(span: Span) -> str:
    """Return the span as one text, in which a marker with its role begins each message."""
    return "".join([_role_marker(role) + text for role, text in span])


def _start_of_word(text: str, position: int) -> int:
    """Return the offset of the last space shortly before `position`, or `position` itself if there is none."""
    earliest = position - _MAX_WORD_CHARS
    last_space = max(text.rfind(space, earliest, position) for space in " \n\0")
    if last_space < 0:
        return position
    return last_space

"""Finding the prefixes that prompts share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

from ..request import Piece, Request, Span

MIN_PREFIX_CHARS = 200
"""A shorter one is not stored apart. Local backends share it anyway, on token ids."""

T = TypeVar("T")


def common_length(a: Sequence[T], b: Sequence[T]) -> int:
    """How far two sequences of one type agree. Comparing halves keeps the work out of Python's loop."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


class SharingEstimate:
    """How many tokens of each prompt need no computing, given that prompts come group by group."""

    def __init__(self) -> None:
        self._previous: list[int] = []

    def shared_tokens(self, tokens: list[int]) -> int:
        shared = common_length(self._previous, tokens[:-1])  # The last token is always computed: it gives the answer.
        self._previous = tokens
        return shared


@dataclass(slots=True)
class _Node:
    text: str
    count: int = 1
    children: dict[str, "_Node"] = field(default_factory=dict)


class PrefixFinder:
    """Radix trees over many requests, which find what they share beyond the prefixes that they declare."""

    def __init__(self) -> None:
        self._roots: defaultdict[tuple[Span, ...], _Node] = defaultdict(lambda: _Node(""))
        self.has_found = False
        """Whether any request will gain a prefix."""

    def add(self, request: Request) -> None:
        if len(text := _flatten(request.spans[-1])) >= MIN_PREFIX_CHARS:
            self.has_found |= _add(self._roots[request.spans[:-1]], text) >= MIN_PREFIX_CHARS

    def split(self, request: Request) -> Request:
        """The same request, its messages in parts that end where shared prefixes do."""
        *declared, tail = request.spans
        if not (cuts := list(_cuts(self._roots[tuple(declared)], _flatten(tail)))):
            return request
        spans: list[list[Piece]] = [[]]
        end = 0
        for role, text in tail:
            start = end + len(_header(role))
            inside = [max(cut - start, 0) for cut in cuts if end < cut <= start + len(text)]
            end = start + len(text)
            first, *rest = (text[a:b] for a, b in pairwise([0, *inside, len(text)]))
            spans[-1].append(Piece(role, first))
            spans += ([Piece(None, part)] for part in rest)
        return Request.from_spans([*declared, *map(tuple, spans)], request.settings)


def _add(node: _Node, text: str) -> int:
    """Return how much of it was there. An end too short to be a prefix is left out, which keeps the tree small."""
    at = last_cut = 0
    while at < len(text) and len(text) - last_cut >= MIN_PREFIX_CHARS:
        child = node.children.get(text[at])
        if child is None:
            node.children[text[at]] = _Node(text[at:])
            break
        if not text.startswith(child.text, at):
            split = common_length(child.text, text[at : at + len(child.text)])
            rest = _Node(child.text[split:], child.count, child.children)
            child.text, child.children = child.text[:split], {rest.text[0]: rest}
        child.count += 1
        node, at = child, at + len(child.text)
        if at - last_cut >= MIN_PREFIX_CHARS:
            last_cut = at
    return at


def _cuts(node: _Node, text: str) -> Iterator[int]:
    at = last_cut = 0
    while (child := node.children.get(text[at : at + 1])) and child.count > 1 and text.startswith(child.text, at):
        node, at = child, at + len(child.text)
        if at - last_cut >= MIN_PREFIX_CHARS:
            last_cut = _word_boundary(text, at)
            yield last_cut


def _header(role: str | None) -> str:
    return "" if role is None else f"\0{role}\0"


def _flatten(span: Span) -> str:
    return "".join(_header(role) + text for role, text in span)


def _word_boundary(text: str, at: int) -> int:
    """Where the word that `at` may cut in two begins, counting its leading space; `at` if it is far back."""
    start = at - 32
    return max((found for space in " \n\0" if (found := text.rfind(space, start, at)) >= 0), default=at)

"""Dividing items among processes that never talk. Each works out the same split from the stored items alone."""

import heapq
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError
from ..request import TYPICAL_TOKENS
from ..streaming.tables import chunked
from .table import ItemTable

Encode = Callable[[str], list[int]]
MOST_SHARDS = 10_000
NO_BUDGET = "Shards cannot keep a budget between them; leave out --shard, or lift the cap with a budget of inf."
_USUAL_TOKENS_A_CHAR = 0.25
_SAMPLED_CHARS, _SAMPLED_TAILS, _MOST_SAMPLED_GROUPS = 4000, 8, 4096


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        if text is None:
            return None
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text := str(text))
        if not match or not int(match[1]) < int(match[2]) <= MOST_SHARDS:
            raise UsageError(
                f"--shard takes I/N with I from 0 to N-1 and N up to {MOST_SHARDS:,}, such as 0/4, not {text[:40]!r}."
            )
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


def divide(items: ItemTable, count: int, encode: Encode | None) -> NDArray[np.intp]:
    """Each item's shard. Groups of up to a fair share stay whole, and the larger ones' items even out the loads."""
    parents, ranks = items.parents(), items.ranks()
    settings, codes = items.settings()
    order, repeats, tail_chars = _by_request(items, ranks, np.argsort(np.argsort(np.array(settings, object)))[codes])
    prefix_tokens, tokens = _tokens(items, len(parents), ranks, tail_chars, order, encode)
    tokens += np.array([json.loads(text).get("max_tokens", TYPICAL_TOKENS) for text in settings])[codes]

    weights = prefix_tokens + np.bincount(ranks, tokens, len(parents))
    for rank in range(len(parents) - 1, 0, -1):
        weights[parents[rank]] += weights[rank]
    units = np.full(len(parents), -1)  # For each prefix, the outermost one around it that stays whole.
    for rank in range(1, len(parents)):
        inherited = units[parents[rank]]
        units[rank] = rank if inherited < 0 and weights[rank] <= weights[0] / count else inherited

    loads, owners = [(0.0, shard) for shard in range(count)], np.zeros(len(parents), np.intp)
    for unit in sorted(set(units.tolist()) - {-1}, key=lambda unit: (-weights[unit], unit)):
        load, owners[unit] = loads[0]
        heapq.heapreplace(loads, (load + weights[unit], loads[0][1]))
    shards: NDArray[np.intp] = owners[units[ranks]]
    loose = units[ranks[order]] < 0
    shards[order[loose]] = _levelled(loads, tokens[order[loose]])
    shards[order] = shards[order[np.maximum.accumulate(np.where(repeats, 0, np.arange(len(order))))]]
    return shards


def _by_request(
    items: ItemTable, ranks: NDArray[np.intp], settings: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.bool_], NDArray[np.intp]]:
    """Positions with equal requests side by side, which of those repeat the one before, and each tail's length.

    Apart, equal requests would both be asked. It is a merge sort, which holds one sorted run's text at a time.
    """

    def keyed(positions: Iterable[int]) -> Iterator[tuple[int, str, int, int]]:
        return ((ranks.item(at), items.tail(at), settings.item(at), at) for at in map(int, positions))

    chunks = chunked(keyed(range(len(items))), lambda key: len(key[1]))
    runs = [np.array([key[-1] for key in sorted(chunk)]) for chunk in chunks]
    order, tail_chars = np.empty((2, len(items)), np.intp)
    repeats, previous = np.empty(len(items), bool), None
    for number, (rank, tail, code, position) in enumerate(heapq.merge(*map(keyed, runs))):
        order[number], repeats[number], tail_chars[position] = position, (rank, tail, code) == previous, len(tail)
        previous = rank, tail, code
    return order, repeats, tail_chars


def _tokens(
    items: ItemTable,
    prefixes: int,
    ranks: NDArray[np.intp],
    tail_chars: NDArray[np.intp],
    order: NDArray[np.intp],
    encode: Encode | None,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Estimate each prefix's and tail's tokens. Each group is sampled, since tokens a character differ severalfold."""
    rates = np.full((2, prefixes), _USUAL_TOKENS_A_CHAR)
    if encode and prefixes <= _MOST_SAMPLED_GROUPS:
        for rank, members in enumerate(np.split(order, ranks[order].searchsorted(np.arange(1, prefixes)))):
            sampled = "".join(map(items.tail, members[:: len(members) // _SAMPLED_TAILS + 1]))
            for row, text in enumerate([items.prefix_text(rank)[-_SAMPLED_CHARS:], sampled[:_SAMPLED_CHARS]]):
                rates[row, rank] = len(encode(text)) / len(text) if text else 0
    return rates[0] * [len(items.prefix_text(rank)) for rank in range(prefixes)], rates[1][ranks] * tail_chars


def _levelled(loads: list[tuple[float, int]], tokens: NDArray[np.float64]) -> NDArray[np.intp]:
    """Shards for these items, each taking a consecutive run of them, so that the lighter loads rise to one level."""
    ascending, shards = map(np.array, zip(*sorted(loads), strict=True))
    level = ((ascending.cumsum() + tokens.sum()) / np.arange(1, len(loads) + 1)).min()
    ends = np.maximum(level - ascending, 0).cumsum()
    chosen: NDArray[np.intp] = shards[ends[:-1].searchsorted(tokens.cumsum() - tokens / 2)]
    return chosen
